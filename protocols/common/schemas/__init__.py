"""Input schemas in the form that real MCP clients accept, and the way back to wire names."""

from crank.protocols.common.jsontext import Json, JsonObject
from crank.protocols.common.schemas.faults import portability_faults
from crank.protocols.common.schemas.inlining import inline
from crank.protocols.common.schemas.names import (
    RESERVED_ARGUMENTS,
    acceptable_name,
    has_wire_names,
    rename_properties,
    restore_names,
    without_wire_names,
)

__all__ = [
    "RESERVED_ARGUMENTS",
    "acceptable_name",
    "has_wire_names",
    "portability_faults",
    "portable",
    "portable_value",
    "restore_names",
    "without_wire_names",
]


def portable(schema: Json) -> JsonObject:
    """Return the schema of a tool's arguments as a plain object, without references.

    It accepts whatever the original does, once renamed properties (marked `x-wire-name`) go by
    their new names. What cannot be said portably is loosened, and what is invalid is dropped.
    Its parts may be shared, so treat it as read-only.
    """
    return rename_properties(inline(schema, as_object=True), RESERVED_ARGUMENTS)


def portable_value(schema: Json) -> JsonObject:
    """Do as `portable` for the schema of one argument, which need not be an object."""
    return rename_properties(inline(schema, as_object=False), ())
