"""A config fault names the key and the fix."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.processes import waystation
from waystation.cli.common import load_config
from waystation.errors import UserError
from waystation.times import parse_duration

ROOT = Path(__file__).parent.parent
HEAD = '[gateway]\nid = "ridge-1"\n'
MQTT = HEAD + '[sources.s]\ntype = "mqtt"\n'
URL = 'url = "mqtt://127.0.0.1"\n'
UP = HEAD + '[upstreams.hq]\ntype = "waystation"\n'
TOKEN = 'token_file = "hq.token"\n'
SERIAL = HEAD + '[devices.weather]\n[sources.s]\ntype = "serial"\nport = "/dev/x"\n'

FAULTS = [
    ("", "gateway.id", "Add it"),
    ("[gateway]\nid = 7", "gateway.id", "in quotes"),
    ('[gateway]\nID = "a"', "gateway.ID", "Did you mean id?"),
    (HEAD + 'datadir = "d"', "gateway.datadir", "Did you mean data_dir?"),
    (HEAD + "[source.s]", "source", "Did you mean sources?"),
    (HEAD + '[sources]\ntype = "mqtt"', "sources.type", "[sources.NAME]"),
    (HEAD + '[[sources]]\ntype = "mqtt"', "sources", "Write it as a table"),
    (HEAD + '[clock]\ntrust = "System"', "clock.trust", "Did you mean system?"),
    (HEAD + "[clock]\nfuture_tolerance = 3600", "clock.future_tolerance", '"1h"'),
    (HEAD + '[clock]\nfuture_tolerance = "2d"', "clock.future_tolerance", "1m to 1d"),
    (HEAD + '[sources.s]\ntype = "mqqt"', "sources.s.type", "Did you mean mqtt?"),
    (HEAD + "[sources.s]", "sources.s.type", '"serial"'),
    (MQTT + 'ulr = "mqtt://a"', "sources.s.ulr", "Did you mean url?"),
    (MQTT + 'url = "127.0.0.1:1883"', "sources.s.url", "mqtt://127.0.0.1:1883"),
    (MQTT + 'url = "mqtt://a:99999"', "sources.s.url", "mqtt://127.0.0.1:1883"),
    (MQTT + 'url = "mqtt://me:s3cret@a"', "sources.s.url", "Secrets belong in files"),
    (MQTT + URL + 'password = "s3cret"', "sources.s.password", "Did you mean password_file?"),
    (MQTT + URL + 'password_file = "hq.token"', "sources.s.username", "Add it"),
    (
        MQTT + 'url = "mqtt://a"\nusername = "a"\npassword_file = "hq.token"',
        "sources.s.url",
        "mqtts",
    ),
    (MQTT + URL + 'ca_file = "hq.token"', "sources.s.ca_file", "mqtts://"),
    (MQTT + 'url = "mqtts://a"\nca_file = "hq.token"', "sources.s.ca_file", "PEM"),
    (MQTT + URL + 'topic = "devices/+/telemetry"', "sources.s.topic", "{device}"),
    (MQTT + URL + 'topic = "#/{device}"', "sources.s.topic", "the last ones"),
    (MQTT + URL + 'ts_zone = "../Mars"', "sources.s.ts_zone", "tz database"),
    (SERIAL + 'device = "wether"', "sources.s.device", "Did you mean weather?"),
    (SERIAL + 'device = "weather"\nbaud = "9600"', "sources.s.baud", "without quotes"),
    (HEAD + '[devices.a]\nprofile = "OpenCollar"', "devices.a.profile", "Did you mean opencollar?"),
    (HEAD + '[devices.a]\ndeveui = "00"', "devices.a.deveui", "Did you mean dev_eui?"),
    (HEAD + '[devices.a]\ndev_eui = "0011"', "devices.a.dev_eui", "0011223344556677"),
    (HEAD + '[devices.a]\n[devices.b]\ntopic_id = "a"', "devices.b.topic_id", "one device only"),
    (UP + 'url = "ws://127.0.0.1"', "upstreams.hq.token_file", "Add it"),
    (UP + 'url = "ws://127.0.0.1"\ntoken_file = "gone"', "upstreams.hq.token_file", "Create it"),
    (UP + 'url = "ws://127.0.0.1"\ntoken_file = "short"', "upstreams.hq.token_file", "openssl"),
    (UP + TOKEN + 'url = "ws://hq.example"', "upstreams.hq.url", "allow_plaintext = true"),
    *(
        (UP + TOKEN + f'url = "ws://127.0.0.1"\n{line}', f"upstreams.hq.{key}", fix)
        for line, key, fix in [
            ('daily_budget = "5 megs"', "daily_budget", '"500kB"'),
            ('daily_budget = "1Mb"', "daily_budget", "in bytes"),
            ("events_any_time = true", "windows", "Add it"),
            ('clock_wait = "1h"', "clock_wait", "Remove it"),
            ('monthly_budget = "1kB"', "monthly_budget", '"20kB"'),
            ('windows = ["6-7"]', "windows", '"06:00-07:00"'),
            ('types = ["positions"]', "types", "Did you mean position?"),
            ('projects = ["north"]', "projects", "There is none"),
            ("devices = []", "devices", "Name one"),
            ('standby_for = "hq"', "standby_for", "There is none"),
            ('after = "1h"', "standby_for", "Add it"),
        ]
    ),
    ('[receiver]\nlisten = "8750"', "receiver.listen", "127.0.0.1:8750"),
    ('[receiver]\nlisten = "0.0.0.0:8750"', "receiver.listen", "cert_file"),
    ('[receiver]\ncert_file = "hq.token"', "receiver.cert_file", "PEM"),
    ('[receiver]\ndatabase = "postgresql://me:s3cret@a"', "receiver.database", "password_file"),
    (f"[gateways.a]\n{TOKEN}[gateways.b]\n{TOKEN}", "gateways.b.token_file", "its own"),
]


@pytest.fixture
def folder(tmp_path):
    for name in ("hq.token", "ridge-1.token", "mqtt.password"):
        (tmp_path / name).write_text("0123456789abcdef\n")
    (tmp_path / "short").write_text("abc")
    return tmp_path


def load(folder, text):
    (folder / "config.toml").write_text(text)
    return load_config(folder / "config.toml", links=True)


@pytest.mark.parametrize(("text", "key", "fix"), FAULTS, ids=[key for _, key, _ in FAULTS])
def test_a_fault_names_its_key_and_fix(folder, text, key, fix):
    with pytest.raises(UserError) as fault:
        load(folder, text)
    assert f"config.toml: {key}: " in str(fault.value) and fix in str(fault.value)
    assert "s3cret" not in str(fault.value)


@pytest.mark.parametrize("command", ["check", "run"])
def test_all_faulty_tables_are_reported_at_once_and_nothing_is_created(folder, command):
    (folder / "bad.toml").write_text(MQTT + '[devices.a]\nprofile = "x"\n[clok]')
    done = waystation(command, "-c", folder / "bad.toml")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 3)
    assert not (folder / "data").exists()


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (None, "No such file"),
        (b"[gateway]\nid = ridge", "line 2"),
        (HEAD.encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
    ],
    ids=["missing", "unquoted", "utf-16", "deep"],
)
def test_an_unreadable_file_is_a_plain_error(folder, content, fault):
    if content:
        (folder / "gateway.toml").write_bytes(content)
    done = waystation("check", "-c", folder / "gateway.toml")
    assert done.returncode == 1 and fault in done.stderr


def test_paths_are_relative_to_a_config_that_windows_saved(folder):
    text = "\ufeff" + (UP + TOKEN + 'url = "ws://hq.example"\nallow_plaintext = true')
    config = load(folder, text.replace("\n", "\r\n"))
    assert (config.data_dir, config.upstreams["hq"][0].token) == (
        folder / "data",
        "0123456789abcdef",
    )


def test_a_systemd_credential_is_preferred_and_listing_needs_no_secret(folder, monkeypatch):
    (folder / "credentials").mkdir()
    (folder / "credentials/secret").write_text("from-systemd\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(folder / "credentials"))
    config = load(folder, UP + 'url = "ws://[::1]:1"\ntoken_file = "secret"')
    assert config.upstreams["hq"][0].token == "from-systemd"
    monkeypatch.delenv("CREDENTIALS_DIRECTORY")
    assert waystation("status", "-c", folder / "config.toml").returncode == 0


def samples():
    for path in sorted(ROOT.glob("transports/*/sample*.toml")):
        yield pytest.param(HEAD + path.read_text(), id=f"{path.parent.name}-{path.stem}")
    for path in (ROOT / "README.md", ROOT / "docs/configuration.md", ROOT / "docs/receiver.md"):
        for number, text in enumerate(re.findall(r"```toml\n(.*?)```", path.read_text(), re.S)):
            yield pytest.param(text, id=f"{path.stem}-{number}")
    for path in sorted(ROOT.glob("docs/upstreams/*.md")):
        for number, text in enumerate(re.findall(r"```toml\n(.*?)```", path.read_text(), re.S)):
            hq = UP + TOKEN + 'url = "ws://127.0.0.1"\n' if "standby_for" in text else HEAD
            yield pytest.param(hq * ("[upstreams." in text) + text, id=f"{path.stem}{number}")


@pytest.mark.parametrize("text", list(samples()))
def test_every_sample_config_passes_the_check(folder, text):
    (folder / "sample.toml").write_text(text)
    for name in re.findall(r'(?:_file|ridge-1) = "([^"/]+)"', text):
        (folder / name).write_text("1234" if "pin" in name else "0123456789abcdef" * 2)
    done = waystation("check", "-c", folder / "sample.toml")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("text", "milliseconds"), [("90s", 90_000), ("1.5h", 5_400_000), ("1h 30 min", 5_400_000)]
)
def test_durations(text, milliseconds):
    assert parse_duration(text) == milliseconds


KEYS = "url topic username client_id ca_file cert_file profile ts_zone id_window port device type"
toml_values = st.sampled_from(["1", "true", "[]", "{}", "2026-07-02", '""', '"\\u0000"']) | st.text(
    st.characters(codec="utf-8", exclude_characters="'", exclude_categories=["Cc"])
).flatmap(lambda text: st.sampled_from([f"'{text}'", f"'mqtt://{text}'", f"'ws://[{text}]'"]))


@given(
    st.sampled_from([MQTT, SERIAL, UP]), st.dictionaries(st.sampled_from(KEYS.split()), toml_values)
)
def test_any_setting_is_either_taken_or_explained(tmp_path_factory, head, settings):
    text = head + "".join(f"{key} = {value}\n" for key, value in settings.items())
    try:
        assert load(tmp_path_factory.getbasetemp(), text).id == "ridge-1"
    except UserError as error:
        assert "config.toml" in str(error)
