"""The pause between downloads of one collar, as it is kept on disk. Times are milliseconds."""

from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from waystation.clock import Stamp
from waystation.times import MINUTE
from waystation.transports.ble.download import Result

FIRST_RETRY: Final = 5 * MINUTE


class Pause(Struct, frozen=True):
    """Uptime measures it. Only a trusted wall clock can add the time spent switched off."""

    length: int = 0
    boot_id: str = ""
    began_at_uptime: int = 0
    began_at: int | None = None
    served: int = 0  # before `began_at_uptime`, in this boot or earlier ones
    failures: int = 0
    was_short: bool = False

    def left(self, now: Stamp, interval: int) -> int:
        """`interval` is the configured one, which may have been lowered since."""
        return max(min(self.length, interval) - self._elapsed(now), 0)

    def carried_to(self, now: Stamp) -> "Pause":
        """The same pause, with the time served so far safe from a reboot."""
        uptime, served = now.uptime, self._elapsed(now)
        return replace(self, boot_id=now.span.boot_id, began_at_uptime=uptime, served=served)

    def after(self, result: Result | None, now: Stamp, interval: int) -> "Pause":
        """The next pause. With no result yet, it is the one to serve if the gateway dies."""
        was_short, failures = self.was_short, 0
        if result is None or (result.problem and not result.is_short):
            length, failures = FIRST_RETRY << min(self.failures, 20), self.failures + 1
        else:
            # Once its ring has wrapped, a collar's count is never right. One more try will do.
            length = FIRST_RETRY if result.is_short and not was_short else interval
            was_short = result.is_short
        uptime, wall = now.uptime, now.at if now.span.trusted else None
        return Pause(min(length, interval), now.span.boot_id, uptime, wall, 0, failures, was_short)

    def _elapsed(self, now: Stamp) -> int:
        uptime = now.uptime
        if now.span.boot_id == self.boot_id:
            return self.served + uptime - self.began_at_uptime
        by_wall = now.at - self.began_at if now.span.trusted and self.began_at is not None else 0
        return max(self.served + uptime, by_wall)
