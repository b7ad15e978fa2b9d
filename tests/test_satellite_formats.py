"""DirectIP's elements and the providers' posts, without a network."""

import json
import struct
from datetime import datetime
from urllib.parse import urlencode

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.inline import NOW
from tests.support.vectors import needs_vectors
from waystation.config.table import ConfigError, Table
from waystation.times import DAY, from_datetime
from waystation.transports.satellite import cloudloop, elements, rock7, signatures
from waystation.transports.satellite.message import DamageError, Message
from waystation.transports.webhook import Post, RefusalError

IMEI = "300000000000001"
PROBE = f'[devices.probe]\nprofile = "json"\nimei = "{IMEI}"\n'


def posted(interpret, body):
    body = json.dumps(body) if isinstance(body, dict) else body
    (arrival,) = interpret(Post(body.encode() if isinstance(body, str) else body, "", {}))
    return arrival


def check(arrival, expect):
    assert (arrival.sender, arrival.problem) == (f"imei:{expect['imei']}", None)
    assert arrival.path_time == from_datetime(datetime.fromisoformat(expect["time"]))
    assert (arrival.payload.hex() or None) == expect["payload_hex"]
    assert (arrival.note is None) == (expect["payload_hex"] is not None)
    facts = {name: expect.get(name) for name in ("momsn", "session_status", "cdr")}
    facts["mtmsn"] = expect.get("mtmsn") or None
    facts |= {f"iridium_{name}": value for name, value in (expect["location"] or {}).items()}
    assert arrival.link == {name: fact for name, fact in facts.items() if fact is not None}


def verifier(key):
    return signatures.read_verifier(Table({"public_key_file": key}, "", vectors.ROOT / "satellite"))


@needs_vectors
def test_directip_vectors_whole_and_byte_by_byte():
    for case in vectors.load("satellite/directip_mo.json"):
        raw = bytes.fromhex(case["hex"])
        whole, dripped = elements.MessageReader(), elements.MessageReader()
        assert whole.feed(raw + b"more")
        assert [dripped.feed(bytes([byte])) for byte in raw] == [False] * (len(raw) - 1) + [True]
        assert whole.raw == dripped.raw == raw
        check(elements.parse(raw).arrival(), case["expect"])


@needs_vectors
@pytest.mark.parametrize(("name", "source"), [("rock7", rock7), ("cloudloop", cloudloop)])
def test_web_hook_vectors(name, source):
    for case in vectors.load(f"satellite/{name}_webhook.json"):
        check(posted(source.interpret, case["body"]), case["expect"])


@needs_vectors
def test_signed_vectors_pass_under_their_own_key_only():
    ours, theirs = verifier("test_signing_public.pem"), verifier("groundcontrol_public.pem")
    signed = 0
    for case in vectors.load("satellite/rock7_webhook.json"):
        with pytest.raises(RefusalError):
            posted(theirs, case["body"])
        if claims := case["expect"].get("jwt_claims") or case.get("jwt_claims"):
            signed += 1
            assert ours.claims(case["body"].encode()) == claims
            forged = json.loads(case["body"]) | {"data": "00", "imei": IMEI}
            check(posted(ours, forged), case["expect"])
            unsigned = jwt.encode(claims, None, "none")
            for token in (unsigned, jwt.encode(claims, "k" * 32, "HS256"), "é", "", None, 7):
                with pytest.raises(RefusalError):
                    posted(ours, forged | {"JWT": token})
    assert signed == 3


def test_a_file_that_holds_no_key_is_explained(tmp_path):
    (tmp_path / "key.pem").write_text("hello")
    with pytest.raises(ConfigError, match="public_key_file: holds no RSA public key"):
        rock7.build(Table({"public_key_file": "key.pem"}, "", tmp_path), None)


@needs_vectors
def test_envelopes_give_the_collars_own_fixes_and_never_iridiums(gateway):
    arrivals = [
        posted(rock7.interpret, urlencode(vectors.load("opencollar/envelopes/rock7.json"))),
        posted(cloudloop.interpret, vectors.load("opencollar/envelopes/cloudloop.json")),
    ]
    tables = '[devices.c{0}]\nprofile = "opencollar"\nimei = "{1}"\n'
    gateway.restart("".join(tables.format(n, a.sender[5:]) for n, a in enumerate(arrivals)))
    assert gateway.take(*arrivals, at=NOW + 100 * DAY).damaged == 0
    fixes = {r["device"]: r["values"] for r in gateway.records() if r["type"] == "position"}
    for device, wire in (("c0", "4238c01bdfde4e09"), ("c1", "f59873f4cb0a9307")):
        lat, lon = struct.unpack("<ii", bytes.fromhex(wire))
        assert (fixes[device]["lat"], fixes[device]["lon"]) == (lat / 1e7, lon / 1e7)
    assert [record["type"] for record in gateway.records()].count("position") == 2


def session(momsn=7, time=NOW, imei=IMEI, **facts):
    return Message(imei, b'{"level": 3}', time, momsn, **facts).arrival()


def test_a_retry_is_one_reading_but_another_session_is_another(gateway):
    gateway.restart(PROBE + '[devices.other]\nprofile = "json"\nimei = "300000000000002"\n')
    assert gateway.take(session()).new == 1
    assert gateway.take(session(), at=NOW + 6 * DAY).new == 0
    others = session(momsn=8), session(time=NOW + 30_000), session(imei="300000000000002")
    assert gateway.take(*others).new == 3
    assert {record["time_source"] for record in gateway.records()} == {"network"}


@pytest.mark.parametrize("time", [None, 0, NOW + 400 * DAY])
def test_a_retry_is_known_even_if_its_session_time_is_useless(gateway, time):
    gateway.restart(PROBE)
    gateway.take(session(time=time))
    gateway.take(session(time=time), at=NOW + 6 * DAY)
    assert [len(record["deliveries"]) for record in gateway.records()] == [2]


def test_the_payload_of_a_failed_session_is_kept_undecoded(gateway):
    gateway.restart(PROBE)
    assert gateway.take(session(session_status=13)).new == 0
    assert "radio link was lost" in gateway.problems()[0]


def test_an_imt_message_is_taken_unless_its_checksum_failed():
    post = {"identity": {"hardware": {"imei": IMEI}}, "message": "aGk=", "imt": {"messageId": 9}}
    post["receivedAt"] = {"year": 2026, "month": 7, "day": 2}
    arrival = posted(cloudloop.interpret, post)
    assert (arrival.payload, arrival.path_time) == (b"hi", NOW - NOW % DAY)
    assert (arrival.problem, arrival.link) == (None, {"provider_id": "9"})
    assert "checksum" in posted(cloudloop.interpret, post | {"imt": {"crcError": True}}).problem


@pytest.mark.parametrize(
    ("source", "body", "reason"),
    [
        (rock7, b"\xff\xfe", "neither a form nor"),
        (rock7, b'{"a":' * 50_000, "neither a form nor"),
        (rock7, b"", "no imei"),
        (rock7, b"imei=12&data=00", "not 15 digits"),
        (rock7, f"imei={IMEI}&data=0g".encode(), "not hex"),
        (cloudloop, b'{"sbd": []}', "no IMEI"),
        (cloudloop, b'{"sbd": {"imei": "300000000000001"}, "message": "*"}', "not base64"),
    ],
    ids=range(7),
)
def test_a_post_that_makes_no_sense_is_kept_whole_with_a_reason(source, body, reason):
    arrival = posted(source.interpret, body)
    assert arrival.payload == body
    assert reason in arrival.problem


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | st.sampled_from([IMEI, "00ff", "nan", 10**400, "0001-01-01T00:00+23:00", "26-13-01 00:00"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*cloudloop.TIME_PARTS, "latitude", "longitude"]), inner)
    ),
    max_leaves=6,
)
FIELDS = "data momsn transmit_time iridium_latitude iridium_longitude cep iridium_session_status"
FIELDS += " sessionAt location cdrReference mtmsn status message receivedAt imt"


def test_no_field_of_a_post_can_break_the_intake(gateway):
    gateway.restart(PROBE)

    @given(st.dictionaries(st.sampled_from(FIELDS.split()), anything))
    def post(fields):
        flat = posted(rock7.interpret, fields | {"imei": IMEI})
        lingo = posted(cloudloop.interpret, fields | {"sbd": fields | {"imei": IMEI}})
        tally = gateway.take(flat, lingo)
        assert not [each for each in tally.problems if "intake failed" in each.text]

    post()


@given(st.binary(min_size=1, max_size=80), st.integers(0, 65535), st.data())
def test_a_directip_message_survives_the_wire_and_damage_is_only_damage(payload, momsn, data):
    message = Message(IMEI, payload, NOW, momsn, 0, 0, 5)
    raw = bytearray(elements.compose(message))
    assert elements.parse(bytes(raw)) == message
    raw[data.draw(st.integers(3, len(raw) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert elements.parse(bytes(raw)) != message
    except DamageError as error:
        assert IMEI not in str(error)
