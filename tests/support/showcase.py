"""A gateway with a made-up day behind it, and requests to its status page."""

import http.client
import math
import random
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import free_port
from tests.support.inline import InlineGateway, message
from waystation.times import HOUR, MINUTE, now

PASSWORD = "three wörds here"
HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;<svg onload=alert(2)>"
COLLAR = """
[devices.collar-7]
profile = "json"
assignments = [{ project = "north", entity = "rhino-14", from = 2026-01-01T00:00:00Z }]
"""


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Web:
    def __init__(self, site, password=None, settings=""):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.table = f'[web]\nlisten = "127.0.0.1:{self.port}"\n{settings}\n'
        if password:
            (site.folder / "web.password").write_text(f"{password}\n")
            self.table += 'password_file = "web.password"\n'

    def get(self, path, body=None, tls=None, **headers):
        if tls:
            link = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=tls)
        else:
            link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            named = {name.replace("_", "-"): text for name, text in headers.items()}
            link.request("GET" if body is None else "POST", path, body, named)
            answer = link.getresponse()
            return Answer(answer.status, answer.read().decode(), answer.headers)
        finally:
            link.close()


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def serve(daemon):
    daemon.start().wait_for_log("serving the status page")
    return daemon


def fill(folder, *arrivals):
    """The store of `site.gateway()`. Its collar was silent for three hours, and late for two."""
    chance, end = random.Random(7), now()
    with InlineGateway(folder, COLLAR) as gateway:
        lat, lon, heading = -23.987, 31.551, 0.5
        for step in range(144):
            time = end - (143 - step) * 10 * MINUTE - 2 * MINUTE
            heading += chance.gauss(0.02, 0.3)
            lat, lon = lat + 0.0005 * math.sin(heading), lon + 0.0007 * math.cos(heading)
            warmth = round(24 + 7 * math.sin(step / 22) + chance.gauss(0, 0.3), 1)
            fix = {"lat": round(lat, 5), "lon": round(lon, 5), "temperature": warmth}
            if not 50 <= step < 68:
                came = time + 3 * HOUR if 96 <= step < 108 else time + 900
                gateway.take(message({"ts": time, "values": fix}, "collar-7"), at=came)
        for name, values in (
            ("weather", {"wind": 4.2, "rain": 0, "temperature": 26.4}),
            ("water-tank", {"level": 0.71, "pump": True}),
        ):
            gateway.take(message({"ts": end - MINUTE, "values": values}, name), at=end)
        gateway.take(*arrivals, at=end)
    (folder / "ridge-1").rename(folder / "ridge-1-data")
