"""Configs and layout files. Loading one opens no link."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tests.fuzz.oracles import check_decoded
from tests.fuzz.settings import FENCE, rewriter
from tests.fuzz.table import Target
from tests.support.inline import NOW
from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.config.table import Table
from waystation.errors import UserError

ROOT = Path(__file__).parents[2]
# A fuzzed config must name no file outside its own folder.
_LEAVES_FOLDER = re.compile(rb"""["'][\s\\]*+/|\.[\s\\]*+\.|\\[uUx]0*2[eEfF]""")
_VALUES = b"""1 1.5 true "1h" "a" ["a"] {a=1} 2026-07-01 "Europe/Berlin" "10:00-12:00" "1MB" "{a}"
    "mqtt://127.0.0.1:1" "https://u:p@[::1]:1/a?b" "127.0.0.1:1" "a/+/#" "100:1" "a.secret"
    """.split()


def layout_file(folder):
    """A layout that loads must decode its own sample, and frames of extreme bytes."""
    rewrite = rewriter(folder / "probe.toml")
    options = {"profile": "probe.toml", "firmware": "2.4"}

    def run(data):
        rewrite(data)
        try:
            profile = gateway.read_profile(Table(options, "", folder), None)
        except UserError:
            return
        frame = profile.sample("lorawan", NOW)
        head, size = frame.payload[:1], len(frame.payload) - 1
        for payload in (frame.payload, head + b"\xff" * size, head + b"\x7f" * size):
            check_decoded(profile.decode(replace(frame, payload=payload)))

    text = (ROOT / "firmware_profiles/layout/probe.toml").read_bytes()
    head, *messages = re.split(rb"(?=\[messages\.\w+\])", re.sub(rb"#.*\n", b"", text))
    fields = (b'type="float32",scale=0.5', b'type="int64",divisor=3,offset=1', b'type="uint8"')
    return Target(
        run,
        [head + each for each in messages]
        + [b"[messages.a.fields]\nb={at=1,%s}" % each for each in fields]
        + [b'[messages.a]\ntime={at=1,%s,unit="s"}\nfields.b={at=0,type="int8"}' % fields[0]],
    )


def _loader(folder):
    rewrite = rewriter(path := folder / "waystation.toml")

    def load(data):
        """Returns its root table, if it is TOML."""
        file = None
        if not _LEAVES_FOLDER.search(data):
            rewrite(data)
            with suppress(UserError):
                file = ConfigFile(path)
                (receiver if file.is_receiver else gateway).load(file, links=True)
        return file and file.root

    return load


def _samples(folder):
    """Those of the transports and the docs. The files that they name are made too."""
    texts = [each.read_text() for each in sorted(ROOT.glob("transports/*/sample*.toml"))]
    for page in sorted(ROOT.glob("docs/**/*.md")):
        texts += re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)
    for text in texts:
        text = re.sub(r'(?m)(?:^| +)#.*|(?<=")/[\w/-]*/|^\n', "", text).replace(" = ", "=")
        for name in ("a.secret", *re.findall(r'(?:_file|area)="([\w.-]+)"', text)):
            (folder / name).write_bytes(FENCE if "json" in name else b"%032d" % len(name))
        is_whole = re.search(r"\[(gateway|receiver|gateways\.|readers\.)", text)
        yield (text if is_whole else f'gateway.id="a"\n{text}').encode()


def config(folder):
    return Target(_loader(folder), [*_samples(folder)])


def config_value(folder):
    """Two bytes choose a key that a sample leaves out although it is read. Its value follows."""
    load, places = _loader(folder), {}
    for sample in sorted(_samples(folder), key=len):
        root = load(sample)
        tables = [root] if root else []
        for table in tables:
            tables += table._children
            if table is root or not table._name.replace(".", "").replace("-", "").isalnum():
                continue
            heading = f"[{table._name}]\n".encode()
            before, _, after = sample.partition(heading)
            for key in sorted(key for key in table._known if key not in table):
                kind = table._name.partition(".")[0], table._data.get("type"), key
                places.setdefault(kind, (b"%s\n%s%s=" % (before, heading, key.encode()), after))
    around = [*places.values()]

    def run(data):
        before, after = around[int.from_bytes(data[:2]) % len(around)]
        load(before + data[2:] + b"\n" + after)

    return Target(run, [n.to_bytes(2) + _VALUES[n % len(_VALUES)] for n in range(len(around))])
