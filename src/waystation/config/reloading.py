"""Reading the config of a gateway that is running."""

from typing import Final

from waystation.config.files import ConfigFile
from waystation.config.gateway import GatewayConfig, load
from waystation.config.table import ConfigError

_FIXED_KEYS: Final = {
    "gateway.id": "id",
    "gateway.site": "site",
    "gateway.data_dir": "data_dir",
    "clock.trust": "trust_system",
}


def load_again(running: GatewayConfig) -> GatewayConfig:
    new = load(ConfigFile(running.path), links=True, running=running)
    for key, name in _FIXED_KEYS.items():
        if getattr(new, name) != getattr(running, name):
            fix = "Change it back, or run: sudo systemctl restart waystation"
            raise ConfigError(key, "cannot change in a reload", fix)
    return new
