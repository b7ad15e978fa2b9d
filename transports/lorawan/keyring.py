"""The devices whose keys we hold, and the opening of their frames."""

import re
import time
from collections.abc import Iterable
from typing import Final

import msgspec
from msgspec import Struct

from waystation.config.table import Table
from waystation.model import digest
from waystation.transport import Arrival, DeviceInfo, Memory
from waystation.transports.bucket import Bucket
from waystation.transports.lorawan import phy
from waystation.transports.lorawan.counters import SEARCHED_UPPER_HALVES, History, Verdict
from waystation.transports.lorawan.datagrams import HEARD_AT
from waystation.transports.lorawan.uplinks import uplink_arrival

SEARCHES_AT_ONCE: Final = 100
SEARCHES_PER_SECOND: Final = 5


class KeyedDevice(Struct):
    name: str
    sender: str
    session: phy.Session
    counter_restarts: bool


class Keyring:
    def __init__(self, devices: Iterable[DeviceInfo]) -> None:
        self._by_address: dict[int, list[KeyedDevice]] = {}
        # A search costs hundreds of MICs, and a stranger who borrows a DevAddr can ask for one.
        self._searches = Bucket(SEARCHES_AT_ONCE, 1 / SEARCHES_PER_SECOND)
        for info in devices:
            if device := read_device(info):
                sharers = self._by_address.setdefault(device.session.dev_addr, [])
                for other in sharers:
                    if other.session.id == device.session.id:
                        fault = f"devices.{other.name} has the same address and network key"
                        raise info.table.fault("dev_addr", fault, "Give each device its own.")
                sharers.append(device)

    def unwrap(self, sealed: Arrival, memory: Memory) -> Arrival:
        """A frame that no key opens is returned as it is."""
        frame = phy.parse(sealed.payload)
        sharers = self._by_address.get(frame.dev_addr, [])
        candidates = [(device, _recall(memory, device)) for device in sharers]
        for search in (False, True):
            for device, history in candidates:
                if search and not self._searches.spend(time.monotonic()):
                    return sealed
                guesses = range(SEARCHED_UPPER_HALVES) if search else history.likely_upper_halves()
                counter = device.session.find_counter(frame, guesses)
                if counter is not None:
                    opened = _open(sealed, frame, counter, device, history)
                    memory.set(_memory_key(device), history)
                    return opened
        return sealed


def _memory_key(device: KeyedDevice) -> str:
    return f"counters of {device.session.id}"


def _recall(memory: Memory, device: KeyedDevice) -> History:
    return msgspec.convert(memory.get(_memory_key(device)) or [], History)


def _open(
    sealed: Arrival, frame: phy.DataFrame, counter: int, device: KeyedDevice, history: History
) -> Arrival:
    link = {**(sealed.link or {}), "phy": sealed.payload.hex()}
    heard_at = link.pop(HEARD_AT)
    plaintext = device.session.decrypt(frame, counter)
    # Not the whole frame, as a retransmission's header may differ.
    fingerprint = digest(counter, frame.port, plaintext)
    history.last_opened = counter
    verdict = history.judge(counter, fingerprint, heard_at)
    if verdict is Verdict.STALE and device.counter_restarts:
        history.edges, verdict = [], Verdict.NEW
    if verdict is Verdict.NEW:
        history.use(counter, fingerprint, heard_at)
    elif not history.allow_repeat(heard_at):
        return sealed
    dev_addr = f"{frame.dev_addr:08x}"
    arrival = uplink_arrival(
        device.sender, dev_addr, counter, frame.port, plaintext, sealed.path_time, link
    )
    if verdict is Verdict.STALE:
        arrival.problem = (
            f"its counter is {counter} after {history.highest}, so it is taken for a replay; if "
            f"the device restarts its count, set counter_restarts = true in [devices.{device.name}]"
        )
    return arrival


def read_device(info: DeviceInfo) -> KeyedDevice | None:
    """None if it has no keys, or not yet."""
    table = info.table
    dev_addr, restarts = read_dev_addr(table), table.flag("counter_restarts")
    network_key, app_key = _read_key(table, "nwk_s_key_file"), _read_key(table, "app_s_key_file")
    if network_key is None and app_key is None:
        return None
    if dev_addr is None:
        raise table.missing("dev_addr", '"260b1a2c"')
    if network_key is None:
        raise table.missing("nwk_s_key_file", f'"{info.name}.nwkskey"')
    if app_key is None:
        raise table.missing("app_s_key_file", f'"{info.name}.appskey"')
    sender = info.hardware.get("dev_eui", info.names[0])
    return KeyedDevice(info.name, sender, phy.Session(dev_addr, network_key, app_key), restarts)


def read_dev_addr(table: Table) -> int | None:
    text = table.text("dev_addr")
    if text is None:
        return None
    address = _from_hex(text, 4)
    if address is None:
        raise table.fault("dev_addr", f"{text!r} is malformed", 'Write it like "260b1a2c".')
    return int.from_bytes(address)


def _read_key(table: Table, key: str) -> bytes | None:
    text = table.secret(key)
    if text is None:
        return None
    secret = _from_hex(text, 16)
    if secret is None:
        fix = "Write the key in it, most significant byte first."
        raise table.fault(key, "the file does not hold 32 hex digits", fix)
    return secret


def _from_hex(text: str, size: int) -> bytes | None:
    digits = re.sub(r"0x|[\s:,-]", "", text.lower())
    return bytes.fromhex(digits) if re.fullmatch(f"[0-9a-f]{{{2 * size}}}", digits) else None
