"""Running SQL off the event loop: reads side by side, and writes in one queue with group commit."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import trio
from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from crank.actors.actor import Fenced, JournalUnavailable
from crank.actors.mailbox import Question
from crank.store.backend import Backend

ResultT = TypeVar("ResultT")

PATIENCE = 10.0  # the longest that anyone waits for the store
MAX_QUEUED_WRITES = 50_000
MAX_GROUP = 200
READERS = 4
_ROWS_PER_INSERT = 500


class StoreUnavailable(JournalUnavailable):
    """The store cannot be read or written now. The message gives the cause."""


class _Write(Question[Any]):
    def __init__(self, work: Callable[[Connection], Any]) -> None:
        super().__init__()
        self.work = work


class Database:
    """Runs functions that take a connection. `write` needs `serve_writes` to be running."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._readers = trio.CapacityLimiter(READERS)
        self._writer = trio.CapacityLimiter(1)
        self._queue: deque[_Write] = deque()
        self._queued = trio.Event()

    async def read(self, work: Callable[[Connection], ResultT]) -> ResultT:
        """Run a function that only reads."""
        with trio.move_on_after(PATIENCE):
            return await self._off_loop(self._read, work, self._readers)
        raise StoreUnavailable(f"it gave no answer in {PATIENCE:g} seconds")

    async def write(self, work: Callable[[Connection], ResultT]) -> ResultT:
        """Run a function in a transaction, and return once that is durable.

        The function may be run again after a rollback. It may raise `Fenced` before it has
        changed anything. If the wait is cancelled or times out, it may or may not be committed.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        if len(self._queue) >= MAX_QUEUED_WRITES:
            raise StoreUnavailable("too many writes are waiting for it")
        write = _Write(work)
        self._queue.append(write)
        self._queued.set()
        with trio.move_on_after(PATIENCE):
            result: ResultT = await write.wait()
            return result
        raise StoreUnavailable(f"it gave no answer in {PATIENCE:g} seconds")

    async def serve_writes(self) -> None:
        """Commit whatever is queued as one transaction, again and again."""
        while True:
            await self._queued.wait()
            self._queued = trio.Event()
            while self._queue:
                taken = (self._queue.popleft() for _ in range(min(len(self._queue), MAX_GROUP)))
                await self._commit([write for write in taken if write.is_open])

    async def _commit(self, group: list[_Write]) -> None:
        started = trio.current_time()
        try:
            results = await self._off_loop(self._write, group, self._writer)
        except Exception as error:
            # A quick failure may be one write's fault, such as a result too large for the disk.
            alone = len(group) > 1 and trio.current_time() - started < 1
            for write in group:
                if alone and write.is_open:
                    await self._commit([write])
                write.fail(error)
            return
        for write, result in zip(group, results, strict=True):
            if isinstance(result, Fenced):
                write.fail(result)
            write.answer(result)

    async def _off_loop(
        self, function: Callable[[Any], ResultT], argument: Any, limiter: trio.CapacityLimiter
    ) -> ResultT:
        if not self.backend.shared:
            await trio.lowlevel.checkpoint()
            return function(argument)
        return await trio.to_thread.run_sync(
            function, argument, limiter=limiter, abandon_on_cancel=True
        )

    def _read(self, work: Callable[[Connection], ResultT]) -> ResultT:
        with connect(self.backend) as connection:
            return work(connection)

    def _write(self, group: list[_Write]) -> list[Any]:
        results = []
        with connect(self.backend) as connection:
            self.backend.begin_write(connection)
            for write in group:
                try:
                    results.append(write.work(connection))
                except Fenced as fenced:
                    results.append(fenced)
            connection.commit()
        return results

    async def aclose(self) -> None:
        """Wait for the threads still at work, then close every connection."""
        with trio.move_on_after(PATIENCE, shield=True):
            for limiter in (self._readers, self._writer):
                for _ in range(int(limiter.total_tokens)):
                    await limiter.acquire_on_behalf_of(object())
        self.backend.engine.dispose()

    def insert_many(self, connection: Connection, table: Table, rows: Sequence[Any]) -> None:
        """Insert named tuples of plain values, hundreds to a statement.

        A statement for each row would wait for the GIL each time, behind a busy event loop.
        """
        names = ", ".join(f'"{name}"' for name in rows[0]._fields)
        marks = f"({', '.join([self.backend.parameter] * len(rows[0]))})"
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            part = rows[start : start + _ROWS_PER_INSERT]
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
        cause = error.orig if isinstance(error, DBAPIError) else error
        assert isinstance(cause, Exception)
        raise StoreUnavailable(backend.explain(cause)) from None
