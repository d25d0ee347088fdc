"""Property names that clients accept, and the way back to those that the upstream knows."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Container

from crank.protocols.common.jsontext import Json, JsonObject, decode_trusted, encode
from crank.protocols.common.schemas.keywords import WIRE_NAME, add_sentence
from crank.protocols.common.schemas.walking import properties_of, subschemas

RESERVED_ARGUMENTS = ("collect", "idempotency_key")

MAX_NAME = 64
ACCEPTABLE = re.compile(rf"[A-Za-z0-9_.-]{{1,{MAX_NAME}}}")
_UNACCEPTABLE_RUN = re.compile(r"[^A-Za-z0-9_.-]+")


def acceptable_name(name: str, taken: Container[str]) -> str:
    """Return the nearest name that clients accept and that is not taken."""
    if ACCEPTABLE.fullmatch(name) and name not in taken:
        return name
    letters = unicodedata.normalize("NFKD", name)
    spelled = _UNACCEPTABLE_RUN.sub(
        "_", "".join(c for c in letters if not unicodedata.combining(c))
    )
    bare = spelled.strip("_")
    for candidate in (bare, spelled, f"{bare}_") if bare else ():
        if ACCEPTABLE.fullmatch(candidate) and candidate not in taken:
            return candidate
    digest = name
    while True:
        digest = hashlib.sha256(digest.encode(errors="replace")).hexdigest()[:6]
        if (candidate := f"{bare[: MAX_NAME - 7] or 'field'}_{digest}") not in taken:
            return candidate


def loses_letters(name: str) -> bool:
    """Whether an acceptable name would say less than this one."""
    return any(c.isalnum() and not c.isascii() for c in unicodedata.normalize("NFKD", name))


def rename_properties(holders: list[JsonObject], reserved: Collection[str]) -> JsonObject:
    """Rename an inlined schema's unacceptable properties and its root's reserved ones.

    `holders` are its root and its other places with children. A new name is used nowhere else in
    the schema, so going back needs no knowledge of which branch of a union a value took.
    """
    schema = holders[0]
    names: set[str] = set().union(*map(properties_of, holders))
    odd = sorted(name for name in names if not ACCEPTABLE.fullmatch(name))
    clashing = [name for name in reserved if name in properties_of(schema)]
    if not odd and not clashing:
        return schema
    taken, renamed = names.union(reserved), {}
    for name in (*odd, *clashing):
        renamed[name] = acceptable_name(name, taken)
        taken.add(renamed[name])
    below_root = {name: renamed[name] for name in odd}
    copy: JsonObject = decode_trusted(encode(schema))  # in which no part is shared
    for _, place in [*subschemas(copy)]:
        _rename(place, renamed if place is copy else below_root)
    return copy


def _rename(schema: JsonObject, renamed: dict[str, str]) -> None:
    # These would go on demanding the old names.
    schema.pop("propertyNames", None)
    if isinstance(schema.get("const"), dict | list):
        del schema["const"]
    if any(isinstance(value, dict | list) for value in schema.get("enum", ())):
        del schema["enum"]
    properties = properties_of(schema)
    if renamed.keys().isdisjoint(properties):
        return
    for name in renamed.keys() & properties:
        properties[name].setdefault(WIRE_NAME, name)
        if loses_letters(name):
            add_sentence(properties[name], f"The upstream calls it `{name}`.")
    schema["properties"] = {renamed.get(name, name): child for name, child in properties.items()}
    if "required" in schema:
        schema["required"] = [renamed.get(name, name) for name in schema["required"]]


def has_wire_names(schema: Json) -> bool:
    """Whether `restore_names` has anything to do for this schema."""
    return WIRE_NAME.encode() in encode(schema) and any(
        WIRE_NAME in place for _, place in subschemas(schema)
    )


def without_wire_names(schema: JsonObject) -> JsonObject:
    """Return the schema as it is published. The argument is left as it was."""
    if not has_wire_names(schema):
        return schema
    copy: JsonObject = decode_trusted(encode(schema))
    for _, place in subschemas(copy):
        place.pop(WIRE_NAME, None)
    return copy


def restore_names(schema: JsonObject, value: Json) -> Json:
    """Return a valid value with each renamed property under its wire name, at any depth."""
    return _restore([schema], value)


def _restore(schemas: list[Json], value: Json) -> Json:
    if not isinstance(value, dict | list) or not (applying := _with_branches(schemas)):
        return value
    if isinstance(value, list):
        items = [schema.get("items") for schema in applying]
        return [_restore(items, item) for item in value]
    restored = {}
    for name, child in value.items():
        own = [
            properties_of(schema).get(name, schema.get("additionalProperties"))
            for schema in applying
        ]
        marks = (mark[WIRE_NAME] for mark in own if isinstance(mark, dict) and WIRE_NAME in mark)
        wire_name = next(marks, None)
        # An undeclared key that spells a wire name must not displace the value that was checked.
        if wire_name is not None:
            restored[wire_name] = _restore(own, child)
        elif name not in restored:
            restored[name] = _restore(own, child)
    return restored


def _with_branches(schemas: list[Json]) -> list[JsonObject]:
    found = [schema for schema in schemas if isinstance(schema, dict)]
    for schema in found:
        for key in ("anyOf", "oneOf", "allOf"):
            found += (branch for branch in schema.get(key, ()) if isinstance(branch, dict))
    return found
