"""The `Mcp-Session-Id`s of legacy clients, kept so that any process can honour them."""

from attrs import asdict, frozen
from sqlalchemy import delete, insert, select, update

from crank.store.database import Database
from crank.store.schema import mcp_sessions


@frozen(kw_only=True)
class McpSession:
    """What a legacy client negotiated."""

    id: str
    caller: str
    toolset: str | None
    protocol_version: str
    log_level: str | None
    expires_at: float


class McpSessions:
    """The `mcp_sessions` table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, session: McpSession) -> None:
        """Store a new session."""
        await self._database.write(lambda it: it.execute(insert(mcp_sessions), asdict(session)))

    async def get(self, session_id: str) -> McpSession | None:
        """Return a session, which may have expired."""
        query = select(mcp_sessions).filter_by(id=session_id)
        row = await self._database.read(lambda it: it.execute(query).first())
        return None if row is None else McpSession(**row._asdict())

    async def update(self, session: McpSession) -> None:
        """Store a session's new settings, unless it has been deleted."""
        statement = update(mcp_sessions).filter_by(id=session.id).values(asdict(session))
        await self._database.write(lambda it: it.execute(statement))

    async def delete(self, session_id: str) -> None:
        """Forget a session."""
        statement = delete(mcp_sessions).filter_by(id=session_id)
        await self._database.write(lambda it: it.execute(statement))
