"""What a gateway may say at a receiver, and the command that decides it."""

import json

import pytest

from tests.support.processes import wait_until, waystation
from waystation.cli.common import load_receiver
from waystation.errors import UserError
from waystation.receiver.bundles import import_bundle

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


def listed(receiver):
    views = map(json.loads, token(receiver, "list").splitlines())
    return sorted((each["name"], each["origin"], bool(each["revoked_at"])) for each in views)


@pytest.mark.parametrize("is_overwritten", [True, False])
def test_revoking_covers_what_a_receiver_loaded_whatever_became_of_the_files(
    site, database_url, is_overwritten
):
    receiver = site.receiver(gateways=("ridge-1", "ridge-2"), database=database_url).start()
    file = site.folder / "ridge-1.token"
    leaked = file.read_text()
    (site.folder / "ridge-2.token").unlink()
    file.write_text("f" * 32) if is_overwritten else file.unlink()
    token(receiver, "revoke", "ridge-1")
    assert listed(receiver) == [
        ("ridge-1", "earlier file", True),
        *[("ridge-1", "file", True)] * is_overwritten,
        ("ridge-2", "earlier file", False),
    ]
    gateway_with(site, leaked).start("refused our token").stop()
    gateway_with(site, token(receiver, "new", "ridge-1")).start("connected to")


def test_a_restore_does_not_hide_a_loaded_token_from_revocation(site, postgres):
    receiver = site.receiver(gateways=(), database=postgres.url).start()
    dump = postgres.dump()
    receiver.stop()
    receiver = site.receiver(database=postgres.url).start()
    postgres.empty()
    postgres.restore(dump)
    wait_until(lambda: postgres.sql("SELECT name FROM waystation.tokens") == [("ridge-1",)])


def test_a_token_that_has_left_the_config_is_refused(site, database_url):
    site.receiver(database=database_url).start().stop()
    site.receiver(gateways=(), database=database_url).start()
    site.gateway(site.upstream()).start("refused our token")


@pytest.mark.parametrize("table", ['site = "north"', 'token_file = "ridge-1.token"'])
def test_bundles_follow_a_revocation_and_need_no_other_gateways_files(site, database_url, table):
    def carry():
        with (site.folder / "stick.wsb").open("rb") as file:
            config = load_receiver(receiver.config, links=False)
            return list(import_bundle(config, file, salvage=False))[-1].found

    settings = f'[gateways.ridge-1]\n{table}\n[gateways.ridge-2]\ntoken_file = "lost"'
    receiver, gateway = site.receiver(settings, (), database_url), gateway_with(site, "a" * 32)
    feed(gateway, "probe", 1)
    gateway.ask("export", site.folder / "stick.wsb", "--json")
    assert carry() == 1
    assert "Revoked" in token(receiver, "revoke", "ridge-1")
    with pytest.raises(UserError, match="revoked"):
        carry()
    if "token_file" in table:
        (site.folder / "ridge-1.token").write_text("b" * 32)
    else:
        token(receiver, "new", "ridge-1")
    assert carry() == 1


def test_a_reload_applies_limits_and_token_files_to_a_connected_gateway(site):
    table = '[gateways.ridge-1]\ntoken_file = "hq.token"\n'
    (file := site.folder / "hq.token").write_text("a" * 32)
    receiver = site.receiver(table, ()).start()
    gateway = gateway_with(site, "a" * 32).start("connected to")
    site.receiver(f'{table}devices = ["probe"]', ())
    assert receiver.ask("reload")[0]["changed"] == ["gateways"]
    feed(gateway, "other", 1)
    feed(gateway, "probe", 2)
    gateway.wait_until_delivered()
    assert heard(receiver) == [("probe", 2)]

    file.unlink()
    assert "cannot read" in waystation("reload", "-c", receiver.config).stderr
    file.write_text("b" * 32)
    assert waystation("reload", "-c", receiver.config).returncode == 0
    feed(gateway, "probe", 3)
    gateway.wait_for_log("refused our token")
    gateway.stop()
    gateway_with(site, "b" * 32).start().wait_until_delivered()
    assert heard(receiver) == [("probe", 2), ("probe", 3)]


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
