"""SSE and JSON-lines replies as streams of items."""

from bisect import bisect
from itertools import accumulate

import trio

from crank.protocols.common.bounds import FIXED
from crank.protocols.common.contract import Batch, Pause, Stream
from crank.protocols.common.errors import UpstreamMalformed
from crank.protocols.common.footprint import COPIES, cost_of_batch
from crank.protocols.common.jsontext import MALFORMED, decode_messages
from crank.protocols.common.memory import current_hold
from crank.protocols.net.http.charsets import Transcoder
from crank.protocols.net.http.content import is_json_lines
from crank.protocols.net.http.response import HttpResponse
from crank.protocols.net.http.sse import Event, LineSplitter, SseParser

SSE = "text/event-stream"
_ID_BYTES = 16 * FIXED.sse_name_bytes  # in one batch
_LINES = 4096  # likewise: one read may bring eight times as many, each slow to find not JSON


def is_stream(media_type: str) -> bool:
    """Say whether a media type is SSE or JSON lines."""
    return media_type == SSE or (media_type != "application/json" and is_json_lines(media_type))


class HttpStream(Stream):
    """A streamed body. A batch is at most what one read brought."""

    def __init__(self, response: HttpResponse) -> None:
        self._response = response
        self.bytes_read = 0

    def pace(self, pause: Pause) -> None:
        self._response.pace(pause)

    async def _read(self) -> bytes:
        chunk = await self._response.read_chunk()
        self.bytes_read += len(chunk)
        return chunk


class SseStream(HttpStream):
    """Server-sent events, always in UTF-8. The resume token is the last event id."""

    def __init__(self, response: HttpResponse, max_bytes: int, resume: str | None) -> None:
        super().__init__(response)
        self.reopens = response.status != 204
        self._resume = resume
        self._last_id = (resume or "").encode()
        self._parser = SseParser(max_bytes, self._last_id)
        self._events: list[Event] = []  # read, and not yet in a batch

    @property
    def has_partial(self) -> bool:
        return bool(self._events) or self._parser.has_partial

    async def receive(self) -> Batch | None:
        parser, hold = self._parser, current_hold.get()
        if self._events:
            await trio.lowlevel.checkpoint()
        while not (self._events or parser.oversized or parser.last_event_id != self._last_id):
            await hold.resize(parser.held)
            if not (chunk := await self._read()):
                return None
            self._events = parser.feed(chunk)
            self.retry_after = parser.retry
        events, id_bytes = _first_events(self._events)
        texts = [event[2] for event in events]
        await hold.resize(cost_of_batch(texts) + COPIES * id_bytes)
        del self._events[: len(events)]
        items = []
        for (kind, event_id, _), data in zip(events, decode_messages(texts), strict=True):
            try:
                name = "message" if kind == b"message" else kind.decode()
            except ValueError:
                continue
            if data is MALFORMED:
                continue
            if event_id:
                items.append({"event": name, "id": event_id.decode(errors="replace"), "data": data})
            else:
                items.append({"event": name, "data": data})
        malformed, parser.oversized = parser.oversized + len(events) - len(items), 0
        last_id = events[-1][1] if self._events else parser.last_event_id
        if last_id != self._last_id:
            self._last_id, self._resume = last_id, last_id.decode(errors="replace")
        return Batch(items, malformed, self._resume)


def _first_events(events: list[Event]) -> tuple[list[Event], int]:
    """Return a batch's events and the size of their ids. Thousands may inherit one long id."""
    sizes = [len(event[1]) for event in events]
    count = len(events)
    if sum(sizes) > _ID_BYTES:
        count = bisect(list(accumulate(sizes)), _ID_BYTES)
    return events[:count], sum(sizes[:count])


class LinesStream(HttpStream):
    """One message a line. The last needs no line break."""

    def __init__(self, response: HttpResponse, max_bytes: int) -> None:
        super().__init__(response)
        self._max_bytes = max_bytes
        self._lines = LineSplitter(max_bytes)
        self._transcoder = Transcoder(response.charset)
        self._unparsed: list[bytes] = []
        self._ended = False

    @property
    def has_partial(self) -> bool:
        return bool(self._unparsed) or self._lines.has_partial

    async def receive(self) -> Batch | None:
        while self._unparsed or not self._ended:
            if self._unparsed:  # they came in time, so a window's end does not cut them off
                await trio.lowlevel.cancel_shielded_checkpoint()
            else:
                chunk = await self._read()
                self._ended = not chunk
                if self._transcoder.is_needed:
                    chunk = self._in_utf8(chunk)
                self._unparsed = self._lines.feed(chunk + b"\n" if self._ended else chunk)
            await current_hold.get().resize(self._lines.held + cost_of_batch(self._unparsed))
            lines, self._unparsed = self._unparsed[:_LINES], self._unparsed[_LINES:]
            fitting = [it for it in lines if len(it) <= self._max_bytes]
            # RFC 7464 starts each message with a record separator.
            texts = [it.removeprefix(b"\x1e") for it in fitting if it and not it.isspace()]
            items = [it for it in decode_messages(texts) if it is not MALFORMED]
            malformed = len(lines) - len(fitting) + len(texts) - len(items)
            if items or malformed:
                return Batch(items, malformed)
        return None

    def _in_utf8(self, chunk: bytes) -> bytes:
        try:
            return self._transcoder.feed(chunk)
        except ValueError as error:
            raise UpstreamMalformed(
                "The stream is not in the character set that it names. "
                "The operator should check the upstream."
            ) from error


def open_stream(response: HttpResponse, max_bytes: int, resume: str | None = None) -> HttpStream:
    """Read a reply as SSE if it says so, and else as JSON lines."""
    if response.media_type == SSE:
        return SseStream(response, max_bytes, resume)
    return LinesStream(response, max_bytes)
