"""Compare two versions of the materials: their stimuli, their contrasts and their flags."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple, Self

from stimlab.models.sequences import Floats
from stimlab.service.notices import Notice, format_list
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.observations import Observations
from stimlab.service.report.schemas import Contrast, Effect, Flag, Match, Report
from stimlab.service.revision.item_alignment import Item, align_items, list_items
from stimlab.service.revision.schemas import (
    ContrastChange,
    ContrastVersion,
    StimulusChange,
    StimulusVersion,
    VersionComparison,
)

# The options that change the report's measure or its flags, apart from the ensemble.
_SCORING_OPTIONS = {"start_token", "boundary_correction"}
_FLAG_OPTIONS = {"unknown", "min_effect", "length_tolerance", "frequency_tolerance"}


class _Version(NamedTuple):
    builder: ReportBuilder
    report: Report
    items: list[Item]
    observations: Observations  # of the ensemble whose values the stimuli show
    values: Floats  # (stimuli,): its main measure at the focus

    @classmethod
    def from_builder(cls, builder: ReportBuilder, preferred_ensemble: str = "") -> Self:
        report = builder.build_report()
        observations = max(
            (part.observations for part in builder.parts),
            key=lambda part: (part.has_surprisal, part.ensemble == preferred_ensemble),
        )
        values = observations.get_values(report.focus, observations.main_measure).mean(1)
        return cls(builder, report, list_items(builder), observations, values)

    def describe_stimulus(self, item: Item | None, condition: str) -> StimulusVersion | None:
        if item is None or condition not in item.stimuli:
            return None
        stimulus = item.stimuli[condition]
        value = float(self.values[item.stimulus_indices[condition]])
        target_span = None
        if stimulus.prefix is not None:
            start = stimulus.text.index(stimulus.target, len(stimulus.prefix))
            target_span = start, start + len(stimulus.target)
        return StimulusVersion(
            item=item.name,
            row=stimulus.row,
            text=stimulus.text,
            target_span=target_span,
            value=value if math.isfinite(value) else None,
        )

    def index_flags(self) -> dict[tuple[int, str], Flag]:
        """Return the flags by item index and code."""
        item_indices = {
            (item.name, stimulus.row): index
            for index, item in enumerate(self.items)
            for stimulus in item.stimuli.values()
        }
        return {
            (item_indices[flag.item, flag.rows[0]], flag.code): flag for flag in self.report.flags
        }

    def list_effects(self) -> list[Effect]:
        report = self.report
        return [
            effect
            for effect in (*report.contrasts, *report.interactions)
            if effect.measure == report.main_measures[effect.ensemble or ""]
            and effect.region == report.focus
        ] + list(report.matching)


def compare_versions(old_builder: ReportBuilder, new_builder: ReportBuilder) -> VersionComparison:
    new = _Version.from_builder(new_builder)
    old = _Version.from_builder(old_builder, new.observations.ensemble)
    old_by_new = align_items(old.items, new.items)
    kept_items = set(old_by_new.values())
    old_flags = old.index_flags()
    new_flags = []
    remaining_flags = []
    for (item_index, code), flag in new.index_flags().items():
        if item_index in old_by_new and (old_by_new[item_index], code) in old_flags:
            del old_flags[old_by_new[item_index], code]
            remaining_flags.append(flag)
        else:
            new_flags.append(flag)
    comparison = VersionComparison(
        old_file_name=old.report.file_name,
        new_file_name=new.report.file_name,
        ensemble=new.observations.ensemble,
        measure=new.observations.main_measure,
        summary=[],
        stimuli=list(_compare_stimuli(old, new, old_by_new)),
        contrasts=list(_compare_contrasts(old, new)),
        resolved_flags=[flag for (item, _), flag in old_flags.items() if item in kept_items],
        removed_flags=[flag for (item, _), flag in old_flags.items() if item not in kept_items],
        new_flags=new_flags,
        remaining_flags=remaining_flags,
        warnings=list(_find_confounds(old, new)),
    )
    comparison.summary = list(_summarize_comparison(comparison))
    return comparison


def _compare_stimuli(
    old: _Version, new: _Version, old_by_new: dict[int, int]
) -> Iterator[StimulusChange]:
    pairs: list[tuple[Item | None, Item | None]] = [
        (old.items[old_by_new[index]] if index in old_by_new else None, item)
        for index, item in enumerate(new.items)
    ]
    removed_indices = set(range(len(old.items))).difference(old_by_new.values())
    pairs.extend((old.items[index], None) for index in sorted(removed_indices))
    for old_item, new_item in pairs:
        items = [item for item in (new_item, old_item) if item]
        for condition in dict.fromkeys(name for item in items for name in item.stimuli):
            before = old.describe_stimulus(old_item, condition)
            after = new.describe_stimulus(new_item, condition)
            change: Literal["changed", "added", "removed"] = "changed"
            if before is None:
                change = "added"
            elif after is None:
                change = "removed"
            elif (before.text, before.target_span) == (after.text, after.target_span):
                continue
            yield StimulusChange(
                change=change, item=items[0].name, condition=condition, old=before, new=after
            )


def _compare_contrasts(old: _Version, new: _Version) -> Iterator[ContrastChange]:
    """A contrast follows the new file's order of conditions, which may reverse the old one.

    Two jobs with one ensemble each are compared even if those differ.
    """
    has_several_ensembles = len(old.builder.parts) > 1 or len(new.builder.parts) > 1

    def get_key(effect: Effect) -> Hashable:
        ensemble = effect.ensemble if has_several_ensembles else None
        sides = frozenset((effect.a, effect.b))
        return ensemble, effect.measure, effect.region, _get_factor(effect), sides

    old_effects = {get_key(effect): effect for effect in old.list_effects()}
    pairs: list[tuple[Effect, Effect | None, Effect | None]] = [
        (effect, old_effects.pop(get_key(effect), None), effect) for effect in new.list_effects()
    ]
    pairs.extend((effect, effect, None) for effect in old_effects.values())
    for effect, before, after in pairs:
        yield ContrastChange(
            ensemble=effect.ensemble,
            measure=effect.measure,
            region=effect.region,
            factor=_get_factor(effect),
            a=effect.a,
            b=effect.b,
            old=_describe_effect(before, is_reversed=before.a != effect.a) if before else None,
            new=_describe_effect(after, is_reversed=False) if after else None,
        )


def _get_factor(effect: Effect) -> str:
    """Only a main effect needs its factor, as two factors may have the same levels."""
    return effect.factor if isinstance(effect, Contrast) and effect.main_effect else ""


def _describe_effect(effect: Effect, is_reversed: bool) -> ContrastVersion:
    numbers = [effect.ci_low, effect.estimate, effect.ci_high]
    if is_reversed:
        numbers = [None if number is None else -number for number in reversed(numbers)]
    ci_low, estimate, ci_high = numbers
    return ContrastVersion(
        estimate=estimate,
        ci_low=ci_low,
        ci_high=ci_high,
        p_holm=effect.p_holm,
        n_items=effect.n_items,
        equivalent=effect.equivalent if isinstance(effect, Match) else None,
    )


def _find_confounds(old: _Version, new: _Version) -> Iterator[Notice]:
    """Report the causes, other than the stimuli, for which the numbers or flags may differ."""

    def get_settings(version: _Version) -> dict[str, object]:
        return {
            "ensemble": {
                (part.job.provenance.ensemble_hash, *part.models)
                for part in version.builder.reader.parts
            },
            "conditions": set(version.report.conditions),
            "focus region": version.report.focus,
            **version.builder.reader.metadata.options.model_dump(include=_SCORING_OPTIONS),
            **version.builder.options.model_dump(include=_FLAG_OPTIONS),
            "predictions": [prediction.formula for prediction in version.report.predictions],
            "language": version.builder.reader.language,
            "stimlab version": version.report.provenance.version,
        }

    old_settings = get_settings(old)
    if names := [name for name, value in get_settings(new).items() if value != old_settings[name]]:
        message = (
            f"The two versions also differ in: {format_list(names, 10)}. A change in a number or "
            "a flag may be due to that, and not to the stimuli."
        )
        yield Notice(code="different_settings", message=message)


def _summarize_comparison(comparison: VersionComparison) -> Iterator[str]:
    counts = Counter(change.change for change in comparison.stimuli)
    changes = ", ".join(f"{count:,} {change}" for change, count in counts.items())
    yield f"Stimuli: {changes}." if changes else "The stimuli are the same in both versions."
    flag_counts = {
        "resolved": len(comparison.resolved_flags),
        "removed with the item": len(comparison.removed_flags),
        "new": len(comparison.new_flags),
        "remaining": len(comparison.remaining_flags),
    }
    flags = ", ".join(f"{count:,} {label}" for label, count in flag_counts.items() if count)
    yield f"Flags: {flags}." if flags else "Neither version has a flag."
