"""Caps on live records, which hold across every process that shares the store.

Counting for each start would make every start slower than the one before. So starts are also
numbered, in a row that they lock in turn. No more can be live than were at the last count, plus
those started since, and they are counted again only when that sum reaches the cap.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection, Table, bindparam, func, select

from crank.store.backend import Backend
from crank.store.schema import admissions

# The most live records for a caller, and under None for all callers together.
Caps: TypeAlias = Mapping[str | None, int]

_MAX_COUNTS = 10_000


class AtCap(Exception):
    """Nothing was stored, since this caller, or with None everyone, has so many live records."""

    def __init__(self, caller: str | None, limit: int) -> None:
        super().__init__(limit)
        self.caller = caller
        self.limit = limit


class Count(NamedTuple):
    """How many were live before the start of a number."""

    live: int
    number: int


class Admissions:
    """Decides whether one table has room for another live record."""

    def __init__(self, backend: Backend, table: Table, live: Collection[str]) -> None:
        self._take_number = (
            backend.insert(admissions)
            .values(kind=table.name, total=1)
            .on_conflict_do_update(index_elements=["kind"], set_={"total": admissions.c.total + 1})
            .returning(admissions.c.total)
        )
        self._count = select(func.count()).where(table.c.status.in_(live))
        self._count_of = self._count.where(table.c.caller == bindparam("caller"))
        self._counts: dict[str | None, Count] = {}

    def check(self, connection: Connection, caps: Caps) -> dict[str | None, Count] | AtCap:
        """Return the refusal, or the counts that were made, to `remember` once committed."""
        number = connection.execute(self._take_number).scalar_one()
        made = {}
        for caller, limit in caps.items():
            last = self._counts.get(caller)
            # The numbers go back if the database is restored from a backup.
            if last and last.number < number and last.live + number - last.number < limit:
                continue
            query = self._count if caller is None else self._count_of
            made[caller] = Count(connection.execute(query, {"caller": caller}).scalar_one(), number)
            if made[caller].live >= limit:
                return AtCap(caller, limit)
        return made

    def remember(self, counts: Mapping[str | None, Count]) -> None:
        """Keep counts for later checks."""
        if len(self._counts) >= _MAX_COUNTS:
            self._counts = {}
        self._counts.update(counts)
