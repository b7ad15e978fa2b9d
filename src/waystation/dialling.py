"""Opening an outgoing connection, with failures that say which layer failed."""

import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Final

import trio

from waystation import clock, metering
from waystation.config.network import Endpoint
from waystation.errors import LinkError, RefusedError, describe, leaves
from waystation.times import DAY

CONNECT_TIMEOUT: Final = 30.0
_BROKEN: Final = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[trio.abc.Stream]:
    """A stream whose failures, also those within the block, become `LinkError`."""
    if meter := metering.current.get():
        meter.note_dialling()
    try:
        with trio.fail_after(CONNECT_TIMEOUT):
            tcp = await trio.open_tcp_stream(endpoint.host, endpoint.port)
    except socket.gaierror as error:
        raise LinkError(f"cannot look up {endpoint.host}: {describe(error)}") from None
    except OSError as error:
        raise LinkError(f"cannot connect to {endpoint}: {describe(error)}") from None
    except trio.TooSlowError:
        raise LinkError(f"cannot connect to {endpoint}: no answer") from None
    try:
        with meter.watching(tcp) if meter else nullcontext():
            yield tcp if endpoint.tls is None else await _secure(tcp, endpoint, endpoint.tls)
    except* _BROKEN as errors:
        raise LinkError(f"lost the connection to {endpoint}: {describe(errors)}") from None
    finally:
        await trio.aclose_forcefully(tcp)


def confirm_receipt(stream: trio.abc.Stream) -> None:
    """Send TCP's acknowledgement now, for a peer that holds back small packets until it comes."""
    tcp = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
    if isinstance(tcp, trio.SocketStream):
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)


async def _secure(tcp: trio.abc.Stream, to: Endpoint, tls: ssl.SSLContext) -> trio.abc.Stream:
    stream = trio.SSLStream(tcp, tls, server_hostname=to.host, https_compatible=True)
    try:
        with trio.fail_after(CONNECT_TIMEOUT):
            await stream.do_handshake()
    except trio.TooSlowError:
        raise LinkError(f"TLS with {to} failed: no answer") from None
    except trio.BrokenResourceError as error:
        cause = next(leaves(error.__cause__ or error))
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise RefusedError(
                f"the certificate of {to} is not accepted ({cause.verify_message}): "
                "check ca_file and the host name"
            ) from None
        raise LinkError(f"TLS with {to} failed: {describe(error)}") from None
    if tls.verify_mode != ssl.CERT_NONE and (fault := _date_fault(stream)):
        raise RefusedError(f"the certificate of {to} is not accepted ({fault})")
    return stream


def _date_fault(stream: trio.SSLStream[trio.abc.Stream]) -> str | None:
    """A wrong clock must not lock us out, so in doubt we ask only what we know to be past."""
    ours = clock.current.get() or clock.Clock(trust_system=True)
    stamp = ours.stamp()
    now = stamp.at if stamp.span.trusted else ours.floor
    # The standard library names this chain only from Python 3.13, and there without its dates.
    for certificate in stream._ssl_object._sslobj.get_verified_chain():  # type: ignore[attr-defined]
        dates = certificate.get_info()
        if ssl.cert_time_to_seconds(dates["notAfter"]) * 1000 < now:
            return f"it expired on {dates['notAfter']}; renew it, or see waystation clock"
        if stamp.span.trusted and ssl.cert_time_to_seconds(dates["notBefore"]) * 1000 > now + DAY:
            return f"it is valid only from {dates['notBefore']}; see waystation clock"
    return None
