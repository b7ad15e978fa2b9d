"""How frames are told apart in a stream of bytes: a serial port, a BLE UART or a file."""

from waystation.transports.framing.framer import Framer, Piece
from waystation.transports.framing.options import Framing, read_framing

__all__ = ["Framer", "Framing", "Piece", "read_framing"]
