"""Users, API tokens and browser sessions. Only the SHA-256 hash of a secret is stored."""

import hashlib
import re
import secrets

import sqlalchemy as sql

from stimlab.errors import ConflictError, NotFoundError, StimlabError, UnauthorisedError
from stimlab.service.db.connection import Database, Now
from stimlab.service.db.schema import DELETED_STATUS, jobs, sessions, users
from stimlab.service.jobs.deletion import purge_jobs
from stimlab.service.jobs.queue import end_job
from stimlab.service.jobs.status import IS_UNFINISHED
from stimlab.service.notices import truncate_text

SESSION_LIFETIME_SECONDS = 14 * 86400
_USER_NAME_PATTERN = re.compile(r"\w[\w.@+-]{0,63}")
_IS_ACTIVE_USER = users.c.token_sha256.is_not(None)


def add_user(database: Database, name: str, adopt_jobs: bool = False) -> str:
    """Create a user and return their token.

    With `adopt_jobs`, the user becomes the owner of the jobs that have no owner, and of the jobs
    of removed users with the same `name`.
    """
    if not _USER_NAME_PATTERN.fullmatch(name):
        raise StimlabError(
            f'The user name "{truncate_text(name)}" is not valid. Use up to 64 letters, digits '
            "and the characters . _ @ + -, starting with a letter or a digit."
        )
    token = _generate_token()
    with database.write() as connection:
        if connection.scalar(sql.select(users.c.id).where(_IS_ACTIVE_USER, users.c.name == name)):
            raise ConflictError(
                f'There is already a user "{name}". For a new token: stimlab users token {name}'
            )
        insert = users.insert().values(
            name=name, token_sha256=_hash_secret(token), created_at=Now()
        )
        user_id = connection.scalar(insert.returning(users.c.id))
        if adopt_jobs:
            same_name_ids = sql.select(users.c.id).filter_by(name=name)
            is_orphaned = jobs.c.owner_id.is_(None) | jobs.c.owner_id.in_(same_name_ids)
            connection.execute(
                jobs.update()
                .where(is_orphaned, jobs.c.parent_id.is_(None))
                .values(owner_id=user_id)
            )
    return token


def replace_token(database: Database, name: str) -> str:
    """Return a new token for the user. The previous token and its sessions become invalid."""
    token = _generate_token()
    with database.write() as connection:
        _set_token_hash(connection, name, _hash_secret(token))
    return token


def remove_user(database: Database, name: str, delete_jobs: bool = False) -> None:
    """Revoke the user's token and cancel their unfinished jobs.

    The row in `users` is kept, so that removing the last user never disables authentication.
    """
    with database.write() as connection:
        user_id = _set_token_hash(connection, name, None)
        job_query = sql.select(jobs.c.id).where(jobs.c.owner_id == user_id)
        job_query = job_query.order_by(jobs.c.created_at)  # a source is locked before derived jobs
        job_ids = connection.scalars(job_query.with_for_update()).all()
        if not delete_jobs:
            job_ids = connection.scalars(job_query.where(IS_UNFINISHED)).all()
        for job_id in job_ids:
            end_job(connection, job_id, DELETED_STATUS if delete_jobs else "cancelled")
    purge_jobs(database)


def list_users(database: Database) -> list[tuple[str, int]]:
    """Return the name and the job count of each active user, sorted by name."""
    query = (
        sql.select(users.c.name, sql.func.count(jobs.c.id).filter(jobs.c.source_id.is_(None)))
        .outerjoin(jobs, (jobs.c.owner_id == users.c.id) & (jobs.c.status != DELETED_STATUS))
        .where(_IS_ACTIVE_USER)
        .group_by(users.c.id)
        .order_by(users.c.name)
    )
    with database.read() as connection:
        return [(name, job_count) for name, job_count in connection.execute(query)]


def get_user_name(database: Database, user_id: int) -> str:
    with database.read() as connection:
        return str(connection.execute(sql.select(users.c.name).filter_by(id=user_id)).scalar_one())


def authenticate_user(
    database: Database, token: str | None, session_id: str | None = None
) -> int | None:
    """Return the ID of the user that `token`, or else `session_id`, identifies.

    Return None if no user has ever been created, in which case no credentials are required.
    """
    with database.read() as connection:
        user_id = _find_user_id(connection, token, session_id)
        if user_id is None and connection.scalar(sql.select(sql.exists().select_from(users))):
            cause = "This token is not valid." if token else "This server needs a token."
            raise UnauthorisedError(
                f"{cause} Send `Authorization: Bearer TOKEN`. The server's administrator creates "
                "a token with `stimlab users add NAME`."
            )
    return user_id


def create_session(database: Database, token: str) -> str:
    """Return a new session ID, which a browser stores instead of `token`."""
    session_id = secrets.token_urlsafe(32)
    if authenticate_user(database, token) is None:
        return session_id  # without accounts there is nothing to store
    insert = sessions.insert().values(
        sha256=_hash_secret(session_id),
        token_sha256=_hash_secret(token),
        expires_at=Now() + SESSION_LIFETIME_SECONDS,
    )
    with database.write() as connection:
        connection.execute(sessions.delete().where(sessions.c.expires_at < Now()))
        connection.execute(insert)
    return session_id


def delete_session(database: Database, session_id: str) -> None:
    with database.write() as connection:
        connection.execute(sessions.delete().filter_by(sha256=_hash_secret(session_id)))


def derive_csrf_token(session_id: str) -> str:
    """Other sites cannot compute this token, because the session cookie is HttpOnly."""
    return _hash_secret(f"csrf {session_id}")


def _find_user_id(
    connection: sql.Connection, token: str | None, session_id: str | None
) -> int | None:
    if token:
        query = sql.select(users.c.id).filter_by(token_sha256=_hash_secret(token))
    elif session_id:
        query = (
            sql.select(users.c.id)
            .join(sessions, sessions.c.token_sha256 == users.c.token_sha256)
            .where(sessions.c.sha256 == _hash_secret(session_id), sessions.c.expires_at > Now())
        )
    else:
        return None
    user_id: int | None = connection.scalar(query)
    return user_id


def _set_token_hash(connection: sql.Connection, name: str, token_sha256: str | None) -> int:
    """Update the active user `name`, and return their ID."""
    update = (
        users.update()
        .where(_IS_ACTIVE_USER, users.c.name == name)
        .values(token_sha256=token_sha256)
    )
    user_id: int | None = connection.scalar(update.returning(users.c.id))
    if user_id is None:
        raise NotFoundError(f'There is no user "{name}". `stimlab users list` lists the users.')
    return user_id


def _generate_token() -> str:
    return f"stimlab_{secrets.token_urlsafe(32)}"


def _hash_secret(secret: str) -> str:
    """Secrets have 256 random bits, so a slow password hash would add no security."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
