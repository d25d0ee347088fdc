"""POSTs of 2026-07-28: no session, and a closed connection cancels the request."""

from contextlib import suppress

import trio

from crank.mcp.dispatcher import Dispatcher
from crank.mcp.http import mirroring
from crank.mcp.http.asgi import Exchange, Refusal
from crank.mcp.http.negotiation import Accepts
from crank.mcp.http.streams import forward
from crank.mcp.methods import LISTEN
from crank.mcp.outbox import Outbox
from crank.mcp.wire import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN,
    UNSUPPORTED_VERSION,
    Message,
    RpcError,
    encode_error,
)
from crank.mcp.work import Peer, Work, check_envelope

# Noticing a disconnect takes a task. A plain call gets one only after one or two of these.
WATCH_DELAY = 0.1

_STATUSES = {
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
    METHOD_NOT_FOUND: 404,
}
_VERSION_HEADER = (b"mcp-protocol-version", MODERN.encode())


class ModernTransport:
    """Carries stateless requests."""

    def __init__(self, dispatcher: Dispatcher, nursery: trio.Nursery) -> None:
        self._dispatcher = dispatcher
        self._nursery = nursery
        self._unwatched: dict[Work, Exchange] = {}
        self._watchers: dict[Work, trio.CancelScope] = {}
        self._ticking = False

    async def post(
        self, exchange: Exchange, accepts: Accepts, message: Message, peer: Peer
    ) -> None:
        """Answer a request. Raises `RpcError` for a malformed one."""
        version = check_envelope(message)
        mirroring.check_headers(exchange.headers, message, version)
        if message.method == LISTEN and not accepts.events:
            raise Refusal(406, f"For {LISTEN}, Accept must allow text/event-stream.")
        exchange.reply_headers.append(_VERSION_HEADER)
        try:
            if message.method == "tools/call" and version == MODERN:
                self._check_arguments(exchange, message, peer)
            work = self._dispatcher.accept(message, peer, exchange.headers)
        except RpcError as error:
            if error.code in _STATUSES:
                await exchange.reply(_STATUSES[error.code], encode_error(message.id, error))
                return
            response: bytes | None = encode_error(message.id, error)
        else:
            if accepts.events and (work.notifies or (work.waits and accepts.prefers_events)):
                await self._stream(exchange, work)
                return
            response = await self._perform(exchange, work)
        if response is None:
            return
        if accepts.prefers_events:
            await exchange.reply_as_event(response)
        else:
            await exchange.reply(200, response)

    def _check_arguments(self, exchange: Exchange, message: Message, peer: Peer) -> None:
        mirrored = self._dispatcher.catalog.mirrored(peer.toolset, message.text("name"))
        if mirrored:
            mirroring.check_arguments(exchange.headers, message.mapping("arguments"), mirrored)

    async def _stream(self, exchange: Exchange, work: Work) -> None:
        outbox = work.outbox = Outbox()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._dispatcher.perform, work)
            async with exchange.stream():
                await forward(exchange, outbox)
            work.abandon()

    async def _perform(self, exchange: Exchange, work: Work) -> bytes | None:
        if work.waits:  # at once, so that an abandoned poll consumes nothing
            self._watch(work, exchange)
        else:
            self._unwatched[work] = exchange
            if not self._ticking:
                self._ticking = True
                self._nursery.start_soon(self._watch_slow_calls)
        try:
            return await self._dispatcher.perform(work)
        finally:
            if self._unwatched.pop(work, None) is None:
                self._watchers.pop(work).cancel()

    async def _watch_slow_calls(self) -> None:
        while self._unwatched:
            waiting = list(self._unwatched)
            await trio.sleep(WATCH_DELAY)
            for work in waiting:
                if work in self._unwatched:
                    self._watch(work, self._unwatched.pop(work))
        self._ticking = False

    def _watch(self, work: Work, exchange: Exchange) -> None:
        scope = self._watchers[work] = trio.CancelScope()
        self._nursery.start_soon(_abandon_on_disconnect, work, exchange, scope)


async def _abandon_on_disconnect(work: Work, exchange: Exchange, scope: trio.CancelScope) -> None:
    with scope:
        # This runs beside every other request's watcher, so a host's failure must not leave it.
        with suppress(Exception):
            await exchange.wait_for_disconnect()
        work.abandon()
