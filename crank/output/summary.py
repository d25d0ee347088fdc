"""A summary of any number of items, and samples spread over them, both in constant memory."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress, filterfalse
from operator import itemgetter, not_

from crank.bounds import FIXED
from crank.protocols.common.jsontext import Json, JsonObject, decode_trusted
from crank.protocols.common.numbers import NUMBER_TYPES

TOP_VALUES = 5
WHOLE_ITEM = "@"  # the field of items that are not objects

_is_numeric = re.compile(
    r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,999})?(?:[eE][+-]?[0-9]{1,2})?"
).fullmatch


class _Field:
    def __init__(self) -> None:
        self.count = 0
        self.numbers = 0
        self.low: float = math.inf
        self.high: float = -math.inf
        self.total = 0.0
        self.last: float = 0
        self.values: Counter[Json] = Counter()
        self.approximate = False

    def add(self, values: Sequence[Json], kinds: set[type]) -> None:
        self.count += len(values)
        if kinds <= NUMBER_TYPES:
            self._add_numbers(values)
        elif kinds == {str}:
            self._add_strings(values)
        else:
            numeric = [
                type(v) in NUMBER_TYPES or (type(v) is str and _is_numeric(v)) for v in values
            ]
            numbers = compress(values, numeric)
            self._add_numbers([decode_trusted(v) if type(v) is str else v for v in numbers])
            others = list(compress(values, map(not_, numeric)))
            self._add_others(others, max((len(v) for v in others if type(v) is str), default=0))

    def _add_strings(self, strings: Sequence[str]) -> None:
        distinct = set(strings)
        if numeric := set(filter(_is_numeric, distinct)):
            self._add_numbers(
                decode_trusted(f"[{','.join(filter(numeric.__contains__, strings))}]")
            )
            strings = list(filterfalse(numeric.__contains__, strings))
        self._add_others(strings, max(map(len, distinct - numeric), default=0))

    def _add_numbers(self, numbers: Sequence[float]) -> None:
        if not numbers:
            return
        self.numbers += len(numbers)
        self.low = min(self.low, min(numbers))
        self.high = max(self.high, max(numbers))
        self.last = numbers[-1]
        try:
            self.total += sum(numbers)
        except OverflowError:
            self.total = math.nan

    def _add_others(self, values: Sequence[Json], longest: int) -> None:
        if longest > FIXED.summary_value:
            values = list(map(_shortened, values))
            self.approximate = True
        self.values.update(values)
        if len(self.values) > FIXED.summary_values:
            self.values = Counter(dict(self.values.most_common()[: FIXED.summary_values // 2]))
            self.approximate = True

    def to_json(self) -> JsonObject:
        facts: JsonObject = {"count": self.count}
        if self.numbers:
            mean = self.total / self.numbers
            facts |= {"min": self.low, "max": self.high}
            facts |= {"mean": mean if math.isfinite(mean) else None, "last": self.last}
        if self.values:
            common = self.values.most_common(TOP_VALUES)
            facts["top"] = [{"value": value, "count": count} for value, count in common]
            if self.approximate:
                facts["approximate"] = True
            elif len(self.values) > TOP_VALUES:
                facts["distinct"] = len(self.values)
        return facts


def _shortened(value: Json) -> Json:
    is_long = type(value) is str and len(value) > FIXED.summary_value
    return value[: FIXED.summary_value] + "…" if is_long else value


class Summary:
    """Statistics for each dotted field. An array's elements count as values of its field.

    A batch is taken a column at a time, which leaves the work on each value to C.
    """

    def __init__(self) -> None:
        self.count = 0
        self._fields: dict[str, _Field] = {}
        self._paths: set[str] = set()  # the fields, and the objects that they are in
        self._capped = False

    def add(self, items: list[Json]) -> None:
        """Take a batch."""
        self.count += len(items)
        self._add_column("", items)

    def _add_column(self, name: str, values: Sequence[Json]) -> None:
        kinds = set(map(type, values))
        if kinds == {dict}:
            self._add_objects(name, values)
        elif kinds == {list}:
            self._add_column(name, list(chain.from_iterable(values)))
        elif dict in kinds or list in kinds:
            groups = defaultdict(list)
            for value in values:
                groups[type(value) if isinstance(value, dict | list) else object].append(value)
            for group in groups.values():
                self._add_column(name, group)
        elif values:
            name = name or WHOLE_ITEM
            if name not in self._fields and len(self._fields) < FIXED.summary_fields:
                self._fields[name] = _Field()
                self._paths.update(accumulate(name.split("."), "{}.{}".format))
            if name in self._fields:
                self._fields[name].add(values, kinds)
            else:
                self._capped = True

    def _add_objects(self, name: str, objects: Sequence[JsonObject]) -> None:
        prefix, fields, paths = f"{name}." if name else "", self._fields, self._paths
        most, longest = FIXED.summary_fields, FIXED.summary_name  # an item may have a million keys
        for key, column in _columns(objects):
            dotted = prefix + key
            if (len(fields) >= most and dotted not in paths) or len(dotted) > longest:
                self._capped = True
            else:
                self._add_column(dotted, column)

    def to_json(self) -> JsonObject:
        """Return `{count, fields}`, with `fields_truncated` if some were left out."""
        fields = {name: field.to_json() for name, field in self._fields.items()}
        summary = {"count": self.count, "fields": fields}
        return summary | {"fields_truncated": True} if self._capped else summary


def _columns(objects: Sequence[JsonObject]) -> Iterable[tuple[str, Sequence[Json]]]:
    if len(objects) == 1:
        return zip(objects[0], zip(objects[0].values(), strict=True), strict=True)
    if len(set(map(len, objects))) == 1:
        with suppress(KeyError):  # as many keys, but not the same ones
            return [(key, list(map(itemgetter(key), objects))) for key in objects[0]]
    columns = defaultdict(list)
    for each in objects:
        for key, value in each.items():
            columns[key].append(value)
    return columns.items()


class Samples:
    """Items at even steps from the first to the last. The step doubles as more come."""

    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._seen = 0
        self._step = 1
        self._kept: list[Json] = []
        self._last: Json = None

    def add(self, items: list[Json]) -> None:
        """Take a batch."""
        if not items or not self._wanted:
            return
        self._kept += items[-self._seen % self._step :: self._step]
        self._seen += len(items)
        self._last = items[-1]
        while len(self._kept) > 4 * self._wanted:
            self._kept = self._kept[::2]
            self._step *= 2

    def held(self) -> list[Json]:
        """Return every item that is kept for choosing from."""
        return [*self._kept, self._last] if self._kept else []

    def chosen(self) -> list[Json]:
        """Return the samples, in order. The last is the latest item."""
        has_last = (self._seen - 1) % self._step == 0
        pool = self._kept if has_last else [*self._kept, self._last]
        if len(pool) <= self._wanted or self._wanted == 1:
            return pool[-self._wanted :]
        stride = (len(pool) - 1) / (self._wanted - 1)
        return [pool[round(index * stride)] for index in range(self._wanted)]
