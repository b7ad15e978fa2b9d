"""What is safe unless the config says otherwise."""

import re
import ssl
import urllib.request

import pytest
from msgspec import Struct

from tests.support import rigs
from tests.support.broker import free_port
from tests.support.mqtt_wire import publish_all
from tests.support.processes import TOKEN, source, waystation
from waystation.cli.common import load_config
from waystation.config.network import Endpoint
from waystation.errors import UserError

GATEWAY = '[gateway]\nid = "ridge-1"\n'
RECEIVER = '[receiver]\ndatabase = "received.db"\n'
MODEM = '[gateways.a]\nimei = "300000000000001"\nsite = "north"\n'
SECRET = 'token_file = "secret"\n'
PASSWORD = 'username = "a"\npassword_file = "secret"\n'
# No config of these is ever run, so nothing binds or dials their addresses.
BEYOND = 'listen = "192.0.2.1:9000"\n'


def table(name, kind):
    return f'{GATEWAY}[{name}]\ntype = "{kind}"\n'


# Each with the key that it needs beyond loopback.
LISTENERS = {
    **{kind: (table("sources.s", kind), "token_file") for kind in ("rock7", "cloudloop")},
    **{kind: (table("sources.s", kind), "allow_from") for kind in ("directip", "semtech-udp")},
    **{
        f"receiver's {kind}": (f'{RECEIVER}{MODEM}[sources.s]\ntype = "{kind}"\n', key)
        for kind, key in [("directip", "allow_from"), ("rock7", "token_file")]
    },
    "status page": (GATEWAY + "[web]\n", "password_file"),
    "receiver's status page": (RECEIVER + "[web]\n", "password_file"),
    "receiver": (RECEIVER, "allow_plaintext"),  # these two always need a token
    "api": (RECEIVER + "[api]\n", "allow_plaintext"),
}
# These listen only if they are told where.
HOOKS = {kind: (table("sources.s", kind), "token_file") for kind in ("chirpstack", "tts")}
# Each with the scheme that has no TLS, and the rest of its URL.
CLIENTS = {
    "waystation": (table("upstreams.u", "waystation") + SECRET, "ws", ""),
    "mqtt": (table("upstreams.u", "mqtt") + PASSWORD, "mqtt", ""),
    "thingsboard": (table("upstreams.u", "thingsboard") + SECRET, "mqtt", ""),
    "http": (table("upstreams.u", "http") + SECRET, "http", "/"),
    "influxdb": (table("upstreams.u", "influxdb") + PASSWORD + 'database = "a"\n', "http", ""),
    "protect": (
        table("upstreams.u", "protect") + SECRET,
        "http",
        "/api/v1/ingest/http/5d0c7e1a-3f4b-4c8e-9a26-7b1f0e9d2c44",
    ),
    **{
        f"{kind} source": (table("sources.s", kind) + PASSWORD, "mqtt", "")
        for kind in ("mqtt", "chirpstack", "tts")
    },
    "http notices": (table("notify.n", "http") + SECRET, "http", "/"),
    "mqtt notices": (table("notify.n", "mqtt") + PASSWORD, "mqtt", ""),
}


def each_of(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "secret").write_text(TOKEN)

    def load(text):
        (tmp_path / "config.toml").write_text(text)
        return load_config(tmp_path / "config.toml", links=True)

    return load


def endpoints(thing, seen=None):
    """All that a loaded config holds, however deep."""
    seen = set() if seen is None else seen
    if isinstance(thing, Endpoint):
        return [thing]
    if id(thing) in seen or isinstance(thing, type):
        return []
    seen.add(id(thing))
    if isinstance(thing, Struct):
        parts = [getattr(thing, name) for name in thing.__struct_fields__]
    elif isinstance(thing, dict | list | tuple):
        parts = thing.values() if isinstance(thing, dict) else thing
    else:
        parts = getattr(thing, "__dict__", {}).values()
    return [each for part in parts for each in endpoints(part, seen)]


@each_of(LISTENERS)
def test_a_listener_binds_to_loopback_unless_told_otherwise(load, case):
    found = endpoints(load(case[0]))
    assert {each.host for each in found} == {"127.0.0.1"}
    assert len({each.port for each in found}) == 1 + case[0].startswith(RECEIVER + "[")


@each_of(LISTENERS | HOOKS)
def test_beyond_loopback_a_listener_needs_a_token_or_a_list_of_addresses(load, case):
    text, key = case
    with pytest.raises(UserError, match=key):
        load(text + BEYOND)
    if key.endswith("_file"):
        with pytest.raises(UserError, match=key):
            load(f"{text}{BEYOND}allow_plaintext = true\n")
        with pytest.raises(UserError, match="allow_plaintext"):
            load(f'{text}{BEYOND}{key} = "secret"\n')


@each_of(CLIENTS)
def test_no_secret_is_sent_in_clear_beyond_loopback_unless_the_config_says_so(load, case):
    text, scheme, path = case
    load(f'{text}url = "{scheme}://127.0.0.1{path}"\n')
    with pytest.raises(UserError, match="allow_plaintext = true"):
        load(f'{text}url = "{scheme}://hq.invalid{path}"\n')
    load(f'{text}url = "{scheme}://hq.invalid{path}"\nallow_plaintext = true\n')


@each_of(CLIENTS)
def test_tls_checks_chain_and_name_even_where_plaintext_is_allowed(load, case):
    text, scheme, path = case
    found = endpoints(load(f'{text}url = "{scheme}s://hq.invalid{path}"\nallow_plaintext = true\n'))
    checks = {(each.tls.verify_mode, each.tls.check_hostname) for each in found}
    assert checks == {(ssl.CERT_REQUIRED, True)}


@each_of(CLIENTS)
def test_a_secret_in_the_config_itself_is_refused_and_not_repeated(load, case):
    text, scheme, path = case
    inline = text.replace('_file = "secret"', f' = "{TOKEN}"')
    for faulty in (
        f'{inline}url = "{scheme}://127.0.0.1{path}"\n',
        f'{text}url = "{scheme}://me:{TOKEN}@127.0.0.1{path}"\n',
    ):
        with pytest.raises(UserError, match=r"_file|in files") as refusal:
            load(faulty)
        assert TOKEN not in str(refusal.value)


def open_to_others(*folders):
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    return [path for path in paths if path.stat().st_mode & 0o077]


def test_what_salvage_sets_aside_and_makes_is_private(site):
    gateway = site.gateway("[devices.probe]\n")
    gateway.ask("import", "-", "--device", "probe", input='{"lat": 1, "lon": 2}', umask=0)
    data, saved = site.folder / "ridge-1-data", site.folder / "saved"
    assert waystation("salvage", data, "--to", saved, umask=0).returncode == 0
    with (data / "waystation.db").open("r+b") as store:
        store.write(bytes(100))
    gateway.start(umask=0).wait_for_records(1)
    gateway.stop()
    assert (data / "damaged-1/waystation.db").exists() and (saved / "gateway.toml").exists()
    assert open_to_others(data, saved) == []


def test_positions_and_secrets_stay_out_of_logs_and_metrics(site, broker):
    ports = free_port(), free_port()
    receiver = site.receiver(f'[web]\nlisten = "127.0.0.1:{ports[0]}"\n').start()
    (site.folder / "wrong.token").write_text(TOKEN[::-1])
    settings = source("mqtt", broker.url, 'username = "a"\npassword_file = "ridge-1.token"')
    settings += f'[upstreams.b]\ntype = "waystation"\nurl = "{receiver.url}"\n'
    settings += f'token_file = "wrong.token"\n[web]\nlisten = "127.0.0.1:{ports[1]}"\n'
    gateway = site.gateway(settings + site.upstream()).start()
    rigs.wait_until_ready(gateway, ["mqtt"])
    place = '"lat": -23.987123, "lon": 31.551234'
    bodies = [
        f"{{{place}",
        f'{{{place}, "ts": "-23.987123"}}',
        f'{{{place}, "alt": NaN}}',
        '{"lat": -23.987123, "lon": 931.551234}',
        '{"lat": "-23.987123 S", "lon": "31.551234 E"}',
        '{"-23.987123,31.551234": NaN}',
        "[-23.987123, 31.551234]",
        f'{{{place}, "last": 1}}',
    ]
    publish_all(broker.port, [("devices/probe/telemetry", body) for body in bodies])
    receiver.wait_for_records(3)
    receiver.wait_for_log("refused")
    gateway.wait_for_log("kept a bad frame", 5)
    texts = [gateway.whole_log, receiver.whole_log]
    for port in ports:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=60) as answer:
            texts.append(answer.read().decode())
        assert "waystation_records" in texts[-1]
    assert re.findall(rf".*(?:987123|551234|{TOKEN}|{TOKEN[::-1]}).*", "\n".join(texts)) == []
