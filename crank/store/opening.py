"""Opening the store that a URL names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from sqlalchemy import Table, delete, select

from crank.actors.records import Record
from crank.bounds import DEFAULT_BOUNDS, StoreBounds
from crank.store.audit import Audit
from crank.store.backend import Backend
from crank.store.callback_posts import CallbackPosts
from crank.store.database import Database, StoreUnavailable
from crank.store.feed_records import FeedRecords
from crank.store.job_records import JobRecords
from crank.store.keys import KeyRecords
from crank.store.mcp_sessions import McpSessions
from crank.store.migrations import migrate
from crank.store.nodes import Nodes
from crank.store.records import LIVE, Transition
from crank.store.results import CutResults
from crank.store.schema import cut_results, mcp_sessions, nodes, vault_entries
from crank.store.session_records import SessionRecords
from crank.store.sqlite import SqliteBackend
from crank.store.step_runs import StepRuns
from crank.store.usage import Usage
from crank.store.vault import VaultRows

_POSTGRES = ("postgresql://", "postgres://", "postgresql+psycopg://")
IN_MEMORY = ("memory", ":memory:", "sqlite://", "sqlite:///:memory:")
URL_FORMS = "`sqlite:///PATH`, `postgresql://…` or `memory`"


class Store:
    """Every table's interface. Each method may raise `StoreUnavailable`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.sessions = SessionRecords(database)
        self.jobs = JobRecords(database)
        self.feeds = FeedRecords(database)
        self.results = CutResults(database)
        self.step_runs = StepRuns(database)
        self.callback_posts = CallbackPosts(database)
        self.usage = Usage(database)
        self.mcp_sessions = McpSessions(database)
        self.nodes = Nodes(database)
        self.keys = KeyRecords(database)
        self.vault = VaultRows(database)
        self.audit = Audit(database)
        self._has_erased = True  # as may a process that was killed before it could purge
        for records in (self.sessions, self.jobs, self.feeds):
            records.observers.append(self._note_erasure)

    async def record_of(self, handle: str) -> Record | None:
        """Return a session, a job or a feed."""
        found = await self.sessions.get(handle) or await self.jobs.get(handle)
        return found or await self.feeds.get(handle)

    async def ping(self) -> None:
        """Return if the store can be read, and its latest commit did not fail."""
        if failure := self.database.write_failure:
            raise StoreUnavailable(str(failure))
        await self.database.read(lambda it: it.scalar(select(nodes.c.id).limit(1)))

    async def sweep(self, now: float) -> None:
        """Delete or expire whatever has outlived its retention."""
        await self.sessions.sweep(now)
        await self.jobs.sweep(now)
        await self.feeds.sweep(now)
        await self.callback_posts.sweep()
        await self._delete_expired(cut_results, now)
        await self._delete_expired(mcp_sessions, now)
        await self._delete_expired(vault_entries, now)
        await self.purge()

    async def purge(self) -> None:
        """Leave no copy in the store's files of what was erased when work ended."""
        if self._has_erased:
            self._has_erased = purged = False
            try:
                purged = await self.database.purge_log()
            finally:
                self._has_erased |= not purged

    def _note_erasure(self, transition: Transition) -> None:
        self._has_erased |= transition.target not in LIVE

    async def _delete_expired(self, table: Table, now: float) -> None:
        due = table.c.expires_at <= now
        if await self.database.read(lambda it: it.scalar(select(table.c.id).where(due).limit(1))):
            await self.database.write(lambda it: it.execute(delete(table).where(due)))


@asynccontextmanager
async def open_store(
    url: str, max_bytes: int, bounds: StoreBounds = DEFAULT_BOUNDS
) -> AsyncIterator[Store]:
    """Open and migrate a store: `memory`, `postgresql://…`, `sqlite:///PATH` or a plain path."""
    if url in IN_MEMORY:
        backend = _prepare(url, max_bytes, bounds)
    else:
        backend = await trio.to_thread.run_sync(_prepare, url, max_bytes, bounds)
    database = Database(backend)
    try:
        async with database.serving_writes():
            yield Store(database)
    finally:
        await database.aclose()


def _prepare(url: str, max_bytes: int, bounds: StoreBounds) -> Backend:
    backend = backend_for(url, max_bytes, bounds)
    try:
        migrate(backend)
    except StoreUnavailable:
        backend.engine.dispose()
        raise
    return backend


def backend_for(url: str, max_bytes: int, bounds: StoreBounds = DEFAULT_BOUNDS) -> Backend:
    """Return the backend that a URL names, not yet migrated. The caller disposes of its engine."""
    if url in IN_MEMORY:
        return SqliteBackend(None, max_bytes, bounds)
    if url.lower().startswith(_POSTGRES):
        return _postgres(url, bounds)
    path = sqlite_path(url)
    if path is None:
        raise StoreUnavailable(f"its URL must be {URL_FORMS}")
    try:
        return SqliteBackend(path, max_bytes, bounds)
    except OSError as error:
        raise StoreUnavailable(f"{error.filename}: {error.strerror}") from None


def names_a_store(url: str) -> bool:
    """Say whether a URL has a form that `open_store` knows."""
    return url in IN_MEMORY or url.lower().startswith(_POSTGRES) or sqlite_path(url) is not None


def sqlite_path(url: str) -> Path | None:
    """Return the file that a URL names, if it names one."""
    path = url.removeprefix("sqlite:///")
    # What is meant for PostgreSQL may hold a password, which must not become a file's name.
    is_other = "://" in path or path.lower().startswith(("postgres:", "postgresql:"))
    if is_other or "password=" in path or url in IN_MEMORY:
        return None
    return Path(path).expanduser().absolute()


def _postgres(url: str, bounds: StoreBounds) -> Backend:
    try:
        from crank.store.postgres import PostgresBackend
    except ImportError:
        raise StoreUnavailable(
            "PostgreSQL needs a driver, so run `pip install 'crank-mcp[postgres]'`"
        ) from None
    return PostgresBackend(url, bounds)
