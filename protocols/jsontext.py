"""JSON to and from bytes: compact, with every digit of an integer, and bounded in depth."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 100

encode = msgspec.json.Encoder().encode
decode_trusted = msgspec.json.Decoder().decode


class NotJson(ValueError):
    """The text is not JSON."""


class TooDeep(ValueError):
    """The text is nested past `MAX_DEPTH`."""

    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_DEPTH} levels deep")


def decode(text: bytes) -> Json:
    """Parse JSON from outside. Whatever this returns is safe to walk recursively."""
    try:
        value = decode_trusted(text)
    except RecursionError:
        raise TooDeep from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NotJson(str(error)) from None
    if len(text) > 2 * MAX_DEPTH and text.count(b"[") + text.count(b"{") > MAX_DEPTH:
        check_depth(value)
    return value


def decode_message(text: bytes) -> Json:
    """Make an item of a message: parsed if it is JSON, else its text.

    Raises `ValueError` for a malformed one, which is not UTF-8 or is too deep.
    """
    try:
        return decode(text)
    except NotJson:
        return text.decode()


def check_depth(value: Json) -> None:
    """Raise `TooDeep` if containers nest past the bound."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise TooDeep


def to_text(value: Json) -> str:
    """Return compact JSON as a string."""
    return encode(value).decode()
