"""One line per event on stderr, with the journal's priorities when the journal is reading."""

import logging
import os
import sys
import time
from collections import Counter
from typing import Final

_PRIORITIES: Final = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}
_LINES_PER_MINUTE: Final = 30


def printable(text: str) -> str:
    """Text that cannot start a new line or steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class _Formatter(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if skipped := getattr(record, "skipped", 0):
            lines[0] += f" (after {skipped} similar lines that were left out)"
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        if self._journal:
            prefix = f"<{_PRIORITIES.get(record.levelno, 3)}>"
        else:
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
            prefix = f"{stamp} {record.levelname.lower():7} "
        return "\n".join(prefix + printable(line) for line in lines)


class _RateLimit(logging.Filter):
    """Keeps a babbling device from wearing out the card through the log."""

    def __init__(self) -> None:
        super().__init__()
        self._minute = 0
        self._written: Counter[tuple[str, int]] = Counter()
        self._skipped: Counter[tuple[str, int]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if (minute := int(time.monotonic() / 60)) != self._minute:
            self._minute = minute
            self._written.clear()
        place = record.pathname, record.lineno
        if self._written[place] >= _LINES_PER_MINUTE:
            self._skipped[place] += 1
            return False
        self._written[place] += 1
        record.skipped = self._skipped.pop(place, 0)
        return True


def set_up() -> None:
    stream = os.fstat(sys.stderr.fileno())
    journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(journal))
    handler.addFilter(_RateLimit())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("waystation").setLevel(logging.INFO)
