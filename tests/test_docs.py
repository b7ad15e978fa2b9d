"""The docs, checked against the code. `python -m tests.reference` rewrites the list of commands."""

import ast
import json
import os
import re
import shlex
import socket
import tomllib
from pathlib import Path

import click
import pytest

from tests import reference
from tests.support.broker import free_port
from tests.support.processes import waystation
from waystation.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("*.md", "docs/**/*.md", "transports/**/*.md", "firmware_profiles/**/*.md")
    for page in sorted(ROOT.glob(pattern))
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# The methods of a config's `Table` that read one key.
READERS = (
    "text required_text choice flag integer duration size number array moment zone file secret"
)
SHELL_WORDS = {"&", "&&", "|", ">", ";"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def sources():
    folders = ("src/waystation", "transports", "firmware_profiles")
    return {each.resolve() for name in folders for each in (ROOT / name).rglob("*.py")}


def keys_read_by_the_code():
    for path in sources():
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(ast.Attribute(owner, method), [ast.Constant(str(key)), *_]):
                    if method in READERS.split() and re.search("table|options", ast.unparse(owner)):
                        yield key


def test_the_list_of_commands_is_what_their_help_says():
    assert reference.PAGE.read_text() == reference.render()


def test_every_key_that_the_code_reads_is_documented():
    text = "\n".join(page.read_text() for page in PAGES)
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`|\w+ =", text))))
    keys = set(keys_read_by_the_code())
    assert len(keys) > 100 and keys - documented == set()


@each_page
def test_every_key_in_a_table_of_keys_is_in_the_code(page, source_words):
    for table in re.findall(r"^\| Key\b.*\n.*\n((?:\|.*\n)+)", page.read_text(), re.M):
        first_cells = " ".join(re.findall(r"^\|([^|]*)", table, re.M))
        keys = {each.split(".")[-1] for each in re.findall(r"`([a-z_.0-9]+)`", first_cells)}
        assert keys - source_words == set()


@pytest.fixture(scope="module")
def source_words():
    return {word for path in sources() for word in re.findall(r"\w+", path.read_text())}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


@each_page
def test_the_commands_and_options_that_a_page_shows_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|`|sudo )waystation (?!bundle 1)([a-z][^`\n#]*)", text, re.M):
        command, context = main, click.Context(main)
        for word in shlex.split(line):
            if word in SHELL_WORDS:
                break
            if word.startswith("--"):
                known = {name for each in command.get_params(context) for name in each.opts}
                assert word.split("=")[0] in known, line
            elif isinstance(command, click.Group):
                inner = command.get_command(context, word)
                assert inner or command is not main, line
                command = inner or command


def test_the_example_profile_and_transport_work_as_plug_ins(site):
    points = ""
    for name, module in ("profile", "tank"), ("transport", "hexlines"):
        page = ROOT / f"docs/writing-a-{name}.md"
        (site.folder / f"{module}.py").write_text(*blocks(page, "python"))
        for group, each in tomllib.loads(*blocks(page, "toml"))["project"]["entry-points"].items():
            points += f"[{group}]\n{module} = {each[module]}\n"
    (package := site.folder / "example-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: example\nVersion: 1\n")
    (package / "entry_points.txt").write_text(points)
    environment, port = os.environ | {"PYTHONPATH": str(site.folder)}, free_port()

    (shown,) = blocks(ROOT / "docs/writing-a-profile.md", "sh")
    decoded = json.loads(waystation(*shlex.split(shown)[1:], env=environment).stdout)
    assert decoded["readings"][0]["values"] == {"level": 2.5}
    gateway = site.gateway(
        f'[sources.lines]\ntype = "hexlines"\nlisten = "127.0.0.1:{port}"\n'
        '[devices.cistern]\nprofile = "tank"\nheight = 3\n'
    ).start("listening on", env=environment)
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b"cistern 6a45fe6001f4\nnoise\n")
        assert link.makefile().read(6) == "ok\nok\n"
    gateway.kill()
    assert [each["values"] for each in gateway.records()] == [{"level": 2.5}]
    assert gateway.status()["undecodable"] == 1
