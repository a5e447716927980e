"""Manages logins, their roles and their sessions."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args

import sqlalchemy as sa
from werkzeug.security import generate_password_hash

from inkwatch.central import audit
from inkwatch.central.database import upsert_rows
from inkwatch.central.tables import expert_cases, reviewers, sessions
from inkwatch.errors import InkwatchError

Role = Literal["reviewer", "supervisor", "expert"]
ROLES: tuple[Role, ...] = get_args(Role)

API_TOKEN_REVIEWER = "api-token"  # the reviewer name of a request that has the API token
_SESSION_LIFETIME = timedelta(hours=12)

_MIN_PASSWORD_LENGTH = 10


@dataclass(frozen=True)
class User:
    """The login on whose behalf a request is served."""

    name: str
    role: Role

    @property
    def is_supervisor(self) -> bool:
        return self.role == "supervisor"

    @property
    def is_expert(self) -> bool:
        return self.role == "expert"


API_TOKEN_USER = User(API_TOKEN_REVIEWER, "supervisor")


def add_reviewer(connection: sa.Connection, name: str, password: str, role: Role | None = None) -> Role:
    """Create the login `name`, and return its role. If it exists, replace its password, which ends its sessions.

    If `role` is None, a new login is a reviewer, and an existing one keeps its role.
    """
    name = name.strip()
    if not name or not name.isprintable() or ":" in name:  # HTTP Basic ends the name at a colon.
        raise InkwatchError(f"the reviewer name {name!r} must be non-empty and printable, and contain no colon")
    if name == API_TOKEN_REVIEWER:
        raise InkwatchError(f"the reviewer name {name!r} is reserved for requests with the API token")
    if len(password) < _MIN_PASSWORD_LENGTH:
        raise InkwatchError(f"the password must have at least {_MIN_PASSWORD_LENGTH} characters")
    upsert_rows(connection, reviewers, [{"name": name, "password_hash": generate_password_hash(password)}])
    connection.execute(sa.delete(sessions).where(sessions.c.reviewer == name))
    role = role or connection.scalars(sa.select(reviewers.c.role).filter_by(name=name)).one()
    set_role(connection, name, role)
    return role


def set_role(connection: sa.Connection, name: str, role: Role, actor: str = audit.COMMAND_LINE_ACTOR) -> None:
    """Give the login `name` the `role`, from its next request on. A former expert loses the assigned cases."""
    if not connection.execute(sa.update(reviewers).filter_by(name=name).values(role=role)).rowcount:
        raise InkwatchError(f"there is no reviewer named {name!r}")
    if role != "expert":
        connection.execute(sa.delete(expert_cases).filter_by(expert=name))
    audit.record_event(connection, actor, "set_login", login=name, role=role)


def remove_reviewer(connection: sa.Connection, name: str) -> None:
    """Delete the login `name`, its sessions and its assigned cases. Its decisions are kept."""
    if not connection.execute(sa.delete(reviewers).where(reviewers.c.name == name)).rowcount:
        raise InkwatchError(f"there is no reviewer named {name!r}")
    connection.execute(sa.delete(sessions).where(sessions.c.reviewer == name))
    connection.execute(sa.delete(expert_cases).filter_by(expert=name))
    audit.record_event(connection, audit.COMMAND_LINE_ACTOR, "remove_login", login=name)


def find_user(connection: sa.Connection, name: str) -> User | None:
    """Return the login `name`, or None if there is none."""
    role = connection.scalar(sa.select(reviewers.c.role).filter_by(name=name))
    return User(name, role) if role else None


def list_users(connection: sa.Connection) -> list[User]:
    """Return every login, sorted by name."""
    return [User(row.name, row.role) for row in connection.execute(sa.select(reviewers).order_by(reviewers.c.name))]


def load_password_hashes(connection: sa.Connection) -> dict[str, str]:
    """Return the password hash of each login, by name."""
    return {row.name: row.password_hash for row in connection.execute(sa.select(reviewers))}


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _compute_expiry_time() -> float:
    return time.time() + _SESSION_LIFETIME.total_seconds()


def create_session(connection: sa.Connection, name: str, password_hash: str) -> str:
    """Start a session of the login `name`, and return its token. Only the token's hash is stored.

    If the login's hash is no longer `password_hash`, the one that was verified, the token is not valid.
    """
    token = secrets.token_urlsafe()
    connection.execute(sa.delete(sessions).where(sessions.c.expires_at <= time.time()))
    row = sa.select(sa.literal(_hash_token(token)), reviewers.c.name, sa.literal(_compute_expiry_time())).where(
        reviewers.c.name == name, reviewers.c.password_hash == password_hash
    )
    connection.execute(sa.insert(sessions).from_select(["token_hash", "reviewer", "expires_at"], row))
    return token


def find_session_reviewer(connection: sa.Connection, token: str) -> str | None:
    """Return the login name of the session `token`, or None if there is no such session or it has expired."""
    is_valid = sa.and_(sessions.c.token_hash == _hash_token(token), sessions.c.expires_at > time.time())
    return connection.scalar(sa.select(sessions.c.reviewer).where(is_valid))


def renew_session(connection: sa.Connection, token: str) -> None:
    """Make the session `token` expire `_SESSION_LIFETIME` from now."""
    update = sa.update(sessions).where(sessions.c.token_hash == _hash_token(token))
    connection.execute(update.values(expires_at=_compute_expiry_time()))


def delete_session(connection: sa.Connection, token: str) -> None:
    """End the session `token`, if it exists."""
    connection.execute(sa.delete(sessions).where(sessions.c.token_hash == _hash_token(token)))
