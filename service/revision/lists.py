"""Distribute a file's items over lists by a Latin square, add the fillers, and order each list."""

import io
import math
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from random import Random

from stimlab import __version__
from stimlab.errors import StimlabError, TooLargeError
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import Analysis
from stimlab.service.options.revision import ListOptions
from stimlab.service.report.design import Design
from stimlab.service.report.formatting import format_count
from stimlab.service.revision.items import GroupedItems
from stimlab.service.revision.list_formats import format_lists
from stimlab.service.revision.schemas import LIST_SUMMARY_FILE_NAME, ListSummary
from stimlab.service.revision.trial_order import OrderConstraints, check_constraints, sample_order
from stimlab.service.revision.trials import Trial, TrialSource, read_fillers, read_upload
from stimlab.service.settings import Settings
from stimlab.service.stimuli.design import MAX_CONDITIONS

MAX_TRIALS = 200_000  # in all lists together
_MAX_CHARACTERS = 100_000_000  # in all lists together, which each repeat the fillers
_FILLER_LABEL = "filler"


def build_list_files(
    stimuli: UploadedFile, fillers: UploadedFile | None, options: ListOptions, settings: Settings
) -> dict[str, bytes]:
    """Return the content of each file that the experiment loads, and of a summary, by name."""
    source = TrialSource.from_file(read_upload(stimuli, settings))
    design = source.find_design(Analysis(factors=options.factors, item=options.item))
    items = GroupedItems.from_design(design, options.filler_conditions)
    _check_items(source, design, items)
    filler_sources = [(source, items.fillers)]
    if filler_file := read_fillers(stimuli, fillers, options, settings):
        conditions = dict(enumerate(map(filler_file.get_condition, filler_file.stimuli)))
        filler_sources.append((TrialSource.from_file(filler_file), conditions))

    squares = _build_latin_square(source, design, items)
    filler_trials = _build_fillers(filler_sources, {trial.item for trial in squares[0]})
    _check_size(squares, filler_trials)
    lists = _order_lists([trials + filler_trials for trials in squares], options)
    files, format_notices = format_lists(lists, options.format or "pcibex")
    names = [name for group in items.groups for name in group.conditions]
    counts = [Counter(trial.condition for trial in trials) for trials in squares]
    summary = ListSummary(
        version=__version__,
        options=options.model_dump(),
        summary=[design.description, _describe_lists(squares, filler_trials, options)],
        condition_counts=[{name: counter[name] for name in names} for counter in counts],
        n_fillers=len(filler_trials),
        warnings=[
            *source.file.notices,
            *_prefix_notices(filler_file.notices if filler_file else []),
            *(notice for notice in design.notices if notice.code not in ("no_condition", "design")),
            *_diagnose_lists(source, items, squares, filler_trials),
            *format_notices,
        ],
    )
    return files | {LIST_SUMMARY_FILE_NAME: f"{summary.model_dump_json(indent=2)}\n".encode()}


def build_archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _check_items(source: TrialSource, design: Design, items: GroupedItems) -> None:
    """Reject what would put two versions of an item in one list, or unbalance the conditions."""
    if not design.item_columns:
        raise StimlabError(
            f"{design.description} A list would hold every version of each item. Name the column "
            "that pairs them with item=COLUMN. If no item has two versions, number the rows there."
        )
    missing_conditions = dict(items.missing_conditions)
    for group in items.groups:
        for item, indices in group.versions.items():
            pairs = zip(group.conditions, indices, strict=True)
            if names := [
                name for name, index in pairs if not any(source.file.stimuli[index].words)
            ]:
                missing_conditions[item] = names
    if missing_conditions:
        descriptions = [
            f"item {truncate_text(design.item_names[item])} has no text in {format_list(names)}"
            for item, names in sorted(missing_conditions.items())
        ]
        others = f", and {len(descriptions) - 3:,} more items" if len(descriptions) > 3 else ""
        raise StimlabError(
            f"The lists cannot be balanced: {'; '.join(descriptions[:3])}{others}. Add each "
            "missing version, or remove its item. If these conditions are fillers, name them "
            "with filler_conditions=CONDITION."
        )


def _build_latin_square(
    source: TrialSource, design: Design, items: GroupedItems
) -> list[list[Trial]]:
    """Return each list's experimental trials. Item i is in condition i + j in list j."""
    version_counts = sorted({len(group.conditions) for group in items.groups})
    list_count = math.lcm(*version_counts)
    if list_count > MAX_CONDITIONS:
        raise StimlabError(
            f"Items with {format_list(version_counts)} versions need {list_count:,} lists, and "
            f"the limit is {MAX_CONDITIONS}. Build the lists of each experiment from its own file."
        )
    lists: list[list[Trial]] = [[] for _ in range(list_count)]
    for group in items.groups:
        for item, indices in group.versions.items():
            versions = [
                source.build_trial(index, design.item_names[item], condition, is_filler=False)
                for index, condition in zip(indices, group.conditions, strict=True)
            ]
            offset = len(lists[0])
            for list_index, trials in enumerate(lists):
                trials.append(versions[(offset + list_index) % len(versions)])
    return lists


def _build_fillers(
    sources: list[tuple[TrialSource, dict[int, str]]], item_labels: set[str]
) -> list[Trial]:
    """Fillers keep their labels unless one is blank or ambiguous. Then all are numbered."""
    trials = [
        source.build_trial(
            index, source.get_item_label(index), condition or _FILLER_LABEL, is_filler=True
        )
        for source, conditions in sources
        for index, condition in conditions.items()
        if any(source.file.stimuli[index].words)
    ]
    labels = {trial.item for trial in trials}
    if len(labels) == len(trials) and labels.isdisjoint({"", *item_labels}):
        return trials
    prefix = _FILLER_LABEL
    while any(label.startswith(f"{prefix}_") for label in item_labels):
        prefix += "_"
    return [trial._replace(item=f"{prefix}_{number}") for number, trial in enumerate(trials, 1)]


def _check_size(squares: list[list[Trial]], fillers: list[Trial]) -> None:
    trial_count = len(squares) * (len(squares[0]) + len(fillers))
    if trial_count > MAX_TRIALS:
        raise TooLargeError(
            f"The lists would have {trial_count:,} trials in all, and the limit is "
            f"{MAX_TRIALS:,}. Use fewer items or fillers."
        )
    trials = list(chain(*squares, fillers * len(squares)))
    # Every trial has a field for each column of both files, which JSON also names.
    column_names = {*squares[0][0].cells, *(fillers[-1].cells if fillers else ())}
    character_count = trial_count * sum(len(name) + 8 for name in column_names)
    character_count += sum(
        len(trial.sentence) + len(trial.marked_sentence) + sum(map(len, trial.cells.values()))
        for trial in trials
    )
    if character_count > _MAX_CHARACTERS:
        raise TooLargeError(
            f"The lists would have more than {_MAX_CHARACTERS:,} characters in all. "
            "Use fewer items, fillers or columns."
        )


def _order_lists(lists: list[list[Trial]], options: ListOptions) -> list[list[Trial]]:
    constraints = OrderConstraints(options.max_run, options.min_gap, options.leading_fillers)
    sequences = [
        [None if trial.is_filler else trial.condition for trial in trials] for trials in lists
    ]
    check_constraints(sequences, constraints)
    random = Random(options.seed)
    return [
        [trials[index] for index in sample_order(conditions, constraints, random)]
        for trials, conditions in zip(lists, sequences, strict=True)
    ]


def _describe_lists(squares: list[list[Trial]], fillers: list[Trial], options: ListOptions) -> str:
    subject = "The list" if len(squares) == 1 else f"Each of the {len(squares)} lists"
    text = f"{subject} has {format_count(len(squares[0]), 'item')} and "
    text += format_count(len(fillers), "filler")
    if (labels := dict.fromkeys(trial.condition for trial in fillers)).keys() - {_FILLER_LABEL}:
        text += f" ({format_list(labels)})"
    constraint = f"at most {format_count(options.max_run, 'consecutive trial')} of a condition"
    if options.min_gap:
        constraint = f"at least {format_count(options.min_gap, 'filler')} between items"
    if options.leading_fillers:
        constraint += f" and {format_count(options.leading_fillers, 'filler')} at the start"
    return f"{text}, in random order (seed {options.seed}) with {constraint}."


def _prefix_notices(filler_notices: list[Notice]) -> Iterator[Notice]:
    """The remedies are dropped, because they would change how the stimulus file is read."""
    for notice in filler_notices:
        if notice.code != "no_target":
            yield Notice(code=notice.code, message=f"In the fillers: {notice.message}")


def _diagnose_lists(
    source: TrialSource, items: GroupedItems, squares: list[list[Trial]], fillers: list[Trial]
) -> Iterator[Notice]:
    stimuli = source.file.stimuli
    yield from Notice.from_rows(
        "no_condition",
        (stimuli[index].row_number for index, name in items.fillers.items() if not name),
        "used as fillers in every list, because the condition is empty.",
    )
    if len(squares) == 1:
        message = "No item has two versions, so there is one list, with every stimulus."
        yield Notice(code="one_list", message=message)
    for group in items.groups:
        names = format_list(group.conditions)
        version_count = len(group.conditions)
        per_condition_count, remainder = divmod(len(group.versions), version_count)
        if remainder:
            message = (
                f"A list has {per_condition_count:,} or {per_condition_count + 1:,} trials of each "
                f"of {names}. For equal counts, use a multiple of {version_count} items, not "
                f"{len(group.versions):,}."
            )
            yield Notice(code="uneven_conditions", message=message)
        if version_count < len(squares):
            message = (
                f"Each stimulus of {names} is in {len(squares) // version_count} of the "
                f"{len(squares)} lists, because other items have another number of versions."
            )
            yield Notice(code="repeated_versions", message=message)
    repeated_sentences = dict.fromkeys(
        sentence
        for trials in squares
        for sentence, count in Counter(trial.sentence for trial in trials + fillers).items()
        if count > 1
    )
    if repeated_sentences:
        message = f"A list has these sentences more than once: {format_list(repeated_sentences, 3)}"
        yield Notice(code="repeated_sentences", message=message)
