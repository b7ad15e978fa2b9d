"""What each Cayenne LPP type means: the quantities that follow it, in order."""

from typing import Final, TypeAlias

from waystation.firmware_profiles.quantities import MILLI_G, Quantity

Types: TypeAlias = dict[int, list[Quantity]]

POSITION: Final = 136

TYPES: Final[Types] = {
    0: [Quantity("digital_input", "u8")],
    1: [Quantity("digital_output", "u8")],
    2: [Quantity("analog_input", "s16", "0.01")],
    3: [Quantity("analog_output", "s16", "0.01")],
    100: [Quantity("generic", "u32")],
    101: [Quantity("illuminance", "u16")],
    102: [Quantity("presence", "u8")],
    103: [Quantity("temperature", "s16", "0.1")],
    104: [Quantity("humidity", "u8", "0.5")],
    113: [Quantity(f"acceleration_{axis}", "s16", MILLI_G, places=3) for axis in "xyz"],
    115: [Quantity("pressure", "u16", "10")],
    116: [Quantity("voltage", "u16", "0.01")],
    117: [Quantity("current", "u16", "0.001")],
    118: [Quantity("frequency", "u32")],
    120: [Quantity("percentage", "u8")],
    121: [Quantity("alt", "s16")],
    122: [Quantity("load", "s24", "0.001")],
    125: [Quantity("concentration", "u16")],
    128: [Quantity("power", "u16")],
    130: [Quantity("distance", "u32", "0.001")],
    131: [Quantity("energy", "u32", "0.001")],
    132: [Quantity("direction", "u16")],
    # Its meaning is up to the device, so it is not taken for the time of the reading.
    133: [Quantity("timestamp", "u32")],
    134: [Quantity(f"angular_speed_{axis}", "s16", "0.01") for axis in "xyz"],
    135: [Quantity(colour, "u8") for colour in ("red", "green", "blue")],
    POSITION: [
        Quantity("lat", "s24", "0.0001"),
        Quantity("lon", "s24", "0.0001"),
        Quantity("alt", "s24", "0.01"),
    ],
    142: [Quantity("switch", "u8")],
}

# As the ElectronicCats library for devices writes them.
SIGNED_ELECTRICAL: Final[Types] = {
    116: [Quantity("voltage", "s16", "0.01")],
    117: [Quantity("current", "s16", "0.001")],
}
