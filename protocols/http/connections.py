"""Opening an upstream's connections, and a stack of idle ones.

A connection has one owner at a time, and is closed unless its reply was read to the end. So a
cancelled request can leave nothing stuck, as it can in a pool.
"""

import ssl
from collections import deque
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import trio
from attrs import evolve

from crank.protocols.auth.grant import basic_token
from crank.protocols.contract import AdapterContext
from crank.protocols.errors import ConfigError
from crank.protocols.http.connection import Connection, Forwarding
from crank.protocols.http.sockets import Wire
from crank.protocols.http.urls import Origin, split_url
from crank.protocols.templates import Scope, render_text
from crank.protocols.tls import ssl_context
from crank.protocols.upstream import Tls

# Just under the five seconds after which many servers hang up, perhaps on a request under way.
MAX_IDLE_SECONDS = 4.0


class _Proxy(NamedTuple):
    origin: Origin
    headers: dict[str, str]


class Connections:
    """Makes connections for one upstream, and keeps the idle ones to its own origin."""

    def __init__(self, home: Origin, tls: Tls, proxy: str | None, context: AdapterContext) -> None:
        self._home = home
        self._tls = tls
        # A client certificate is a credential too.
        self._anonymous_tls = evolve(tls, cert=None, key=None)
        self._context = context
        self._proxy = _parse_proxy(proxy, context) if proxy else None
        self._ssl: dict[Tls, ssl.SSLContext] = {}
        self._building_ssl = trio.Lock()
        self._idle: deque[tuple[float, Connection]] = deque()

    async def check_tls(self) -> None:
        """Load the files that the TLS settings name. Raises `ConfigError`."""
        if self._tls.ca or self._tls.cert or self._tls.key:
            await self._ssl_context(self._tls)

    async def open(self, origin: Origin) -> Connection:
        """Connect, through the proxy if there is one. Raises `WireError`."""
        wire = Wire()
        try:
            return await self._connect(wire, origin)
        except BaseException:
            wire.close()
            raise

    def take_idle(self) -> Connection | None:
        """Return the connection last used that the server has not closed."""
        oldest = trio.current_time() - MAX_IDLE_SECONDS
        while self._idle and self._idle[0][0] < oldest:
            self._idle.popleft()[1].wire.close()
        while self._idle:
            _, connection = self._idle.pop()
            if connection.wire.is_quiet:
                return connection
            connection.wire.close()
        return None

    def keep(self, connection: Connection) -> None:
        """Keep a reusable connection for the next request."""
        self._idle.append((trio.current_time(), connection))

    def close(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._idle.pop()[1].wire.close()

    async def _connect(self, wire: Wire, origin: Origin) -> Connection:
        proxy = self._proxy
        first = proxy.origin if proxy else origin
        await wire.connect(first.host, first.port)
        if proxy:
            if first.scheme == "https":
                await wire.start_tls(await self._ssl_context(self._anonymous_tls), first.host)
            if origin.scheme == "http":
                return Connection(wire, Forwarding(str(origin), proxy.headers))
            await Connection(wire).tunnel(origin.host_and_port, proxy.headers)
        if origin.scheme == "https":
            tls = self._tls if origin == self._home else self._anonymous_tls
            await wire.start_tls(await self._ssl_context(tls), origin.host)
        return Connection(wire)

    async def _ssl_context(self, tls: Tls) -> ssl.SSLContext:
        async with self._building_ssl:
            if tls not in self._ssl:
                self._ssl[tls] = await trio.to_thread.run_sync(
                    lambda: ssl_context(tls, self._context, alpn=("http/1.1",))
                )
        return self._ssl[tls]


def _parse_proxy(template: str, context: AdapterContext) -> _Proxy | None:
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
    headers = {}
    if parts.username is not None:
        password = context.secrets.remember(unquote(parts.password or ""))
        token = context.secrets.remember(basic_token(unquote(parts.username), password))
        headers["proxy-authorization"] = f"Basic {token}"
    return _Proxy(origin, headers)
