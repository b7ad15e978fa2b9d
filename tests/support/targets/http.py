"""A consumer of the `http` upstream, written as its page in the docs advises."""

import json

import msgpack
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.processes import TOKEN
from tests.support.targets import Reading
from tests.support.targets.web import WebTarget, reply, secret_file
from waystation import times

SECRET = "whsec_" + "c2lnbmluZyBrZXkg" * 3


class Server(WebTarget):
    poison = {"n": "unreadable"}  # noqa: RUF012
    can_refuse_old = True

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.batches = {}  # by idempotency key
        self._latest = {}  # by record key; a retraction stays, to outrank a late repeat

    def settings(self, port=None, *, authorised=True, name="hq"):
        token = secret_file(self.folder, f"{name}.token", TOKEN if authorised else TOKEN[::-1])
        secret = secret_file(self.folder, f"{name}.secret", SECRET)
        return (
            f'[upstreams.{name}]\ntype = "http"\nurl = "{self.url(port)}/hooks/field"\n'
            f'token_file = "{token}"\nsigning_secret_file = "{secret}"\n'
        )

    def serve(self, request):
        if request.target != "/hooks/field":
            return reply(404)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return reply(401)
        try:
            batch = _read(request)
        except WebhookVerificationError:
            return reply(400)  # as the examples of many libraries do
        if culprit := next(filter(self._refuses, batch["records"]), None):
            return reply(422, {"refused": culprit})
        if self.batches.setdefault(request.headers["Idempotency-Key"], batch) is batch:
            for each in batch["records"] + batch["retractions"]:
                if each["revision"] >= self._latest.get(each["key"], each)["revision"]:
                    self._latest[each["key"]] = each
        return reply(204)

    def _refuses(self, record):
        if self.refuses_old and times.parse_moment(record["time"]) < times.now() - 7 * times.DAY:
            return True
        return record["values"] == self.poison

    def readings(self):
        with self.lock:
            records = [each for each in self._latest.values() if "values" in each]
        return [
            Reading(
                each["device"],
                times.parse_moment(each["time"]),
                times.parse_moment(each["ingested_at"]),
                each["values"],
            )
            for each in records
        ]


def _read(request):
    body = request.inflated()
    if request.headers["Content-Type"] == "application/msgpack":
        return msgpack.unpackb(body)  # the library verifies only text
    Webhook(SECRET).verify(body, dict(request.headers))
    return json.loads(body)
