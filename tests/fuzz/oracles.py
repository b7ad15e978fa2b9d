"""What must hold of all that a parser accepts. These are quick enough for every input."""

import msgspec

from waystation import values
from waystation.model import READING_TYPES
from waystation.packing import Detail, pack
from waystation.profile import RECEIVED
from waystation.times import EARLIEST, LATEST

_SPAN = LATEST - EARLIEST
# Each raises on what is not UTF-8, and the first on integers of over 64 bits.
packed, _as_json = msgspec.msgpack.Encoder().encode, msgspec.json.Encoder().encode
_from_json, _detail_from_json = msgspec.json.Decoder().decode, msgspec.json.Decoder(Detail).decode


def check_time(time):
    assert time is None or (type(time) is int and EARLIEST <= time <= LATEST), time


def check_values(found):
    """JSON would turn NaN and infinity into null, and bytes into text."""
    packed(found)
    assert _from_json(_as_json(found)) == found, found


def check_decoded(decoded):
    """The intake sifts a profile's values, and takes the rest on trust."""
    for reading in decoded.readings:
        assert reading.type in READING_TYPES and 0 <= reading.fingerprint < 2**60
        check_values(values.sift(reading.values, []))
        packed((reading.bad_time, reading.message_id, reading.id_window))
        for time in (reading.time, reading.true_time, reading.sent_time):
            check_time(time)
        assert abs(reading.skew or 0) <= _SPAN
        for places in (reading.precision or {}).values():
            assert abs(places) <= 30
        for twin in reading.twins:
            assert 0 <= twin.signature <= 2**62 and 0 <= twin.form <= 2**62
            check_time(None if twin.time == RECEIVED else twin.time)
        if reading.type == "position" and "lat" in reading.values:
            assert abs(reading.values["lat"]) <= 90 and abs(reading.values["lon"]) <= 180
    _as_json(decoded.facts)


def check_arrival(arrival):
    packed(arrival)
    check_time(arrival.path_time)
    check_values(arrival.link)
    assert arrival.sender or arrival.problem or arrival.note
    return arrival


def check_record(record):
    row = pack(record)
    check_values(record.values)
    assert _detail_from_json(_as_json(row.detail or Detail())) == (row.detail or Detail())
    for time in (record.key_time, record.time, record.device_time, record.ingested_at):
        check_time(time)
    assert 0 <= row.fingerprint < 2**60 and 0 <= row.revision <= 2**62
