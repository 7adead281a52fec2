"""Time LSTM jobs from upload to download against plain PyTorch, and the overhead of probes."""

import argparse
import io
import tempfile
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks import materials
from benchmarks.harness import download_resource, run_job, run_server, score_to_csv
from benchmarks.timing import seconds, show, time_call
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.loader import describe_device, select_device
from stimlab.models.engine.plain import load_plain_lstms, score_padded_batches
from stimlab.models.store import Store
from stimlab.service.options import JobOptions
from stimlab.service.settings import Settings
from stimlab.service.stimuli.preparing import prepare_job_input

ROW_COUNT = 600
OPTIONS_BY_RESOURCE = {
    "results.csv": {},
    "continuations.csv": {"top_k": 10},
    "vectors.npz": {"vectors": True},
}


def time_round(
    http: httpx.Client, plain_models: list[nn.Module], content: str
) -> tuple[float, float]:
    """Return the seconds of plain PyTorch and of stimlab, whose results must agree."""
    job_input = prepare_job_input(
        "", io.BytesIO(content.encode()), JobOptions(ensemble="starter"), Settings()
    )
    stimuli = job_input.tokenized.token_arrays.tokens
    duration, results_csv = time_call(score_to_csv, http, content)
    plain_duration, plain_measures = time_call(score_padded_batches, plain_models, stimuli, 32)
    is_eos = stimuli.tokens == 0
    word_surprisal = np.where(is_eos[:, None], 0, plain_measures["surprisal"])
    expected = np.add.reduceat(word_surprisal, stimuli.starts, dtype=float).ravel()
    actual = pd.read_csv(io.BytesIO(results_csv)).surprisal
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    return plain_duration, duration


def compare_with_plain(http: httpx.Client, plain_models: list[nn.Module], round_count: int) -> None:
    score_padded_batches(plain_models[:1], materials.tokens(materials.factorial(64)), 32)
    designs = {"factorial": materials.factorial, "unrelated": materials.unrelated}
    for design, generate in designs.items():
        # Each round has new stimuli, so that nothing can be cached.
        contents = [generate(ROW_COUNT, seed) for seed in range(round_count)]
        durations = [time_round(http, plain_models, content) for content in contents]
        tree = Batch(materials.tokens(contents[-1])).tree
        sizes = f"{len(tree.token_nodes):,} positions, {len(tree.tokens):,} prefixes"
        print(f"\n{ROW_COUNT} rows, {design}: {sizes}")
        plain_duration, duration = np.median(durations, 0)
        show("  plain PyTorch", f"{plain_duration:.1f} s")
        show("  stimlab, from upload to CSV", f"{duration:.1f} s")
        ratios = np.divide(*np.transpose(durations))
        show("  ratio in each round", ", ".join(f"{ratio:.1f}" for ratio in ratios))


def measure_probe_overhead(http: httpx.Client, ensemble: str, round_count: int) -> None:
    def run_and_download(content: str, resource: str) -> None:
        job_url = run_job(http, content, ensemble=ensemble, **OPTIONS_BY_RESOURCE[resource])
        download_resource(http, f"{job_url}/{resource}")

    designs = {"factorial": materials.factorial, "minimal pairs": materials.generate_minimal_pairs}
    for design, generate in designs.items():
        contents = [generate(ROW_COUNT, seed) for seed in range(round_count)]
        rounds = [
            [seconds(run_and_download, content, name) for name in OPTIONS_BY_RESOURCE]
            for content in contents
        ]
        print(f"\n{ensemble}, {ROW_COUNT} rows, {design}: time added to a job")
        for index, resource in list(enumerate(OPTIONS_BY_RESOURCE))[1:]:
            overheads = [durations[index] / durations[0] - 1 for durations in rounds]
            each_round = ", ".join(f"{overhead:.0%}" for overhead in overheads)
            show(f"  {resource}", f"{median(overheads):.0%} ({each_round})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", type=int, default=5)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", choices=["plain", "probes"])
    arguments = parser.parse_args()
    device = select_device(arguments.device)
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{describe_device(device)}, {torch.get_num_threads()} threads, {capability}")
    with tempfile.TemporaryDirectory() as home:
        store = Store(Path(home, "ensembles"))
        ensemble = materials.random_ensemble(store, "paper", arguments.models)
        environment = {
            "STIMLAB_HOME": home,
            "STIMLAB_DEFAULT_ENSEMBLE": "paper",
            "STIMLAB_DEVICE": device,
        }
        with run_server(environment) as (_, http):
            for name in ("starter", "paper"):  # loads the models, and measures the worker's rate
                score_to_csv(http, materials.factorial(ROW_COUNT, seed=-1), ensemble=name)
            if arguments.only != "probes":
                compare_with_plain(http, load_plain_lstms(ensemble, device), arguments.rounds)
            if arguments.only != "plain":
                for name in ("starter", "paper"):
                    measure_probe_overhead(http, name, arguments.rounds)


if __name__ == "__main__":
    main()
