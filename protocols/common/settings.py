"""The vocabulary of configuration types.

Settings are frozen attrs classes. Validation, the workspace's JSON Schema, the reference page and
the UI's forms are all derived from their annotations and from what `about` records.
"""

from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from typing import Annotated, Any, TypeAlias

import attrs

from crank.protocols.common.errors import KeyPath

KIB = 1024
MIB = 1024 * KIB


class Notation(Enum):
    """How a value is written in a file."""

    DURATION = "duration"
    BYTE_SIZE = "byte size"
    EXPRESSION = "expression"
    SCHEMA = "schema"


Duration: TypeAlias = Annotated[float, Notation.DURATION]  # seconds; `500ms`, `5s`, `10m`, `1h`
ByteSize: TypeAlias = Annotated[int, Notation.BYTE_SIZE]  # bytes; `32KiB`, `8MiB`
ExpressionText: TypeAlias = Annotated[str, Notation.EXPRESSION]  # JMESPath
Schema: TypeAlias = Annotated[dict[str, Any], Notation.SCHEMA]  # JSON Schema


@attrs.frozen
class About:
    """What is known of a setting beyond its type and default."""

    doc: str = ""
    minimum: float | None = None
    maximum: float | None = None
    key: str | None = None  # its name in a file, where that is a Python keyword
    guesses: tuple[str, ...] = ()  # what people call it elsewhere, for the fix of an unknown key
    secret: bool = False  # a credential: never shown, and scrubbed from what upstreams echo
    files_only: bool = False  # it says what program runs, so the admin API cannot set or change it
    literal: bool = False  # never expanded as a template
    on_send: bool = False  # expanded for each message sent, whose fields are then arguments too
    bare: bool = False  # a switch that its key alone turns on
    implied: str | None = None  # the template that it stands for when it is left out
    replaces: tuple[str, ...] = ()  # the fields that it covers when it is a whole address
    transports: tuple[str, ...] = ()  # those over which it has an effect, unless that is all


_NO_FACTS = About()


def about(doc: str, **facts: Any) -> dict[str, About]:
    """Build a field's `metadata`. The keywords are the fields of `About`."""
    return {"about": About(doc, **facts)}


def facts_of(field: "attrs.Attribute[Any]") -> About:
    """Return what `about` recorded for a field."""
    facts: About = field.metadata.get("about", _NO_FACTS)
    return facts


def templates_in(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str, About]]:
    """Yield each string in a settings tree that is a template, with its path and its field."""
    pending: list[tuple[KeyPath, Any, About]] = [(path, value, _NO_FACTS)]
    while pending:
        path, value, facts = pending.pop()
        kind: type = type(value)
        if isinstance(value, str):
            yield path, value, facts
        elif (fields := _template_fields(kind)) is None:
            members = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += [((*path, key), child, facts) for key, child in members][::-1]
        else:
            pending += [
                ((*path, own.key or name), child, own)
                for name, own in fields
                if (child := getattr(value, name)) is not None
            ]


@cache
def _template_fields(kind: type) -> list[tuple[str, About]] | None:
    """Return a type's fields that may hold templates, last first, or None for a container."""
    if issubclass(kind, Mapping | list | tuple):
        return None
    fields = attrs.fields(kind)[::-1] if attrs.has(kind) else ()
    return [(field.name, facts_of(field)) for field in fields if not facts_of(field).literal]
