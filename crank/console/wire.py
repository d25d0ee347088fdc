"""What ASGI lacks for a WebSocket, taken from hypercorn's stream. The one user of its internals.

ASGI can neither send a ping nor see a pong. And hypercorn waits for ever to hand messages to an
app that has returned.
"""

from collections.abc import Awaitable, Callable
from typing import Any, cast

import trio
from hypercorn.protocol.ws_stream import WSStream
from wsproto.connection import ConnectionState
from wsproto.events import Ping

from crank.mcp.http.asgi import AsgiApp, Receive, Scope, Send

PING_INTERVAL = 15.0
SILENCE_LIMIT = 45.0
_MOMENT = 0.01
_STREAM = "crank.stream"


def exposing_streams(app: AsgiApp) -> AsgiApp:
    """Wrap the outermost app, whose `send` is still hypercorn's own, so that `Wire` can work."""

    def exposing(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "websocket":
            scope[_STREAM] = cast(Any, send).__self__
        return app(scope, receive, send)

    return exposing


class Wire:
    """An accepted WebSocket."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.receive = receive
        self.send = send
        self._stream: WSStream = scope[_STREAM]
        self._heard_at = trio.current_time()
        handle: Callable[[Any], Awaitable[None]] = self._stream.handle

        async def hear(event: object) -> None:
            if self._stream.connection.state is ConnectionState.OPEN:
                self._heard_at = trio.current_time()
            await handle(event)

        cast(Any, self._stream).handle = hear

    async def keep_pinging(self) -> None:
        """Ping until cancelled."""
        while True:
            await trio.sleep(PING_INTERVAL)
            await self._stream._send_wsproto_event(Ping())

    async def wait_for_silence(self) -> None:
        """Return once the client has sent nothing for too long, not even a pong."""
        heard_at = None
        while heard_at != self._heard_at:
            heard_at = self._heard_at
            await trio.sleep_until(heard_at + SILENCE_LIMIT)

    async def close(self, code: int, patience: float) -> None:
        """Shake hands for the last time, and discard whatever else the client sends."""
        with trio.move_on_after(patience):
            await self.send({"type": "websocket.close", "code": code})
            # Hanging up on unread data resets the connection, which may lose the last frames.
            while not self._stream.closed:
                await self.receive()
        self._stream.app_put = _discard
        with trio.move_on_after(_MOMENT):
            await self.receive()  # frees a message that waits for room


async def _discard(message: object) -> None:
    pass
