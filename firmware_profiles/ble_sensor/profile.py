"""The `ble-sensor` profile: it hands each frame to the format that it is in."""

from waystation.config.table import Table
from waystation.firmware_profiles.advertised import Advertised, ble_port, turned_away
from waystation.firmware_profiles.ble_sensor import characteristics
from waystation.firmware_profiles.bthome import profile as bthome
from waystation.firmware_profiles.eddystone.profile import Eddystone
from waystation.firmware_profiles.ibeacon.profile import IBeacon
from waystation.firmware_profiles.ruuvi.profile import Ruuvi
from waystation.model import Path
from waystation.profile import Decoded, Frame, Profile


class BleSensor(Profile):
    def __init__(self, home: bthome.BTHome) -> None:
        self._bthome = home
        self._ruuvi = Ruuvi()
        self._formats = {each.port: each for each in (home, self._ruuvi, IBeacon(), Eddystone())}

    def sample(self, path: Path, time: int) -> Frame:
        return self._bthome.sample(path, time)

    def decode(self, frame: Frame) -> Decoded:
        port = ble_port(frame)
        chosen = self._guess(frame) if port is None else self._formats.get(port)
        if chosen is not None:
            decoded = chosen.decode(frame)
        elif port in characteristics.BY_PORT:
            quantity = characteristics.BY_PORT[port]
            decoded = characteristics.read_characteristic(quantity, frame.payload)
        else:
            refusal = turned_away(frame, "in a known format", None)
            return refusal or Decoded(notes=["it is not in a known format"])
        # Otherwise anyone could get round the key by sending another format from this address.
        if self._bthome.cipher and chosen is not self._bthome and decoded.readings:
            return Decoded(problems=[bthome.NOT_ENCRYPTED])
        return decoded

    def _guess(self, frame: Frame) -> Advertised | None:
        if not frame.payload:
            return None
        # Only Ruuvi sends its frames over Nordic UART. Text from others could pass for BTHome.
        candidates = [self._ruuvi] if frame.path == "ble" else self._formats.values()
        return next((each for each in candidates if each.resembles(frame.payload)), None)


def build(options: Table) -> BleSensor:
    return BleSensor(bthome.build(options))
