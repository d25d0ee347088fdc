"""Event streams that carry a request's messages, and the buffer from which they are resumed."""

import secrets
from collections import OrderedDict

import trio
from attrs import define, field

from crank.mcp.http import asgi
from crank.mcp.http.asgi import Exchange, event
from crank.mcp.outbox import Outbox

KEEPALIVE = b": keep-alive\n\n"

# What is kept of finished requests, since a response that was written may never have arrived.
REPLAY_SECONDS = 300.0
REPLAY_STREAMS = 10_000
REPLAY_BYTES = 32 * 1024 * 1024


async def forward(
    exchange: Exchange, outbox: Outbox, stream_id: str | None = None, after: int = 0
) -> None:
    """Write an outbox's messages to an open stream, to its end. A `stream_id` gives them ids."""
    while True:
        with trio.move_on_after(asgi.KEEPALIVE_INTERVAL) as quiet:
            messages = await outbox.read(after)
        if quiet.cancelled_caught:
            await exchange.write(KEEPALIVE)
            continue
        if not messages:
            return
        events = [event(text, stream_id and f"{stream_id}.{number}") for number, text in messages]
        if dropped := messages[0][0] - after - 1:
            events.insert(0, b": %d notifications were dropped\n\n" % dropped)
        after = messages[-1][0]
        await exchange.write(b"".join(events))


@define(eq=False)
class ResumableStream:
    """A legacy request's messages, which outlast any one connection."""

    session_id: str
    id: str = field(factory=lambda: secrets.token_hex(8))
    outbox: Outbox = field(factory=Outbox)
    _reader: trio.CancelScope | None = None

    async def send(self, exchange: Exchange, after: int, *, prime: bool = False) -> None:
        """Answer with the messages past a number, taking over from any earlier connection."""
        async with exchange.stream() as writing:
            if self._reader is not None:
                self._reader.cancel()
            self._reader = writing
            if prime:
                await exchange.write(b"id: %b.0\nretry: 1000\ndata: \n\n" % self.id.encode())
            await forward(exchange, self.outbox, self.id, after)


class ReplayBuffer:
    """The streams of running requests, and of the latest finished ones."""

    def __init__(self) -> None:
        self._streams: dict[str, ResumableStream] = {}
        self._finished: OrderedDict[str, float] = OrderedDict()
        self._bytes = 0

    def open(self, session_id: str) -> ResumableStream:
        """Begin a stream. It is kept at least until `finish`."""
        stream = ResumableStream(session_id)
        self._streams[stream.id] = stream
        return stream

    def finish(self, stream: ResumableStream) -> None:
        """Count a stream, whose outbox has closed, against the bounds."""
        self._finished[stream.id] = trio.current_time()
        self._bytes += stream.outbox.size
        self.sweep()

    def find(self, session_id: str, event_id: str) -> tuple[ResumableStream, int] | None:
        """Return the session's stream that sent an event, and the event's number."""
        self.sweep()
        stream_id, _, digits = event_id.partition(".")
        stream = self._streams.get(stream_id)
        if stream is None or stream.session_id != session_id:
            return None
        if not digits.isdecimal() or len(digits) > 18 or int(digits) > stream.outbox.newest:
            return None
        return stream, int(digits)

    def sweep(self) -> None:
        """Forget the oldest finished streams, until the rest are within the bounds."""
        horizon = trio.current_time() - REPLAY_SECONDS
        while self._finished and (
            len(self._finished) > REPLAY_STREAMS
            or self._bytes > REPLAY_BYTES
            or next(iter(self._finished.values())) < horizon
        ):
            stream_id, _ = self._finished.popitem(last=False)
            self._bytes -= self._streams.pop(stream_id).outbox.size
