"""Opening an outgoing connection, with failures that say which layer failed."""

import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Final

import trio

from waystation import clock, metering
from waystation.config.network import Endpoint
from waystation.errors import Cause, LinkError, RefusedError, describe, leaves
from waystation.times import BEFORE_RELEASE, DAY

CONNECT_TIMEOUT: Final = 30.0
_BROKEN: Final = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
# By OpenSSL's number for the fault.
_CERTIFICATE_FAULTS: Final[dict[int, Cause]] = {
    **dict.fromkeys((2, 18, 19, 20, 21), "tls_unknown_ca"),
    **dict.fromkeys((62, 64), "tls_wrong_name"),
}


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[trio.abc.Stream]:
    """A stream whose failures, also those within the block, become `LinkError`."""
    if meter := metering.current.get():
        meter.note_dialling()
    try:
        with trio.fail_after(CONNECT_TIMEOUT):
            tcp = await trio.open_tcp_stream(endpoint.host, endpoint.port)
    except socket.gaierror as error:
        raise LinkError(f"cannot look up {endpoint.host}: {describe(error)}", "dns") from None
    except OSError as error:
        is_refused = all(
            isinstance(e, ConnectionRefusedError) for e in leaves(error.__cause__ or error)
        )
        cause: Cause = "refused" if is_refused else "unreachable"
        raise LinkError(f"cannot connect to {endpoint}: {describe(error)}", cause) from None
    except trio.TooSlowError:
        raise LinkError(f"cannot connect to {endpoint}: no answer", "unreachable") from None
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
        raise LinkError(f"TLS with {to} failed: no answer", "tls") from None
    except trio.BrokenResourceError as error:
        cause = next(leaves(error.__cause__ or error))
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise RefusedError(
                f"the certificate of {to} is not accepted ({cause.verify_message}): "
                "check ca_file and the host name",
                _CERTIFICATE_FAULTS.get(cause.verify_code, "tls"),
            ) from None
        raise LinkError(f"TLS with {to} failed: {describe(error)}", "tls") from None
    if tls.verify_mode != ssl.CERT_NONE and (fault := _date_fault(stream)):
        raise RefusedError(f"the certificate of {to} is not accepted ({fault[0]})", fault[1])
    return stream


def _date_fault(stream: trio.SSLStream[trio.abc.Stream]) -> tuple[str, Cause] | None:
    """A wrong clock must not lock us out, so in doubt we ask only what we know to be past."""
    ours = clock.current.get() or clock.Clock(trust_system=True)
    stamp = ours.stamp()
    now = stamp.at if stamp.span.trusted else ours.floor
    # The standard library names this chain only from Python 3.13, and there without its dates.
    for certificate in stream._ssl_object._sslobj.get_verified_chain():  # type: ignore[attr-defined]
        dates = certificate.get_info()
        if (end := ssl.cert_time_to_seconds(dates["notAfter"]) * 1000) < now:
            # Nobody leaves a server for a year with a certificate that has expired.
            is_unchecked = stamp.span.voucher in ("system", "operator")
            is_ahead = is_unchecked and end > BEFORE_RELEASE and now - end > 365 * DAY
            fault = f"it expired on {dates['notAfter']}; renew it, or see waystation clock"
            return fault, "clock" if is_ahead else "tls_expired"
        if stamp.span.trusted and ssl.cert_time_to_seconds(dates["notBefore"]) * 1000 > now + DAY:
            return f"it is valid only from {dates['notBefore']}; see waystation clock", "clock"
    return None
