"""Send `score(job_id, sequence_number)` messages. SQL is the record, so any of them may be lost."""

import logging
import uuid

from celery import Celery
from kombu.exceptions import KombuError
lazy from redis import RedisError

from stimlab import __version__
from stimlab.errors import StimlabError
from stimlab.service.settings import Settings

TASK = "stimlab.score"
_LOWEST_PRIORITY = 9
logger = logging.getLogger(__name__)


class Broker:
    def __init__(self, settings: Settings, installation_id: str = "") -> None:
        url = settings.broker_url or "memory://localhost/"
        self.is_embedded = not settings.broker_url
        if not self.is_embedded and not url.startswith(("redis://", "rediss://")):
            raise StimlabError("STIMLAB_BROKER_URL must be redis://:PASSWORD@HOST:PORT/0.")
        self._error_types: tuple[type[Exception], ...] = KombuError, OSError
        if not self.is_embedded:
            self._error_types += (RedisError,)
        transport = {"socket_timeout": 1, "socket_connect_timeout": 1, "max_retries": 0}
        # A worker of another database or version would consume messages that it cannot act on.
        queue_name = f"stimlab-{installation_id}-{__version__}"
        if self.is_embedded:  # queues in memory belong to the process, which may have several
            queue_name = f"stimlab-{uuid.uuid4().hex}"
        self.celery = Celery("stimlab", broker=url, set_as_current=False, fixups=[])
        self.celery.conf.update(
            broker_read_url=url,  # or a CELERY_BROKER_URL that is meant for another program wins
            broker_write_url=url,
            task_default_queue=queue_name,
            broker_transport_options={"polling_interval": 0.005} if self.is_embedded else transport,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_pool_limit=None if self.is_embedded else 64,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            # At 1, a single failed acknowledgement stops a worker from consuming messages.
            worker_prefetch_multiplier=0,
        )

    def send(self, job_id: str, sequence_number: int, low_priority: bool = False) -> None:
        """Call this after the commit. If it fails, a worker's heartbeat sends the message again.

        On Redis, a `low_priority` message lets new jobs go first, until a heartbeat resends it.
        """
        priority = _LOWEST_PRIORITY if low_priority else 0
        try:
            self.celery.send_task(
                TASK, (job_id, sequence_number), ignore_result=True, priority=priority
            )
        except self._error_types as error:
            logger.warning("job %s: the broker is unavailable (%s)", job_id, type(error).__name__)

    def is_reachable(self) -> bool:
        try:
            with self.celery.connection_for_write() as connection:
                connection.connect()
        except self._error_types:
            return False
        return True
