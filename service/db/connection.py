"""SQLite or PostgreSQL, behind the same two kinds of transaction."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement
lazy from alembic import command, config, util

from stimlab.errors import StimlabError
from stimlab.service.db.bulk_insert import register_array_dumper
from stimlab.service.db.disk_space import DiskSpace, is_disk_full
from stimlab.service.settings import Settings

# What a database raises when it is out of reach, restarting or overloaded.
UNAVAILABLE_ERRORS = (
    sql.exc.OperationalError,
    sql.exc.InterfaceError,
    sql.exc.InternalError,
    sql.exc.TimeoutError,
)
_MIGRATION_LOCK = 0x5717_1AB
_SQLITE_PRAGMAS = (
    "page_size=32768",  # for a new database: an eighth of the default's system calls
    "journal_mode=WAL",
    "synchronous=NORMAL",
    "wal_autocheckpoint=8192",  # pages; `checkpoint_wal` normally runs first, outside any request
    "journal_size_limit=64000000",  # bytes; otherwise the log keeps the largest job's size
    "foreign_keys=ON",
)
_VACUUM_PAGES = 512  # in one transaction
_SIZE_QUERY = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
logger = logging.getLogger(__name__)


class DamagedDatabaseError(StimlabError):
    """A table or a column is missing, or the file is corrupt. Waiting does not help."""

    status = 500


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, which all hosts share."""

    type = sql.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _compile_sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Now, "postgresql")
def _compile_postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _resolve_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._write_lock: AbstractContextManager[Any] = nullcontext()
        self._checkpoint_lock = threading.Lock()  # SQLite skips a checkpoint while another runs
        self._disk_space = DiskSpace(Path(url.database or "")) if self.is_sqlite else None
        if self.is_sqlite:
            # SQLite makes a second writer sleep and retry; a lock lets it in at once.
            self._write_lock = threading.Lock()
            self.engine = sql.create_engine(
                url, connect_args={"timeout": 60}, max_overflow=-1, hide_parameters=True
            )
            sql.event.listen(self.engine, "connect", _configure_sqlite)
        else:
            # A frozen process must not hold a job's row for ever.
            idle_timeout_ms = int(1000 * max(settings.lease_seconds, 5))
            arguments = {
                "connect_timeout": 3,
                "tcp_user_timeout": 30_000,
                "options": f"-c idle_in_transaction_session_timeout={idle_timeout_ms}",
            }
            self.engine = sql.create_engine(
                url,
                connect_args=arguments,
                pool_size=16,
                max_overflow=0,
                pool_pre_ping=True,
                hide_parameters=True,
            )
            sql.event.listen(self.engine, "connect", register_array_dumper)
        sql.event.listen(self.engine, "handle_error", _raise_if_damaged)

    @classmethod
    def open(cls, settings: Settings) -> Self:
        database = cls(settings)
        try:
            if database._disk_space:
                database._disk_space.release_startup_space()
            database.migrate()
            if database.is_sqlite:
                database._enable_shrinking()
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, adds_data: bool = False) -> Iterator[Connection]:
        """A transaction that `adds_data` fails if it would leave no space for a deletion."""
        try:
            with self._write_lock, self.engine.begin() as connection:
                if self.is_sqlite:  # it has no row locks, so this replaces FOR UPDATE
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                if adds_data and self._disk_space:
                    database_bytes = connection.exec_driver_sql(_SIZE_QUERY).scalar_one()
                    self._disk_space.check_growth(database_bytes)
        except Exception as error:
            if self.is_sqlite and is_disk_full(error):
                self._run_checkpoint(
                    "TRUNCATE"
                )  # the log still has the size of the failed transaction
            raise

    def migrate(self) -> None:
        """Upgrade the schema. Processes that start together do so one at a time."""
        alembic_config = config.Config()
        location = str(Path(__file__).parents[2] / "migrations")
        alembic_config.set_main_option("script_location", location.replace("%", "%%"))
        with self.write() as connection:
            if not self.is_sqlite:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            alembic_config.attributes["connection"] = connection
            try:
                command.upgrade(alembic_config, "head")
            except util.CommandError as error:
                message = f"The database belongs to a newer stimlab ({error}). Upgrade this one."
                raise StimlabError(message) from error

    def checkpoint_wal(self) -> None:
        """Copy SQLite's write-ahead log into the database file, without blocking a writer."""
        if self.is_sqlite:
            self._run_checkpoint("PASSIVE")

    def write_on_full_disk(self, transaction: Callable[[Connection], object]) -> None:
        """Run a small `transaction` of a deletion, with the reserved space if it needs that."""

        def run_transaction(*_: int) -> None:
            with self.write() as connection:
                transaction(connection)

        self.run_in_batches(run_transaction, 1, 1)

    def run_in_batches(
        self, run_batch: Callable[[int, int], None], count: int, max_size: int
    ) -> None:
        """Call `run_batch(start, size)` over `range(count)`, as a step of a deletion.

        If the disk is full, release the reserved space, and then halve the size.
        """
        start = 0
        size = max_size
        is_reserve_released = False
        while start < count:
            try:
                run_batch(start, size)
            except Exception as error:
                if not (self._disk_space and is_disk_full(error)):
                    raise
                if is_reserve_released:
                    size //= 2
                if size == 0:
                    raise
                self._disk_space.release_reserve()
                is_reserve_released = True
            else:
                start += size
                self.checkpoint_wal()

    def shrink_file(self) -> None:
        """Return SQLite's free pages to the file system, which also erases their content."""
        if not self.is_sqlite:
            return

        def remove_free_pages(_: int, page_count: int) -> None:
            with self._write_lock, self.read() as connection:
                driver: Any = connection.connection.driver_connection
                # `execute` would run only the first step, which removes one page.
                driver.executescript(f"PRAGMA incremental_vacuum({page_count})")

        self.run_in_batches(remove_free_pages, self._read_pragma("freelist_count"), _VACUUM_PAGES)
        self._run_checkpoint("TRUNCATE")
        self.reserve_disk_space()

    def reserve_disk_space(self) -> None:
        if self._disk_space:
            self._disk_space.create_reserve()

    def _enable_shrinking(self) -> None:
        """Rewrite a SQLite file that cannot shrink: a new one, or one from before revision 2."""
        if self._read_pragma("auto_vacuum"):
            return
        try:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
                connection.exec_driver_sql("VACUUM")
        except sql.exc.OperationalError as error:
            logger.warning(
                "the database cannot shrink until a restart rewrites it (%s)", error.orig
            )
        self._run_checkpoint("TRUNCATE")
        self.engine.dispose()  # so that connections are configured for the new file

    def _run_checkpoint(self, mode: str) -> None:
        """TRUNCATE also empties the log's file. On a full disk, the log keeps its pages."""
        write_lock = self._write_lock if mode == "TRUNCATE" else nullcontext()
        try:
            with self._checkpoint_lock, write_lock, self.read() as connection:
                connection.exec_driver_sql(f"PRAGMA wal_checkpoint({mode})")
        except sql.exc.OperationalError as error:
            if not is_disk_full(error):
                raise

    def _read_pragma(self, name: str) -> int:
        with self.read() as connection:
            return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())

    def close(self) -> None:
        """A request's thread may still hold a connection, which is closed when it is returned."""
        sql.event.listen(self.engine, "checkin", lambda _, record: record.close())
        self.engine.dispose()


def _raise_if_damaged(context: sql.engine.ExceptionContext) -> None:
    """SQLite raises the same class for a missing table as for a temporary fault."""
    error = context.original_exception
    cause = str(error).partition("\n")[0]
    if (
        cause.startswith(("no such table", "no such column"))
        or getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        or getattr(error, "sqlstate", "") in ("42P01", "42703")  # undefined table, and column
    ):
        raise DamagedDatabaseError(
            f"The database is damaged, or is not stimlab's ({cause}). Check STIMLAB_HOME and "
            "STIMLAB_DATABASE_URL, or restore it from a backup."
        )


def _resolve_url(settings: Settings) -> sql.URL:
    if not settings.database_url:
        settings.home.mkdir(parents=True, exist_ok=True)
        path = settings.home / "stimlab.db"
        if not path.exists():
            path.touch(mode=0o600)  # stimuli are unpublished, and the machine may be shared
        return sql.URL.create("sqlite", database=str(path))
    scheme = settings.database_url.partition("://")[0].partition("+")[0]
    drivers = dict.fromkeys(["postgresql", "postgres"], "postgresql+psycopg") | {"sqlite": "sqlite"}
    try:
        return sql.make_url(settings.database_url).set(drivername=drivers[scheme])
    except KeyError, ValueError, sql.exc.ArgumentError:
        raise StimlabError(
            "STIMLAB_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH."
        ) from None


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # transactions are begun explicitly
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    # Overwriting free pages goes through the log. `shrink_file` removes them instead, if it can.
    [can_shrink] = connection.execute("PRAGMA auto_vacuum").fetchone()
    connection.execute(f"PRAGMA secure_delete={'FAST' if can_shrink else 'ON'}")
