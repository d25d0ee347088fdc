"""The rows of jobs, with their results."""

import attrs
from sqlalchemy import (
    ColumnElement,
    Connection,
    delete,
    insert,
    select,
    update,
)

from crank.actors.actor import Change
from crank.actors.lifecycle import (
    JOB_TRANSITIONS,
    JobStatus,
)
from crank.actors.records import AsyncJobHandle
from crank.store import schema
from crank.store.records import ADD_TRANSITION, Records, Transition, erase

_RESULTS = schema.job_results


class JobRecords(Records[AsyncJobHandle]):
    """`async_jobs`, and their results."""

    table = schema.async_jobs
    lifecycle = JOB_TRANSITIONS
    status_type = JobStatus
    record_type = AsyncJobHandle

    async def result(self, handle: str) -> bytes | None:
        """Return a completed job's result, until it expires."""
        query = select(_RESULTS.c.result).where(_RESULTS.c.handle == handle)
        result: bytes | None = await self._database.read(lambda it: it.scalar(query))
        return result

    def _twin(self, connection: Connection, record: AsyncJobHandle) -> AsyncJobHandle | None:
        if record.idempotency_key is None:
            return None
        query = select(self.table).filter_by(
            caller=record.caller, operation=record.operation, idempotency_key=record.idempotency_key
        )
        row = connection.execute(query).first()
        return None if row is None else self._record(row)

    def _write_contents(self, connection: Connection, change: Change[AsyncJobHandle]) -> None:
        if change.result is not None:
            connection.execute(
                insert(_RESULTS), {"handle": change.after.id, "result": change.result}
            )

    def _retire(
        self, connection: Connection, due: ColumnElement[bool], now: float
    ) -> list[Transition]:
        column = self.table.c
        old = delete(self.table).where(due, column.status == "expired").returning(column.id)
        erase(connection, connection.scalars(old).all(), schema.transitions)
        # Another process may have expired one since, which is then due again but not for this.
        unexpired = select(column.id, column.status).where(due, column.status != "expired")
        rows = connection.execute(unexpired.with_for_update())
        expired = [Transition(id, status, "expired", "retention", now) for id, status in rows]
        if expired:
            handles = [each.handle for each in expired]
            connection.execute(
                update(self.table)
                .where(column.id.in_(handles))
                .values(
                    status="expired",
                    version=column.version + 1,
                    updated_at=now,
                    expires_at=column.expires_at + column.retention,
                    progress=None,
                    error=None,
                )
            )
            connection.execute(ADD_TRANSITION, [attrs.asdict(each) for each in expired])
            erase(connection, handles, _RESULTS)
        return expired
