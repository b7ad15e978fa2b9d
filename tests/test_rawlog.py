"""A JSON file is a message to a line or one document, and a document is never taken in part."""

import io
import json

import pytest

from waystation.config.table import Table
from waystation.errors import UserError
from waystation.firmware_profiles.json import profile
from waystation.transports.logfile import rawlog

MESSAGES = [{"ts": 1_782_972_040_000 + n, "values": {"wind": n, "at": "a  b"}} for n in range(3)]
LINES = [json.dumps(message) for message in MESSAGES]


def read(text):
    file = io.BytesIO(text.encode())
    file.name = "log.json"
    return rawlog.read(file, "name:weather", profile.build(Table({})))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MESSAGES, indent=2),
        json.dumps(MESSAGES[0], indent="\t"),
        "\ufeff[\r\n" + ",\r\n".join(LINES) + "\r\n]\r\n",
        "[" + ",\n".join(LINES) + "]",
        "[" + "\n,".join(LINES) + "\n]",
        '{"values":\n{"wind": 1}\n}',
        pytest.param("[" + ",".join(LINES * 2000) + ",\n" + LINES[0] + "\n]", id="long first line"),
    ],
)
def test_a_document_over_several_lines_is_one_frame(text):
    ((line, arrival),) = read(text)
    assert (line, json.loads(arrival.payload)) == (1, json.loads(text.encode()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[\n" + ",\n".join(LINES), "line 4 breaks it"),
        ("[\n" + "\n".join(LINES) + "\n]", "line 3 breaks it"),
        ("[" + ",\n".join(LINES[:2]), "line 2 breaks it"),
        (json.dumps(MESSAGES[0], indent=1) + "\n" + json.dumps(MESSAGES[1], indent=1), "Extra"),
        ("[\n" + ",\n".join(LINES * 8000) + "\n]", "over 1024 KiB"),
    ],
    ids=["cut", "no commas", "unclosed", "two documents", "too large"],
)
def test_a_broken_document_is_refused_before_its_first_frame(text, cause):
    with pytest.raises(UserError, match=cause):
        next(read(text))


@pytest.mark.parametrize("first", ['{"ts": 17', '{"ts": 1,', '{"values": {', "[boot] ok", 'd": 1}'])
def test_a_damaged_first_line_does_not_make_a_log_a_document(first):
    payloads = [arrival.payload.decode() for _, arrival in read("\n".join([first, *LINES]))]
    assert payloads == [first, *LINES]


def test_a_pretty_document_and_its_one_line_form_give_the_same_records(site):
    gateway, log = site.gateway("[devices.weather]"), site.folder / "log.json"
    for indent, new in ((2, 3), (None, 0)):
        log.write_text(json.dumps(MESSAGES, indent=indent))
        (counts,) = gateway.ask("import", log, "--device", "weather")
        assert (counts["found"], counts["new"], counts["damaged"]) == (3, new, 0)
