"""The paper's means and significance tests, with replications as subjects."""

import numpy as np
import pandas as pd

from stimlab.models.sequences import Floats
from stimlab.service.report.statistics import FTest, run_within_subjects_anova
from stimlab.studies.outcome import Result

type Statistics = dict[str, float | None]  # by label

CONDITIONS = ("no boundary", "boundary")
_MEASURES = ("accuracy", "error")
_EFFECT_NAMES = {(0,): "boundary", (1,): "distance", (0, 1): "boundary x distance"}
_QUESTION_LABELS = {"plural": "number", "human": "human or animal"}
# By experiment number and question.
_PAPER_VALUES = {
    (1, "heard"): {
        "accuracy, no boundary": 0.94,
        "accuracy, boundary": 0.69,
        "accuracy, t": 7.12,
        "error, no boundary": 0.072,
        "error, boundary": 0.087,
        "error, t": -2.28,
    },
    (2, "plural"): {
        "accuracy, no boundary": 1.0,
        "accuracy, boundary": 0.61,
        "accuracy, t": 19.23,
        "error, no boundary": 0.078,
        "error, boundary": 0.228,
        "error, t": -25.41,
    },
    (2, "human"): {"accuracy, no boundary": 0.5, "accuracy, boundary": 0.5},  # "at chance"
    (3, "heard"): {
        "accuracy, F of boundary": 65.28,
        "accuracy, F of boundary x distance": 5.74,
        "error, F of boundary": 31.29,
        "error, F of boundary x distance": 11.76,
    },
}


def format_experiment_name(experiment: int, foil_type: str, question: str = "") -> str:
    detail = f"{foil_type} foils" if foil_type else _QUESTION_LABELS.get(question)
    return f"Experiment {experiment}, {detail}" if detail else f"Experiment {experiment}"


def compute_cell_means(responses: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    """Return the mean accuracy, mean error and number of trials of each cell of `factors`."""
    groups = responses.groupby(factors)
    return groups[list(_MEASURES)].mean().assign(trials=groups.size()).reset_index()


def compute_marginal_means(cells: pd.DataFrame, measure: str, *factors: str) -> Floats:
    """Average `measure`, weighting each cell by its trials. The result has an axis per factor."""
    groups = cells.assign(total=cells[measure] * cells.trials).groupby(list(factors))
    means = (groups.total.sum() / groups.trials.sum()).to_numpy()
    return means.reshape([cells[factor].nunique() for factor in factors])


def analyze_experiments(cells: pd.DataFrame) -> tuple[list[Result], pd.DataFrame]:
    """Return the results, and a table of every F test with its degrees of freedom and p."""
    results = []
    test_rows = []
    keys = ["experiment", "foils", "question"]
    for _, group in cells.groupby(keys):
        experiment, foil_type, question = group.iloc[0][keys]
        name = format_experiment_name(experiment, foil_type, question)
        has_distance_factor = experiment == 3
        if has_distance_factor:
            # No boundary fits between adjacent words, so distance 1 has only one condition.
            group = group[group.distance > 1]

        statistics: Statistics = {}
        for measure in _MEASURES:
            measure_statistics, tests = _analyze_measure(group, measure, has_distance_factor)
            statistics |= measure_statistics
            for effect, test in tests.items():
                test_rows.append((name, measure, effect, test.f, test.df1, test.df2, test.p))
        if question == "heard":
            rejection_rates = compute_marginal_means(group[~group.answer], "accuracy", "boundary")
            statistics |= _label_by_condition("false alarms", 1 - rejection_rates)

        paper_values = _PAPER_VALUES[experiment, question]
        for label, value in statistics.items():
            results.append(Result(f"{name}: {label}", paper_values.get(label), value))
    columns = ["experiment", "measure", "effect", "F", "df1", "df2", "p"]
    return results, pd.DataFrame(test_rows, columns=columns)


def _analyze_measure(
    cells: pd.DataFrame, measure: str, has_distance_factor: bool
) -> tuple[Statistics, dict[str, FTest]]:
    """Return the condition means and test statistics of `measure`, and its F tests by effect."""
    if has_distance_factor:
        table = _compute_near_and_far_means(cells, measure)
    else:
        table = compute_marginal_means(cells, measure, "replication", "boundary")[..., None]
    return analyze_table(table, measure)


def analyze_table(table: Floats, measure: str) -> tuple[Statistics, dict[str, FTest]]:
    """Analyze the means of `measure`: (replications, boundary, one or two distances)."""
    has_distance_factor = table.shape[2] > 1
    condition_means = table.mean((0, 2))
    statistics = _label_by_condition(measure, condition_means)
    tests = {_EFFECT_NAMES[test.factors]: test for test in run_within_subjects_anova(table)}
    if has_distance_factor:
        for effect in ("boundary", "boundary x distance"):
            statistics[f"{measure}, F of {effect}"] = tests[effect].f if effect in tests else None
    else:
        # With two conditions, F is the square of the paired t.
        sign = -np.sign(np.diff(condition_means)).item()
        statistics[f"{measure}, t"] = sign * tests["boundary"].f ** 0.5 if tests else None
    return statistics, tests


def _compute_near_and_far_means(cells: pd.DataFrame, measure: str) -> Floats:
    """Return means over targets, as in Caplan's study: (replications, boundary, near or far).

    Near is distance 2, and far is 3 and 4. Distant targets are more often beyond a boundary, so
    trials are first averaged by distance.
    """
    targets = cells[cells.answer]
    table = compute_marginal_means(targets, measure, "replication", "boundary", "distance")
    return np.stack([table[..., 0], table[..., 1:].mean(2)], 2)


def _label_by_condition(label: str, values: Floats) -> Statistics:
    return {
        f"{label}, {condition}": float(value)
        for condition, value in zip(CONDITIONS, values, strict=True)
    }
