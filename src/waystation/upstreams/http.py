"""The `http` upstream: batches of canonical records, signed as Standard Webhooks."""

import base64
import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any, Final

import msgspec

from waystation.config import network
from waystation.config.table import Table
from waystation.model import RESULT_KINDS
from waystation.times import SECOND
from waystation.upstreams import posting
from waystation.upstreams.http_client import Request, Response
from waystation.upstreams.interface import Page, Sender, Traits, UpstreamContext
from waystation.views.records import View, show_record
from waystation.views.results import show_whole

_ENCODERS: Final[dict[str, Callable[[Any], bytes]]] = {
    "json": msgspec.json.encode,
    "msgpack": msgspec.msgpack.encode,
}
_RETRACTION_FIELDS: Final = ("key", "revision", "device", "type", "flags")
_DERIVED_RETRACTION_FIELDS: Final = ("key", "revision", "device", "kind", "start", "computed_at")
_LIVENESS_FIELDS: Final = ("key", "revision", "device", "time", "ingested_at")


def batch(page: Page, gateway: str, site: str, now: int | None) -> View:
    """Only readings are under `records`, so a consumer that knows no other list is not misled."""
    records, retractions, liveness, results = [], [], [], []
    # The order of a page depends on when it was made, and its id must not.
    for record in sorted(page.records, key=lambda record: record.id):
        if record.type == "check":
            continue
        if record.type in RESULT_KINDS:
            results.append(show_whole(page.devices[record.device], record, now))
            continue
        view = show_record(page.devices[record.device], record)
        if not view["valid"]:
            retractions.append({name: view[name] for name in _RETRACTION_FIELDS})
        elif record.type == "liveness":
            liveness.append({name: view[name] for name in _LIVENESS_FIELDS} | record.values)
        else:
            records.append(view)
    return {
        "gateway": gateway,
        "site": site,
        "records": records,
        "retractions": retractions,
        "liveness": liveness,
        "derived": [view for view in results if not view["retracted"]],
        "derived_retractions": [
            {name: view[name] for name in _DERIVED_RETRACTION_FIELDS}
            for view in results
            if view["retracted"]
        ],
    } | ({"test": page.test} if page.test else {})


def sign(keys: Sequence[bytes], message_id: str, seconds: int, body: bytes) -> str:
    content = f"{message_id}.{seconds}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key, content, "sha256")) for key in keys)
    return " ".join(f"v1,{signature.decode()}" for signature in signatures)


class WebhookApi(posting.Api):
    takes_empty = True

    def __init__(self, table: Table, path: str) -> None:
        encoding = table.choice("format", _ENCODERS) or "json"
        self._path = path
        self._encode = _ENCODERS[encoding]
        self.gzips = table.flag("gzip")
        self._keys = read_signing_keys(table)
        self.signs_time = bool(self._keys)
        self._headers = {"Content-Type": f"application/{encoding}"}
        if table.text("token_file"):
            self._headers["Authorization"] = f"Bearer {network.read_token(table)}"

    def request(self, page: Page, sender: Sender) -> Request:
        now = sender.keeper.clock.stamp().at
        body = self._encode(batch(page, sender.gateway, sender.site, None))
        message_id = "msg_" + blake2b(b"%d.%b" % (page.replay, body), digest_size=16).hexdigest()
        if any(record.type == "alarm" for record in page.records):
            # One may turn into backfill between two attempts, which must not change the id.
            body = self._encode(batch(page, sender.gateway, sender.site, now))
        headers = self._headers | {"webhook-id": message_id, "Idempotency-Key": message_id}
        if self._keys:
            # Before compression, as the standard's libraries verify only text.
            seconds = now // SECOND
            headers["webhook-timestamp"] = str(seconds)
            headers["webhook-signature"] = sign(self._keys, message_id, seconds, body)
        request = Request(self._path, headers, body)
        return posting.gzipped(request) if self.gzips else request

    def doubt(self, response: Response, page: Page) -> str | None:
        if posting.is_web_page(response):
            return "with a web page: check the url, or look for a login page"
        return None

    def rejection(self, response: Response) -> str:
        return "the server does not accept it"


def read_signing_keys(table: Table) -> list[bytes]:
    secrets = (table.secret("signing_secret_file") or "").split()
    with suppress(ValueError):
        # Some issuers leave the padding out.
        texts = (secret.removeprefix("whsec_").rstrip("=") for secret in secrets)
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
        if all(24 <= len(key) <= 64 for key in keys):
            return keys
    fault = "the secret is not whsec_ and 24 to 64 bytes in base64"
    fix = "Make one with: echo whsec_$(openssl rand -base64 32)"
    raise table.fault("signing_secret_file", fault, fix)


def build(table: Table, context: UpstreamContext) -> posting.PostingUpstream:
    endpoint = posting.read_url(table)
    api = WebhookApi(table, endpoint.resource)
    traits = Traits(
        revises=True,
        window=posting.WINDOW,
        keeps_pages=True,
        compresses=api.gzips,
        takes_tests=True,
    )
    return posting.PostingUpstream(endpoint, api, traits)
