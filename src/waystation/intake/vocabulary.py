"""The names of values that a store has taken. It keeps them for good, so they are rationed."""

from typing import Final

from waystation.model import Values
from waystation.store.gateway import GatewayStore

MAX_NAMES_PER_DEVICE: Final = 20_000  # of those that it is the first to bring
MAX_NAMES_OF_ADOPTED: Final = 500_000  # all such devices together
_MAX_CACHED: Final = 8192
_ADOPTED: Final = "adopted"
# Without these, a record would not be of its type.
_ESSENTIAL: Final = frozenset({"lat", "lon", "liveness", "test"})


class Vocabulary:
    """Used within transactions, and thrown away when one fails."""

    def __init__(self, store: GatewayStore) -> None:
        self.cached = set(_ESSENTIAL)
        self._names = store.memory("names of values")
        self._counts = store.memory("names brought")

    def admit(
        self, values: Values, device: int, is_configured: bool, problems: list[str]
    ) -> Values:
        """The values whose names are known or can be added."""
        if len(self.cached) > _MAX_CACHED:
            self.cached = set(_ESSENTIAL)
        new = [name for name in values if name not in self.cached and not self._names.get(name)]
        limits = {str(device): MAX_NAMES_PER_DEVICE}
        if not is_configured:
            limits[_ADOPTED] = MAX_NAMES_OF_ADOPTED
        counts = {payer: self._counts.get(payer) or 0 for payer in limits} if new else {}
        for payer, count in counts.items():
            if count + len(new) > limits[payer]:
                who = "adopted devices have" if payer == _ADOPTED else "this device has"
                problems.append(
                    f"values with new names are left out, as {who} brought too many: "
                    f"the limit is {limits[payer]} names"
                )
                refused = set(new)
                return {name: value for name, value in values.items() if name not in refused}
        for payer, count in counts.items():
            self._counts.set(payer, count + len(new))
        for name in new:
            self._names.set(name, True)
        self.cached.update(values)
        return values
