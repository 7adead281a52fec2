"""Warnings about a file that was parsed, but possibly not as its author intended."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from stimlab.errors import Remedy, join_remedies
from stimlab.models.tokenizers.text import join_words
from stimlab.models.tokenizers.word import normalize_text
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import JobOptions
from stimlab.service.stimuli.cell_types import estimate_word_count, has_final_punctuation
from stimlab.service.stimuli.column_names import WORD_NAMES, normalize_name
from stimlab.service.stimuli.grouping import suggest_grouping
from stimlab.service.stimuli.layout import Layout, is_text_column
from stimlab.service.stimuli.markup_syntax import MARKS_SLASH
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.suggestions import extend_ending, has_ending_name, suggest_texts
from stimlab.service.stimuli.table import Table

# The message and the remedies for each notice code of `StimulusBuilder.flagged_rows`.
_FLAGGED_ROW_MESSAGES: dict[str, tuple[str, list[Remedy]]] = {
    "judgement": (
        "a leading *, ? or # was read as an acceptability judgement, and is not scored.",
        [],
    ),
    "slashes": (
        f"a / inside a word was read as text. If it separates regions, set {MARKS_SLASH}.",
        [MARKS_SLASH],
    ),
    "empty_part": ("one of the joined columns is empty, so the stimulus lacks that part.", []),
    "missing_value": ("a cell that contains only NA or a spreadsheet error was read as empty.", []),
    "blank": (
        "the model reads only the text before the blank, and its continuations are listed there.",
        [],
    ),
    "scattered_difference": (
        "the item's versions differ in several places, so the target runs from the first to the "
        "last, and includes words that they share. To choose one place, mark it as *word*.",
        [],
    ),
}
# These encodings accept the same bytes, so detection can confuse them in a short file.
_ALTERNATIVE_ENCODINGS = {"cp1252": "mac-roman", "mac-roman": "cp1252"}
# Words that do not end an English sentence.
_NON_FINAL_WORDS = {"the", "a", "an", "his", "their", "its", "my", "your", "our", "of", "and", "to"}
# These are ordinary in prose, but may be the researcher's own markup if most stimuli have them.
_POSSIBLE_MARKUP = {
    "parentheses": re.compile(r"\(\S+(?: \S+)?\)"),
    "an ellipsis": re.compile(r"(?:\.\.\.|…)$|\.{4}"),
    "a placeholder": re.compile(r"\b(?:X{3,}|x{3,}|BLANK|TARGET)\b"),
}
_SAMPLE_SIZE = 200
_MAX_SAMPLED_CHARACTERS = 500  # per stimulus
_MAX_REMEDIES = 5


def diagnose_file(
    table: Table,
    layout: Layout,
    options: JobOptions,
    stimuli: list[Stimulus],
    flagged_rows: Mapping[str, list[int]],
) -> list[Notice]:
    """Return the file's warnings. `flagged_rows` maps notice codes to 1-based row numbers."""
    notices = _diagnose_encoding(table, options)
    if layout.grouping:
        notices += layout.grouping.notices
    elif not table.source.is_suite:
        notices += _diagnose_columns(table, layout, options, stimuli)
    notices += _diagnose_rows(layout, stimuli)
    if layout.condition_column is not None and not layout.generated_column_names:
        notices += find_similar_labels(
            enumerate((row[layout.condition_column] for row in table.rows), 1)
        )
    for code, (message, remedies) in _FLAGGED_ROW_MESSAGES.items():
        notices += Notice.from_rows(code, flagged_rows[code], message, *remedies)
    return notices


def find_similar_labels(numbered_cells: Iterable[tuple[int, str]]) -> list[Notice]:
    """Warn about condition labels that differ only in case, spacing or trailing punctuation.

    `numbered_cells` yields (row number, label). The notice lists the less frequent spellings' rows.
    """
    rows_by_label = defaultdict(list)
    for row_number, cell in numbered_cells:
        rows_by_label[cell.strip()].append(row_number)
    labels_by_key = defaultdict(list)
    for label in sorted(rows_by_label, key=lambda label: -len(rows_by_label[label])):
        key = normalize_text(label).casefold().replace(" ", "").rstrip(".,")
        labels_by_key[key].append(label)
    majority_labels = {
        variant: majority for majority, *variants in labels_by_key.values() for variant in variants
    }
    pairs = format_list(
        f'"{variant}" from "{majority}"' for variant, majority in majority_labels.items()
    )
    return Notice.from_rows(
        "similar_conditions",
        (row_number for variant in majority_labels for row_number in rows_by_label[variant]),
        f"conditions with similar names are analysed separately: {pairs}. "
        "If they are one condition, spell them identically.",
    )


def _diagnose_encoding(table: Table, options: JobOptions) -> list[Notice]:
    encoding = table.source.encoding
    if options.encoding or encoding not in _ALTERNATIVE_ENCODINGS:
        return []
    words = (word for row in table.rows for word in " ".join(row).split() if not word.isascii())
    examples = format_list(dict.fromkeys(words), 3)
    example_clause = f", which gives {examples}" if examples else ""
    remedy = Remedy({"encoding": _ALTERNATIVE_ENCODINGS[encoding]})
    message = (
        f"The file is not UTF-8, and was read as {encoding}{example_clause}. If that is wrong, "
        f"set {remedy}, or save the file as CSV UTF-8."
    )
    return [Notice(code="encoding", message=message, remedies=[remedy])]


def _diagnose_columns(
    table: Table, layout: Layout, options: JobOptions, stimuli: list[Stimulus]
) -> list[Notice]:
    """Warn if the wrong columns may have been selected as the text."""
    notices = []
    text_names = [table.columns[column] for column in layout.text_columns]
    used_columns = {*layout.text_columns, layout.prime_column}
    other_columns = [column for column in range(len(table.columns)) if column not in used_columns]
    step = 1 + len(stimuli) // _SAMPLE_SIZE
    sample = [stimulus for stimulus in stimuli[::step] if any(stimulus.words)]

    single_word_count = sum(
        len(stimulus.words) == 1 and estimate_word_count(stimulus.words[0]) < 2
        for stimulus in sample
    )
    if len(sample) > 2 and single_word_count >= 0.9 * len(sample):
        message = "Nearly every stimulus is a single word, and each is scored without context."
        remedies = []
        if len(layout.text_columns) == 1:
            remedies.append(suggest_grouping(table, layout.text_columns[0]))
            message += f" If the rows are running text, set {remedies[0]}."
        notices.append(Notice(code="single_words", message=message, remedies=remedies))
    elif not options.top_k:  # continuations are requested for incomplete texts
        notices += _diagnose_beginnings(table, layout, other_columns, sample)

    if not options.literal and options.marks != "none":
        notices += _diagnose_possible_markup(sample)

    leading_texts = [stimulus.words for stimulus in stimuli[:20]]
    repeat_count = sum(previous == current for previous, current in pairwise(leading_texts))
    word_names = [
        table.columns[column]
        for column in other_columns
        if normalize_name(table.columns[column]) in WORD_NAMES
    ]
    if repeat_count > len(leading_texts) / 2 and word_names:
        word_name = min(word_names, key=lambda name: normalize_name(name) == "token")
        remedy = Remedy({"group": text_names[0], "text": word_name})
        message = f"The file seems to have one row per word. For one result per word, set {remedy}."
        notices.append(Notice(code="word_rows", message=message, remedies=[remedy]))

    other_text_names = [
        table.columns[column]
        for column in other_columns
        if is_text_column(table, column, min_word_count=3, min_filled_fraction=0.2)
    ]
    if other_text_names:
        verb = "contains" if len(other_text_names) == 1 else "contain"
        message = (
            f"Scored: {format_list(text_names)}. Not scored: {format_list(other_text_names)}, "
            f"which also {verb} sentences."
        )
        remedies = []
        if not options.text:
            remedies = [Remedy({"text": name}) for name in other_text_names[:_MAX_REMEDIES]]
            message += f" To score another column, set {join_remedies(remedies)}."
        notices.append(Notice(code="other_text", message=message, remedies=remedies))
    return notices


def _diagnose_possible_markup(sample: list[Stimulus]) -> list[Notice]:
    texts = [join_words(stimulus.words)[-_MAX_SAMPLED_CHARACTERS:] for stimulus in sample]
    notices = []
    for description, pattern in _POSSIBLE_MARKUP.items():
        examples = [match[0] for match in map(pattern.search, texts) if match]
        if len(examples) >= max(2, 0.5 * len(texts)):
            message = (
                f'Most stimuli have {description}, such as "{truncate_text(examples[0])}", which '
                "the model reads as text. If that is markup, write a target as *word*, and a "
                "blank as ___."
            )
            notices.append(Notice(code="possible_markup", message=message))
    return notices


def _diagnose_beginnings(
    table: Table, layout: Layout, other_columns: list[int], sample: list[Stimulus]
) -> list[Notice]:
    """Warn if the texts seem incomplete, and offer the columns that continue them."""
    last_words = [stimulus.words[-1].lower() for stimulus in sample]
    if not sample or sum(map(has_final_punctuation, last_words)) > 0.2 * len(sample):
        return []
    incomplete_count = sum(word.endswith(",") or word in _NON_FINAL_WORDS for word in last_words)
    is_incomplete = incomplete_count >= 0.3 * len(sample)
    ending_columns = [
        column
        for column in other_columns
        if (
            has_ending_name(table, column)
            or (is_incomplete and column == layout.text_columns[-1] + 1)
        )
        and _adds_words(table, column, sample)
    ]
    if not ending_columns and not is_incomplete:
        return []
    text_names = format_list(table.columns[column] for column in layout.text_columns)
    message = f"{text_names} seems to contain only the beginnings of sentences."
    remedies = []
    if ending_columns:
        ending = extend_ending(table, ending_columns[0])
        ending = [column for column in ending if column in other_columns]
        remedies.append(suggest_texts(table, layout, [ending] * len(layout.texts)))
        message += f" To add their endings, join the columns: {remedies[0]}."
    return [Notice(code="beginnings", message=message, remedies=remedies)]


def _adds_words(table: Table, column: int, sample: list[Stimulus]) -> bool:
    """Return whether `column` has several different words that are not in their rows' texts."""
    endings = set()
    for stimulus in sample:
        cell = table.rows[stimulus.row_indices[0]][column].strip().lower()
        if estimate_word_count(cell) and cell not in join_words(stimulus.words).lower():
            endings.add(cell)
    return len(endings) > min(2, len(sample) - 1)


def _diagnose_rows(layout: Layout, stimuli: list[Stimulus]) -> list[Notice]:
    empty_text_rows = (
        stimulus.row_indices[word_index if layout.is_grouped else 0] + 1
        for stimulus in stimuli
        if not all(stimulus.words)
        for word_index, word in enumerate(stimulus.words)
        if not word
    )
    non_empty = [stimulus for stimulus in stimuli if any(stimulus.words)]
    hashes = [
        hash((*stimulus.words, *stimulus.regions, *stimulus.baselines, stimulus.prime))
        for stimulus in non_empty
    ]
    hash_counts = Counter(hashes)
    duplicate_rows = (
        stimulus.row_number
        for stimulus, stimulus_hash in zip(non_empty, hashes, strict=True)
        if hash_counts[stimulus_hash] > 1
    )
    has_targets = any(stimulus.target for stimulus in non_empty)
    return [
        *Notice.from_rows(
            "empty_text", empty_text_rows, "the text is empty, so its measures are empty."
        ),
        *Notice.from_rows(
            "duplicates",
            duplicate_rows,
            "duplicates. The same text occurs more than once, and each occurrence is scored.",
        ),
        *Notice.from_rows(
            "empty_baseline",
            (stimulus.row_number for stimulus in non_empty if "" in stimulus.baselines),
            "a baseline is empty, so the similarity to it is empty.",
        ),
        *Notice.from_rows(
            "empty_prime",
            (stimulus.row_number for stimulus in non_empty if stimulus.prime == ""),
            "the prime is empty, so adapted_surprisal is empty.",
        ),
        *Notice.from_rows(
            "no_target",
            (stimulus.row_number for stimulus in non_empty if has_targets and not stimulus.target),
            "there is no single target, although other rows have one.",
        ),
    ]
