"""Run CLI commands in real processes, forked from a server that has already imported torch.

A test injects faults by creating these files in the process's `control_directory`:

- `pause`: a worker's second batch stays inside the engine, and keeps reporting progress.
- `hang`: with `pause`, that batch reports no progress.
- `fail-one-ack`: the first acknowledgement to Redis raises ConnectionError.

A paused worker creates `paused-<pid>`. TEST_VERSION in the environment replaces stimlab's version.
"""

import multiprocessing
import os
import signal
import sys
import time

import torch
lazy import redis
lazy from kombu.transport.redis import QoS

from stimlab import cli
from stimlab.service.jobs import queue, shards
from stimlab.workers import scorer

POISON_TOKEN_COUNT = 77  # a stimulus of this length kills the worker that scores it
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "stimlab.service.web.server", "alembic.command"])


def start_command(arguments, environment, control_directory):
    """Start `stimlab *arguments`, which appends its output to `control_directory / "log"`."""
    process = _CONTEXT.Process(
        target=_run_command, args=(arguments, environment, control_directory), daemon=True
    )
    process.start()
    return process


def _run_command(arguments, environment, control_directory):
    log_descriptor = os.open(control_directory / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log_descriptor, 1)
    os.dup2(log_descriptor, 2)
    os.environ.update(environment)
    torch.set_num_threads(1)
    shards.COST_PER_SECOND = 3e8  # so that a small job has many units and claims
    queue._MAX_UNITS_PER_CLAIM = 2
    if version := environment.get("TEST_VERSION"):
        _set_version(version)
    _inject_scoring_faults(control_directory)
    if (control_directory / "fail-one-ack").exists():
        _fail_next_acknowledgement()
    sys.argv = ["stimlab", *arguments]
    cli.main()


def _set_version(version):
    for name, module in list(sys.modules.items()):
        if name.startswith("stimlab") and "__version__" in vars(module):
            module.__version__ = version


def _inject_scoring_faults(control_directory):
    score_batch = scorer.score_batch
    batch_count = 0

    def score_batch_with_faults(network, batch, options, progress_callback):
        nonlocal batch_count
        batch_count += 1
        if POISON_TOKEN_COUNT in batch.stimuli.lengths:
            os.kill(os.getpid(), signal.SIGKILL)

        def pause_and_report_progress():
            while batch_count == 2 and (control_directory / "pause").exists():
                (control_directory / f"paused-{os.getpid()}").touch()
                if not (control_directory / "hang").exists():
                    progress_callback()
                time.sleep(0.01)
            progress_callback()

        return score_batch(network, batch, options, pause_and_report_progress)

    scorer.score_batch = score_batch_with_faults


def _fail_next_acknowledgement():
    acknowledge = QoS.ack

    def fail_once(*_):
        QoS.ack = acknowledge
        raise redis.ConnectionError

    QoS.ack = fail_once
