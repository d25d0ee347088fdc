"""How an exchange can fail below HTTP's statuses, and what a caller is told of each."""

import os
import socket
import ssl

from crank.protocols.errors import UpstreamError, UpstreamMalformed, UpstreamUnreachable
from crank.protocols.http.urls import Origin


class WireError(Exception):
    """The connection is of no further use."""


class CannotConnect(WireError):
    """Nothing was sent."""


class ProxyRefused(WireError):
    """The proxy would not open a tunnel."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class Disconnected(WireError):
    """The connection ended too soon."""


class NotHttp(WireError):
    """The peer broke the protocol."""


def translate(error: WireError, origin: Origin) -> UpstreamError:
    """Say what a failure to get a reply's head means. h11's words may quote a credential."""
    where = origin.authority
    cause = _root_cause(error)
    if isinstance(cause, ssl.SSLError) and cause.reason:
        reason = getattr(cause, "verify_message", None) or cause.reason.lower().replace("_", " ")
        return UpstreamUnreachable(
            f"TLS with {where} failed: {reason.rstrip('.')}. "
            "The operator should check the upstream's `url` and `tls`.",
            retryable=False,
        )
    if isinstance(error, ProxyRefused):
        return UpstreamUnreachable(
            f"The proxy answered {error.status} when asked for {where}. "
            "The operator should check `proxy`.",
            retryable=error.status >= 500,
        )
    if isinstance(error, CannotConnect):
        return UpstreamUnreachable(f"Cannot connect to {where}: {_reason(cause)}. Try again later.")
    if isinstance(error, Disconnected):
        return UpstreamUnreachable(
            f"{where} closed the connection without answering. It may have acted on the "
            "request: try again only if repeating it is harmless."
        )
    return UpstreamMalformed(
        f"{where} did not answer in HTTP/1.1. The operator should check the scheme and the port."
    )


def _root_cause(error: BaseException) -> BaseException:
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif error.__cause__ is not None:
            error = error.__cause__
        else:
            return error


def _reason(cause: BaseException) -> str:
    if isinstance(cause, socket.gaierror):
        return "the name does not resolve"
    if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ssl.SSLError):
        return os.strerror(cause.errno).lower()
    return "the connection was closed"
