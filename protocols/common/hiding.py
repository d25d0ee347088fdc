"""Hiding something wherever it is in a value, a text or bytes, under any escapes and base64."""

import json
import re
import string
from base64 import b64encode
from binascii import a2b_base64
from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import NamedTuple

from crank.protocols.common.bounds import FIXED
from crank.protocols.common.escapes import ORDERS, Escape, TooLayered, layers
from crank.protocols.common.jsontext import Json, to_text
from crank.protocols.common.settings import MIB

REDACTED = "[redacted]"
WITHHELD = "[withheld: encoded too many times over to be searched for secrets]"

_DIGITS = string.ascii_letters + string.digits + "+/_-"  # of both base64 alphabets
_DIGIT = "[A-Za-z0-9+/_-]"
_WRAPPED_WIDTH = 60  # base64 goes on after a line that is at least this long
_LONG_RUN = 4096  # such base64 is mostly a file, which `in_bytes` searches faster
_BASE64 = re.compile(rf"{_DIGIT}++(?:(?<={_DIGIT}{{{_WRAPPED_WIDTH}}})\r?\n[ \t]*+{_DIGIT}++)*+=*")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_IS_DIGIT = bytes(chr(byte) in _DIGITS for byte in range(256))
_IS_PRINTABLE = bytes(chr(byte) in string.printable for byte in range(256))
_TO_ASCII = bytes(range(128)) + b" " * 128
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c\x1d\x1f]")


class Edit(NamedTuple):
    """A stretch of a text, and what takes its place."""

    start: int
    end: int
    text: str = REDACTED


class Hider:
    """A subclass says what to look for in plain text. Time is linear in the input."""

    shortest: int  # no text with fewer characters holds it
    shortest_in_binary: int  # a shorter stretch of printable bytes is taken for chance
    is_ascii: bool

    def is_mentioned(self, text: str) -> bool:
        """Say quickly whether `find` might find anything."""
        raise NotImplementedError

    def find(self, text: str) -> Iterable[Edit]:
        """Say what to hide in a text, taking it as it stands."""
        raise NotImplementedError

    def in_value(self, value: Json, encoded: str | None = None) -> Json:
        """Hide it in every key and string. With nothing to hide, return the value itself."""
        # Searching the encoded form is far cheaper than walking, and nearly always finds nothing.
        if not self._may_hold((encoded or to_text(value)).replace('\\"', '"')):
            return value
        hidden = self._walk(value)
        return value if hidden == value else hidden

    def in_bytes(self, data: bytes, depth: int = 0) -> bytes | None:
        """Hide it in bytes that read as text. Return None for other bytes that hold it."""
        encoding, text = _read(data)
        if not _CONTROL.search(text):
            hidden = self._in_text(text, depth)
            return data if hidden == text else hidden.encode(encoding, "surrogateescape")
        for each in (data, data.replace(b"\0", b"")):
            runs = _runs(each, _IS_PRINTABLE, self.shortest_in_binary)
            text = b"\n".join(each[run.start() : run.end()] for run in runs).decode()
            if self._in_text(text, depth) != text:
                return None
        return data

    def _walk(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._in_text(value, 0)
        if isinstance(value, list):
            return list(map(self._walk, value))
        if isinstance(value, dict):
            return {self._walk(key): self._walk(child) for key, child in value.items()}
        if isinstance(value, int) and Edit(0, len(str(value))) in self.find(str(value)):
            return REDACTED
        return value

    def _may_hold(self, text: str, depth: int = 0) -> bool:
        try:
            if self.is_mentioned(text):
                return True
            plainest, runs = text, self._base64_in(text)
            for _, plainest in layers(text):
                if self.is_mentioned(plainest):
                    return True
        except TooLayered:
            return True
        if plainest is not text:
            runs += self._base64_in(plainest)
        if not runs:
            return False
        is_long = any(len(run.text) > _LONG_RUN for run in runs)
        if is_long or depth == FIXED.base64_layers or not self.is_ascii:
            return True
        # All runs at once, so that a batch full of ids costs a few calls.
        digits = "AAAA".join(dict.fromkeys(run.text for run in runs)).replace("=", "")
        decoded = b" ".join(_decodings(digits)).translate(_TO_ASCII, b"\0")
        return self._may_hold(decoded.decode(), depth + 1)

    def _base64_in(self, text: str) -> list[Edit]:
        length = min(self.shortest * 4 // 3, _WRAPPED_WIDTH)
        found: list[Edit] = []
        end = 0
        for run in _runs(text.encode("ascii", "replace"), _IS_DIGIT, length):
            start, known = run.start(), max(run.start(), run.end() - _WRAPPED_WIDTH)
            if start >= end and (rest := _BASE64.match(text, known)):
                end = rest.end()
                found.append(Edit(start, end, text[start:end]))
        return found

    def _in_text(self, text: str, depth: int) -> str:
        if len(text) < self.shortest or not self._may_hold(text, depth):
            return text
        try:
            judged: dict[str, str] = {}
            edits = self._edits(text, depth, judged)
            for order in ORDERS:
                edits += self._edits_under(text, layers(text, order), depth, judged)
        except TooLayered:
            if depth:
                raise  # to say so in the clear, outside the base64
            return WITHHELD
        pieces: list[str] = []
        end = 0
        for edit in sorted(edits, key=lambda edit: edit.start):
            if edit.start >= end:
                pieces += text[end : edit.start], edit.text
            elif edit.end > end:
                pieces[-1] = REDACTED
            end = max(end, edit.end)
        return "".join(pieces) + text[end:]

    def _edits_under(
        self, text: str, below: Iterator[tuple[Escape, str]], depth: int, judged: dict[str, str]
    ) -> list[Edit]:
        """Return the edits that the layers below a text call for, as edits of that text."""
        for escape, plainer in below:
            edits = self._edits(plainer, depth, judged)
            if edits := edits + self._edits_under(plainer, below, depth, judged):
                back = escape.way_back(text)
                return [
                    Edit(back(start), back(end), _escaped(new, escape)) for start, end, new in edits
                ]
        return []

    def _edits(self, text: str, depth: int, judged: dict[str, str]) -> list[Edit]:
        edits, length = list(self.find(text)), len(text.strip())
        for start, end, run in self._base64_in(text):
            if run not in judged:
                judged[run] = self._in_base64(run, depth + 1)
            if judged[run] != run:
                edits.append(Edit(start, end, judged[run] if len(run) == length else REDACTED))
        return edits

    def _in_base64(self, run: str, depth: int) -> str:
        if depth > FIXED.base64_layers:
            raise TooLayered
        for skipped, data in enumerate(_decodings(run.rstrip("="))):
            if skipped and len(run) > _LONG_RUN and _is_noise(data):
                continue
            if (hidden := self.in_bytes(data, depth)) != data:
                if hidden is None or skipped or self.is_mentioned(run):
                    return REDACTED
                return b64encode(hidden, b"-_" if "-" in run or "_" in run else None).decode()
        return run


def _escaped(text: str, escape: Escape) -> str:
    if escape.marks == "\\":
        text = text.replace("\\", "\\\\")
    return text.replace('"', escape.quote)


def _runs(data: bytes, wanted: bytes, length: int) -> Iterator[re.Match[bytes]]:
    """Find the stretches of wanted bytes. A literal is found far faster than a class."""
    return re.finditer(b"\1" * length + b"+", _by_slices(data, methodcaller("translate", wanted)))


def _decodings(run: str) -> Iterator[bytes]:
    """Decode base64 from each of its first four digits, since a word may be joined to its start."""
    digits = _by_slices(run.encode(), methodcaller("translate", _FROM_URL_SAFE, b" \t\r\n"))
    for skipped in range(4):
        yield _by_slices(digits, _from_base64, skipped)


def _from_base64(digits: bytes) -> bytes:
    return a2b_base64(digits + (b"A==" if len(digits) % 4 == 1 else b"=="))


def _by_slices(data: bytes, convert: Callable[[bytes], bytes], start: int = 0) -> bytes:
    """One call on many megabytes would keep the GIL, and so hold up the event loop."""
    if len(data) <= MIB:
        return convert(data[start:])
    return b"".join([convert(data[at : at + MIB]) for at in range(start, len(data), MIB)])


def _is_noise(data: bytes) -> bool:
    """Judge by a sample, taken after any word that was joined to the base64."""
    return bool(_CONTROL.search(data[256:1024].replace(b"\0", b"").decode("latin-1")))


def _read(data: bytes) -> tuple[str, str]:
    """Return the encoding that bytes seem to have, and their text."""
    encoding = json.detect_encoding(data)
    try:
        return encoding, data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    if _CONTROL.search(text) or data.decode(errors="ignore").isascii():
        return "latin-1", text
    return "utf-8", data.decode(errors="surrogateescape")  # cut short, or with stray bytes
