"""The `influxdb` upstream: line protocol, through the write API of version 2 or of 1.x."""

import base64
import re
from typing import Final
from urllib.parse import quote, urlencode

from waystation.config import network
from waystation.config.table import Table
from waystation.upstreams import line_protocol, posting
from waystation.upstreams.http_client import Request, Response
from waystation.upstreams.interface import Page, Sender, Traits, UpstreamContext

_V1_KEYS: Final = ("database", "retention_policy", "username", "password_file")
_V2_KEYS: Final = ("org", "bucket", "token_file")
# Unlike a proxy's. Only the start counts, since a long answer is cut short.
_OWN_ERROR: Final = re.compile(rb'\s*\{\s*"(error|code)"')
# It also says 400 to a body that it cannot read, and version 3 to any trouble with the database.
# These are phrases, since a single word may be the name of the bucket.
_ABOUT_LINES: Final = re.compile(
    rb"unable to parse|partial write|line protocol|on line|(type|schema) conflict"
    rb"|column type|columns in|retention period|beyond retention|limit exceeded"
)
# Its messages quote the line, so we only look for known words in them.
_REASONS: Final = {
    b"type conflict": "a field already has another type",
    b"column type": "a field already has another type",
    b"retention": "it is older than the server keeps",
    b"limit exceeded": "the server's limit on series is reached",
}


class InfluxApi(posting.Api):
    def __init__(self, table: Table, base: str) -> None:
        is_v1 = any(table.text(key) for key in _V1_KEYS)
        path, query, authorization = _read_v1(table) if is_v1 else _read_v2(table)
        parameters = urlencode(query | {"precision": "ns"}, quote_via=quote)
        self._target = f"{base.rstrip('/').removesuffix(path)}{path}?{parameters}"
        self._place = "database and retention_policy" if is_v1 else "org and bucket"
        self.gzips = table.flag("gzip", default=True)
        self._headers = {"Content-Type": "text/plain; charset=utf-8"}
        if authorization:
            self._headers["Authorization"] = authorization

    def request(self, page: Page, sender: Sender) -> Request:
        request = Request(self._target, self._headers, line_protocol.encode(page, sender))
        return posting.gzipped(request) if self.gzips else request

    def doubt(self, response: Response, page: Page) -> str | None:
        if response.status != 204:
            return "InfluxDB would say 204: check the url, or look for a login page"
        return None

    def rejection(self, response: Response) -> str | None:
        if not (_OWN_ERROR.match(response.body) and _ABOUT_LINES.search(response.body)):
            return None
        known = (reason for words, reason in _REASONS.items() if words in response.body)
        return next(known, "the server does not accept it")

    def fix(self, response: Response) -> str | None:
        lacks_policy = response.status == 500 and b"retention policy not found" in response.body
        blames_no_line = response.status in posting.BAD_CONTENT and not self.rejection(response)
        is_misplaced = response.status == 404 or lacks_policy or blames_no_line
        return f"check url, {self._place}" if is_misplaced else None


def _read_v1(table: Table) -> tuple[str, dict[str, str], str | None]:
    for key in _V2_KEYS:
        if key in table:
            fix = (
                "Give org, bucket and token_file, or for 1.x database, username and password_file."
            )
            raise table.fault(key, "is mixed with keys for InfluxDB 1.x", fix)
    query = {"db": table.required_text("database", "field")}
    if policy := table.text("retention_policy"):
        query["rp"] = policy
    password = table.secret("password_file")
    if password is None:
        if table.text("username"):
            raise table.missing("password_file", '"influx.password"')
        return "/write", query, None
    username = table.required_text("username", "waystation")
    if ":" in username:
        raise table.fault("username", "holds a colon, which HTTP cannot send", "Use another user.")
    return "/write", query, f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


def _read_v2(table: Table) -> tuple[str, dict[str, str], str | None]:
    query = {
        "bucket": table.required_text("bucket", "field"),
        "org": table.required_text("org", "reserve"),
    }
    return "/api/v2/write", query, f"Token {network.read_token(table)}"


def build(table: Table, context: UpstreamContext) -> posting.PostingUpstream:
    endpoint = posting.read_url(table)
    api = InfluxApi(table, endpoint.resource)
    return posting.PostingUpstream(
        endpoint, api, Traits(window=posting.WINDOW, compresses=api.gzips, takes_tests=True)
    )
