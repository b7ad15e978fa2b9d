"""A real receiver, at which the gateway may not speak for the device `banned`."""

from tests.support.processes import Site
from tests.support.targets import Reading, Target
from waystation.times import parse_moment


class Server(Target):
    poison = {"n": -1}  # noqa: RUF012

    def __init__(self, folder, devices="probe"):
        super().__init__(folder)
        self._devices = devices
        self._site = Site(folder)
        self.port = self._site.port

    def settings(self, port=None, *, authorised=True, name="hq"):
        url = f"ws://127.0.0.1:{port or self.port}"
        return self._site.upstream("ridge-1" if authorised else "nobody", url, name)

    def readings(self):
        return [
            Reading(
                r["device"], parse_moment(r["time"]), parse_moment(r["ingested_at"]), r["values"]
            )
            for r in self._receiver.records()
        ]

    def __enter__(self):
        self._receiver = self._site.receiver()
        with self._receiver.config.open("a") as config:
            config.write(f'devices = ["{self._devices}"]\n')
        self._receiver.start()
        return self

    def __exit__(self, *_):
        self._site.__exit__()
