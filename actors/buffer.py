"""A session's numbered items, each already encoded."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, islice


class ItemBuffer:
    """Holds the items after `evicted`, up to `newest`. Every step costs what it adds or returns."""

    def __init__(self, max_items: int, max_bytes: int, evicted: int = 0) -> None:
        self._max_items = max_items
        self._max_bytes = max_bytes
        self.evicted = evicted
        self._base = evicted  # the number before `_items[0]`; evicted slots are compacted lazily
        self._items: list[bytes] = []
        self._totals = [0]  # `_totals[i]` is the bytes before `_items[i]`

    @property
    def newest(self) -> int:
        """The last item's number."""
        return self._base + len(self._items)

    @property
    def size(self) -> int:
        """The bytes held."""
        return self._totals[-1] - self._totals[self.evicted - self._base]

    def is_full_after(self, number: int) -> bool:
        """Say whether the items after a number reach a limit by themselves."""
        start = max(number, self.evicted) - self._base
        size = self._totals[-1] - self._totals[start]
        return len(self._items) - start >= self._max_items or size >= self._max_bytes

    def extend(self, items: Sequence[bytes]) -> None:
        """Number and hold items, whatever the limits say."""
        self._items += items
        self._totals += islice(accumulate(map(len, items), initial=self._totals[-1]), 1, None)

    def trim(self, up_to: int) -> None:
        """Evict the oldest items until the limits hold, but none past `up_to`."""
        by_size = self._base + bisect_left(self._totals, self._totals[-1] - self._max_bytes)
        self.evict(min(max(by_size, self.newest - self._max_items), up_to))

    def evict(self, up_to: int) -> None:
        """Drop every item up to a number."""
        if up_to <= self.evicted:
            return
        start, stop = self.evicted - self._base, up_to - self._base
        self._items[start:stop] = [b""] * (stop - start)
        self.evicted = up_to
        if stop * 2 >= len(self._items):
            del self._items[:stop], self._totals[:stop]
            self._base = up_to

    def read(
        self, after: int, max_items: int | None = None, room: int | None = None
    ) -> list[bytes]:
        """Return the held items after a number: at least one, then as many as fit with commas."""
        start = max(after, self.evicted) - self._base
        stop = len(self._items) if max_items is None else min(len(self._items), start + max_items)
        if room is not None:
            totals = self._totals
            ends = range(start + 1, stop + 1)
            fit = bisect_right(
                ends, room, key=lambda end: totals[end] - totals[start] + end - start
            )
            stop = min(stop, start + max(fit, 1))
        return self._items[start:stop]
