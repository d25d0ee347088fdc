"""Bringing a store up to the current schema, with Alembic."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

from crank.store.backend import Backend
from crank.store.database import StoreUnavailable, connect
from crank.store.schema import HEAD, metadata

_VERSION = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def migrate(backend: Backend) -> None:
    """Create or upgrade the tables in one transaction. Of processes that race, one does it."""
    with connect(backend) as connection:
        if _revision(connection) == HEAD:
            return
        connection.rollback()
        backend.begin_exclusive(connection)
        revision = _revision(connection)
        if revision is None:
            metadata.create_all(connection, checkfirst=False)
            _VERSION.create(connection)
            connection.execute(insert(_VERSION).values(version_num=HEAD))
        elif not (revision.isdigit() and len(revision) == len(HEAD)):
            raise StoreUnavailable("another program keeps its tables there, so choose another")
        elif revision > HEAD:
            raise StoreUnavailable("a newer Crank has upgraded it, so upgrade this one too")
        elif revision < HEAD:
            upgrade(connection, HEAD)
        connection.commit()


def upgrade(connection: Connection, revision: str) -> None:
    """Run the revisions up to one, within the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, revision)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(_VERSION.name):
        return None
    revision: str | None = connection.scalar(select(_VERSION.c.version_num))
    return revision
