"""Sessions, jobs, cut results, usage, MCP sessions, and the nodes that share them."""

from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    Text,
    UniqueConstraint,
)

revision = "0001"
down_revision = None


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional_text(*names: str) -> list[Column[Any]]:
    return [Column(name, Text) for name in names]


def _key(name: str) -> Column[str]:
    return Column(name, Text, primary_key=True)


def _serial() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _table(name: str, *parts: Any, indexed: tuple[str, ...] = ()) -> None:
    op.create_table(name, *parts)
    for column in indexed:
        op.create_index(f"ix_{name}_{column}", name, [column])


def _record_table(name: str, *own: Any) -> None:
    _table(
        name,
        _key("id"),
        *_required(Text, "operation", "caller", "status"),
        *_required(BigInteger, "version"),
        *_required(Double, "created_at", "updated_at", "expires_at", "retention"),
        *_optional_text("owner", "error"),
        *own,
    )
    op.create_index(f"{name}_by_caller", name, ["caller", "created_at"])
    op.create_index(f"{name}_by_age", name, ["created_at"])
    op.create_index(f"{name}_by_status", name, ["status", "expires_at"])
    op.create_index(f"{name}_by_caller_status", name, ["caller", "status"])


def upgrade() -> None:
    _record_table(
        "stream_sessions",
        *_required(BigInteger, "cursor", "released", "evicted", "newest"),
        *_required(BigInteger, "malformed", "interruptions"),
        *_optional_text("stop_reason"),
    )
    _record_table(
        "async_jobs",
        *_optional_text("progress", "idempotency_key", "arguments_digest"),
        *_required(Boolean, "upstream_cancelled"),
        UniqueConstraint("caller", "operation", "idempotency_key", name="async_jobs_idempotency"),
    )
    _table("admissions", _key("kind"), *_required(BigInteger, "total"))
    last = Column("last", BigInteger, primary_key=True, autoincrement=False)
    _table("session_items", _key("handle"), last, *_required(LargeBinary, "items"))
    _table("job_results", _key("handle"), *_required(LargeBinary, "result"))
    _table("recovery_plans", _key("handle"), *_required(Text, "plan"))
    _table("recovery_tokens", _key("handle"), *_optional_text("token"))
    _table(
        "transitions",
        _serial(),
        *_required(Text, "handle", "source", "target", "reason"),
        *_required(Double, "at"),
        indexed=("handle",),
    )
    _table(
        "cut_results",
        _key("id"),
        *_required(Text, "operation", "caller"),
        *_required(Double, "created_at", "expires_at"),
        *_required(BigInteger, "size"),
        *_required(LargeBinary, "result"),
        indexed=("created_at", "expires_at"),
    )
    _table(
        "usage_records",
        _serial(),
        *_required(Text, "tool", "mode", "caller", "outcome"),
        *_required(Double, "at", "duration"),
        *_required(BigInteger, "items", "bytes"),
        indexed=("at",),
    )
    _table(
        "mcp_sessions",
        _key("id"),
        *_required(Text, "caller", "protocol_version"),
        *_optional_text("toolset", "log_level"),
        *_required(Double, "expires_at"),
        indexed=("expires_at",),
    )
    _table("nodes", _key("id"), *_required(Double, "lease_until"), *_required(Text, "facts"))
    _table(
        "mail",
        _serial(),
        *_required(Text, "recipient", "number", "body"),
        *_required(Double, "sent_at"),
    )
    op.create_index("mail_by_recipient", "mail", ["recipient", "number"])
