"""The first database format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def create(table: str, key: list[str], *parts: Any, unique: str | None = None) -> None:
    uniques = [sa.UniqueConstraint(unique, name=f"uq_{table}_{unique}")] if unique else []
    op.create_table(table, *parts, sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"), *uniques)


def refers(table: str, column: str, target: str, ondelete: str = "CASCADE") -> sa.Column[Any]:
    key = sa.ForeignKey(f"{target}.id", name=f"fk_{table}_{column}", ondelete=ondelete)
    return sa.Column(column, sa.Text, key, nullable=target == table)


def upgrade() -> None:
    create(
        "members",
        ["id"],
        required("id", sa.Text),
        required("name", sa.Text),
        sa.Column("email", sa.Text),
        sa.Column("identity", sa.Text),
        required("admin", sa.Boolean),
        required("created_at", sa.DateTime),
        required("removed", sa.Boolean),
        unique="identity",
    )
    create(
        "credentials",
        ["id"],
        required("id", sa.Text),
        refers("credentials", "member_id", "members"),
        required("kind", sa.Text),
        required("name", sa.Text),
        required("digest", sa.Text),
        refers("credentials", "source_id", "credentials"),
        required("created_at", sa.DateTime),
        sa.Column("expires_at", sa.DateTime),
        unique="digest",
    )
    create(
        "invitations",
        ["id"],
        required("id", sa.Text),
        refers("invitations", "inviter_id", "members"),
        required("name", sa.Text),
        required("admin", sa.Boolean),
        required("digest", sa.Text),
        required("expires_at", sa.DateTime),
        unique="digest",
    )
    create(
        "runs",
        ["id"],
        required("id", sa.Text),
        refers("runs", "member_id", "members"),
        refers("runs", "parent_id", "runs", "SET NULL"),
        required("title", sa.Text),
        required("entry", sa.Text),
        required("published", sa.Boolean),
        required("status", sa.Text),
        required("turn", sa.Integer),
        required("attempt", sa.Integer),
        required("lost_workers", sa.Integer),
        sa.Column("worker_id", sa.Text),
        required("sandbox", sa.Text),
        required("cancelled", sa.Boolean),
        required("last_event", sa.Integer),
        sa.Column("outcome", sa.Text),
        sa.Column("summary", sa.Text),
        required("finding_count", sa.Integer),
        required("created_at", sa.DateTime),
        sa.Column("started_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
    )
    for columns in (["parent_id"], ["status"], ["finished_at"], ["member_id", "created_at"]):
        op.create_index(f"ix_runs_{columns[0]}", "runs", columns)
    create(
        "projects",
        ["run_id"],
        refers("projects", "run_id", "runs"),
        required("outline", sa.LargeBinary),
        required("project", sa.LargeBinary),
        sa.Column("original", sa.LargeBinary),
    )
    create(
        "reports",
        ["run_id"],
        refers("reports", "run_id", "runs"),
        required("revision", sa.Integer),
        required("findings", sa.LargeBinary),
        required("body", sa.LargeBinary),
        sa.Column("public_body", sa.LargeBinary),
    )
    create(
        "events",
        ["run_id", "number"],
        refers("events", "run_id", "runs"),
        required("number", sa.Integer),
        required("name", sa.Text),
        required("data", sa.Text),
    )
    create(
        "shares",
        ["run_id"],
        refers("shares", "run_id", "runs"),
        required("token", sa.Text),
        sa.Column("expires_at", sa.DateTime),
        unique="token",
    )
    create(
        "workers",
        ["id"],
        required("id", sa.Text),
        required("sandbox", sa.Text),
        required("seen", sa.Double),
    )
