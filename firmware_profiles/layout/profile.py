"""The profile of a device that names a layout file, as in `profile = "probe.toml"`."""

import pathlib

from waystation.config.table import Table
from waystation.errors import UserError
from waystation.firmware_profiles.layout import file
from waystation.firmware_profiles.layout.selection import MAX_PORT, TRAITS, read_firmware
from waystation.model import Path
from waystation.profile import Decoded, Frame, Profile


class LayoutProfile(Profile):
    def __init__(self, layout: file.Layout, default_port: int | None) -> None:
        self._layout = layout
        self._default_port = default_port

    def decode(self, frame: Frame) -> Decoded:
        payload = frame.payload
        if frame.port == 0 and frame.path == "lorawan":
            return Decoded(notes=["port 0 carries no readings"])
        if not payload:
            return Decoded(notes=["the payload is empty"])
        port = self._default_port if frame.port is None else frame.port
        traits: dict[str, object] = {"port": port, "length": len(payload)}
        for trait, slot in self._layout.header.items():
            if slot.end <= len(payload):
                traits[trait] = slot.read(payload)
        messages = self._layout.messages
        for trait in TRAITS:
            messages = [each for each in messages if each[0].accepts(trait, traits.get(trait))]
            if not messages:
                return _unmatched(trait, traits.get(trait))
        return messages[0][1].decode(payload)

    def sample(self, path: Path, time: int) -> Frame | None:
        """The first message that can come by this path."""
        for selector, message in self._layout.messages:
            wanted = {trait: numbers[0] for trait, numbers in selector.wanted.items()}
            port = wanted.get("port", 1 if path == "lorawan" else None)
            if path != "lorawan" and selector.accepts("port", self._default_port):
                port = None
            elif path not in ("lorawan", "ble"):
                continue
            header = {trait: slot for trait, slot in self._layout.header.items() if trait in wanted}
            ends = [message.size, wanted.get("length", 0), *(s.end for s in header.values())]
            payload = bytearray(max(ends))
            message.write_sample(payload, time)
            for trait, slot in header.items():
                slot.write(payload, wanted[trait])
            return Frame(bytes(payload), path, port, time)
        return None


def _unmatched(trait: str, value: object) -> Decoded:
    """Devices send messages that nobody needs, but a known one that cannot be read is a loss."""
    if value is None:
        if trait == "port":
            return Decoded(problems=["it came without a port; set the device's default_port"])
        return Decoded(problems=[f"it is too short to hold its {trait}"])
    text = f"no message in the layout is for {trait} {value}"
    return Decoded(notes=[text]) if trait in ("port", "id") else Decoded(problems=[text])


def build(path: pathlib.Path, options: Table) -> LayoutProfile:
    with path.open("rb") as opened:
        content = opened.read(file.MAX_BYTES + 1)
    if len(content) > file.MAX_BYTES:
        raise options.fault("profile", f"{path} is over 1 MiB", "Name the layout's own file.")
    try:
        layout = file.load(path, content)
    except UserError as error:
        raise options.fault("profile", "the layout cannot be used", str(error)) from None
    firmware = read_firmware(options, "firmware")
    if firmware is None and any(selector.needs_firmware for selector, _ in layout.messages):
        raise options.missing("firmware", f'"2.1", as {path.name} depends on it')
    messages = [each for each in layout.messages if each[0].suits(firmware or ())]
    if not messages:
        raise options.fault("firmware", f"{path} has no message for it", "Correct one of them.")
    default_port = options.integer("default_port", 1, MAX_PORT)
    return LayoutProfile(file.Layout(layout.header, messages), default_port)
