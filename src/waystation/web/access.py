"""Who may look: passwords, sessions, and what counts as this machine."""

import hashlib
import hmac
import math
import unicodedata
from collections.abc import Mapping
from typing import Final
from urllib.parse import urlsplit

from waystation.config.network import Endpoint
from waystation.config.receiver import ReceiverConfig
from waystation.receiver.access import admit
from waystation.store.base import Store
from waystation.store.receiver import ReceiverStore
from waystation.times import DAY
from waystation.views.devices import Config

SESSION_LENGTH: Final = 90 * DAY
# Wrong guesses that are free, and the seconds that each later one costs.
PER_ADDRESS: Final = 5, 30.0
IN_ALL: Final = 50, 3.0
_STRETCHING: Final = 100_000  # so that a stolen cookie is a slow way to the password
_PROXY_HEADERS: Final = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Secret:
    """It can be guessed at only slowly. Times are seconds on a steady clock."""

    def __init__(self, text: str) -> None:
        self._digest = _digest(text)
        self._paid_off_at: dict[str | None, float] = {}  # by address, and under None for all

    def wait(self, address: str, now: float) -> int:
        """The seconds until this address may try again."""
        waits = (
            self._paid_off_at.get(who, now) - now - (free - 1) * cost
            for who, (free, cost) in ((address, PER_ADDRESS), (None, IN_ALL))
        )
        return max(math.ceil(round(max(waits), 3)), 0)

    def matches(self, offer: str, address: str, now: float) -> bool:
        if self.wait(address, now):
            return False
        if hmac.compare_digest(_digest(offer), self._digest):
            return True
        # The limit on all guesses bounds the addresses that are in debt.
        debts = self._paid_off_at = {who: at for who, at in self._paid_off_at.items() if at > now}
        for who, (_, cost) in ((address, PER_ADDRESS), (None, IN_ALL)):
            debts[who] = debts.get(who, now) + cost
        return False


class Sessions:
    """They are signed with the password, so they outlast a restart and end when it changes."""

    def __init__(self, password: str, salt: str) -> None:
        self._key = hashlib.pbkdf2_hmac("sha256", _digest(password), _digest(salt), _STRETCHING)

    def begin(self, now: int) -> str:
        return f"{now}.{self._sign(str(now))}"

    def is_valid(self, cookie: str, now: int) -> bool:
        began, _, signature = cookie.partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._sign(began).encode())
        return is_ours and abs(now - int(began)) < SESSION_LENGTH  # a clock may step back

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()


def is_from_here(headers: Mapping[str, str]) -> bool:
    """A foreign site that has pointed its name at loopback still sends that name."""
    return _names_loopback(headers) and not any(h in headers for h in _PROXY_HEADERS)


def is_our_form(headers: Mapping[str, str]) -> bool:
    """Over plain HTTP beyond loopback, a browser tells only the form's origin."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] in ("none", "same-origin")
    if "origin" not in headers:
        return True
    ours = headers.get("x-forwarded-host") or headers.get("host", "")
    if _names_loopback(headers) and "x-forwarded-host" not in headers:
        return True  # a proxy has rewritten the host, and left nothing to compare
    return _host(headers["origin"]) == _host(f"//{ours.partition(',')[0]}")


def _names_loopback(headers: Mapping[str, str]) -> bool:
    return Endpoint(_host(f"//{headers.get('host', '')}"), 0, None).is_loopback


def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def has_limited_readers(config: Config, store: Store) -> bool:
    """One of those on this machine would see more on an open page than its token allows."""
    if not (isinstance(config, ReceiverConfig) and isinstance(store, ReceiverStore)):
        return False
    digests = (digest for digest, grant in store.tokens.all().items() if grant.role == "reader")
    grants = (admit(store, config, "reader", digest) for digest in digests)
    return any(grant and (grant.devices or grant.site) for grant in grants)


def _digest(text: str) -> bytes:
    """Phones add a space after a word, and compose accents in their own way."""
    typed = unicodedata.normalize("NFKC", text.strip())
    return hashlib.sha256(typed.encode(errors="surrogateescape")).digest()
