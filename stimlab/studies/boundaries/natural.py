"""The recall probe on an ensemble's states over natural sentences, scored on held-out passages."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from scipy.special import ndtri

from stimlab.errors import StimlabError
from stimlab.models.engine import inference, loader
from stimlab.models.engine.network import Network
from stimlab.models.families import get_family
from stimlab.models.sequences import Floats, Sequences
from stimlab.models.store import Ensemble
from stimlab.service.options import JobOptions
from stimlab.service.report.statistics import estimate_mean
from stimlab.service.settings import Settings
from stimlab.service.stimuli.sentences import segment_stimulus
from stimlab.stimulus_input import read_job_input
from stimlab.studies.boundaries import held_out, passages, plots
from stimlab.studies.boundaries.analysis import (
    CONDITIONS,
    compute_cell_means,
    compute_marginal_means,
)
from stimlab.studies.outcome import Result, StudyOutcome
from stimlab.terminal import create_progress_bars

MODEL_WRITTEN_PATH = Path(__file__).with_name("model_written.txt")
MIN_PASSAGE_COUNT = 100
MAX_PASSAGE_COUNT = 1000
_NOTES = [
    "As written, a word can also be guessed from its neighbours, and the words at the end of a "
    "sentence are unlike those within it. Swapped rules out both: an unrelated word takes the "
    "target's place, the same one in both conditions.",
    "Chance is an accuracy of 0.5 and a d' of 0. A loss is accuracy with no boundary minus that "
    "with one; its interval treats passages and models as random. Try another --seed before "
    "relying on a small one.",
    "Distance is in tokens. As in the paper, the full stop counts, and so does an LSTM's <eos>: at "
    "one distance, fewer words intervene across a boundary than within a sentence.",
    "The probe reads the top layer's state. What it misses may still be in another layer, in an "
    "LSTM's cell, or within reach of a transformer's attention.",
]


def probe_ensemble(
    seed: int, ensemble_name: str, stimuli_path: Path | None, device_name: str | None
) -> StudyOutcome:
    settings = Settings.load(device_name)
    device = loader.select_device(settings.device)
    options = JobOptions.from_values({"ensemble": ensemble_name})
    job_input = read_job_input(stimuli_path or MODEL_WRITTEN_PATH, options, settings)
    ensemble = job_input.ensemble
    source = job_input.file.table.source
    config = ensemble.manifest.architecture
    if not get_family(config).is_autoregressive:
        raise StimlabError(
            f'Ensemble "{ensemble.name}" is {config.family}: it reads the whole text at once, so '
            "it has no state at an interruption. Give --ensemble an LSTM or a causal transformer, "
            "such as GPT-2."
        )

    rng = np.random.default_rng(seed)
    tokenizer = ensemble.load_tokenizer()
    all_passages = passages.iterate_passages(job_input.file.stimuli)
    selected_passages = list(islice(all_passages, MAX_PASSAGE_COUNT))
    usable_count = 0
    if selected_passages:
        trials, tokens = passages.build_matched_trials(selected_passages, tokenizer, rng)
        usable_count = trials.passage.nunique()
    if usable_count < MIN_PASSAGE_COUNT:
        raise source.build_error(
            f"it gives {usable_count} usable pairs of sentences, and the probe needs "
            f"{MIN_PASSAGE_COUNT}. Give several hundred sentences of eight words or more that are "
            f'not versions of each other, in words that "{ensemble.name}" knows.'
        )

    trials_by_version = {"as written": trials, "swapped": passages.swap_targets(trials, rng)}
    responses = _probe_models(ensemble, device, trials_by_version, tokens, rng)
    factors = ["version", "model", "passage", "boundary", "distance", "answer"]
    cells = compute_cell_means(responses, factors)

    sentence_count = sum(len(segment_stimulus(stimulus)) for stimulus in job_input.file.stimuli)
    source_name = source.name if stimuli_path else "the model-written set"
    notes = [
        f"{len(trials):,} targets and as many foils, from {2 * usable_count:,} of the "
        f"{sentence_count:,} sentences in {source_name}. Words unknown to the ensemble are read, "
        "but never asked about.",
        *(notice.message for notice in job_input.file.notices),
    ]
    results: list[Result] = []
    for version in trials_by_version:
        version_cells = cells[cells.version == version]
        results += summarize_version(version, version_cells)
        if not _is_above_chance(version_cells[~version_cells.boundary]):
            notes.append(
                f"{version.capitalize()}, recall is not reliably above chance even with no "
                "boundary, so a lack of loss shows nothing. More sentences may help."
            )

    texts = [" ".join(passage.words) for passage in selected_passages]
    responses["probe"] = [tokenizer.decode_token(token) for token in responses.probe]
    responses["passage"] += 1
    return StudyOutcome(
        title=f"Recall across a sentence boundary in {ensemble.name} (seed {seed})",
        results=results,
        files={
            "trials.csv": responses,
            "passages.csv": pd.DataFrame({"passage": range(1, len(texts) + 1), "text": texts}),
            "recall.svg": plots.plot_accuracy_by_distance(cells),
        },
        notes=[*notes, *_NOTES],
    )


def _probe_models(
    ensemble: Ensemble,
    device: torch.device,
    trials_by_version: dict[str, pd.DataFrame],
    tokens: Sequences,
    rng: Generator,
) -> pd.DataFrame:
    """Return the held-out responses for every model and version."""
    models = list(ensemble.manifest.models)
    tables = []
    with create_progress_bars() as progress:
        task = progress.add_task("Probing", total=len(models) * len(trials_by_version), note="")
        progress_callback = partial(progress.advance, task)
        for model in models:
            network = loader.load_network(ensemble, [model], device)
            for version, trials in trials_by_version.items():
                progress.update(task, note=f"{model}, {version}")
                try:
                    states, probes = compute_trial_vectors(network, trials, tokens)
                except StimlabError as error:
                    raise StimlabError(f'Model "{model}" failed: {error}') from None
                responses = held_out.cross_validate(trials, states, probes, rng, progress_callback)
                tables.append(responses.assign(version=version, model=model))
    return pd.concat(tables, ignore_index=True)


def compute_trial_vectors(
    network: Network, trials: pd.DataFrame, tokens: Sequences
) -> tuple[Floats, Floats]:
    """Return the states (trials, units) and the target and foil embeddings (trials, 2, width)."""
    top_layer = network.architecture.layers
    prefixes = passages.build_prefixes(trials, tokens)
    states = inference.compute_vectors(network, prefixes, trials.stop_index.to_numpy(), top_layer)
    probe_tokens = trials[["token", "foil"]].to_numpy().ravel()
    start_token = tokens.tokens[0]
    isolated_probes = Sequences.from_lists([[start_token, token] for token in probe_tokens])
    embeddings = inference.compute_vectors(network, isolated_probes, np.ones_like(probe_tokens), 0)
    return states[:, 0], embeddings.reshape(len(trials), 2, -1)


def summarize_version(version: str, cells: pd.DataFrame) -> Iterator[Result]:
    """Yield each condition's statistics, and the loss of accuracy at a boundary."""
    factors = ("passage", "boundary", "answer", "model")
    accuracies = compute_marginal_means(cells, "accuracy", *factors)
    errors = compute_marginal_means(cells, "error", *factors)
    rejection_rates, hit_rates = accuracies.mean((0, 3)).T
    min_rate = 2 / cells.trials.sum()  # half a trial, which keeps d' finite
    statistics = {
        "accuracy": (hit_rates + rejection_rates) / 2,
        "false alarms": 1 - rejection_rates,
        "d'": ndtri(np.clip([hit_rates, rejection_rates], min_rate, 1 - min_rate)).sum(0),
        "error": errors.mean((0, 2, 3)),
    }
    prefix = version.capitalize()
    for label, values in statistics.items():
        for condition, value in zip(CONDITIONS, values, strict=True):
            yield Result(f"{prefix}: {label}, {condition}", None, float(value))
    loss = estimate_mean(-np.diff(accuracies.mean(2), axis=1))
    loss_label = f"{prefix}: loss at a boundary"
    yield Result(loss_label, None, loss.value.item())
    yield Result(f"{loss_label}, 95% CI low", None, loss.low.item())
    yield Result(f"{loss_label}, 95% CI high", None, loss.high.item())
    yield Result(f"{loss_label}, p", None, loss.p.item())


def _is_above_chance(cells: pd.DataFrame) -> bool:
    accuracies = compute_marginal_means(cells, "accuracy", "passage", "model")
    return bool(estimate_mean(accuracies[:, None]).low.item() > 0.5)
