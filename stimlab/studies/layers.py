"""Davis & Altmann's Supplement D: Study 1 at each layer of GPT-2, BERT, RoBERTa and ELMo."""

from pathlib import Path
from typing import Any

import pandas as pd

from stimlab import Client
from stimlab.service.report.statistics import adjust_holm, compute_pearson
from stimlab.studies import layer_mean, plots, runner
from stimlab.studies.findings import build_results
from stimlab.studies.outcome import Result, StudyOutcome
from stimlab.studies.state_change import read_rated_pairs

_ALPHA = 0.05
_CORRELATION_COLUMNS = ["r", "ci_low", "ci_high", "p", "n"]
_POOLED_ELMO_NAME = "All ELMos"  # no ensemble's name has a space
# By the `kind` of an architecture.
_PAPER_FIRST_LAYER_R = {"bert": -0.16, "roberta": -0.16}
_PAPER_SIGNIFICANT_LAYER_COUNTS = {"gpt2": 6, "bert": 1, "roberta": 1}
_PAPER_NOTE = (
    "The paper's r for layer 1 is of the mean of BERT and six small RoBERTas. Its GPT-2 is the XL, "
    "with 48 layers, of which six had r from -.21 to -.17."
)
_PAPER_ELMO_CORRELATION = {"r": -0.18, "ci_low": -0.33, "ci_high": -0.01, "p": 0.033}
_ELMO_NOTE = (
    "The paper's r for ELMo is of four ELMos together, on lower-cased text. Its program carries "
    "the state from one sentence to the next, whereas stimlab resets it."
)


def run_study(ensemble: str | None, stimuli_path: Path | None, device: str | None) -> StudyOutcome:
    table, notes = read_rated_pairs(stimuli_path)
    results = []
    correlations = {}
    score_tables = []
    layer_mean_scores = {}
    with Client.local(device) as client:
        elmo_names = [
            installed["name"]
            for installed in client.ensembles()
            if installed["architecture"].get("family") == "elmo"
        ]
        names, missing_ensemble_notes = runner.resolve_ensembles(
            client, ensemble, ["gpt2", "bert", "roberta", *elmo_names]
        )
        for name in names:
            job, unknown_word_notes = runner.score_stimuli(
                client, table, name, requires_report=False, layer="all"
            )
            architecture = runner.get_architecture(client, name)
            scores = job.results()
            correlations[name] = _tabulate_layers(scores, name)
            results += _summarize_layers(correlations[name], name, architecture.get("kind", ""))
            score_tables.append(scores.assign(ensemble=name))
            notes += unknown_word_notes
            if name in elmo_names:
                layer_mean_scores[name] = layer_mean.score_layer_mean(client, job, name)

    mean_correlations = _tabulate_layer_means(layer_mean_scores)
    for ensemble_name, correlation in mean_correlations.iterrows():
        label = f"{ensemble_name}, mean of the layers"
        results += build_results(label, dict(correlation), **_PAPER_ELMO_CORRELATION)
    elmo_files = {}
    if layer_mean_scores:
        elmo_files["layer_mean.csv"] = mean_correlations.reset_index()
        elmo_files["layer_mean_scores.csv"] = pd.concat(layer_mean_scores.values())
        notes.append(_ELMO_NOTE)
    return StudyOutcome(
        title="Davis & Altmann, Study 1 layer by layer: similarity with rating, within pairs",
        results=results,
        files={
            "layers.svg": plots.plot_correlation_by_layer(correlations, mean_correlations),
            "layers.csv": pd.concat(correlations.values()),
            "scores.csv": pd.concat(score_tables),
            **elmo_files,
        },
        notes=[*notes, *missing_ensemble_notes, _PAPER_NOTE],
    )


def _correlate_within_pairs(scores: pd.DataFrame) -> dict[str, Any]:
    """Correlate the differences in rating with those in similarity, averaged over models.

    The rows of a pair have consecutive numbers. The result is empty if r is undefined.
    """
    values = scores[["rating", "similarity"]].astype(float)  # input columns are returned as text
    means = values.groupby(scores.row).mean().to_numpy()
    rating_differences, similarity_differences = (means[::2] - means[1::2]).T
    (result,) = compute_pearson([(rating_differences, similarity_differences)])
    return {} if result is None else result._asdict() | {"n": result.pair_count}


def _tabulate_layers(scores: pd.DataFrame, ensemble_name: str) -> pd.DataFrame:
    # Layer 0 is the last word's embedding, which both sentences of a pair share.
    rows = [
        _correlate_within_pairs(layer_scores) | {"ensemble": ensemble_name, "layer": layer}
        for layer, layer_scores in scores[scores.layer > 0].groupby("layer")
    ]
    table = pd.DataFrame(rows, columns=["ensemble", "layer", *_CORRELATION_COLUMNS])
    return table.assign(p_holm=adjust_holm(table.p.to_numpy(float)))


def _tabulate_layer_means(scores_by_ensemble: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each ELMo ensemble and, if there are several, one for all their models."""
    tables = dict(scores_by_ensemble)
    if len(tables) > 1:
        tables[_POOLED_ELMO_NAME] = pd.concat(tables.values())
    rows = list(map(_correlate_within_pairs, tables.values()))
    return pd.DataFrame(rows, pd.Index(list(tables), name="ensemble"), _CORRELATION_COLUMNS)


def _summarize_layers(correlations: pd.DataFrame, name: str, kind: str) -> list[Result]:
    results = []
    for layer, r in enumerate(correlations.r, 1):
        paper_r = _PAPER_FIRST_LAYER_R.get(kind) if layer == 1 else None
        results.append(Result(f"{name}, layer {layer}: r", paper_r, r))
    paper_count = _PAPER_SIGNIFICANT_LAYER_COUNTS.get(kind)
    paper_corrected_count = None if paper_count is None else 0
    corrected_count = (correlations.p_holm < _ALPHA).sum()
    return [
        *results,
        Result(f"{name}: layers with p < .05", paper_count, (correlations.p < _ALPHA).sum()),
        Result(f"{name}: the same, corrected", paper_corrected_count, corrected_count),
        Result(f"{name}: pairs", None, correlations.n.max()),
    ]
