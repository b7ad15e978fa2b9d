"""What a check reports."""

from typing import Final, Literal, TypeAlias

from msgspec import Struct

from waystation.errors import Cause

# Only "fail" means no go.
Verdict: TypeAlias = Literal["ok", "warn", "fail"]

_FIXES: Final[dict[Cause | None, str]] = {
    "dns": "Check the spelling of the host in url, and that this box has a link and a name server.",
    "refused": "The host is there, but nothing listens. Start the server, or correct the port.",
    "unreachable": "Check this box's link (antenna, SIM credit, cable), firewalls and the address.",
    "tls": "Check that the server speaks TLS on this port, and whether it wants a cert_file.",
    "tls_unknown_ca": "Name the certificate of the authority that signed the server's in ca_file.",
    "tls_wrong_name": "Put the name from the server's certificate in url, or issue one for ours.",
    "tls_expired": "Have the server's certificate renewed.",
    "clock": "This box's clock is most likely wrong. Compare it with: waystation clock",
    "credentials": "Correct the token or password, and what it may do. Then: waystation reload",
    None: "Mend that, and run doctor again. After a change of config: waystation reload",
}


class Finding(Struct, frozen=True):
    verdict: Verdict
    check: str
    subject: str  # a part of the config, such as "upstreams.hq", or ""
    message: str
    fix: str | None = None
    cause: Cause | None = None
    took_ms: int | None = None


def link_fault(check: str, subject: str, message: str, cause: Cause | None) -> Finding:
    return Finding("fail", check, subject, message, _FIXES[cause], cause)
