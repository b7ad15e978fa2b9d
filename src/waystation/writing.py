"""How commands write: through the running gateway, or straight into the store if none runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from waystation import control
from waystation.config.gateway import IMPORT_SOURCE, GatewayConfig
from waystation.derive.service import settle
from waystation.intake.batches import Batch, Tally
from waystation.intake.pipeline import Pipeline
from waystation.intake.redecoding import Redecoding
from waystation.store import opening
from waystation.store.gateway import GatewayStore
from waystation.transport import Arrival


class Writer(Protocol):
    def commit(self, arrivals: list[Arrival]) -> Tally: ...

    def redecode(self, run: Redecoding) -> Redecoding:
        """Take one step."""

    def vouch(self, at: int) -> None: ...


class _Remote:
    def __init__(self, client: control.Client, config: GatewayConfig) -> None:
        self._client = client
        control.reload(client, config.path)

    def commit(self, arrivals: list[Arrival]) -> Tally:
        return self._client.ask(control.Import(arrivals), Tally)

    def redecode(self, run: Redecoding) -> Redecoding:
        return self._client.ask(control.Redecode(run), Redecoding)

    def vouch(self, at: int) -> None:
        self._client.ask(control.Vouch(at), type(None))


class _Direct:
    def __init__(self, store: GatewayStore, config: GatewayConfig) -> None:
        self._pipeline = Pipeline(store, config)
        self._clock = store.clock(config.trust_system)
        self._pipeline.close_liveness()
        self._pipeline.register()

    def catch_up(self) -> None:
        while self._pipeline.catch_up():
            pass

    def commit(self, arrivals: list[Arrival]) -> Tally:
        return self._pipeline.commit([Batch(IMPORT_SOURCE, self._clock.stamp(), arrivals)])[0]

    def redecode(self, run: Redecoding) -> Redecoding:
        return self._pipeline.redecode(run)

    def vouch(self, at: int) -> None:
        self._clock.vouch(at, "operator")
        self.commit([])


@contextmanager
def open_writer(config: GatewayConfig) -> Iterator[Writer]:
    """Either way, the store then knows the config's devices. Their earlier frames follow."""
    with control.connect(config.store_path) as client:
        if client is not None:
            yield _Remote(client, config)
            return
    with opening.for_writing(config) as store:
        yield (direct := _Direct(store, config))
        direct.catch_up()
        settle(store, config.time_rules, config.plan, store.clock(config.trust_system).stamp().at)
