"""A simulated Smart Parks Protect: one Generic HTTP source, with `generic_json` devices.

Like the real one it answers before it decodes, so a message that it cannot store is in `failed`
and the sender never knows. The first row of a kind at a time stands.
"""

import json
import uuid
from datetime import datetime

from tests.support.processes import TOKEN
from tests.support.targets import Reading
from tests.support.targets.web import WebTarget, reply, secret_file
from waystation.times import from_datetime

SOURCE = "5d0c7e1a-3f4b-4c8e-9a26-7b1f0e9d2c44"
_COLUMNS = {
    "latitude": "lat",
    "longitude": "lon",
    "altitude": "alt",
    "speed": "speed",
    "heading": "course",
    "accuracy": "accuracy",
    "satellites": "satellites",
}


class Server(WebTarget):
    batch_field = "messages"

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.rows = {}  # (device, time, table, metric or event type): (value, received_at)
        self.failed = []

    def settings(self, port=None, *, authorised=True, name="hq"):
        token = secret_file(self.folder, f"{name}.token", TOKEN if authorised else TOKEN[::-1])
        return (
            f'[upstreams.{name}]\ntype = "protect"\n'
            f'url = "{self.url(port)}/api/v1/ingest/http/{SOURCE}"\ntoken_file = "{token}"\n'
        )

    def serve(self, request):
        if request.target != f"/api/v1/ingest/http/{SOURCE}":
            return reply(404, {"detail": "no such source"})
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return reply(401, {"detail": "wrong token"})
        try:
            body = json.loads(request.body)  # it does not inflate
        except ValueError:
            return reply(422, {"detail": "not JSON"})
        messages = body.get(self.batch_field, []) if self.batch_field else [body]
        if _holds_nul(messages):  # which PostgreSQL refuses, every time
            return reply(500, b"Internal Server Error")
        for message in messages:
            try:
                rows = dict(_decode(message))
            except (KeyError, TypeError, ValueError):
                self.failed.append(message)
                continue
            for key, row in rows.items():
                self.rows.setdefault(key, row)
        count = len(messages)
        ids = {"source_event_ids": [*range(count)], "trace_ids": [str(uuid.uuid4())] * count}
        return reply(202, {"accepted": count} | ids)

    def table(self, name):
        """Each row's metric or event type, and its value."""
        return [(key[3], value) for key, (value, _) in self.rows.items() if key[2] == name]

    def readings(self):
        readings = {}
        with self.lock:
            for (device, time, table, name), (value, received_at) in self.rows.items():
                empty = Reading(device, from_datetime(time), from_datetime(received_at), {})
                if table == "measurements":
                    value = {name: value}
                elif table == "events":
                    value = value["values"]
                readings.setdefault((device, time), empty).values.update(value)
        return list(readings.values())


def _decode(message):
    where = message["device_id"], datetime.fromisoformat(message["time"])
    rows = {}
    if "latitude" in message and "longitude" in message:
        fix = {ours: float(message[name]) for name, ours in _COLUMNS.items() if name in message}
        if abs(fix["lat"]) > 90 or abs(fix["lon"]) > 180 or abs(fix.get("satellites", 0)) >= 2**31:
            raise ValueError("out of range")
        rows["positions", None] = fix
    for metric, value in message.get("measurements", {}).items():
        if len(metric) > 64 or (type(value) is str and len(value) > 1024):
            raise ValueError("too long for its column")
        rows["measurements", metric] = float(value) if type(value) is int else value
    if message.get("state"):
        rows["states", None] = message["state"]
    for event in message.get("events", []):
        rows["events", event["type"]] = event["context"]
    received_at = datetime.fromisoformat(message["received_at"])
    return [((*where, *kind), (value, received_at)) for kind, value in rows.items()]


def _holds_nul(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_holds_nul, value))
    return isinstance(value, str) and "\0" in value
