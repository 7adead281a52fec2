"""The engine alone, beside plain PyTorch on the same device.

It needs only torch, numpy and safetensors, and transformers for GPT-2.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks import materials
from benchmarks.product_rate import measure_product_rate
from benchmarks.timing import measure_duration, print_measurement
from stimlab.models.engine.adaptation import Adapter
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.loader import (
    can_use_triton,
    describe_device,
    load_ensemble,
    select_device,
)
from stimlab.models.engine.network import Network, ScoringOptions
from stimlab.models.engine.plain import (
    PlainLSTM,
    adapt_down_list,
    load_plain_lstms,
    score_padded_batches,
)
from stimlab.models.sequences import Sequences
from stimlab.models.store import Ensemble, Store

DESIGNS: dict[str, Callable[[int], str]] = {
    "factorial": partial(materials.generate_factorial, 600),
    "unrelated": partial(materials.generate_unrelated, 600),
    "story": partial(materials.generate_story, 10_000),
}
PARTS = ["paper", "starter", "gpt2", "adaptation"]


def score_stimuli(networks: list[Network], stimuli: Sequences) -> dict[str, np.ndarray]:
    batch = Batch(stimuli)
    options = ScoringOptions(boundary_correction=False)
    results = [score_batch(network, batch, options).measures for network in networks]
    return {name: np.concatenate([result[name] for result in results], 1) for name in results[0]}


def compare_with_plain(
    networks: list[Network], plain_models: list[nn.Module], designs: list[str], round_count: int
) -> None:
    device = networks[0].device
    flops_per_node = networks[0].architecture.flops_per_token * len(plain_models)
    for design in designs:
        batch_sizes = [32] if device.type == "cpu" or design == "story" else [32, 128, 256, 600]
        plain_runs = [
            partial(score_padded_batches, plain_models, batch_size=n) for n in batch_sizes
        ]
        # An untimed round warms up both, which must agree.
        stimuli = materials.tokenize_csv(DESIGNS[design](round_count))
        actual = score_stimuli(networks, stimuli)
        expected = [run(stimuli) for run in plain_runs][-1]
        difference = max(np.abs(actual[name] - expected[name]).max() for name in expected)
        assert difference < 0.001, difference

        rounds = []
        for seed in range(round_count):
            stimuli = materials.tokenize_csv(DESIGNS[design](seed))
            plain_durations = [measure_duration(run, stimuli) for run in plain_runs]
            duration = measure_duration(score_stimuli, networks, stimuli)
            rate = len(Batch(stimuli).tree.tokens) * flops_per_node / duration
            rounds.append([duration, rate, measure_product_rate(device), *plain_durations])
        duration, _, _, *plain_durations = np.median(rounds, 0)
        _, rate, max_rate, *_ = np.max(rounds, 0) / 1e9
        print_measurement(
            f"  {design} (differs by {difference:.5f} bits)",
            f"{duration:.3g} s; {rate:,.0f} GFLOP/s, {rate / max_rate:.0%} of {max_rate:,.0f}",
        )
        for batch_size, plain_duration in zip(batch_sizes, plain_durations, strict=True):
            print_measurement(
                f"    plain PyTorch in batches of {batch_size}",
                f"{plain_duration:.3g} s; {plain_duration / duration:.1f} times",
            )


def benchmark_lstms(
    ensemble: Ensemble, device: torch.device, arguments: argparse.Namespace
) -> None:
    networks = load_ensemble(ensemble, device)
    plain_models = load_plain_lstms(ensemble, device)
    print(f"\n{ensemble.name}: {len(plain_models)} models, {networks[0].engine} engine")
    compare_with_plain(networks, plain_models, arguments.designs, arguments.rounds)


def benchmark_gpt2(store: Store, device: torch.device, arguments: argparse.Namespace) -> None:
    ensemble, model = materials.build_random_gpt2(store)
    model.register_forward_hook(lambda _module, _inputs, outputs: outputs.logits)
    networks = load_ensemble(ensemble, device)
    print(f"\nGPT-2 with random weights: {networks[0].engine} engine")
    designs = [design for design in arguments.designs if design != "story"]
    compare_with_plain(networks, [model.to(device)], designs, arguments.rounds)


def benchmark_adaptation(device: torch.device) -> None:
    stimuli = materials.tokenize_csv(materials.generate_unrelated(100))
    architecture = materials.STARTER.manifest.architecture
    results = []
    print("\nAdaptation of one starter model to 100 sentences")
    for target in dict.fromkeys([torch.device("cpu"), device]):
        adapter = Adapter(architecture, materials.STARTER.load_weights("seed-1"), target)
        adapt = partial(adapter.compute_surprisal, stimuli, stimuli, 20, lambda: None)
        results.append(adapt())
        difference = np.abs(results[-1] - results[0]).max()
        print_measurement(
            f"  {target} (differs from the CPU by {difference:.5f} bits)",
            f"{measure_duration(adapt):.3g} s",
        )


def benchmark_list_adaptation(ensemble: Ensemble, device: torch.device) -> None:
    texts = materials.tokenize_csv(materials.generate_unrelated(80))
    lists = [texts.take(indices) for indices in np.split(np.arange(80), 4)]
    architecture = ensemble.manifest.architecture
    weights = ensemble.load_weights(next(iter(ensemble.manifest.models)))
    adapter = Adapter(architecture, weights, device)

    def run_engine(list_count: int, learning_rate: float = 1) -> np.ndarray:
        stimuli = texts.take(np.arange(20 * list_count))
        list_indices = np.repeat(np.arange(list_count), 20)
        return adapter.compute_list_surprisal(stimuli, list_indices, learning_rate, lambda: None)

    def run_plain(
        list_count: int, learning_rate: float = 1, dtype: torch.dtype = torch.float32
    ) -> list[np.ndarray]:
        return [
            adapt_down_list(
                PlainLSTM(architecture, weights).to(device, dtype), stimuli, learning_rate
            )
            for stimuli in lists[:list_count]
        ]

    print(f"\nAdaptation down lists of 20 sentences: one model of {architecture}")
    for learning_rate in 1, 5, 20:
        (expected,) = run_plain(1, learning_rate, torch.float64)
        errors = [
            np.abs(actual - expected).max()
            for actual in (run_engine(1, learning_rate)[:, 0], *run_plain(1, learning_rate))
        ]
        print_measurement(
            f"  largest error at learning rate {learning_rate}",
            f"{errors[0]:.2g} bits (plain float32: {errors[1]:.2g})",
        )
    for list_count in 1, 4:
        durations = [measure_duration(run, list_count) for run in (run_engine, run_plain)]
        print_measurement(
            f"  {list_count} lists",
            f"{durations[0]:.2f} s, {durations[1] / durations[0]:.1f}x the plain loop",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", type=int, nargs="+", help="default: 1, or on a GPU 5 and 25")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    device = select_device(arguments.device)
    model_counts = arguments.models or ([1] if device.type == "cpu" else [5, 25])
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{describe_device(device)}, {torch.get_num_threads()} threads, {capability}")
    if device.type == "cuda":
        print_measurement(
            "The kernel check, with compilation if uncached",
            f"{measure_duration(can_use_triton, device):.1f} s",
        )
    with tempfile.TemporaryDirectory() as directory:
        store = Store(Path(directory))
        if "paper" in arguments.only:
            for count in model_counts:
                ensemble = materials.add_random_ensemble(store, f"paper-{count}", count)
                benchmark_lstms(ensemble, device, arguments)
        if "starter" in arguments.only:
            name = materials.add_starter_copies(store, min(model_counts))
            benchmark_lstms(store.get(name), device, arguments)
        if "gpt2" in arguments.only:
            benchmark_gpt2(store, device, arguments)
        if "adaptation" in arguments.only:
            benchmark_adaptation(device)
            for ensemble in materials.STARTER, materials.add_random_ensemble(store, "adapted", 1):
                benchmark_list_adaptation(ensemble, device)


if __name__ == "__main__":
    main()
