"""What recovery stored leaves SQLite's files, not only its tables."""

import sqlite3
import sys
from contextlib import closing

import trio

from tests.store.samples import job, move, opened

# In another process, since closing a file here would drop this one's locks on it.
SEARCH = (
    "import pathlib, sys;"
    "print(any(b'hunter2' in each.read_bytes() for each in pathlib.Path(sys.argv[1]).iterdir()))"
)


async def holds_the_secret(folder):
    found = await trio.run_process(
        [sys.executable, "-S", "-c", SEARCH, folder], capture_stdout=True
    )
    return {b"True": True, b"False": False}[found.stdout.strip()]


async def running_job(store):
    record = await store.jobs.create(job(), {"arguments": "hunter2" * 2000})
    return await move(store.jobs, record, "running", token={"ticket": "hunter2"})


async def test_the_next_sweep_leaves_no_copy(tmp_path):
    async with opened(str(tmp_path / "store.db")) as store:
        record = await running_job(store)
        await store.sweep(0)
        assert await holds_the_secret(tmp_path)
        await move(store.jobs, record, "cancelled")
        await store.sweep(0)
        assert not await holds_the_secret(tmp_path)


async def test_a_reader_only_puts_it_off(tmp_path):
    async with opened(str(tmp_path / "store.db")) as store:
        record = await running_job(store)
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM async_jobs").fetchall()
            await move(store.jobs, record, "cancelled")
            await store.sweep(0)
            assert await holds_the_secret(tmp_path)
        await store.sweep(0)
        assert not await holds_the_secret(tmp_path)
