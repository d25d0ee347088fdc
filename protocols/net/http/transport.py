"""Crank's httpx transport, on httpcore's HTTP/1.1 and HTTP/2 connections.

httpx's own transport pools connections in a way that loses slots to cancelled requests, and is
quadratic in their number. Here a connection carries one request at a time, and is closed unless
the reply was read to its end. That holds for HTTP/2 too: httpcore never resets an abandoned
stream and buffers a stalled one, so one request could hold up others on a shared connection.
"""

import ssl
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import NamedTuple, cast
from urllib.parse import unquote, urlsplit

import httpcore
import httpx
import trio
from attrs import evolve
from h2.exceptions import H2Error

from crank.protocols.common.contract import AdapterContext
from crank.protocols.common.errors import (
    ConfigError,
    UpstreamError,
    UpstreamMalformed,
    UpstreamUnreachable,
)
from crank.protocols.common.templates import Scope, render_text
from crank.protocols.common.upstream import Tls
from crank.protocols.net.connecting import connect_error, open_tcp, start_tls, tls_error
from crank.protocols.net.grant import basic_token
from crank.protocols.net.http.framing import StreamedBody
from crank.protocols.net.http.response import incomplete_reply
from crank.protocols.net.http.sockets import Http1Stream, Http2Stream
from crank.protocols.net.http.urls import DEFAULT_PORTS, Origin, split_url
from crank.protocols.net.tcp import TcpStream
from crank.protocols.net.tls import ssl_context

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"})
# Just under the five seconds after which many servers hang up, perhaps on a request under way.
MAX_IDLE_SECONDS = 4.0

_FAILURES = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ConnectionNotAvailable,
    H2Error,
    ValueError,  # an HTTP/2 status that is no number
)


class Proxy(NamedTuple):
    """An HTTP proxy, and the headers that sign in to it."""

    origin: Origin
    headers: list[tuple[bytes, bytes]]


class _Connection(NamedTuple):
    http: httpcore.AsyncConnectionInterface
    stream: Http1Stream
    forwarder: Proxy | None  # a proxy that takes the requests themselves, not a tunnel


class Transport(httpx.AsyncBaseTransport):
    """One upstream's connections. It keeps idle ones to `home`, and raises `UpstreamError`.

    Two request extensions apply: httpx's `target`, and `stream`, which asks for a new connection
    that is closed afterwards. Over HTTP/1.1, the reply's extension `tcp` is that connection.
    """

    def __init__(
        self, home: Origin, context: AdapterContext, tls: Tls, proxy: str | None, *, http2: bool
    ) -> None:
        self._home = home
        self._context = context
        self._tls = tls
        self._proxy = parse_proxy(proxy, context) if proxy else None
        self._http2 = http2
        self._ssl: dict[tuple[Tls, bool], ssl.SSLContext] = {}
        self._building_ssl = trio.Lock()
        self._idle: deque[tuple[float, _Connection]] = deque()

    async def check_tls(self) -> None:
        """Load the files that the TLS settings name. Raises `ConfigError`."""
        if self._tls.ca or self._tls.cert or self._tls.key:
            await self._ssl_context(self._home, self._http2)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, streamed = request.url, request.extensions.get("stream", False)
        origin = Origin(url.scheme, url.raw_host.decode(), url.port or DEFAULT_PORTS[url.scheme])
        pooled = origin == self._home and not streamed
        idle = self._take_idle() if pooled else None
        while True:
            connection = idle or await self._connect(origin, streamed)
            connection.stream.requests += 1
            try:
                reply = await connection.http.handle_async_request(
                    _core_request(request, origin, connection.forwarder)
                )
                break
            except _FAILURES as error:
                connection.stream.tcp.close()
                # The server may have closed an idle connection just as the request went out.
                # Only HTTP/2 can tell that from a crash after acting; else only a read is resent.
                refused = isinstance(error, httpcore.ConnectionNotAvailable)
                if idle is None or not (refused or request.method in SAFE_METHODS):
                    raise _no_reply(error, origin, connection.stream) from None
                idle = None
            except BaseException:
                connection.stream.tcp.close()
                raise
        body: httpx.AsyncByteStream
        extensions = {}
        if streamed and not isinstance(connection.stream, Http2Stream):
            body = StreamedBody(connection.stream, request.method, reply)
            extensions["tcp"] = connection.stream.tcp
        else:
            body = _Body(connection, reply, self._idle if pooled else None)
        return httpx.Response(
            reply.status, headers=reply.headers, stream=body, extensions=extensions
        )

    async def aclose(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._idle.pop()[1].stream.tcp.close()

    def _take_idle(self) -> _Connection | None:
        """Return the connection last used that the server has not closed."""
        oldest = trio.current_time() - MAX_IDLE_SECONDS
        while self._idle and self._idle[0][0] < oldest:
            self._idle.popleft()[1].stream.tcp.close()
        while self._idle:
            _, connection = self._idle.pop()
            if connection.stream.tcp.is_quiet:
                return connection
            connection.stream.tcp.close()
        return None

    async def _connect(self, origin: Origin, streamed: bool) -> _Connection:
        proxy, secure = self._proxy, origin.scheme == "https"
        # Cleartext has no negotiation, so the setting can speak only for the upstream itself.
        http2 = self._http2 and (secure or origin == self._home)
        forwarder = None if secure or http2 else proxy
        peer, tcp, early = proxy.origin if proxy else origin, None, b""
        try:
            stream: trio.abc.Stream
            stream = tcp = await open_tcp(peer.host, peer.port)
            if proxy and peer.scheme == "https":
                stream = await start_tls(stream, await self._ssl_context(None, False), peer.host)
            if proxy and not forwarder:
                early = await open_tunnel(stream, tcp, proxy, origin)
            if secure:
                stream = await start_tls(
                    stream, await self._ssl_context(origin, http2), origin.host
                )
                http2 = stream.selected_alpn_protocol() == "h2"
        except BaseException as error:
            if tcp:
                tcp.close()
            if isinstance(error, (OSError, trio.BrokenResourceError, *_FAILURES)):
                raise connect_error(error, origin.authority) from None  # noqa: ASYNC104
            raise
        network = (Http2Stream if http2 else Http1Stream)(stream, tcp, by_line=streamed)
        network.unread = early
        kind = httpcore.AsyncHTTP2Connection if http2 else httpcore.AsyncHTTP11Connection
        return _Connection(kind(_core_url(origin, b"/").origin, network), network, forwarder)

    async def _ssl_context(self, origin: Origin | None, http2: bool) -> ssl.SSLContext:
        # A client certificate is a credential too, so no other host is shown it.
        tls = self._tls if origin == self._home else evolve(self._tls, cert=None, key=None)
        alpn = ("h2", "http/1.1") if http2 else ("http/1.1",)
        async with self._building_ssl:
            if (tls, http2) not in self._ssl:
                self._ssl[tls, http2] = await trio.to_thread.run_sync(
                    lambda: ssl_context(tls, self._context, alpn=alpn)
                )
        return self._ssl[tls, http2]


class _Body(httpx.AsyncByteStream):
    """A body as httpcore reads it. Closing it puts a connection that can be reused in `pool`."""

    def __init__(
        self,
        connection: _Connection,
        reply: httpcore.Response,
        pool: deque[tuple[float, _Connection]] | None,
    ) -> None:
        self._connection = connection
        self._reply = reply
        self._pool = pool
        self._chunks: AsyncIterator[bytes] | None = None
        self._interrupted = self._ended = False

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if self._interrupted:  # httpcore's generator has died, which would look like a clean end
            raise incomplete_reply()
        if not self._ended:
            self._chunks = self._chunks or aiter(cast(AsyncIterable[bytes], self._reply.stream))
            self._interrupted = True
            try:
                async for chunk in self._chunks:
                    if chunk:
                        self._interrupted = False
                        return chunk
            except _FAILURES:
                raise incomplete_reply() from None
            await self._reply.aclose()
            self._interrupted, self._ended = False, True
        raise StopAsyncIteration

    async def aclose(self) -> None:
        http, stream, _ = self._connection
        reusable = self._ended and http.is_idle() and not (stream.unread or stream.closing)
        if reusable and self._pool is not None:
            self._pool.append((trio.current_time(), self._connection))
            return
        stream.tcp.close()
        if self._chunks and not self._ended:
            # httpcore's nested generators can only be ended from inside, by a read that fails.
            with trio.move_on_after(1, shield=True), suppress(*_FAILURES):
                async for _ in self._chunks:
                    pass


def _core_url(origin: Origin, target: bytes) -> httpcore.URL:
    scheme, host, port = origin
    return httpcore.URL(scheme=scheme.encode(), host=host.encode(), port=port, target=target)


def _core_request(request: httpx.Request, origin: Origin, proxy: Proxy | None) -> httpcore.Request:
    target, headers = request.extensions.get("target") or request.url.raw_path, request.headers.raw
    if proxy:
        target = str(origin).encode() + target
        headers += [each for each in proxy.headers if each[0].decode() not in request.headers]
    return httpcore.Request(
        request.method.encode(), _core_url(origin, target), headers=headers, content=request.stream
    )


async def open_tunnel(
    stream: trio.abc.Stream, tcp: TcpStream, proxy: Proxy, origin: Origin
) -> bytes:
    """Ask a proxy to connect to `origin`, and return what that has sent already."""
    target = f"{origin.authority.removesuffix(f':{origin.port}')}:{origin.port}".encode()
    url, network = _core_url(proxy.origin, target), Http1Stream(stream, tcp, by_line=True)
    request = httpcore.Request("CONNECT", url, headers=[(b"host", target), *proxy.headers])
    reply = await httpcore.AsyncHTTP11Connection(url.origin, network).handle_async_request(request)
    if not 200 <= reply.status < 300:
        raise UpstreamUnreachable(
            f"The proxy answered {reply.status} when asked for {origin.authority}. "
            "The operator should check `proxy`.",
            retryable=reply.status >= 500,
        )
    return network.unread


def parse_proxy(template: str, context: AdapterContext) -> Proxy | None:
    """Read a `proxy` setting. Raises `ConfigError`."""
    url = render_text(template, Scope(context.secrets)).strip()
    if not url:
        return None
    try:
        parts = urlsplit(url)
        origin, _ = split_url(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
    except ValueError:
        raise ConfigError(
            "this is not an HTTP proxy's URL", path=("proxy",), fix="write http://HOST:PORT"
        ) from None
    if parts.username is None:
        return Proxy(origin, [])
    password = context.secrets.remember(unquote(parts.password or ""))
    token = context.secrets.remember(basic_token(unquote(parts.username), password))
    return Proxy(origin, [(b"Proxy-Authorization", f"Basic {token}".encode())])


def _no_reply(error: Exception, origin: Origin, stream: Http1Stream) -> UpstreamError:
    """Say what a failure to get a reply's head means. httpcore's words may quote a credential."""
    where = origin.authority
    if refusal := tls_error(error, where):  # TLS 1.3 refuses a client only after the handshake
        return refusal
    if isinstance(error, httpcore.ConnectionNotAvailable):
        return UpstreamUnreachable(f"{where} refused the request without acting on it. Try again.")
    if isinstance(error, httpcore.NetworkError) or str(error).startswith("Server disconnected"):
        return UpstreamUnreachable(
            f"{where} closed the connection without answering. It may have acted on the "
            "request: try again only if repeating it is harmless."
        )
    version = "HTTP/2" if isinstance(stream, Http2Stream) else "HTTP/1.1"
    return UpstreamMalformed(
        f"{where} did not answer in {version}. "
        "The operator should check the scheme, the port and `http2`."
    )
