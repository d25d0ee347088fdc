"""`crank store copy`."""

import json

import pytest
import trio
from click.testing import CliRunner
from sqlalchemy import insert, select

from crank.cli import main
from crank.store import schema
from crank.store.database import connect
from crank.store.migrations import migrate
from fixtures.postgres import PASSWORD
from tests.store.samples import AWKWARD, backend_of, job, move, opened, usage


def copy(*arguments):
    return CliRunner().invoke(main, ["store", "copy", *map(str, arguments)])


def sample(column, n):
    if isinstance(column.type, schema.JsonText):
        return AWKWARD
    values = {str: f"text {n:02}", int: n, float: n + 0.1, bool: True, bytes: b"\0\xff\n" * n}
    return values[column.type.python_type]


def fill(url):
    """Put rows in every table, whichever there are."""
    with backend_of(url) as backend:
        migrate(backend)
        with connect(backend) as connection:
            backend.begin_write(connection)
            for table in schema.metadata.sorted_tables:
                rows = [{each.name: sample(each, n) for each in table.c} for n in range(1, 21)]
                connection.execute(insert(table), rows)
            connection.commit()


def contents(url):
    with backend_of(str(url)) as backend, connect(backend) as connection:
        return {
            name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
        }


async def test_every_row_goes_there_and_back_and_numbering_carries_on(tmp_path, postgres):
    first, there, back = tmp_path / ".crank" / "store.db", postgres.new_database(), tmp_path / "b"
    fill(str(first))
    result = copy("default", there, "--workspace", tmp_path)
    assert json.loads(result.stdout) == {"copied": dict.fromkeys(schema.metadata.tables, 20)}
    assert copy(there, back).exit_code == 0
    assert contents(first) == contents(there) == contents(back)
    async with opened(there) as store:
        store.usage.add(usage(1.0))
        assert await store.usage.recent(1) == [usage(1.0)]
        record = await move(store.jobs, await store.jobs.create(job(), {}), "running")
        assert len(await store.jobs.history(record.id)) == 1


def test_a_target_that_is_not_empty_is_refused(tmp_path, store_url):
    fill(str(tmp_path / "source"))
    fill(store_url)
    before = contents(store_url)
    for source in (tmp_path / "source", store_url):
        result = copy(source, store_url)
        assert (result.exit_code, "is not empty" in result.stderr) == (2, True)
    assert contents(store_url) == before


async def test_a_source_in_use_is_refused(store, store_url, tmp_path):
    await store.nodes.renew("node", 600, {"pid": 41, "host": "there"})
    result = await trio.to_thread.run_sync(copy, store_url, tmp_path / "target")
    assert result.exit_code == 2
    assert "in use by process 41 on there" in result.stderr
    assert not (tmp_path / "target").exists()


@pytest.mark.parametrize("kind", ["missing", "memory", "empty", "password", "text"])
def test_a_source_that_is_no_store_is_named_as_the_cause(tmp_path, postgres, kind):
    (tmp_path / "text").write_text("This is not a database. " * 100)
    source, cause = {
        "missing": (tmp_path / "missing", "There is no store at"),
        "memory": ("memory", "in memory"),
        "empty": (postgres.url(), "none of Crank's tables"),
        "password": (postgres.url().replace(PASSWORD, PASSWORD * 2), "The source is unavailable"),
        "text": (tmp_path / "text", "not a database"),
    }[kind]
    result = copy(source, tmp_path / "target")
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert PASSWORD not in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["text"]
