"""Condition means, contrasts, interactions and analyses of variance."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from typing import Any

import numpy as np

from stimlab.models.sequences import Floats
from stimlab.service.report import statistics
from stimlab.service.report.design import Comparison, Design, FactorPair
from stimlab.service.report.observations import Observations
from stimlab.service.report.schemas import Anova, Contrast, Effect, Interaction, Mean

type Column = tuple[str, str]  # a region and a measure

_REPEAT_TOLERANCE = statistics.ROUNDING_TOLERANCE / 10  # means have less error than their items


def compute_means(observations: Observations, design: Design) -> Iterator[Mean]:
    columns = list(product(observations.regions, observations.measures))
    for condition, stimulus_indices in design.conditions.items():
        estimate = statistics.estimate_mean(_flatten_columns(observations.values[stimulus_indices]))
        for column, (region, measure) in enumerate(columns):
            if estimate.item_count[column]:
                yield Mean(
                    ensemble=observations.ensemble,
                    measure=measure,
                    region=region,
                    condition=condition,
                    mean=float(estimate.value[column]),
                    ci_low=to_finite_or_none(estimate.low[column]),
                    ci_high=to_finite_or_none(estimate.high[column]),
                    n_items=int(estimate.item_count[column]),
                )


def compute_effects(
    observations: Observations, design: Design
) -> tuple[list[Contrast], list[Interaction]]:
    """Test each comparison and each pair of two-level factors, with Holm's correction."""
    table = _flatten_columns(observations.values)
    columns = {
        index: column
        for index, column in enumerate(product(observations.regions, observations.measures))
        if observations.is_tested(*column)
    }
    ensemble = observations.ensemble
    contrasts = [
        [
            Contrast(ensemble=ensemble, **fields)
            for fields in ComparisonTest(comparison, table).iterate_fields(columns)
        ]
        for comparison in design.comparisons
    ]
    interactions = [
        list(_test_interaction(pair, table, columns, ensemble)) for pair in design.factor_pairs
    ]
    apply_holm_correction([*contrasts, *interactions], observations.focus)
    return list(chain.from_iterable(contrasts)), list(chain.from_iterable(interactions))


class ComparisonTest:
    """The tests of one comparison, in each column of (stimuli, columns, models)."""

    def __init__(self, comparison: Comparison, table: Floats) -> None:
        self._comparison = comparison
        values_a, values_b = (group.average_by_item(table) for group in comparison.groups)
        if comparison.is_paired:
            differences = statistics.zero_rounding_errors(values_a - values_b, axes=(0, 2))
            self.estimate = statistics.estimate_mean(differences)
            self._f_tests = statistics.run_separate_f_tests(differences)
        else:
            self.estimate = statistics.estimate_mean(values_a, values_b)
            undefined = np.full(table.shape[1], np.nan)
            self._f_tests = statistics.SeparateFTests(undefined, undefined, undefined, undefined)
        missing_counts_a = np.isnan(values_a).any(2).sum(0)
        missing_counts_b = np.isnan(values_b).any(2).sum(0)
        self._has_values = (missing_counts_a < len(values_a)) & (missing_counts_b < len(values_b))
        self._missing_counts = np.c_[missing_counts_a, missing_counts_b]

    def iterate_fields(self, columns: dict[int, Column]) -> Iterator[dict[str, Any]]:
        """Yield the `Contrast` fields of each of `columns` where both sides have values."""
        comparison = self._comparison
        f_tests = {name: _list_finite(values) for name, values in self._f_tests._asdict().items()}
        missing_counts = list(map(tuple, self._missing_counts.tolist()))
        lost_by_counts = {
            counts: {comparison.a: counts[0], comparison.b: counts[1]}
            for counts in set(missing_counts)
        }
        for index, fields in _iterate_effect_fields(self.estimate, columns):
            if self._has_values[index]:
                yield {
                    **fields,
                    **{name: values[index] for name, values in f_tests.items()},
                    "a": comparison.a,
                    "b": comparison.b,
                    "factor": comparison.factor,
                    "main_effect": comparison.is_main_effect,
                    "paired": comparison.is_paired,
                    "lost": lost_by_counts[missing_counts[index]],
                }


def _test_interaction(
    pair: FactorPair, table: Floats, columns: dict[int, Column], ensemble: str
) -> Iterator[Interaction]:
    samples = []
    for stimulus_indices, weights in pair.samples:
        weighted_sum = np.zeros((len(stimulus_indices), *table.shape[1:]))
        for cell_indices, weight in zip(stimulus_indices.T, weights, strict=True):
            weighted_sum += weight * table[cell_indices]
        samples.append(statistics.zero_rounding_errors(weighted_sum, axes=(0, 2)))
    effect = ":".join(pair.factors)
    for _, fields in _iterate_effect_fields(statistics.estimate_sum(samples), columns):
        if fields["estimate"] is not None:
            yield Interaction(
                **fields, ensemble=ensemble, a=pair.a, b=pair.b, effect=effect, factors=pair.factors
            )


def _iterate_effect_fields(
    estimate: statistics.Estimate, columns: dict[int, Column]
) -> Iterator[tuple[int, dict[str, Any]]]:
    values, lows, highs, p_values, dfs = map(
        _list_finite, (estimate.value, estimate.low, estimate.high, estimate.p, estimate.df)
    )
    item_counts = estimate.item_count.tolist()
    for index, (region, measure) in columns.items():
        fields = {
            "measure": measure,
            "region": region,
            "estimate": values[index],
            "ci_low": lows[index],
            "ci_high": highs[index],
            "p": p_values[index],
            "n_items": item_counts[index],
            "df": dfs[index],
        }
        yield index, fields


def apply_holm_correction(effects_by_comparison: Iterable[Sequence[Effect]], focus: str) -> None:
    """Set `p_holm` and `n_tests`. Each measure has a family at `focus`, and one for the rest.

    An effect that is zero by construction, or that repeats the one at `focus`, is not counted.
    """
    families = defaultdict[tuple[str, bool], list[Effect]](list)
    repeats = []
    for effects in effects_by_comparison:
        focus_effects = {effect.measure: effect for effect in effects if effect.region == focus}
        for effect in effects:
            focus_effect = focus_effects.get(effect.measure, effect)
            if effect.p is None or effect.is_zero:
                effect.p_holm = effect.p
            elif effect is not focus_effect and _have_equal_intervals(effect, focus_effect):
                repeats.append((effect, focus_effect))
            else:
                families[effect.measure, effect.region == focus].append(effect)
    for family in families.values():
        p_values = statistics.adjust_holm(np.array([effect.p for effect in family], float))
        test_count = len(family)
        for effect, p_holm in zip(family, p_values.tolist(), strict=True):
            effect.p_holm = p_holm
            effect.n_tests = test_count
    for effect, focus_effect in repeats:
        effect.p_holm = focus_effect.p_holm
        effect.n_tests = focus_effect.n_tests


def _have_equal_intervals(first: Effect, second: Effect) -> bool:
    bounds = (first.ci_low, second.ci_low), (first.ci_high, second.ci_high)
    return first.n_items == second.n_items and all(
        a is not None and b is not None and abs(a - b) < _REPEAT_TOLERANCE for a, b in bounds
    )


def compute_anovas(observations: Observations, design: Design) -> Iterator[Anova]:
    """Yield F1 and then F2 for each effect, over the items that have a value in every cell."""
    crossed = design.crossed_design
    if crossed is None:
        return
    for region, measure in product(observations.regions, observations.measures):
        if not observations.is_tested(region, measure):
            continue
        # (items, *levels, models)
        table = observations.get_values(region, measure)[crossed.stimulus_indices]
        table = table[~np.isnan(table.reshape(len(table), -1)).any(1)]
        if len(table) < 2:
            continue
        subject_tables = {"model": np.moveaxis(table.mean(0), -1, 0), "item": table.mean(-1)}
        tests = [
            (subject, test)
            for subject, subject_table in subject_tables.items()
            if len(subject_table) > 1
            for test in statistics.run_within_subjects_anova(subject_table)
        ]
        tests.sort(key=lambda entry: (len(entry[1].factors), entry[1].factors))
        for subject, test in tests:
            yield Anova(
                ensemble=observations.ensemble,
                measure=measure,
                region=region,
                effect=":".join(crossed.factors[index] for index in test.factors),
                test="F1" if subject == "model" else "F2",
                by="model" if subject == "model" else "item",
                f=test.f,
                df1=test.df1,
                df2=test.df2,
                p=test.p,
                n_items=len(table),
            )


def _flatten_columns(values: Floats) -> Floats:
    """Reshape (stimuli, regions, measures, models) to (stimuli, columns, models)."""
    return values.reshape(len(values), -1, values.shape[-1])


def _list_finite(values: Floats) -> list[float | None]:
    return list(map(to_finite_or_none, values.tolist()))


def to_finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
