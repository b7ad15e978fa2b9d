"""A real InfluxDB 1.x with authentication, and version 2's write API simulated in front of it."""

import base64
import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.broker import free_port, program, wait_for_port
from tests.support.processes import TOKEN
from tests.support.targets import Reading, Target
from tests.support.targets.web import WebTarget, reply, secret_file

PASSWORD = "open: sesamé"
OWN_FIELDS = {"key", "revision", "ingested_at", "time_source", "flags", "project", "entity"}
_CONFIG = """
reporting-enabled = false
bind-address = "127.0.0.1:{backup_port}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[subscriber]
enabled = false
[continuous_queries]
enabled = false
[http]
bind-address = "127.0.0.1:{port}"
auth-enabled = true
log-enabled = false
"""


class Server(Target):
    poison = {"n": "text"}  # noqa: RUF012
    can_refuse_old = True

    def __init__(self, folder, *, refuses_old=False):
        super().__init__(folder, refuses_old=refuses_old)
        self.port = free_port()

    def settings(self, port=None, *, authorised=True, name="hq"):
        password = secret_file(self.folder, f"{name}.password", PASSWORD if authorised else "shut")
        return (
            f'[upstreams.{name}]\ntype = "influxdb"\nurl = "http://127.0.0.1:{port or self.port}"\n'
            f'database = "field"\nusername = "ridge-1"\npassword_file = "{password}"\n'
        )

    def post(self, path, body=b"", **query):
        credentials = base64.b64encode(f"ridge-1:{PASSWORD}".encode()).decode()
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as client:
            target = f"{path}?{urlencode({'db': 'field'} | query)}"
            client.request("POST", target, body, {"Authorization": f"Basic {credentials}"})
            response = client.getresponse()
            return response.status, response.read()

    def query(self, statement):
        status, body = self.post("/query", q=statement, epoch="ns")
        assert status == 200, body
        [result] = json.loads(body)["results"]
        assert "error" not in result, result
        return result.get("series", [])

    def points(self, measurement):
        """Each point's tags, and its fields with `time`."""
        return [
            (
                series["tags"],
                {k: v for k, v in zip(series["columns"], row, strict=True) if v is not None},
            )
            for series in self.query(f'SELECT * FROM "{measurement}" GROUP BY *')
            for row in series["values"]
        ]

    def readings(self):
        return [
            Reading(
                tags["device"],
                fields.pop("time") // 10**6,
                fields["ingested_at"],
                {name: value for name, value in fields.items() if name not in OWN_FIELDS},
            )
            for measurement in ("measurement", "position", "state", "event")
            for tags, fields in self.points(measurement)
        ]

    def empty(self):
        # A field's type is fixed for each shard, so one shard holds all.
        policy = "DURATION 1w SHARD DURATION 1w" if self.refuses_old else "SHARD DURATION 5200w"
        self.query('DROP DATABASE "field"')
        self.query(f'CREATE DATABASE "field" WITH {policy}')

    def __enter__(self):
        folder = self.folder / f"influxdb-{self.port}"
        config = folder.with_suffix(".conf")
        config.write_text(_CONFIG.format(folder=folder, port=self.port, backup_port=free_port()))
        with folder.with_suffix(".log").open("ab") as log:
            command = [program("influxd"), "-config", config]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            wait_for_port(self.port, self._process)
            self.query(f"CREATE USER \"ridge-1\" WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
            self.empty()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class Version2(WebTarget):
    """It has version 2's path, credentials and errors, and leaves the lines to a real `Server`."""

    def __init__(self, folder, engine, **options):
        super().__init__(folder, **options)
        self._engine = engine

    def settings(self, port=None, *, authorised=True, name="hq"):
        token = secret_file(self.folder, f"{name}.token", TOKEN if authorised else TOKEN[::-1])
        return (
            f'[upstreams.{name}]\ntype = "influxdb"\nurl = "{self.url(port)}"\n'
            f'org = "Parks & Réserves"\nbucket = "field"\ntoken_file = "{token}"\n'
        )

    def serve(self, request):
        url = urlsplit(request.target)
        query = dict(parse_qsl(url.query))
        if url.path != "/api/v2/write":  # its user interface answers for any other
            return reply(200, b"<!doctype html>", content_type="text/html")
        if request.headers["Authorization"] != f"Token {TOKEN}":
            return reply(401, {"code": "unauthorized", "message": "unauthorized access"})
        if (query.get("org"), query.get("bucket")) != ("Parks & Réserves", "field"):
            return reply(404, {"code": "not found", "message": "bucket not found"})
        precision = query.get("precision", "ns")
        status, body = self._engine.post("/write", request.inflated(), precision=precision)
        if status == 204:
            return reply(204)
        message = json.loads(body)["error"]
        if "unable to parse" in message:
            return reply(400, {"code": "invalid", "message": message})
        return reply(422, {"code": "unprocessable entity", "message": message})

    def readings(self):
        return self._engine.readings()
