"""The processes that share the store: their leases, and the mail between them."""

import trio
from sqlalchemy import Connection, bindparam, delete, insert, select

from crank.protocols.jsontext import Json, JsonObject
from crank.store.database import Database
from crank.store.schema import mail, nodes

# Longer than any question waits, so that only mail for a process that has gone gets this old.
_MAIL_LIFETIME = 120.0
# SQLite cannot wake a reader, so one looks often while mail is flowing, and seldom otherwise.
_BUSY_POLL, _IDLE_POLL, _BUSY_FOR = 0.005, 0.1, 1.0

_HAS_MAIL = select(mail.c.id).where(mail.c.recipient == bindparam("node")).limit(1)
_TAKE_MAIL = (
    delete(mail).where(mail.c.recipient == bindparam("node")).returning(mail.c.id, mail.c.body)
)


class Nodes:
    """Leases run on the database's clock, so that the nodes' own clocks need not agree."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._now = database.backend.now
        self._last_mail_at = -_BUSY_FOR

    async def renew(self, node: str, lease: float, facts: JsonObject) -> None:
        """Take or extend a lease."""
        values = {"lease_until": self._now + lease, "facts": facts}
        statement = self._database.backend.insert(nodes).values(id=node, **values)
        upsert = statement.on_conflict_do_update(index_elements=["id"], set_=values)
        await self._database.write(lambda it: it.execute(upsert))

    async def leave(self, node: str) -> None:
        """End a lease now."""
        await self._database.write(lambda it: it.execute(delete(nodes).filter_by(id=node)))

    async def leased(self) -> dict[str, JsonObject]:
        """Return what each node with a current lease says of itself."""
        query = select(nodes.c.id, nodes.c.facts).where(nodes.c.lease_until > self._now)
        rows = await self._database.read(lambda it: it.execute(query).all())
        return {row.id: row.facts for row in rows}

    async def post(self, recipient: str, body: Json) -> None:
        """Leave a message for a node."""
        statement = insert(mail).values(recipient=recipient, sent_at=self._now, body=body)
        await self._database.write(lambda it: it.execute(statement))
        self._last_mail_at = trio.current_time()

    async def collect(self, node: str) -> list[Json]:
        """Wait for a node's messages, and take them."""
        while not await self._database.read(lambda it: it.scalar(_HAS_MAIL, {"node": node})):
            busy = trio.current_time() - self._last_mail_at < _BUSY_FOR
            await trio.sleep(_BUSY_POLL if busy else _IDLE_POLL)
        self._last_mail_at = trio.current_time()
        rows = await self._database.write(lambda it: it.execute(_TAKE_MAIL, {"node": node}).all())
        return [body for _, body in sorted(rows, key=lambda row: row.id)]

    async def sweep(self) -> None:
        """Forget the nodes that have gone, and their mail."""

        def sweep(connection: Connection) -> None:
            long_ago = self._now - _MAIL_LIFETIME
            connection.execute(delete(nodes).where(nodes.c.lease_until < long_ago))
            connection.execute(delete(mail).where(mail.c.sent_at < long_ago))

        await self._database.write(sweep)
