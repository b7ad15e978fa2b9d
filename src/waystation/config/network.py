"""Addresses, TLS and credentials, read the same way for every link."""

import ipaddress
import ssl
from collections.abc import Mapping
from typing import Final
from urllib.parse import urlsplit

from msgspec import Struct

from waystation.config.table import Table

MIN_TOKEN_LENGTH: Final = 8


class Endpoint(Struct, frozen=True):
    host: str
    port: int
    tls: ssl.SSLContext | None
    resource: str = "/"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_private(self) -> bool:
        """Whether what is sent there is hidden from the network."""
        try:
            return self.tls is not None or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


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
    if url.scheme not in ports or not host or " " in text or not url.path.isascii():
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
    text = table.text("listen") or f"127.0.0.1:{default_port}"
    try:
        url = urlsplit(f"//{text.strip()}")
        if not url.hostname or not url.port or url.path or not url.hostname.encode("idna"):
            raise ValueError(text)
    except ValueError:
        fix = f'Write it like "127.0.0.1:{default_port}".'
        raise table.fault("listen", f"{text!r} is not an address and a port", fix) from None
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    return Endpoint(url.hostname, url.port, tls if _load_certificate(table, tls) else None)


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
    if not table.flag("allow_plaintext") and not endpoint.is_private:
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
