"""Suggest replacement targets: plan the candidates, and rank them once a job has scored them."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from stimlab import __version__
from stimlab.errors import Remedy, StimlabError, TooLargeError, join_remedies
from stimlab.models.sequences import Bools, Floats
from stimlab.service.measures.registry import SURPRISAL
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import JobOptions
from stimlab.service.options.suggestions import SuggestionOptions
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.design import Design, format_condition
from stimlab.service.report.observations import Observations
from stimlab.service.results.reader import ResultReader
from stimlab.service.revision import lexicon
from stimlab.service.revision.csv_writer import encode_csv
from stimlab.service.revision.suggestion_candidates import (
    MAX_CANDIDATES,
    NoCandidateError,
    Slot,
    check_slots,
    describe_remaining,
    find_candidates,
    infer_reference_tags,
    list_tolerance_remedies,
)
from stimlab.service.revision.suggestion_grammar import describe_tags
from stimlab.service.revision.suggestion_schemas import ItemSuggestions, Suggestion
from stimlab.service.stimuli.column_names import split_option
from stimlab.service.stimuli.language import get_language_name

_MAX_ITEMS = 300
_MAX_TEXT_BYTES = 20_000_000  # of all candidate sentences
_FOLLOWING_WORD_COUNT = 2  # that a left-to-right model scores after each candidate
_PLAUSIBLE_MARGIN_BITS = 1
_ANOMALOUS_MARGIN_BITS = 6
_MIN_ANOMALOUS_BITS = 16
_MAX_CONTROL_ERROR_BITS = 0.01
_RANKING_DECIMALS = 3  # closer values are tied, and the better-matched word goes first


@dataclass(frozen=True)
class _ItemPlan:
    result: ItemSuggestions  # without its suggestions
    slot: Slot
    candidates: list[lexicon.Entry] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        """The words to score. The first is the current target, as a control."""
        words = [self.slot.match_case(entry.word) for entry in self.candidates]
        return [self.slot.word, *words] if words else []


@dataclass(frozen=True)
class SuggestionPlan:
    builder: ReportBuilder  # of the source job, with one ensemble selected
    options: SuggestionOptions  # with `condition` and `match` resolved
    items: list[_ItemPlan]

    @classmethod
    def from_report(cls, builder: ReportBuilder, options: SuggestionOptions) -> Self:
        _check_job(builder.reader)
        versions = {format_condition(cell): items for cell, items in builder.design.cells.items()}
        options = _resolve_conditions(builder.design, versions, options)
        stimuli = builder.observations.stimuli
        item_indices = _select_items(builder.design, versions[options.condition], options.items)
        target_lemmas = _find_text_lemmas(" ".join({stimulus.target for stimulus in stimuli}))
        items = []
        for item in item_indices:
            texts = (
                stimuli[indices[item]].text for indices in versions.values() if item in indices
            )
            used_lemmas = target_lemmas | _find_text_lemmas(" ".join(texts))
            indices = versions[options.condition][item], versions[options.match].get(item)
            name = builder.design.item_names[item]
            items.append(_plan_item(builder.observations, name, *indices, used_lemmas, options))
        byte_count = sum(len(item.words) * len("".join(item.slot).encode()) for item in items)
        if byte_count > _MAX_TEXT_BYTES:
            raise TooLargeError(
                f"The candidates' sentences take {byte_count:,} bytes, and the limit is "
                f"{_MAX_TEXT_BYTES:,}. Name fewer items, or shorten the stimuli."
            )
        return cls(builder, options, items)

    @property
    def source(self) -> ResultReader:
        """The part of the source job whose ensemble is used."""
        return self.builder.reader.parts[0]

    @property
    def has_candidates(self) -> bool:
        return any(item.candidates for item in self.items)

    @cached_property
    def file_content(self) -> bytes:
        """The stimulus file of the job that scores the candidates."""
        rows = [["sentence"]]
        is_autoregressive = self.source.metadata.model_info.family.is_autoregressive
        for item in self.items:
            slot = (
                item.slot.truncate_after(_FOLLOWING_WORD_COUNT) if is_autoregressive else item.slot
            )
            rows += ([slot.build_sentence(f"*{word}*")] for word in item.words)
        return encode_csv(rows)

    @property
    def job_options(self) -> JobOptions:
        """The source's options that affect surprisal. Nothing about the file is detected."""
        metadata = self.source.metadata
        return JobOptions(
            text="sentence",
            header=True,
            delimiter="comma",
            marks="target",
            literal=True,
            ensemble=metadata.options.ensemble,
            language=metadata.model_info.input_language,
            start_token=metadata.options.start_token,
            boundary_correction=metadata.options.boundary_correction,
        )

    def compute_key(self) -> str:
        """Requests that differ only in how they rank, such as by `kind`, have the same key."""
        header = f"{__version__} {self.job_options.model_dump_json()}".encode()
        return hashlib.sha256(header + self.file_content).hexdigest()

    def rank_candidates(self, scored: Observations) -> tuple[list[ItemSuggestions], list[Notice]]:
        """`scored` is from the job of `file_content`, with unknown words scored as <unk>."""
        surprisals = scored.get_values(scored.focus, scored.main_measure).mean(1)
        measure = scored.get_measure_name(SURPRISAL)
        regions = [region for region in (scored.focus, "after") if region in scored.regions]
        totals = np.nansum([scored.get_values(region, measure).mean(1) for region in regions], 0)
        costs = totals if self.options.kind == "plausible" else totals - surprisals
        is_known = np.array(
            [
                Slot.from_stimulus(stimulus).word not in stimulus.unknown_words.split()
                for stimulus in scored.stimuli
            ]
        )
        results = []
        changed_rows = []
        start = 0
        for item in self.items:
            if not item.candidates:
                results.append(item.result)
                continue
            expected = _get_target_surprisal(self.builder.observations, item.result.stimulus)
            if abs(surprisals[start] - expected) > _MAX_CONTROL_ERROR_BITS:
                changed_rows.append(item.result.row)
            rows = slice(start + 1, start + 1 + len(item.candidates))
            start = rows.stop
            try:
                ranking = self._rank_item(item, surprisals[rows], costs[rows], is_known[rows])
                results.append(item.result.model_copy(update={"suggestions": list(ranking)}))
            except NoCandidateError as exclusion:
                results.append(_add_reason(item.result, exclusion))
        message = (
            "the candidates were scored without the file's markup, such as sentence boundaries, "
            "which changes this target's surprisal. Score the revised file for the exact values."
        )
        return results, Notice.from_rows("suggestion_context", changed_rows, message)

    def _rank_item(
        self, item: _ItemPlan, surprisals: Floats, costs: Floats, is_known: Bools
    ) -> Iterator[Suggestion]:
        options = self.options
        label = item.result.part_of_speech
        ensemble = self.source.metadata.options.ensemble
        is_scored = is_known & np.isfinite(surprisals)
        if not is_scored.any():
            subject = describe_remaining(len(surprisals), label)
            raise NoCandidateError(
                f'{subject} is known to "{ensemble}" and has a surprisal at this position.',
                *list_tolerance_remedies(options),
            )
        minimum = _compute_min_surprisal(item.result, options)
        maximum = math.inf if options.max_surprisal is None else options.max_surprisal
        indices = np.flatnonzero(is_scored & (surprisals >= minimum) & (surprisals <= maximum))
        if not len(indices):
            raise _build_band_error(surprisals[is_scored], minimum, maximum, label)
        order = np.argsort(costs[indices].round(_RANKING_DECIMALS), kind="stable")
        for rank, index in enumerate(indices[order][: options.count].tolist(), 1):
            entry = item.candidates[index]
            word = item.slot.match_case(entry.word)
            yield Suggestion(
                rank=rank,
                word=word,
                length=len(word),
                log_frequency=entry.log_frequency,
                bare_surprisal=float(surprisals[index]),
                sentence=item.slot.build_sentence(word),
            )


def _check_job(reader: ResultReader) -> None:
    if reader.language != lexicon.LANGUAGE:
        remedy = Remedy({"language": lexicon.LANGUAGE})
        raise StimlabError(
            "Suggestions are for English only, and the language of these stimuli is "
            f"{get_language_name(reader.language)}. If they are in English, set {remedy}.",
            remedy,
        )
    if not reader.metadata.results.has_target:
        raise StimlabError(
            "Suggestions replace targets, and these stimuli have none. Mark each target as "
            "*word*, or submit the file with target_word=last."
        )


def _resolve_conditions(
    design: Design, versions: dict[str, dict[int, int]], options: SuggestionOptions
) -> SuggestionOptions:
    """A name may be left out if there is only one choice."""

    def resolve_name(option: str, name: str, choices: list[str]) -> str:
        if name in versions:
            return name
        if not name and len(choices) == 1:
            return choices[0]
        remedies = [Remedy({option: choice}) for choice in choices]
        cause = f'There is no condition "{truncate_text(name)}". ' if name else ""
        cause += "" if design.factors else f"{design.description} "
        purpose = "revise" if option == "condition" else "match"
        advice = join_remedies(remedies)
        remedies += [remedy for notice in design.notices for remedy in notice.remedies]
        raise StimlabError(f"{cause}Name the condition to {purpose}: {advice}.", *remedies)

    condition = resolve_name("condition", options.condition, list(versions))
    paired_conditions = [
        name
        for name, indices in versions.items()
        if name != condition and not indices.keys().isdisjoint(versions[condition])
    ]
    match = resolve_name("match", options.match, paired_conditions or [condition])
    return options.model_copy(update={"condition": condition, "match": match})


def _select_items(design: Design, stimulus_by_item: dict[int, int], option: str) -> list[int]:
    names = [design.item_names[item] for item in stimulus_by_item]
    selected_names = set(names)
    if option:
        selected_names = {name.strip() for name in split_option(names, option, ",")}
        if unknown_names := selected_names.difference(names):
            raise StimlabError(
                f'items= names "{truncate_text(min(unknown_names))}", which is not an item of '
                f"this condition. Its items are {format_list(names, 20)}."
            )
    items = [item for item in stimulus_by_item if design.item_names[item] in selected_names]
    if len(items) > _MAX_ITEMS:
        remedy = Remedy({"items": ",".join(names[:3])})
        raise TooLargeError(
            f"One request takes at most {_MAX_ITEMS} items, with {MAX_CANDIDATES} candidates "
            f"each, and this has {len(items):,}. Name some, as in {remedy}.",
            remedy,
        )
    return items


def _plan_item(
    observations: Observations,
    name: str,
    index: int,
    reference_index: int | None,
    used_lemmas: set[str],
    options: SuggestionOptions,
) -> _ItemPlan:
    stimulus = observations.stimuli[index]
    slot = Slot.from_stimulus(stimulus)
    result = ItemSuggestions(item=name, row=stimulus.row, stimulus=index, target=slot.word)
    try:
        if reference_index is None:
            raise NoCandidateError(f'The item has no version in the condition "{options.match}".')
        reference = Slot.from_stimulus(observations.stimuli[reference_index])
        surprisal = _get_target_surprisal(observations, reference_index)
        result.reference = reference.word
        result.reference_surprisal = None if math.isnan(surprisal) else surprisal
        check_slots(slot, reference)
        tags = infer_reference_tags(reference, options)
        result.part_of_speech = describe_tags(tags)
        return _ItemPlan(result, slot, find_candidates(slot, reference, tags, used_lemmas, options))
    except NoCandidateError as exclusion:
        return _ItemPlan(_add_reason(result, exclusion), slot)


def _find_text_lemmas(text: str) -> set[str]:
    return set[str]().union(*map(lexicon.find_lemmas, set(re.findall(r"\w+", text.lower()))))


def _get_target_surprisal(observations: Observations, index: int) -> float:
    values = observations.get_values(observations.focus, observations.main_measure)
    return float(values[index].mean())


def _compute_min_surprisal(item: ItemSuggestions, options: SuggestionOptions) -> float:
    if options.min_surprisal is not None:
        return options.min_surprisal
    if item.reference_surprisal is None:
        minimum = 0 if options.kind == "plausible" else _MIN_ANOMALOUS_BITS
        raise NoCandidateError(
            f'The reference, "{item.reference}", has no surprisal to compare with. An ensemble '
            "of the job may not know it.",
            Remedy({"min_surprisal": minimum}),
        )
    if options.kind == "plausible":
        return item.reference_surprisal + _PLAUSIBLE_MARGIN_BITS
    return max(_MIN_ANOMALOUS_BITS, item.reference_surprisal + _ANOMALOUS_MARGIN_BITS)


def _build_band_error(
    surprisals: Floats, minimum: float, maximum: float, label: str
) -> NoCandidateError:
    """The remedy extends the band to the nearest candidate."""
    band = f"at least {minimum:.1f}" + (f" and at most {maximum:g}" if maximum < math.inf else "")
    below = surprisals[surprisals < minimum]
    if (below <= maximum).any():
        remedy = Remedy({"min_surprisal": math.floor(below[below <= maximum].max())})
    else:
        limit = math.ceil(surprisals.min())
        remedy = Remedy({"min_surprisal": 0, "max_surprisal": limit})
    return NoCandidateError(
        f"{describe_remaining(len(surprisals), label)} has a surprisal of {band} bits. "
        f"They have {surprisals.min():.1f} to {surprisals.max():.1f}.",
        remedy,
    )


def _add_reason(item: ItemSuggestions, exclusion: NoCandidateError) -> ItemSuggestions:
    return item.model_copy(update={"reason": exclusion.reason, "remedies": exclusion.remedies})
