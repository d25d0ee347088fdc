"""JSON to and from bytes: compact, with every digit of a number, and bounded in depth."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any, TypeAlias

import msgspec

from crank.protocols.common.bounds import FIXED
from crank.protocols.common.numbers import MAX_DIGITS, ExactFloat, as_decimal, read_float

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MALFORMED = object()

_PLAIN_PLACES = 100  # how far from the point a number may start and still lose its exponent


def _digits(value: object) -> msgspec.Raw:
    if not isinstance(value, ExactFloat):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(value.text)


def _canonical_digits(value: object) -> float | msgspec.Raw:
    if not isinstance(value, ExactFloat):
        return _digits(value)
    exact = as_decimal(value).normalize(Context(MAX_DIGITS))
    return float(value) if exact == as_decimal(float(value)) else msgspec.Raw(f"{exact:e}")


def _plain_digits(text: str) -> msgspec.Raw:
    number = Decimal(text)
    return msgspec.Raw(f"{number:f}" if abs(number.adjusted()) <= _PLAIN_PLACES else text)


encode = msgspec.json.Encoder(enc_hook=_digits).encode
encode_lines = msgspec.json.Encoder(enc_hook=_digits).encode_lines
decode_trusted = msgspec.json.Decoder(float_hook=read_float).decode
# For digests: the order of keys and the spelling of a fraction make no difference.
encode_canonical = msgspec.json.Encoder(enc_hook=_canonical_digits, order="sorted").encode

_encode_decimals_bare = msgspec.json.Encoder(enc_hook=_digits, decimal_format="number").encode
_decode_plain = msgspec.json.Decoder(float_hook=_plain_digits).decode
_decode_decimals = msgspec.json.Decoder(float_hook=Decimal).decode
_EXPONENT = re.compile(rb"e[-+]?[0-9]++(?:[,\]}]|\Z)")

_SURROGATES = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.I
)


class NotJson(ValueError):
    """The text is not JSON."""


class TooDeep(ValueError):
    """The text is nested past `FIXED.depth`."""

    def __init__(self) -> None:
        super().__init__(f"it is nested more than {FIXED.depth} levels deep")


def decode(text: bytes) -> Json:
    """Parse JSON from outside. Whatever this returns is safe to walk recursively."""
    try:
        value = decode_trusted(text)
    except RecursionError:
        raise TooDeep from None
    except (msgspec.DecodeError, ValueError) as error:
        raise NotJson(str(error)) from None
    if len(text) > 2 * FIXED.depth and could_be_too_deep(text):
        check_depth(value)
    return value


def decode_upstream(text: bytes) -> Json:
    """Like `decode`, with U+FFFD for half a surrogate pair, which no UTF-8 text can hold.

    JavaScript and Java write one whenever they cut a string in the middle of an emoji.
    """
    try:
        return decode(text)
    except NotJson:
        if (mended := without_lone_surrogates(text)) is text:
            raise
    return decode(mended)


def without_lone_surrogates(text: bytes) -> bytes:
    """Put U+FFFD in place of each escape that is half a surrogate pair."""
    if b"\\ud" not in text and b"\\uD" not in text:
        return text
    return _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], text)


def decode_message(text: bytes) -> Json:
    """Make an item of a message: parsed if it is JSON, else its text.

    Raises `ValueError` for a malformed one, which is not UTF-8 or is too deep.
    """
    try:
        return decode_upstream(text)
    except NotJson:
        return text.decode()


def decode_messages(texts: Sequence[bytes]) -> list[Json]:
    """Do as `decode_message` for each, with `MALFORMED` in the place of an error."""
    if not any(could_be_too_deep(it) for it in texts if len(it) > 2 * FIXED.depth):
        with suppress(msgspec.DecodeError, ValueError, RecursionError):  # mostly, all are JSON
            return list(map(decode_trusted, texts))
    values = []
    for text in texts:
        try:
            values.append(decode_message(text))
        except ValueError:
            values.append(MALFORMED)
    return values


def could_be_too_deep(text: bytes) -> bool:
    """Say whether JSON has enough brackets for `check_depth`, which costs far more, to matter."""
    return text.count(b"[") + text.count(b"{") > FIXED.depth


def check_depth(value: Json) -> None:
    """Raise `TooDeep` if containers nest past the bound."""
    if not is_within_depth(value, FIXED.depth):
        raise TooDeep


def is_within_depth(value: Json, depth: int) -> bool:
    """Say whether containers nest no deeper than this."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return True
    return False


def member(value: Json, *path: str) -> Json:
    """Return what a path leads to through objects, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def to_text(value: Json) -> str:
    """Return compact JSON as a string."""
    return encode(value).decode()


def encode_plain(value: Json) -> bytes:
    """Encode for an upstream: `0.00000001`, and not `1e-8`, which many refuse or misread."""
    text = encode(value)
    return encode(_decode_plain(text)) if _EXPONENT.search(text) else text


def to_plain_text(value: Json) -> str:
    """Like `encode_plain`, as a string."""
    return encode_plain(value).decode()


def holds_exact(value: Json) -> bool:
    """Say whether there is an `ExactFloat` anywhere in a value, far sooner than a walk would."""
    try:
        msgspec.json.encode(value)
    except TypeError:
        return True
    return False


def holds_decimal(value: object) -> bool:
    """Say whether there is a `Decimal` anywhere in a host's value. `encode` writes it as text."""
    return encode(value) != _encode_decimals_bare(value)


def with_decimals(value: Json) -> Json:
    """Return a value for the schema validator, which takes a `Decimal` but no `ExactFloat`."""
    return _decode_decimals(encode(value)) if holds_exact(value) else value
