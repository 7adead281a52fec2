"""The connections that the API, the command line and the workers share."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stimlab.service.broker import Broker
from stimlab.service.db.connection import Database
from stimlab.service.db.schema import installation, metadata
from stimlab.service.settings import Settings


@dataclass(frozen=True)
class Backend:
    settings: Settings
    database: Database
    broker: Broker
    # Wakes this process's threads that wait for a job. Other processes poll the database.
    job_ended: threading.Condition = field(default_factory=threading.Condition)

    @classmethod
    def open(cls, settings: Settings) -> Self:
        database = Database.open(settings)
        with database.read() as connection:
            installation_id = connection.execute(installation.select()).scalar_one()
        return cls(settings, database, Broker(settings, installation_id))

    @classmethod
    def open_temporary(cls, settings: Settings, directory: Path) -> Self:
        """Use the user's ensembles and limits, with a new database that needs no migrations."""
        overrides = {
            "home": directory,
            "ensembles_dir": settings.store.root,
            "database_url": "",
            "broker_url": "",
        }
        settings = settings.model_copy(update=overrides)
        database = Database(settings)
        with database.write() as connection:
            metadata.create_all(connection, checkfirst=False)
        return cls(settings, database, Broker(settings))

    def notify_job_ended(self) -> None:
        with self.job_ended:
            self.job_ended.notify_all()

    def close(self) -> None:
        self.broker.celery.close()
        self.database.close()
