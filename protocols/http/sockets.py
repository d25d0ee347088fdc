"""One connection's bytes. Deadlines are the caller's alone, and closing never waits on the peer."""

import socket
import ssl

import trio

from crank.protocols.http.failures import CannotConnect, Disconnected
from crank.protocols.tcp import READ_BYTES, TcpStream

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)
# A peer that vanishes under a quiet stream is noticed in about two minutes.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


class Wire:
    """A socket, under any layers of TLS. Its owner must `close` it, even if `connect` fails."""

    def __init__(self) -> None:
        self._stream: trio.abc.Stream
        self._tcp: TcpStream | None = None
        self._unread = b""

    async def connect(self, host: str, port: int) -> None:
        """Open the socket. Raises `CannotConnect`."""
        try:
            self._stream = self._tcp = TcpStream(await trio.open_tcp_stream(host, port))
            self._tcp.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    self._tcp.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        except OSError as error:
            raise CannotConnect from error

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Add a layer of TLS. Raises `CannotConnect`."""
        self._stream = secured = trio.SSLStream(
            self._stream, context, server_hostname=host, https_compatible=True
        )
        try:
            await secured.do_handshake()
        except _BROKEN as error:
            raise CannotConnect from error

    async def send(self, data: bytes) -> None:
        """Send a request. A failure shows in the next `receive`."""
        try:  # noqa: SIM105 (`suppress` is slow)
            await self._stream.send_all(data)
        except _BROKEN:
            pass  # a server that refuses a large body may have answered before it closed

    async def receive(self) -> bytes:
        """Return the next bytes, or none at the end. Raises `Disconnected`."""
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        try:
            return bytes(await self._stream.receive_some(READ_BYTES))
        except _BROKEN as error:
            raise Disconnected from error

    def put_back(self, data: bytes) -> None:
        """Have the next `receive` return these bytes."""
        self._unread = data

    @property
    def is_quiet(self) -> bool:
        """Whether it is open, and the peer has neither sent anything nor hung up."""
        return self._tcp is not None and self._tcp.is_quiet

    def close(self) -> None:
        """Close the socket, if it was opened."""
        if self._tcp is not None:
            self._tcp.close()
