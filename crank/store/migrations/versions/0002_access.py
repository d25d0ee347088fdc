"""API keys and the audit record."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "api_keys",
        Column("name", Text, primary_key=True),
        Column("digest", Text),
        Column("hint", Text, nullable=False),
        Column("toolsets", Text, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("rotated_at", Double),
        Column("revoked_at", Double),
    )
    op.create_table(
        "audit_records",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("action", Text, nullable=False),
        Column("actor", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_index("ix_audit_records_at", "audit_records", ["at"])
