"""UUIDs as bleak spells them, and the numbers that stand for them in a frame's port."""

from typing import Final

UART_SERVICE: Final = "6e400001-b5a3-f393-e0a9-e50e24dcca9e"
UART_WRITE: Final = "6e400002-b5a3-f393-e0a9-e50e24dcca9e"
UART_NOTIFY: Final = "6e400003-b5a3-f393-e0a9-e50e24dcca9e"


def full(number: int) -> str:
    return f"0000{number:04x}-0000-1000-8000-00805f9b34fb"


def short(uuid: str) -> int:
    """Vendors, too, number the UUIDs of one family in these four digits."""
    return int(uuid[4:8], 16)
