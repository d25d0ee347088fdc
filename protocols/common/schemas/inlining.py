"""Writing a schema out without references, within a bounded depth and size.

Levels are filled one after another, so the size goes to what is nearest the top. A place that is
not spelled out keeps its type and description, accepts anything inside, and says so.

In a generated API, a few types are in thousands of places. So each is worked out once, and the
places that have no children share their schema: treat a result as read-only.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property

from attrs import define, field

from crank.protocols.common.bounds import FIXED
from crank.protocols.common.jsontext import Json, JsonObject, encode
from crank.protocols.common.schemas.keywords import add_sentence, is_nullable, merge_keywords
from crank.protocols.common.schemas.merging import OPEN, Members, Merger, items_of, unions_of

MAX_REPEATS = 3  # of one recursive type on the way down
MAX_BYTES_TO_REPEAT = 16_000  # past this, a recursive type is not repeated at all

CUT = "Not spelled out here; passed on as given."
SUBTYPES_CUT = "The further fields of its subtypes are not spelled out; passed on as given."

_STRUCTURE = frozenset(
    {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"items", "prefixItems", "anyOf", "oneOf"}
)
_NULL = {"type": "null"}
_ROOT_KEYWORDS = ("title", "description", "minProperties", "maxProperties")
_CUT_BYTES = len(encode({"description": CUT}))
_MAX_KEPT_OUTLINES = 100_000  # each reload adds those of the operations' own arguments


class _Outline:
    """A subschema's own keywords, and what its children are made from."""

    def __init__(
        self, written: JsonObject, parts: list[JsonObject], applied: frozenset[int]
    ) -> None:
        self.written, self.parts, self.applied = written, parts, applied
        # Identifies its type, by the parts with children.
        self.shape = frozenset(id(part) for part in parts if not _STRUCTURE.isdisjoint(part))
        self.level: _Level | None = None

    @cached_property
    def cut(self) -> JsonObject:
        return _noted(self.written, CUT) if self.shape else self.written

    @cached_property
    def without_subtypes(self) -> "_Outline | None":
        if not any(OPEN in part and "anyOf" in part for part in self.parts):
            return None
        parts = [{OPEN: True} if OPEN in part else part for part in self.parts]
        return _Outline(_noted(self.written, SUBTYPES_CUT), parts, self.applied)


class _Outliner(Merger):
    def __init__(self, document: Json) -> None:
        super().__init__(document)
        # The schemas are kept with it, so that no others get their ids.
        self.known: dict[object, tuple[Sequence[Json], _Outline | None]] = {}

    def outline(
        self, schemas: Sequence[Json], applied: frozenset[int] = frozenset()
    ) -> _Outline | None:
        """Return None if no value fits."""
        key = (applied, *map(id, schemas))
        if key not in self.known:
            found = None
            if (parts := self.parts(schemas, applied)) is not None:
                found = _Outline(merge_keywords(parts), parts, applied)
                if "array" in found.written.get("type", ""):
                    found.written["items"] = {}
            self.known[key] = schemas, found
        return self.known[key][1]

    def children(self, parent: _Outline) -> "_Level":
        if parent.level is None:
            level, unions = _Level(self, parent), unions_of(parent.parts)
            level.add_members(self.members(parent.parts, unions[1:], parent.applied))
            level.add_key_rules()
            if items := items_of(parent.parts):
                level.keywords["items"] = level.child(items, "items") or {}
            if unions:
                level.add_union(unions[0])
            parent.level = level
        return parent.level


class SharedDefinitions(dict[str, Json]):
    """The `$defs` of several schemas that refer to nothing else, so that they share the work."""

    _outliner: _Outliner | None = None

    def outliner(self) -> _Outliner:
        """Return what has been worked out so far."""
        if self._outliner is None or len(self._outliner.known) > _MAX_KEPT_OUTLINES:
            self._outliner = _Outliner({"$defs": self})
        return self._outliner


# What holds a schema that may get children, its key there, its outline, and the shape of each
# place on the way to it.
_Place = tuple[Json, str | int, _Outline, tuple[frozenset[int], ...]]


@define(slots=False)
class _Level:
    """The children of a subschema, each with its own keywords alone."""

    outliner: _Outliner
    parent: _Outline
    keywords: JsonObject = field(factory=dict)
    count: int = 0
    # Those that have children of their own, by keyword and key.
    inner: list[tuple[str, str | int | None, _Outline]] = field(factory=list)

    @cached_property
    def size(self) -> int:
        # Any child may come to say that it was cut, so that note is counted in advance.
        return len(encode(self.keywords)) + _CUT_BYTES * len(self.inner)

    def write(self, into: JsonObject, above: tuple[frozenset[int], ...]) -> list[_Place]:
        """Add the keywords to a schema, and return the places that may get children in turn."""
        into.update(self.keywords)
        for keyword in ("properties", "anyOf"):
            if keyword in self.keywords:
                into[keyword] = into[keyword].copy()
        above += (self.parent.shape,)
        return [
            (into, keyword, outline, above) if key is None else (into[keyword], key, outline, above)
            for keyword, key, outline in self.inner
        ]

    def child(
        self,
        schemas: Sequence[Json],
        keyword: str,
        key: str | int | None = None,
        applied: frozenset[int] = frozenset(),
    ) -> JsonObject | None:
        """Return a child's own keywords, or None if no value fits it."""
        if (found := self.outliner.outline(schemas, applied)) is None:
            return None
        self.count += 1
        if found.shape:
            self.inner.append((keyword, key, found))
        return found.written

    def add_members(self, members: Members) -> None:
        """Write `properties`, `required` and `additionalProperties`."""
        properties = {
            name: child
            for name, schemas in members.named.items()
            if (child := self.child(schemas, "properties", name)) is not None
        }
        if properties:
            self.keywords["properties"] = properties
        if required := [name for name in members.required if name in properties]:
            self.keywords["required"] = required
        if all(schema is True for schema in members.others):
            others: Json = True
        else:
            others = self.child(members.others, "additionalProperties")
        if members.others:
            self.keywords["additionalProperties"] = False if others is None else others

    def add_key_rules(self) -> None:
        """Write `propertyNames` for a map. Named properties may be renamed, and then break it."""
        rules = [part["propertyNames"] for part in self.parent.parts if "propertyNames" in part]
        is_map = rules and "properties" not in self.keywords
        if is_map and (written := self.child(rules, "propertyNames")):
            self.keywords["propertyNames"] = written

    def add_union(self, union: list[Json]) -> None:
        """Write `anyOf`."""
        parts = self.parent.parts
        applied = self.parent.applied.union(map(id, parts))
        written: list[JsonObject] = []
        for branch in [*union, _NULL] if is_nullable(parts) else union:
            if (child := self.child([branch], "anyOf", len(written), applied)) is not None:
                written.append(child)
        if written:
            self.keywords["anyOf"] = written


def inline(schema: Json, *, as_object: bool) -> list[JsonObject]:
    """Write a schema with no `$ref`, `allOf` or `oneOf`; as an object, no union at its root.

    Returns its root, followed by each other place that was given children.
    """
    shared = schema.get("$defs") if isinstance(schema, dict) else None
    outliner = shared.outliner() if isinstance(shared, SharedDefinitions) else _Outliner(schema)
    outline = outliner.outline([schema]) or _Outline({}, [], frozenset())
    if as_object:
        kept = {key: outline.written[key] for key in _ROOT_KEYWORDS if key in outline.written}
        root = {"type": "object", **kept, "properties": {}}
        top = _Level(outliner, outline)
        top.add_members(outliner.members(outline.parts, unions_of(outline.parts)))
    else:
        root, top = outline.written.copy(), outliner.children(outline)
    places = top.write(root, ())
    filled = [root, *_fill(outliner, places, spent=len(encode(root)))]
    for written in reversed(filled):  # the innermost first
        if "anyOf" in written:
            _tidy_union(written)
    return filled


def _fill(outliner: _Outliner, places: list[_Place], spent: int) -> Iterator[JsonObject]:
    """Write children for as long as they fit, and yield each schema that gets them."""
    waiting = deque(places)
    while waiting:
        holder, key, outline, above = waiting.popleft()
        repeats = above.count(outline.shape)
        limit = MAX_BYTES_TO_REPEAT if repeats else FIXED.schema_bytes
        if spent < limit and repeats < MAX_REPEATS and len(above) < FIXED.schema_depth:
            level = outliner.children(outline)
            if spent + level.size <= limit:
                spent += level.size - _CUT_BYTES
                holder[key] = written = outline.written.copy()
                waiting += level.write(written, above)
                yield written
                continue
            spent += level.count  # so that levels which do not fit cannot be tried forever
            if plainer := outline.without_subtypes:  # the parent's own fields may fit
                spent += len(SUBTYPES_CUT)
                outline = plainer
                if outline.shape:
                    waiting.appendleft((holder, key, outline, above))
        holder[key] = outline.cut


def _noted(schema: JsonObject, sentence: str) -> JsonObject:
    add_sentence(schema := schema.copy(), sentence)
    return schema


def _tidy_union(schema: JsonObject) -> None:
    """Drop branches that came out the same, and say a union of one branch without `anyOf`."""
    branches = schema["anyOf"]
    if len(set(map(len, branches))) < len(branches):  # else they differ, and need no encoding
        schema["anyOf"] = list({encode(branch): branch for branch in branches}.values())
    if len(schema["anyOf"]) == 1 and schema.keys() <= {"anyOf", "title", "description"}:
        (only,) = schema.pop("anyOf")
        schema.update(only | schema)
