"""Running SQL off the event loop: reads side by side, and writes in one queue with group commit."""

import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import trio
from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from crank.actors.actor import Fenced, JournalFull, JournalUnavailable
from crank.actors.future import Future
from crank.store.backend import Backend
from crank.store.space import Space

ResultT = TypeVar("ResultT")

MAX_GROUP = 200
READERS = 4
_ROWS_PER_INSERT = 256
_REPEATS = 3


class StoreUnavailable(JournalUnavailable):
    """The store cannot be read or written now. The message gives the cause."""


class NoRoom(StoreUnavailable, JournalFull):
    """A caller's contents do not fit in its share of the store."""

    def __init__(self) -> None:
        super().__init__(
            "your share of `limits.store_bytes` is full, until sessions, jobs or results expire"
        )


class _Undone(StoreUnavailable):
    """A statement failed, and nothing of its transaction was committed."""


class _WorthRepeating(_Undone):
    """It was undone by a deadlock, or by a connection that had broken while in the pool."""


class _Write(Future[Any]):
    def __init__(self, work: Callable[[Connection], Any], locks: str) -> None:
        super().__init__()
        self.work = work
        self.locks = locks


class Database:
    """Runs functions that take a connection. `write` works within `serving_writes`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.bounds = backend.bounds
        self._readers = trio.CapacityLimiter(READERS)
        self._writer = trio.CapacityLimiter(1)
        self._urgent = trio.CapacityLimiter(1)
        self.space = Space(backend)
        self.write_failure: StoreUnavailable | None = None  # of the latest commit
        self._queue: deque[_Write] = deque()
        self._queued = trio.Event()
        self._committing_since = math.inf

    async def read(self, work: Callable[[Connection], ResultT]) -> ResultT:
        """Run a function that only reads. It may be run again."""
        self._refuse_if_hanging()
        with trio.move_on_after(self.bounds.store_timeout):
            return await self._off_loop(partial(self._read, work), self._readers)
        raise self._no_answer()

    async def write(
        self, work: Callable[[Connection], ResultT], *, locks: str = "", urgent: bool = False
    ) -> ResultT:
        """Run a function in a transaction, and return once that is durable.

        The function may be run again after a rollback. It may raise `Fenced` or `NoRoom` before it
        has changed anything. If the wait is cancelled or fails, it may or may not be committed.
        `locks` names a row that other processes may want too. All take such rows in the same
        order, and so do not deadlock. An `urgent` write waits for as few others as it can.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        write = _Write(work, locks)
        if urgent and self.backend.writes_in_parallel:
            with trio.move_on_after(self.bounds.store_timeout):
                results: list[ResultT] = await self._off_loop(
                    partial(self._write, [write]), self._urgent
                )
                self.write_failure = None
                return results[0]
            raise self._no_answer()
        self._refuse_if_hanging()
        if len(self._queue) >= self.bounds.queued_writes and not urgent:
            raise StoreUnavailable("too many writes are waiting for it")
        (self._queue.appendleft if urgent else self._queue.append)(write)
        self._queued.set()
        with trio.move_on_after(self.bounds.store_timeout):
            result: ResultT = await write.wait()
            return result
        raise self._no_answer()

    async def purge_log(self) -> bool:
        """Between two commits, remove the copies of erased rows. If false, try again later."""
        with trio.move_on_after(self.bounds.store_timeout):
            return await self._off_loop(partial(self._read, self.backend.purge_log), self._writer)
        return False

    def _refuse_if_hanging(self) -> None:
        """Behind a commit that has already outlasted the timeout, nobody new need wait."""
        if trio.current_time() - self._committing_since > self.bounds.store_timeout:
            raise self._no_answer()

    def _no_answer(self) -> StoreUnavailable:
        return StoreUnavailable(f"it gave no answer in {self.bounds.store_timeout:g} seconds")

    @asynccontextmanager
    async def serving_writes(self) -> AsyncIterator[None]:
        """Commit writes during the block. A cancelled host can still store its last changes."""
        writer = trio.CancelScope(shield=True)

        async def serve() -> None:
            with writer:
                await self._serve_writes()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            try:
                yield
            finally:
                writer.cancel()

    async def _serve_writes(self) -> None:
        """Commit whatever is queued as one transaction, again and again."""
        while True:
            await self._queued.wait()
            self._queued = trio.Event()
            while self._queue:
                taken = (self._queue.popleft() for _ in range(min(len(self._queue), MAX_GROUP)))
                if group := [write for write in taken if write.is_open]:
                    await self._commit(sorted(group, key=lambda write: write.locks))

    async def _commit(self, group: list[_Write]) -> None:
        started = trio.current_time()
        try:
            results = await self._write_off_loop(group)
        except Exception as error:
            self.write_failure = error if isinstance(error, StoreUnavailable) else None
            # A quick failure may be one write's fault, such as a result too large for the disk.
            is_undone = isinstance(error, _Undone) or not isinstance(error, StoreUnavailable)
            alone = is_undone and len(group) > 1 and trio.current_time() - started < 1
            for write in group:
                if alone and write.is_open:
                    await self._commit([write])
                write.fail(error)
            return
        self.write_failure = None
        for write, result in zip(group, results, strict=True):
            if isinstance(result, Fenced | NoRoom):
                write.fail(result)
            write.answer(result)

    async def _write_off_loop(self, group: list[_Write]) -> list[Any]:
        self._committing_since = trio.current_time() if self.backend.shared else math.inf
        try:
            return await self._off_loop(partial(self._write, group), self._writer)
        finally:
            self._committing_since = math.inf

    async def _off_loop(
        self, function: Callable[[], ResultT], limiter: trio.CapacityLimiter
    ) -> ResultT:
        if not self.backend.shared:
            await trio.lowlevel.checkpoint()
            return function()
        return await trio.to_thread.run_sync(
            _persist, function, limiter=limiter, abandon_on_cancel=True
        )

    def _read(self, work: Callable[[Connection], ResultT]) -> ResultT:
        with connect(self.backend) as connection, _undoable(self.backend):
            return work(connection)

    def _write(self, group: list[_Write]) -> list[Any]:
        results = []
        with connect(self.backend) as connection:
            with _undoable(self.backend):
                self.backend.begin_write(connection)
                for write in group:
                    try:
                        results.append(write.work(connection))
                    except (Fenced, NoRoom) as refusal:
                        results.append(refusal)
            # If the connection breaks now, nobody knows the outcome, so this is never repeated.
            connection.commit()
        return results

    async def aclose(self) -> None:
        """Wait for the threads still at work, then close every connection."""
        with trio.move_on_after(self.bounds.store_timeout, shield=True):
            for limiter in (self._readers, self._writer, self._urgent):
                for _ in range(int(limiter.total_tokens)):
                    await limiter.acquire_on_behalf_of(object())
        self.backend.engine.dispose()

    def insert_many(self, connection: Connection, table: Table, rows: Sequence[Any]) -> None:
        """Insert named tuples of plain values, hundreds to a statement.

        A statement for each row would wait for the GIL each time, behind a busy event loop.
        """
        names = ", ".join(f'"{name}"' for name in rows[0]._fields)
        marks = f"({', '.join([self.backend.parameter] * len(rows[0]))})"
        start = 0
        while left := len(rows) - start:
            # Powers of two: each connection keeps every size of statement, at a kilobyte a row.
            size = min(1 << (left.bit_length() - 1), _ROWS_PER_INSERT)
            part, start = rows[start : start + size], start + size
            connection.exec_driver_sql(
                f"INSERT INTO {table.name} ({names}) VALUES {', '.join([marks] * len(part))}",
                tuple(value for row in part for value in row),
            )


@contextmanager
def connect(backend: Backend) -> Iterator[Connection]:
    """Lend a connection, turning the database's failures into `StoreUnavailable`."""
    try:
        with backend.engine.connect() as connection:
            yield connection
    except SQLAlchemyError as error:
        raise StoreUnavailable(backend.explain(_cause(error))) from None


@contextmanager
def _undoable(backend: Backend) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        passing = error.connection_invalidated or backend.is_conflict(_cause(error))
        raise (_WorthRepeating if passing else _Undone)(backend.explain(_cause(error))) from None


def _persist(function: Callable[[], ResultT]) -> ResultT:
    for _ in range(_REPEATS):
        with suppress(_WorthRepeating):
            return function()
    return function()


def _cause(error: SQLAlchemyError) -> Exception:
    cause = error.orig if isinstance(error, DBAPIError) else error
    assert isinstance(cause, Exception)
    return cause
