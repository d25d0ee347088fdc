"""What differs between the databases that can hold the store."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, Table


class Backend:
    """A database's engine and dialect."""

    engine: Engine
    # Seconds since the epoch on the database's own clock, which is the one that leases use.
    now: ColumnElement[float]
    # Whether other processes can use it too. If not, it is in memory and needs no threads.
    shared = True
    # How the driver marks a positional parameter.
    parameter = "?"

    def insert(self, table: Table) -> Any:
        """Return the dialect's insert, which has the `on_conflict_…` methods."""
        raise NotImplementedError

    def begin_write(self, connection: Connection) -> None:
        """Start a transaction that will write."""

    def lock(self, connection: Connection, name: str) -> None:
        """Keep other writers that ask for the same name waiting until this transaction ends."""

    def explain(self, error: Exception) -> str:
        """Say why the database failed, without statements or values."""
        raise NotImplementedError
