"""Parsers of streamed bodies, on bytes and free of I/O: server-sent events and JSON lines."""

from codecs import BOM_UTF8
from typing import TypeAlias

from crank.protocols.common.bounds import FIXED

# An event's type, the last event id (empty while there is none), and its data.
Event: TypeAlias = tuple[bytes, bytes, bytes]

# Room in a line for the field's name, beside its value.
_FIELD_BYTES = len("event: ")
_MAX_RETRY_DIGITS = 12
_LINE_OVERHEAD = 48


class LineSplitter:
    """Splits at CR, LF or CRLF, however the bytes are cut, in time linear in their number.

    A line past `max_bytes` may be shortened, but never to `max_bytes` or less.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._partial = bytearray()
        self._after_cr = False
        self._first = True

    @property
    def held(self) -> int:
        """The bytes kept of a line that is not complete."""
        return len(self._partial)

    @property
    def has_partial(self) -> bool:
        """Whether a line has begun."""
        return bool(self._partial)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that these bytes complete."""
        if not chunk:
            return []
        after_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        if after_cr:
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines:
            if self._partial:
                lines[0] = bytes(self._partial) + lines[0]
                self._partial.clear()
            if self._first:
                lines[0], self._first = lines[0].removeprefix(BOM_UTF8), False
        if len(self._partial) <= self._max_bytes + len(BOM_UTF8):
            self._partial += rest
        return lines


class SseParser:
    """The event stream format of the HTML standard, section 9.2.6.

    An event past `max_bytes` is skipped and counted in `oversized`. One that the stream's end
    leaves unfinished is never dispatched.
    """

    def __init__(self, max_bytes: int, last_event_id: bytes = b"") -> None:
        self.last_event_id = last_event_id
        self.retry: float | None = None  # in seconds
        self.oversized = 0
        self._max_bytes = max_bytes
        self._lines = LineSplitter(max_bytes + _FIELD_BYTES)
        self._id = last_event_id
        self._type = b""
        self._data: list[bytes] = []
        self._size = 0  # of the data, with a line break after each line

    @property
    def held(self) -> int:
        """The memory taken by an event that is not complete."""
        return self._lines.held + self._size + _LINE_OVERHEAD * len(self._data)

    @property
    def is_oversized(self) -> bool:
        """Whether the event that has begun is too large already."""
        return self._size + self._lines.held > self._max_bytes + _FIELD_BYTES + 1

    @property
    def has_partial(self) -> bool:
        """Whether an event, or any other line, has begun."""
        return bool(self._size) or self._lines.has_partial

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that these bytes complete."""
        events = []
        data, size, limit = self._data, self._size, self._max_bytes + 1
        longest = min(FIXED.sse_name_bytes, limit - 1)
        for line in self._lines.feed(chunk):
            if not line:
                self.last_event_id = self._id
                if size > limit:
                    self.oversized += 1
                elif size:
                    events.append((self._type or b"message", self._id, b"\n".join(data)))
                data, size, self._type = [], 0, b""
                continue
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                size += len(value) + 1
                if size <= limit:
                    data.append(value)
            elif len(value) > longest:
                # Every later event repeats the id, and it must fit in a header.
                size += limit + 1 if name in (b"event", b"id") else 0
            elif name == b"event":
                self._type = value
            elif name == b"id" and 0 not in value:
                self._id = value
            elif name == b"retry" and value.isdigit():
                self._set_retry(value.lstrip(b"0") or b"0")
        self._data, self._size = data, size
        return events

    def _set_retry(self, milliseconds: bytes) -> None:
        if len(milliseconds) <= _MAX_RETRY_DIGITS:
            self.retry = int(milliseconds) / 1000
