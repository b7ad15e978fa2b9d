"""The modem dialogue, against transcripts and against the simulated modem."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from tests.support import vectors
from tests.support.vectors import needs_vectors
from waystation import times
from waystation.transports.satellite import dialogue
from waystation.transports.satellite.dialogue import Mail, ModemError
from waystation.transports.satellite.outcomes import Session
from waystation.transports.satellite.replies import ReplyReader, Request
from waystation.transports.satellite.simulated_modem import SimulatedModem


class Talk:
    """Runs dialogues against a function from what we send to what the modem says."""

    def __init__(self, answer, piece=10_000):
        self.reader = ReplyReader()
        self._answer, self._piece = answer, piece

    def __call__(self, steps):
        reply = None
        while True:
            try:
                request = steps.send(reply)
            except StopIteration as end:
                return end.value
            reply = self.reader.expect(request)
            said = self._answer(request.data)
            self.reader.feed(b"")
            while said and reply.final is None:
                self.reader.feed(said[: self._piece])
                said = said[self._piece :]
            if reply.final is None:
                self.reader.give_up()
            elif said:
                self.reader.feed(said)


def replay(talk, steps):
    """Run the dialogue that says the first of the steps, and check what it makes of the reply."""
    text, expect = steps[0]["tx"].strip(), dict(steps[0].get("expect", {}))
    if text == "AT+SBDIX":
        session = talk(dialogue.attempt(has_payload=False))
        found = asdict(session) | {"outcome": session.outcome, "sent": session.outcome == "sent"}
        assert expect.items() <= (found | {"ring": talk.reader.rang}).items()
    elif text.startswith("AT+SBDWB"):
        payload, status = steps[1]["tx"][:-2].encode("latin-1"), steps[1]["expect"]["write_status"]
        if status == 0:
            talk(dialogue.write(payload))
        else:
            steps[1]["tx"] = "hello\x02\x14"  # it was damaged on the way
            with pytest.raises(ModemError, match="checksum is wrong"):
                talk(dialogue.write(payload))
    elif text == "AT+SBDRB":
        mail = talk(dialogue.read())
        assert mail == Mail(bytes.fromhex(expect["payload_hex"]), is_sound=True)
        assert int.from_bytes(dialogue.checksum(mail.payload)) == expect["checksum"]
        assert not talk.reader.rang
    elif text == "AT-MSSTM":
        at = talk(dialogue.network_time(dialogue.EPOCHS[expect.get("era", 3)]))
        utc = expect.get("utc") and times.from_datetime(datetime.fromisoformat(expect["utc"]))
        assert at is utc or 0 <= at - utc < 1000
    elif text == "AT+SBDSX":
        assert asdict(talk(dialogue.buffers())) == expect
    else:
        steps, result = {
            "AT+CGSN": (dialogue.imei(), expect.get("imei")),
            "AT+SBDLOE": (dialogue.traffic_ban(), expect.get("wait_s")),
            "AT+SBDREG?": (dialogue.is_registered(), False),
            "AT+SBDST?": (dialogue.has_restarted(), True),
            "AT+SBDD0": (dialogue.clear(received=False), None),
            "AT+SBDD1": (dialogue.clear(sent=False), None),
            "AT+SBDD2": (dialogue.clear(), None),
        }.get(text, (None, None))
        if steps is None:
            assert talk(dialogue.command(text)).echoed
        else:
            assert talk(steps) == result


@needs_vectors
@pytest.mark.parametrize("piece", [10_000, 1])
def test_every_transcript(piece):
    for case in vectors.load("satellite/modem_transcripts.json"):
        steps = case["steps"]

        def answer(data, steps=steps):
            step = steps.pop(0)
            assert data == step["tx"].encode("latin-1")
            return step["rx"].encode("latin-1")

        talk = Talk(answer, piece)
        while steps:
            replay(talk, steps)


def send(payload):
    yield from dialogue.load(payload)
    return (yield from dialogue.attempt(payload is not None))


def started(piece=10_000):
    modem = SimulatedModem()
    talk = Talk(lambda data: modem.feed(data), piece)
    assert talk(dialogue.start(ring_alerts=True)) == modem.imei
    return modem, talk


tricky = st.lists(st.sampled_from([b"\r\nOK\r\n", b"SBDRING\r", b"\0", b"\x11\x13", b"\xff"]))
payloads = (st.binary(max_size=270) | tricky.map(b"".join)).filter(lambda p: 0 < len(p) <= 270)


@given(payloads, payloads, st.integers(1, 400))
def test_any_bytes_cross_in_both_directions(outgoing, incoming, piece):
    modem, talk = started(piece)
    modem.queued.append(incoming)
    session = talk(send(outgoing))
    assert (session.outcome, session.mt_length) == ("sent", len(incoming))
    assert talk(dialogue.read()) == Mail(incoming, is_sound=True)
    assert (list(modem.delivered), talk.reader.rang) == ([outgoing], False)


@given(st.binary(max_size=3000), st.booleans())
def test_noise_reads_the_same_whole_or_byte_by_byte(noise, binary):
    def read(pieces):
        reader = ReplyReader()
        reply = reader.expect(Request(b"AT\r", binary=binary))
        for piece in pieces:
            reader.feed(piece)
        return reply, reader.rang

    said = noise + b"x" * 300 + b"\r\nSBDRING\r\n\r\nOK\r\n"
    assert read([said]) == read(bytes([byte]) for byte in said)


def test_a_mailbox_check_never_sends_the_last_message_again():
    modem, talk = started()
    talk(send(b"once"))
    talk(send(None))
    assert (modem.sessions, list(modem.delivered)) == (2, [b"once"])


def test_no_session_starts_over_an_uncleared_message():
    modem, talk = started()
    modem.queued.append(b"precious")
    talk(send(None))
    talk(dialogue.start(ring_alerts=True))
    with pytest.raises(ModemError, match="would wipe"):
        talk(send(b"next"))
    assert (modem.sessions, modem.incoming) == (1, b"precious")


@pytest.mark.parametrize("before", [b"AT+SBDSX\r", b"AT+SBDIX\r"])
def test_a_brown_out_after_the_write_is_never_taken_for_success(before):
    modem, talk = started()
    feed = modem.feed
    modem.feed = lambda data: (data == before and modem.power_up()) or feed(data)
    if before == b"AT+SBDSX\r":
        with pytest.raises(ModemError, match="does not hold"):
            talk(send(b"lost"))
    else:
        assert talk(send(b"lost")).outcome == "unknown"
    assert not modem.delivered


def test_start_gets_into_step_after_a_crash_in_a_session_or_a_write():
    modem = SimulatedModem()
    late = [b"\r\n+SBDIX: 0, 1, 0, 0, 0, 0\r\n\r\nOK\r\n" + b"\r\nOK\r\n" * 9]
    talk = Talk(lambda data: (late.pop() if late else b"") + modem.feed(data))
    assert talk(dialogue.start(ring_alerts=True)) == modem.imei
    talk(dialogue.command("AT"))
    modem.feed(b"AT+SBDWB=13\r")
    assert talk(dialogue.start(ring_alerts=True)) == modem.imei
    assert not talk(dialogue.has_restarted())


def test_too_long_a_message_and_a_mute_modem_are_explained():
    with pytest.raises(ModemError, match="too long"):
        started()[1](dialogue.write(bytes(341)))
    with pytest.raises(ModemError, match="check its power"):
        Talk(lambda data: b"")(dialogue.start(ring_alerts=True))


def test_outcome_classes_and_pauses():
    classes = {}
    for status in range(-1, 70):
        classes.setdefault(Session(status).outcome, []).append(status)
    assert classes["sent"] == [0, 1, 2, 3, 4]
    assert classes["unknown"] == [10, 13, 17, 18, 19]
    assert classes["message fault"] == [12, 14]
    assert classes["operator"] == [15, 16, 33, 34, 64, 65]
    assert Session(32).pause(2) <= 5 and Session(32).pause(4) <= 30
    assert [Session(32).pause(5), Session(36).pause(1), Session(15).pause(1)] == [300, 180, 3600]
    modem, talk = started()
    modem.failures.append(38)
    assert talk(send(None)).pause(1) == 600
