"""Taking what a parser accepted through a real gateway and a real receiver."""

import msgspec
from msgspec.structs import replace

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation.config.files import ConfigFile
from waystation.derive.plan import read_plan
from waystation.profile import Profile
from waystation.receiver.loading import Loader
from waystation.store.tokens import Grant

_DERIVING = '[derive]\nrollups = ["1h"]\ntracks = true\n'


class _Replay(Profile):
    def __init__(self, results):
        self._results = results

    def decode(self, frame):
        return self._results[int(frame.payload)]


def decoded(folder, results):
    arrivals = [message(b"%d" % number) for number in range(len(results))]
    _pass_on(folder, arrivals, _Replay(results))


def arrivals(folder, results):
    """A stranger's go into the inbox, so they are also taken as those of a known sender."""
    taken = [arrival for each in results for arrival in each]
    _pass_on(folder, taken + [replace(each, unvouched=False) for each in taken if each.unvouched])


def batches(folder, results):
    with InlineReceiver(folder) as receiver:
        (folder / "derive.toml").write_text(_DERIVING)
        config = receiver.config
        config.plan = read_plan(ConfigFile(folder / "derive.toml"), {}, config.policy, False)
        loader = Loader(receiver.store, config, Grant("gateway", "ridge-1"), "north", "a", "hq")
        for batch in results:
            loader.load(batch, NOW)
        _use(receiver)


def _pass_on(folder, taken, profile=None):
    with InlineGateway(folder, _DERIVING) as gateway, InlineReceiver(folder) as receiver:
        if profile:
            gateway.config.default_profiles["sensors"] = profile
        gateway.take(*taken)
        _use(gateway)
        gateway.deliver(receiver)
        assert len(receiver.records()) == len(gateway.records())


def _use(node):
    node.correct()
    node.derive()
    msgspec.json.encode(node.records())
