"""The parts of `features` that need no stimulus file: start-up, overhead, import and training."""

from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from threading import Thread
from typing import Any
from unittest.mock import patch

import httpx
import torch

from benchmarks import materials
from benchmarks.harness import ResourceUsage, measure_command, score_to_csv
from benchmarks.timing import seconds, show, time_call
from stimlab.embedded import run_embedded_worker
from stimlab.service.backend import Backend
from stimlab.service.settings import Settings
from stimlab.service.web.server import Server
from stimlab.workers.scorer import BatchResult, Scorer

REPEAT_COUNT = 7


def measure_startup(home: Path) -> None:
    path = home / "one.txt"
    path.write_text("The chef will blend the mango.")
    commands = {
        "stimlab --help": partial(measure_command, home, "--help"),
        "stimlab check, one sentence": partial(measure_command, home, "check", path),
        "stimlab score, one sentence": partial(measure_command, home, "score", path),
        'python -c "import torch"': partial(measure_command, home, program="-cimport torch"),
    }
    durations: dict[str, list[float]] = {label: [] for label in commands}
    for _ in range(REPEAT_COUNT):  # interleaved, so that drift affects all commands equally
        for label, run_command in commands.items():
            durations[label].append(run_command().duration)
    for label in commands:
        show(label, f"{median(durations[label]):.2f} s")


def measure_service_overhead(home: Path) -> None:
    """Run the server and the worker in this process, so that the engine's time is measurable."""
    engine_durations: list[float] = []
    original_run_models = Scorer.run_models

    def time_run_models(*args: Any) -> BatchResult:
        duration, result = time_call(original_run_models, *args)
        engine_durations.append(duration)
        return result

    overhead_fractions = []
    with (
        patch.object(Scorer, "run_models", time_run_models),
        closing(Backend.open(Settings(home=home))) as backend,
    ):
        server = Server(backend, "127.0.0.1", 0)
        Thread(target=server.run, daemon=True).start()
        with (
            run_embedded_worker(backend, warm=True),
            httpx.Client(base_url=server.url, timeout=600) as http,
        ):
            for seed in range(REPEAT_COUNT):
                content = materials.generate_minimal_pairs(1000, seed)
                upload = {"file": content.encode()}
                parsing_duration = seconds(http.post, "/api/v1/checks", files=upload)
                engine_durations.clear()
                job_duration = seconds(score_to_csv, http, content)
                overhead = job_duration - sum(engine_durations) - parsing_duration
                overhead_fractions.append(overhead / job_duration)
    show("Queue, SQL and HTTP, as a share of a 1,000-row job", f"{median(overhead_fractions):.1%}")


def measure_import(home: Path) -> None:
    model = torch.nn.ModuleDict(
        {
            "encoder": torch.nn.Embedding(50_000, 400),
            "rnn": torch.nn.LSTM(400, 400, 2),
            "decoder": torch.nn.Linear(400, 50_000),
        }
    )
    model["decoder"].weight = model["encoder"].weight
    paths = [home / f"model-{index}.pt" for index in range(5)]
    for path in paths:
        torch.nn.init.normal_(model["decoder"].bias)
        torch.save(model.state_dict(), path)
    vocabulary_flag = f"--vocab={materials.STARTER.directory / 'vocabulary.txt'}"
    usage = measure_command(home, "ensembles", "import", "imported", *paths, vocabulary_flag)
    show("Importing five models of the paper's size", _format_usage(usage))


def measure_training(home: Path) -> None:
    corpus_path = home / "corpus.txt"
    corpus_path.write_text(materials.unrelated(30_000))
    flags = ["--seeds=2", "--tokens=400000"]
    usage = measure_command(home, "ensembles", "train", "trained", corpus_path, *flags)
    show("Training two small models on 400,000 tokens", _format_usage(usage))


def _format_usage(usage: ResourceUsage) -> str:
    return f"{usage.duration:.1f} s, {usage.peak_gigabytes:.2f} GB"


COST_BENCHMARKS = {
    "start": measure_startup,
    "overhead": measure_service_overhead,
    "import": measure_import,
    "training": measure_training,
}
