"""Flags for the items that the researcher should review. An item has one flag of each code."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Floats, Ints
from stimlab.models.tokenizers.text import fold_typography
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.measures.registry import MAIN_MEASURE
from stimlab.service.notices import truncate_text
from stimlab.service.report.design import NO_STIMULUS, Comparison, Design, format_condition
from stimlab.service.report.formatting import format_count, format_number
from stimlab.service.report.matching import COVARIATE_LABELS, format_amount
from stimlab.service.report.observations import Observations, StimulusMetadata
from stimlab.service.report.regions import WHOLE_STIMULUS
from stimlab.service.report.schemas import FLAG_HEADINGS, Flag, FlagCode, Sentence
from stimlab.service.stimuli.tokens import strip_punctuation

_UNIT = MAIN_MEASURE.unit
_MIN_REVERSED_BITS = 1
_MIN_AGREEING_FRACTION = 0.75
_UNMATCHED_TOLERANCE_MULTIPLE = 3
_OUTLIER_Z_SCORE = 3.5
_MIN_OUTLIER_SAMPLE_SIZE = 6
_MAD_TO_SD = 1.4826  # for a normal distribution
_MIN_ROBUST_SD = 0.1
_MAX_TEXT_LENGTH = 300
_TARGET_CONTEXT_LENGTH = 200  # the characters before the target in a truncated sentence


class _Check(NamedTuple):
    """The result of one check of a condition or a comparison. Arrays have one row per item."""

    code: FlagCode
    item_indices: Ints
    stimulus_indices: Ints  # (items, stimuli)
    severities: Floats  # positive where the item is flagged
    describe_row: Callable[[int], str]


@dataclass(frozen=True)
class FlagFinder:
    """Checks each item on the main measure at the focus region."""

    observations: Observations
    design: Design
    covariates: Floats  # (stimuli, COVARIATES)
    tolerances: Floats  # (COVARIATES,)
    predicted_orders: Sequence[tuple[str, str]]  # (more surprising, less surprising) conditions
    min_effect: float | None

    def find_flags(self) -> list[Flag]:
        """Return the flags by code, and within a code the most severe first."""
        shape = len(FLAG_HEADINGS), len(self.design.item_names)
        severities = np.zeros(shape)
        counts = np.zeros(shape, int)
        findings: dict[tuple[int, int], tuple[Ints, str]] = {}
        codes = list(FLAG_HEADINGS)
        for check in self._iterate_checks():
            rank = codes.index(check.code)
            counts[rank, check.item_indices] += check.severities > 0
            is_most_severe = check.severities > severities[rank, check.item_indices]
            for row in np.flatnonzero(is_most_severe).tolist():
                key = rank, int(check.item_indices[row])
                severities[key] = check.severities[row]
                findings[key] = check.stimulus_indices[row], check.describe_row(row)

        stimuli = self.observations.stimuli
        sentences = self._list_sentences({self.design.item_names[item] for _, item in findings})
        flags = []
        for key in sorted(findings, key=lambda key: (key[0], -severities[key], key[1])):
            rank, item_index = key
            stimulus_indices, message = findings[key]
            if counts[key] > 1:
                message += f" The item has {format_count(counts[key] - 1, 'other such finding')}."
            item = self.design.item_names[item_index]
            flags.append(
                Flag(
                    code=codes[rank],
                    item=item,
                    rows=sorted({stimuli[index].row for index in stimulus_indices}),
                    text=stimuli[stimulus_indices[0]].text[:_MAX_TEXT_LENGTH],
                    message=message,
                    sentences=sentences[item],
                    ensembles=[self.observations.ensemble],
                )
            )
        return flags

    def _iterate_checks(self) -> Iterator[_Check]:
        observations = self.observations
        values = observations.get_values(observations.focus, observations.main_measure)
        yield from self._check_unknown_words()
        if observations.has_surprisal:
            for cell, stimulus_by_item in self.design.cells.items():
                yield _check_value_outliers(cell, stimulus_by_item, values)
        for comparison, predicted_sign in self._iterate_comparisons():
            if observations.has_surprisal:
                effects = comparison.compute_differences(values).mean(1)
                yield from self._check_effects(comparison, effects, predicted_sign)
            if observations.focus != WHOLE_STIMULUS:
                yield self._check_matching(comparison)
                yield self._check_prefixes(comparison)

    def _iterate_comparisons(self) -> Iterator[tuple[Comparison, int]]:
        """Yield the paired comparisons to check, with the predicted sign of a - b, or 0."""
        for higher, lower in dict.fromkeys(self.predicted_orders):
            comparison = self.design.compare_conditions(higher, lower)
            if comparison.is_paired:
                yield comparison, 1 if comparison.a == higher else -1
        if not self.predicted_orders:
            for comparison in self.design.paired_comparisons:
                if not comparison.is_main_effect:
                    yield comparison, 0

    def _check_unknown_words(self) -> Iterator[_Check]:
        stimuli = self.observations.stimuli
        indices_by_item = defaultdict[int, list[int]](list)
        for stimulus_by_item in self.design.cells.values():
            for item_index, stimulus_index in stimulus_by_item.items():
                if stimuli[stimulus_index].unknown_words:
                    indices_by_item[item_index].append(stimulus_index)
        for item_index, indices in indices_by_item.items():
            words = (word for index in indices for word in stimuli[index].unknown_words.split())
            message = f"Unknown: {', '.join(dict.fromkeys(words))}."
            yield _Check(
                "unknown_words",
                np.array([item_index]),
                np.array([indices]),
                np.ones(1),
                [message].__getitem__,
            )

    def _check_effects(
        self, comparison: Comparison, effects: Floats, predicted_sign: int
    ) -> Iterator[_Check]:
        def make_check(code: FlagCode, severities: Floats, reason: str) -> _Check:
            def describe_row(row: int) -> str:
                effect = format_number(effects[row])
                return f"{comparison.a} − {comparison.b} is {effect} {_UNIT}, {reason}."

            return _make_comparison_check(code, comparison, severities, describe_row)

        sign = predicted_sign or _find_majority_sign(effects)
        sizes = sign * effects if sign else np.abs(effects)
        direction = "positive" if sign > 0 else "negative"
        reason = f"but the prediction is that it is {direction}"
        if not predicted_sign:
            reason = (
                f"but it is {direction} in {(sizes > 0).sum()} of {np.isfinite(sizes).sum()} items"
            )
        yield make_check("reversed", -sizes - _MIN_REVERSED_BITS, reason)
        if self.min_effect is not None:
            shortfalls = np.where(sizes < -_MIN_REVERSED_BITS, 0, self.min_effect - sizes)
            threshold = f"{(sign or 1) * self.min_effect:g}".replace("-", "−")
            reason = f"which falls short of {threshold if sign else f'±{threshold}'}"
            yield make_check("weak_effect", shortfalls, reason)
        severities, median = _score_outliers(effects)
        yield make_check("outlier", severities, f"where the median is {format_number(median)}")

    def _check_matching(self, comparison: Comparison) -> _Check:
        stimuli = self.observations.stimuli
        differences = np.abs(comparison.compute_differences(self.covariates))
        # Rounding keeps a difference of exactly three tolerances from being flagged.
        excesses = np.round(differences / self.tolerances - _UNMATCHED_TOLERANCE_MULTIPLE, 9)

        def describe_row(row: int) -> str:
            a, b = (
                truncate_text(strip_punctuation(stimuli[group.stimulus_indices[row]].target))
                for group in comparison.groups
            )
            amounts = " and by ".join(
                f"{format_amount(round(differences[row, index], 2), covariate)} in "
                f"{COVARIATE_LABELS[covariate].name}"
                for index, covariate in enumerate(COVARIATES)
                if excesses[row, index] > 0
            )
            return f'"{a}" and "{b}" differ by {amounts}.'

        severities = np.fmax.reduce(excesses, 1)
        return _make_comparison_check("unmatched", comparison, severities, describe_row)

    def _check_prefixes(self, comparison: Comparison) -> _Check:
        """Flag items whose stimuli differ before the target, if those of most items do not."""
        stimuli = self.observations.stimuli
        prefixes_a, prefixes_b = (
            [
                None if index == NO_STIMULUS else stimuli[index].prefix
                for index in group.stimulus_indices.tolist()
            ]
            for group in comparison.groups
        )
        outcomes = np.array(list(map(_compare_prefixes, prefixes_a, prefixes_b, strict=True)))
        is_minority = (outcomes == 0).sum() > (outcomes == 1).sum()

        def describe_row(row: int) -> str:
            return f"{comparison.a} and {comparison.b} differ before the target, unlike most items."

        return _make_comparison_check(
            "differs_before_target", comparison, outcomes * is_minority, describe_row
        )

    def _list_sentences(self, items: Iterable[str]) -> dict[str, list[Sentence]]:
        sentences: dict[str, list[Sentence]] = {item: [] for item in items}
        for cell, stimulus_by_item in self.design.cells.items():
            for item_index, stimulus_index in stimulus_by_item.items():
                if (item := self.design.item_names[item_index]) in sentences:
                    stimulus = self.observations.stimuli[stimulus_index]
                    sentences[item].append(_make_sentence(stimulus, ":".join(cell)))
        return sentences


def merge_flags(flags_by_ensemble: Sequence[list[Flag]]) -> list[Flag]:
    """Merge the flags of one item and code. Within a code, those of more ensembles come first."""
    merged: dict[tuple[FlagCode, str, int], Flag] = {}
    for flag in chain.from_iterable(flags_by_ensemble):
        # Without conditions, the versions of an item are flagged separately.
        row = 0 if flag.sentences[0].condition else flag.rows[0]
        first = merged.setdefault((flag.code, flag.item, row), flag)
        first.ensembles = list(dict.fromkeys(first.ensembles + flag.ensembles))
    codes = list(FLAG_HEADINGS)
    return sorted(merged.values(), key=lambda flag: (codes.index(flag.code), -len(flag.ensembles)))


def _make_comparison_check(
    code: FlagCode, comparison: Comparison, severities: Floats, describe_row: Callable[[int], str]
) -> _Check:
    group_a, group_b = comparison.groups
    stimulus_indices = np.c_[group_a.stimulus_indices, group_b.stimulus_indices]
    return _Check(code, group_a.item_indices, stimulus_indices, severities, describe_row)


def _check_value_outliers(
    cell: tuple[str, ...], stimulus_by_item: dict[int, int], values: Floats
) -> _Check:
    stimulus_indices = np.array(list(stimulus_by_item.values()))
    means = values[stimulus_indices].mean(1)
    severities, median = _score_outliers(means)
    subject = format_condition(cell) if cell else "Surprisal"

    def describe_row(row: int) -> str:
        mean = format_number(means[row])
        return f"{subject} is {mean} {_UNIT}, where the median is {format_number(median)}."

    item_indices = np.array(list(stimulus_by_item))
    return _Check("outlier", item_indices, stimulus_indices[:, None], severities, describe_row)


def _find_majority_sign(effects: Floats) -> int:
    """Return the sign that at least 75% of the items have, or 0."""
    min_count = max(1, _MIN_AGREEING_FRACTION * np.isfinite(effects).sum())
    return next((sign for sign in (1, -1) if (sign * effects > 0).sum() >= min_count), 0)


def _score_outliers(values: Floats) -> tuple[Floats, float]:
    """Return how far each robust z score (median and MAD) exceeds the limit, and the median."""
    valid_values = values[~np.isnan(values)]
    if len(valid_values) < _MIN_OUTLIER_SAMPLE_SIZE:
        return np.zeros(len(values)), np.nan
    median = float(np.median(valid_values))
    robust_sd = _MAD_TO_SD * float(np.median(np.abs(valid_values - median)))
    return np.abs(values - median) / max(robust_sd, _MIN_ROBUST_SD) - _OUTLIER_Z_SCORE, median


def _compare_prefixes(first: str | None, second: str | None) -> float:
    """Return 1 if they differ in more than case and typography, 0 if not, and NaN if missing."""
    if first is None or second is None:
        return np.nan
    # The first comparison avoids normalization in the common case.
    return first != second and fold_typography(first).lower() != fold_typography(second).lower()


def _make_sentence(stimulus: StimulusMetadata, condition: str) -> Sentence:
    """A long text is truncated around its target."""
    text = stimulus.text
    start = 0 if stimulus.prefix is None else text.find(stimulus.target, len(stimulus.prefix))
    if len(text) > _MAX_TEXT_LENGTH and start > _TARGET_CONTEXT_LENGTH:
        text = "…" + text[start - _TARGET_CONTEXT_LENGTH + 1 :]
        start = _TARGET_CONTEXT_LENGTH
    if len(text) > _MAX_TEXT_LENGTH:
        text = text[:_MAX_TEXT_LENGTH] + "…"
    end = min(start + len(stimulus.target), len(text))
    return Sentence(
        row=stimulus.row,
        condition=condition,
        text=text,
        target_span=(start, end) if stimulus.target else None,
    )
