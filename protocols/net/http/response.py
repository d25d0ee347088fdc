"""A reply's head, and its body as it arrives."""

import re
import time
from datetime import UTC

import httpx
import trio

from crank.protocols.common.bounds import AdapterBounds
from crank.protocols.common.contract import Pause
from crank.protocols.common.errors import TooLarge, UpstreamUnreachable
from crank.protocols.common.footprint import COPIES
from crank.protocols.common.memory import current_hold
from crank.protocols.net.http.inflate import Inflater, coding_of

_CHARSET = re.compile(r';\s*charset\s*=\s*"?([\w.:-]{1,40})', re.I)
_LENGTH = re.compile(r"[0-9]{1,18}")
_STRUCTURED_TYPE = re.compile(r"json|[/+]xml|^multipart/")
_STRUCTURED = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{<]|\xff\xfe|(?:\0\0)?\xfe\xff")
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")


class HttpResponse:
    """Valid until its `HttpClient.open` block ends; the head stays readable after that."""

    def __init__(
        self, reply: httpx.Response, url: str, max_bytes: int, bounds: AdapterBounds
    ) -> None:
        headers: dict[str, str] = {}
        self.cookies: tuple[str, ...] = ()  # each `Set-Cookie`, as its dates hold commas
        for raw_name, raw_value in reply.headers.raw:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
            if name == "set-cookie":
                self.cookies += (value,)
            known = headers.get(name, value)
            headers[name] = value if known == value else f"{known}, {value}"
        self.status = status = reply.status_code
        self.ok = 200 <= status < 300
        self.headers = headers  # by lower-case name; repeated ones are joined by commas
        self.url = url  # after redirects
        self.media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        self.bounds = bounds
        assert isinstance(reply.stream, httpx.AsyncByteStream)
        self._chunks = aiter(reply.stream)
        self._tcp = reply.extensions.get("tcp")
        self._max_bytes = max_bytes
        self._coding = coding_of(coding) if (coding := headers.get("content-encoding")) else ""
        self._inflater: Inflater | None = None

    @property
    def charset(self) -> str | None:
        """The character set that the content type names."""
        return charset_of(self.headers.get("content-type", ""))

    @property
    def retry_after(self) -> float | None:
        """The seconds that `Retry-After` asks for, as a number or as a date."""
        text = self.headers.get("retry-after")
        if text is None:
            return None
        if _SECONDS.fullmatch(text):
            return float(text)
        then = _timestamp(text)
        # The server's own clock keeps the answer right when the two clocks differ.
        now = _timestamp(self.headers.get("date", "")) or time.time()
        return None if then is None else max(then - now, 0.0)

    def pace(self, pause: Pause) -> None:
        """As `Stream.pace`. Not over HTTP/2, where the server may wait for an answer to a ping."""
        if self._tcp:
            self._tcp.pause = pause

    async def read_chunk(self) -> bytes:
        """Return the next bytes, inflated and at most 64 KiB, or none at the body's proper end."""
        if not self._coding:
            return await anext(self._chunks, b"")
        return await self._read_inflated()

    async def read(self) -> bytes:
        """Return the whole body, once the current hold has room for parsing it.

        Raises `TooLarge` past the upstream's `max_reply_bytes`.
        """
        body, hold = bytearray(), current_hold.get()
        # Room for all that is announced is taken at once, so that a wait holds next to nothing.
        declared = self.headers.get("content-length", "")
        expected = min(int(declared), self._max_bytes) if _LENGTH.fullmatch(declared) else 0
        while chunk := await self.read_chunk():
            body += chunk
            if len(body) > self._max_bytes:
                raise TooLarge(
                    f"The reply is larger than {self._max_bytes} bytes. Ask for less, or have "
                    "the operator raise the upstream's `max_reply_bytes`."
                )
            await hold.resize((1 + COPIES) * max(len(body), expected))
        whole = bytes(body)
        del body
        if _STRUCTURED_TYPE.search(self.media_type) or _STRUCTURED.match(whole):
            await hold.resize_to_parse(whole)
        return whole

    async def _read_inflated(self) -> bytes:
        if self._inflater is not None:
            # One read can inflate a thousandfold, and other tasks must run meanwhile.
            await trio.lowlevel.checkpoint()
            if piece := self._inflater.take():
                return piece
        async for data in self._chunks:
            self._inflater = self._inflater or Inflater(self._coding)
            self._inflater.feed(data)
            if piece := self._inflater.take():
                return piece
        if self._inflater is not None and self._inflater.unfinished:
            raise incomplete_reply()
        return b""


def charset_of(content_type: str) -> str | None:
    """Return the character set that a content type names, in lower case."""
    match = _CHARSET.search(content_type)
    return match[1].lower() if match else None


def incomplete_reply() -> UpstreamUnreachable:
    """Return the error for a body that stops short."""
    return UpstreamUnreachable(
        "The connection broke before the upstream's reply was complete. "
        "Try again, if repeating the request is harmless."
    )


def _timestamp(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
