"""A TCP stream for connections that mostly wait, as those of calls and sessions do.

trio's own stream tries each read before it waits, and goes through the scheduler again after each
read and write. For a message that is not there yet, that costs more than parsing it.
"""

import socket
from contextlib import suppress

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, wait_readable, wait_writable

from crank.protocols.common.contract import Pause

READ_BYTES = 64 * 1024
_MUCH = 16 * 1024  # well below a socket's buffer, so that the peer is never held up


class TcpStream(trio.abc.HalfCloseableStream):
    """Takes over a connected socket. A write that need not wait does not yield to other tasks."""

    def __init__(self, connected: trio.SocketStream) -> None:
        self.socket = socket.socket(fileno=connected.socket.detach())
        self.socket.setblocking(False)
        self.pause: Pause | None = None
        self._trickles = False

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            pause = self.pause
            if not (pause and await pause(self._wait_for_much if self._trickles else None)):
                await wait_readable(self._descriptor())
            try:
                data = self.socket.recv(max_bytes or READ_BYTES)
            except BlockingIOError:
                self._trickles = False
            except OSError as error:
                raise trio.BrokenResourceError from error
            else:
                self._trickles = 0 < len(data) < _MUCH
                return data

    async def _wait_for_much(self) -> None:
        self._wake_at(_MUCH)
        try:
            await wait_readable(self._descriptor())
        finally:
            self._wake_at(1)

    def _wake_at(self, size: int) -> None:
        with suppress(OSError):  # it is closed; or this is Windows, where any byte ends the wait
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await checkpoint_if_cancelled()
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self.socket.send(unsent) :]
            except BlockingIOError:
                pass
            except OSError as error:
                raise trio.BrokenResourceError from error
            if unsent:
                await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await wait_writable(self._descriptor())

    async def send_eof(self) -> None:
        await checkpoint()
        try:
            self.socket.shutdown(socket.SHUT_WR)
        except OSError as error:
            raise trio.BrokenResourceError from error

    @property
    def is_quiet(self) -> bool:
        """Whether it is open, and the peer has neither sent anything nor hung up."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        """Close the socket at once, waking any task that waits on it."""
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()

    async def aclose(self) -> None:
        self.close()
        await checkpoint()

    def _descriptor(self) -> int:
        descriptor = self.socket.fileno()
        if descriptor < 0:
            raise trio.ClosedResourceError
        return descriptor
