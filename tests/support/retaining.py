"""A gateway with retention and a receiver, in the test's process and on a clock that it moves."""

from tests.support.inline import NOW, InlineGateway, message
from waystation.clock import ClockSpan, Stamp
from waystation.derive.engine import Engine
from waystation.retention.sweeping import Sweeper
from waystation.spans import Spans
from waystation.store.outbox import Outbox
from waystation.store.progress import ORDINARY, URGENT, Progress
from waystation.times import DAY
from waystation.upstreams.native import TRAITS
from waystation.upstreams.rules import Rules

START = NOW - NOW % DAY


class RetainingGateway(InlineGateway):
    def __init__(self, folder, settings, vfs=None):
        super().__init__(folder, settings, vfs=vfs)
        self.now, self.span = START, ClockSpan("boot", 0, "system")
        self.upstreams = {"hq": TRAITS}

    def hear(self, *bodies, device="probe"):
        return self.arrive(*(message(body, device) for body in bodies))

    def arrive(self, *arrivals):
        span = self.span
        return self.take(
            *arrivals, at=self.now, trusted=span.trusted, boot=span.boot_id, offset=span.offset
        )

    def acknowledge(self, upstream="hq", places=None, verdicts=None):
        places = Spans.run(0, self.store.records.head()) if places is None else places
        progress = Progress(done={URGENT: places, ORDINARY: places})
        Outbox(self.store, upstream, mirrors=True).save(progress, verdicts or {})

    def steps(self):
        engine = Engine(self.store, self.config.plan)
        sweeper = Sweeper(
            self.store,
            engine,
            self.config.retention,
            {n: Rules(t) for n, t in self.upstreams.items()},
        )
        return sweeper.sweep(Stamp(self.now, self.span))

    def sweep(self):
        for _ in self.steps():
            pass

    def wait(self, span, receiver=None):
        """With all that a daemon whose upstream is up does before and after."""
        for step in (0, span):
            self.now += step
            self.derive(self.now)
            if receiver is not None:
                self.deliver(receiver)
            self.acknowledge()
            self.sweep()

    def count(self, rows):
        return self.store.connection.execute(f"SELECT count(*) FROM {rows}").get
