"""What a gateway may say at a receiver, and the command that decides it."""

import json

from tests.support.processes import wait_until, waystation

START = 1_782_972_040_000
DEVICES = """
[devices.probe]
[devices.other]
[devices.collar]
dev_eui = "0011223344556677"
"""


def feed(gateway, device, n):
    gateway.ask("import", "-", "--device", device, input=json.dumps({"ts": START + n, "n": n}))


def token(receiver, action, *arguments):
    done = waystation("token", action, "-c", receiver.config, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def gateway_with(site, secret, name="ridge-1", devices=DEVICES, at="north"):
    gateway = site.gateway(devices + site.upstream(name), name, at)
    (site.folder / f"{name}.token").write_text(secret)
    return gateway


def heard(receiver):
    return [(each["device"], each["values"]["n"]) for each in receiver.records()]


def test_a_token_is_made_rotated_and_revoked_without_a_restart(site, database_url):
    receiver = site.receiver(gateways=(), database=database_url)
    first = token(receiver, "new", "ridge-1", "--device", "pro*", "--site", "north")
    second = token(receiver.start(), "new", "ridge-1")
    listed = [json.loads(line) for line in token(receiver, "list").splitlines()]
    assert [(each["site"], each["devices"]) for each in listed] == [("north", ["pro*"])] * 2
    assert database_url or first.strip().encode() not in b"".join(
        f.read_bytes() for f in site.folder.glob("*.db*")
    )

    gateway = gateway_with(site, second).start("connected to")
    oldest = min(listed, key=lambda each: each["made_at"])
    assert "1 of the 2" in token(receiver, "revoke", "ridge-1", "--id", oldest["id"])
    feed(gateway, "other", 1)
    feed(gateway, "probe", 2)
    gateway.wait_until_delivered()
    assert [each["device"] for each in gateway.ask("set-aside", "hq")] == ["other"]
    assert [each["kind"] for each in gateway.ask("attention")[0]] == ["set_aside"]

    token(receiver, "revoke", "ridge-1")
    feed(gateway, "probe", 3)
    gateway.wait_for_log("refused our token")
    gateway.stop()
    assert heard(receiver) == [("probe", 2)]

    third = token(receiver, "new", "ridge-1", "--device", "*")
    assert gateway.ask("retry") == [{"upstream": "hq", "records": 1}]
    gateway_with(site, third).start().wait_until_delivered()
    assert heard(receiver) == [("other", 1), ("probe", 2), ("probe", 3)]
    assert gateway.ask("set-aside") == []


def test_a_token_from_the_config_can_be_revoked_too(site):
    receiver = site.receiver().start()
    assert (
        "Did you mean ridge-1?"
        in waystation("token", "revoke", "-c", receiver.config, "ridge1").stderr
    )
    token(receiver, "revoke", "ridge-1")
    site.gateway(site.upstream()).start("refused our token")


def test_a_limited_gateway_cannot_reach_another_site_or_borrow_a_hardware_id(site):
    receiver = site.receiver(gateways=()).start()
    honest = gateway_with(site, token(receiver, "new", "ridge-1"))
    feed(honest, "collar", 1)
    honest.start().wait_until_delivered()

    secret = token(receiver, "new", "ridge-2", "--device", "probe", "--site", "south")
    gateway_with(site, secret, "ridge-2").start("is of site south, not north").stop()
    devices = '[devices.probe]\ndev_eui = "0011223344556677"\n'
    forger = gateway_with(site, secret, "ridge-2", devices, "south").start()
    feed(forger, "probe", 2)
    wait_until(lambda: forger.ask("set-aside"))
    assert heard(receiver) == [("collar", 1)]
