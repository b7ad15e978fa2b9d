"""Addresses, TLS and credentials, read the same way for every link."""

import ipaddress
import ssl
from collections.abc import Mapping
from typing import Final
from urllib.parse import urlsplit

from msgspec import Struct

from waystation.config.table import Table
from waystation.errors import LinkError

MIN_TOKEN_LENGTH: Final = 8
_NO_CHECK_TIME: Final = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME
_HERE_4: Final = ipaddress.ip_address("127.0.0.1")
_HERE_6: Final = ipaddress.ip_address("::1")


class Endpoint(Struct, frozen=True):
    host: str
    port: int
    tls: ssl.SSLContext | None
    resource: str = "/"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def from_here(self) -> "Endpoint":
        """How a simulator on this machine reaches a listener, whose certificate names another."""
        tls = None
        if self.tls is not None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return Endpoint(host, self.port, tls)


class Guests(Struct, frozen=True):
    """Who may reach a listener. With no list anyone may, and this machine always may."""

    networks: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...] = ()

    def admit(self, peer: str) -> None:
        if self.networks:
            address = ipaddress.ip_address(peer)
            is_here = address in (_HERE_4, _HERE_6)
            if not is_here and not any(address in network for network in self.networks):
                raise LinkError("its address is not in allow_from")


def read_url(table: Table, plain: Mapping[str, int], secure: Mapping[str, int]) -> Endpoint:
    """Where to connect, from `url` and the TLS keys. The mappings give each scheme's port."""
    example = "{}://127.0.0.1:{}".format(*next(iter(plain.items())))
    text = table.required_text("url", example).strip()
    ports = {**plain, **secure}
    fix = f'Write it like "{example}", starting with one of: {", ".join(ports)}.'
    try:
        url = urlsplit(text)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        raise table.fault("url", "has a bad host or port", fix) from None
    if url.scheme not in ports or not host or port == 0 or " " in text or not url.path.isascii():
        raise table.fault("url", "is not a URL of this kind", fix)
    if url.username is not None or url.query:
        raise table.fault("url", "holds credentials or a query", "Secrets belong in files.")
    if url.scheme in plain:
        for key in ("ca_file", "cert_file", "key_file"):
            if table.text(key):
                fix = f"Start the url with {next(iter(secure))}://, or remove this key."
                raise table.fault(key, "is set, but the url does not use TLS", fix)
    tls = _client_tls(table) if url.scheme in secure else None
    return Endpoint(host, port or ports[url.scheme], tls, url.path or "/")


def read_listen(table: Table, default_port: int) -> Endpoint:
    """Where to listen, from `listen`, `cert_file` and `key_file`."""
    address, tls = read_address(table, default_port), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    return Endpoint(address.host, address.port, tls if _load_certificate(table, tls) else None)


def read_address(table: Table, default_port: int) -> Endpoint:
    """Where to listen, for a protocol that has no TLS."""
    text = table.text("listen") or f"127.0.0.1:{default_port}"
    try:
        url = urlsplit(f"//{text.strip()}")
        if not url.hostname or not url.port or url.path or not url.hostname.encode("idna"):
            raise ValueError(text)
    except ValueError:
        fix = f'Write it like "127.0.0.1:{default_port}".'
        raise table.fault("listen", f"{text!r} is not an address and a port", fix) from None
    return Endpoint(url.hostname, url.port, None)


def read_guests(table: Table, unauthenticated: Endpoint | None) -> Guests:
    """`allow_from`, which a listener beyond loopback needs if its protocol authenticates nobody."""
    example = '["192.0.2.7", "198.51.100.0/24"]'
    texts = table.array("allow_from", str, example) or []
    if not texts and unauthenticated is not None and not unauthenticated.is_loopback:
        raise table.missing("allow_from", f"{example}, as it listens beyond loopback")
    try:
        return Guests(tuple(ipaddress.ip_network(text.strip(), strict=False) for text in texts))
    except ValueError as error:
        raise table.fault("allow_from", str(error), f"Write it like {example}.") from None


def read_token(table: Table) -> str:
    token = table.secret("token_file")
    if token is None:
        raise table.missing("token_file", '"hq.token"')
    if len(token) < MIN_TOKEN_LENGTH or not token.isascii():
        fault = f"the token is not {MIN_TOKEN_LENGTH} or more ASCII characters"
        raise table.fault("token_file", fault, "Make one with: openssl rand -hex 32")
    return token


def refuse_plaintext(table: Table, key: str, endpoint: Endpoint, secret: str, fix: str) -> None:
    """A secret crosses a network in clear only if the config says so in words."""
    if not table.flag("allow_plaintext") and not (endpoint.tls or endpoint.is_loopback):
        fix += " On a network that you trust, such as a VPN, set allow_plaintext = true."
        raise table.fault(key, f"would expose {secret} to the network", fix)


def _client_tls(table: Table) -> ssl.SSLContext:
    authority = table.file("ca_file")
    try:
        tls = ssl.create_default_context(cafile=authority)
    except ssl.SSLError:
        fix = "Give the certificate authority's certificate in PEM form."
        raise table.fault("ca_file", "holds no certificate", fix) from None
    _load_certificate(table, tls)
    tls.verify_flags |= _NO_CHECK_TIME  # `dialling` checks the dates, against a better clock
    return tls


def _load_certificate(table: Table, tls: ssl.SSLContext) -> bool:
    certificate, key = table.file("cert_file"), table.file("key_file")
    if certificate is None:
        if key is not None:
            raise table.missing("cert_file", '"certificate.pem"')
        return False
    try:
        tls.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        fix = "Give a PEM certificate, and its key, without a passphrase, in key_file."
        raise table.fault("cert_file", "is not a certificate with its key", fix) from None
    return True
