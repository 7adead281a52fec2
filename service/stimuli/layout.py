"""Assign a role to each column of a table. An ambiguous assignment raises an error.

Columns are identified by their index in `Table.columns`.
"""

from dataclasses import dataclass, replace
from statistics import median

from stimlab.errors import Remedy, StimlabError, join_remedies
from stimlab.service.notices import format_list
from stimlab.service.options import JobOptions, Reading
from stimlab.service.stimuli.cell_types import estimate_word_count, has_final_punctuation
from stimlab.service.stimuli.column_names import (
    BASELINE_PATTERN,
    CONDITION_NAMES,
    NUMBERED_SENTENCE_PATTERN,
    TEXT_NAMES,
    WORD_NAMES,
    find_column,
    normalize_name,
    split_option,
    split_text_option,
)
from stimlab.service.stimuli.design import find_item_column
from stimlab.service.stimuli.grouping import ALL_ROWS, Grouping, group_rows
from stimlab.service.stimuli.table import Table

_MAX_SUGGESTED_COLUMNS = 12
_MEDIA_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".svg", ".wav", ".mp3", ".ogg", ".mp4")


@dataclass(frozen=True)
class TextSpec:
    """The columns from which one stimulus of each row is built."""

    columns: tuple[int, ...]
    columns_are_regions: bool = False  # whether each column is a region
    columns_are_sentences: bool = False  # whether each column ends a sentence
    condition: str = ""  # set if a row yields several stimuli
    target_column: int | None = None  # one of `columns`, or another with the target's words
    position_column: int | None = None  # the column that holds the target's word number


@dataclass(frozen=True)
class Layout:
    texts: list[TextSpec]
    baseline_columns: dict[str, int]  # keyed by measure name, such as similarity_subject
    item_columns: tuple[int, ...]
    condition_column: int | None
    grouping: Grouping | None  # set if each row holds one word
    prime_column: int | None

    @property
    def is_grouped(self) -> bool:
        return self.grouping is not None

    @property
    def group_columns(self) -> tuple[int, ...]:
        """The columns that identify a text, of which `group=all` has none."""
        return self.grouping.columns if self.grouping else ()

    @property
    def text_columns(self) -> list[int]:
        """The columns that are part of any stimulus."""
        return _get_text_columns(self.texts)

    @property
    def generated_column_names(self) -> list[str]:
        """The names of the generated columns that distinguish and pair the stimuli of one row."""
        if len(self.texts) == 1:
            return []
        return ["condition"] if self.item_columns else ["item", "condition"]


def find_layout(table: Table, options: JobOptions) -> Layout:
    """Resolve the column options, and infer the roles that `options` leaves unset."""
    group_columns = _resolve_group_columns(table, options)
    if options.text:
        texts = _parse_text_option(table, options.text)
    elif options.group:
        texts = [_infer_word_column(table, group_columns)]
    else:
        texts = [_infer_text(table)]
    if options.group and (len(texts) > 1 or len(texts[0].columns) > 1):
        raise _build_choice_error(
            table,
            "group= reads its words from one column, but text= names several",
            "text",
            _get_text_columns(texts),
        )
    _check_target_options(table, options)
    texts = _assign_target_columns(table, texts, options.target)
    texts = _assign_position_columns(table, texts, options)

    text_columns = set(_get_text_columns(texts))
    baseline_columns = _find_baseline_columns(table, text_columns)
    item_columns = _resolve_joined_columns(table, options.item, "item")
    grouping = None
    if options.group:
        order_column = _resolve_column(table, options.order, "order") if options.order else None
        grouping = group_rows(table, texts[0].columns[0], group_columns, item_columns, order_column)
    prime_columns = _find_columns_named(table, {"prime"}) if options.adapt else []
    return Layout(
        texts=texts,
        baseline_columns=baseline_columns,
        item_columns=item_columns or _infer_item_columns(table, texts),
        condition_column=next(iter(_find_columns_named(table, CONDITION_NAMES)), None),
        grouping=grouping,
        prime_column=next((column for column in prime_columns if column not in text_columns), None),
    )


def is_text_column(
    table: Table, column: int, min_word_count: int, min_filled_fraction: float = 0.5
) -> bool:
    """Return whether a sample of `column` holds text, as opposed to a few repeated labels.

    At least `min_filled_fraction` of the cells must be filled, with a median of at least
    `min_word_count` words.
    """
    key = normalize_name(table.columns[column])
    if key in CONDITION_NAMES or BASELINE_PATTERN.fullmatch(key):
        return False
    cells = table.sample_column(column)
    if _holds_file_names(table, column):
        return False
    has_many_values = len(set(cells)) > min(4, len(cells) / 4)
    if not has_many_values and not any(map(has_final_punctuation, cells)):
        return False
    word_counts = [estimate_word_count(cell) for cell in cells if cell.strip()]
    if len(word_counts) < min_filled_fraction * len(cells):
        return False
    return median(word_counts) >= min_word_count


def _get_text_columns(texts: list[TextSpec]) -> list[int]:
    return sorted({column for text in texts for column in text.columns})


def _find_columns_named(table: Table, keys: set[str]) -> list[int]:
    return [
        column for column, name in enumerate(table.original_header) if normalize_name(name) in keys
    ]


def _join_column_names(table: Table, columns: tuple[int, ...]) -> str:
    return "+".join(table.columns[column] for column in columns)


def _build_choice_error(
    table: Table, cause: str, option_name: str, columns: list[int]
) -> StimlabError:
    """Build an error that offers each of `columns` as the value of an option."""
    names = [table.columns[column] for column in columns[:_MAX_SUGGESTED_COLUMNS]]
    remedies = [Remedy({option_name: name}) for name in names]
    choices = join_remedies(remedies) or f"{option_name}=COLUMN"
    return table.source.build_error(f"{cause}. Choose one with {choices}.", remedies=remedies)


def _find_alphabetic_columns(table: Table) -> list[int]:
    return [
        column
        for column in range(len(table.columns))
        if any(map(estimate_word_count, table.sample_column(column)))
        and not _holds_file_names(table, column)
    ]


def _holds_file_names(table: Table, column: int) -> bool:
    cells = table.sample_column(column)
    return sum(cell.strip().lower().endswith(_MEDIA_SUFFIXES) for cell in cells) > len(cells) / 2


def _holds_questions(table: Table, column: int) -> bool:
    cells = [cell.strip() for cell in table.sample_column(column) if cell.strip()]
    return sum(cell.endswith(("?", "？")) for cell in cells) > len(cells) / 2


def _resolve_group_columns(table: Table, options: Reading) -> tuple[int, ...]:
    if options.order and not options.group:
        raise table.source.build_error(
            f"order={options.order} sorts the words of a file with a word in each row. Name the "
            f"column that says which text a word is in with group=COLUMN, or else {ALL_ROWS}."
        )
    if normalize_name(options.group) == ALL_ROWS and not _find_columns_named(table, {ALL_ROWS}):
        return ()
    return _resolve_joined_columns(table, options.group, "group")


def _infer_item_columns(table: Table, texts: list[TextSpec]) -> tuple[int, ...]:
    if len(texts) > 1:  # the row pairs its versions, unless a column has the generated one's name
        return tuple(_find_columns_named(table, {"item"})[:1])
    column = find_item_column(table.original_header, table.rows, texts[0].columns)
    return () if column is None else (column,)


def _check_target_options(table: Table, options: Reading) -> None:
    names = [
        name for name in ("target", "target_position", "target_word") if getattr(options, name)
    ]
    if len(names) > 1:
        remedies = [Remedy({other: "" for other in names if other != name}) for name in names]
        raise table.source.build_error(
            f"{' and '.join(names)} each specify the target. Keep one, and clear the rest: "
            f"{join_remedies(remedies)}",
            remedies=remedies,
        )


def _find_baseline_columns(table: Table, text_columns: set[int]) -> dict[str, int]:
    columns_by_measure: dict[str, int] = {}
    for column, name in enumerate(table.columns):
        match = BASELINE_PATTERN.fullmatch(normalize_name(name))
        if not match or column in text_columns:
            continue
        if not any(estimate_word_count(row[column]) for row in table.rows):
            continue
        suffix = match["number"] or match["label"]
        measure = f"similarity_{suffix}" if suffix else "similarity"
        if measure in columns_by_measure:
            first_name = table.columns[columns_by_measure[measure]]
            raise table.source.build_error(
                f'the baseline columns "{first_name}" and "{name}" would both produce the result '
                f"column {measure}. Rename one."
            )
        columns_by_measure[measure] = column
    return columns_by_measure


def _infer_text(table: Table) -> TextSpec:
    candidates = _find_text_candidates(table)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        cause = f"there is no text column among {format_list(table.columns, 12)}"
        raise _build_choice_error(table, cause, "text", _find_alphabetic_columns(table))
    names = [_join_column_names(table, text.columns) for text in candidates]
    remedies = [Remedy({"text": name}) for name in names[:_MAX_SUGGESTED_COLUMNS]]
    message = f"several columns could be the text. Choose one with {join_remedies(remedies)}"
    # Comprehension questions are no part of the stimuli, unless these are questions too.
    statements = [text for text in candidates if not _holds_questions(table, text.columns[0])]
    if len(statements) > 1:
        names = [_join_column_names(table, text.columns) for text in statements]
    if not any(_holds_labels(table, text.columns[0]) for text in candidates):
        stacked = Remedy({"text": ",".join(names)})
        joined = Remedy({"text": "+".join(names)})
        message += f", score each as a condition with {stacked}, or join them with {joined}"
        remedies += [stacked, joined]
    raise table.source.build_error(f"{message}.", remedies=remedies)


def _find_text_candidates(table: Table) -> list[TextSpec]:
    """Return the candidates of the first rule that has any: by name, then by content."""
    all_columns = range(len(table.columns))
    multiword_columns = [column for column in all_columns if is_text_column(table, column, 2)]
    alphabetic_columns = set(_find_alphabetic_columns(table))

    # A column named `stimulus` may hold labels, and one named `text` numbers, so their content
    # must be text. The name `sentence` needs less evidence.
    named_columns = set(_find_columns_named(table, TEXT_NAMES)).intersection(multiword_columns)
    for column in _find_columns_named(table, {"sentence"}):
        if column in alphabetic_columns or not multiword_columns:
            named_columns.add(column)
        if column in alphabetic_columns and _holds_labels(table, column):
            named_columns.update(multiword_columns)
    candidates = [TextSpec((column,)) for column in sorted(named_columns)]
    if sentence_columns := _find_numbered_sentence_columns(table):
        candidates.append(TextSpec(sentence_columns, columns_are_sentences=True))
    if candidates:
        return candidates

    context_columns = _find_columns_named(table, {"context"})
    target_columns = _find_columns_named(table, {"target"})
    if len(context_columns) == len(target_columns) == 1:
        return [
            TextSpec(
                (*context_columns, *target_columns),
                columns_are_regions=True,
                target_column=target_columns[0],
            )
        ]
    if multiword_columns:
        return [TextSpec((column,)) for column in multiword_columns]
    if len(table.columns) > 1:
        alphabetic_columns &= set(_find_columns_named(table, TEXT_NAMES | WORD_NAMES))
    return [TextSpec((column,)) for column in sorted(alphabetic_columns)]


def _holds_labels(table: Table, column: int) -> bool:
    """Return whether most cells of `column` are one word that is no sentence, such as `1a`."""
    cells = [cell for cell in table.sample_column(column) if cell.strip()]
    label_count = sum(
        estimate_word_count(cell) < 2 and not has_final_punctuation(cell) for cell in cells
    )
    return label_count > len(cells) / 2


def _find_numbered_sentence_columns(table: Table) -> tuple[int, ...]:
    """Return the columns `sent1`, `sent2`, ... in numeric order, or none if a number repeats."""
    columns_by_number = {}
    for column, name in enumerate(table.original_header):
        if match := NUMBERED_SENTENCE_PATTERN.fullmatch(normalize_name(name)):
            number = int(match[1])
            if number in columns_by_number:
                return ()
            columns_by_number[number] = column
    return tuple(columns_by_number[number] for number in sorted(columns_by_number))


def _infer_word_column(table: Table, group_columns: tuple[int, ...]) -> TextSpec:
    for keys in ({"word", "words"}, WORD_NAMES | TEXT_NAMES):
        candidates = set(_find_columns_named(table, keys)).difference(group_columns)
        if len(candidates) == 1:
            return TextSpec(tuple(candidates))
    columns = [column for column in _find_alphabetic_columns(table) if column not in group_columns]
    cause = "group= needs a column of words, and none could be identified"
    raise _build_choice_error(table, cause, "text", columns)


def _parse_text_option(table: Table, option_value: str) -> list[TextSpec]:
    """Parse a value such as `a+b,a+c`, where `+` joins columns and `,` separates conditions."""
    texts = []
    for names in split_text_option(table.columns, option_value):
        columns = tuple(_resolve_column(table, name, "text") for name in names)
        keys = (normalize_name(table.columns[column]) for column in columns)
        are_sentences = all(map(NUMBERED_SENTENCE_PATTERN.fullmatch, keys))
        texts.append(
            TextSpec(
                columns, columns_are_regions=len(columns) > 1, columns_are_sentences=are_sentences
            )
        )
    return texts if len(texts) == 1 else _assign_conditions(table, texts)


def _assign_conditions(table: Table, texts: list[TextSpec]) -> list[TextSpec]:
    """Name each text after its columns that not all texts share.

    If every text has exactly one such column, it is the target of a text with a shared beginning.
    """
    if len({text.columns for text in texts}) < len(texts):
        raise table.source.build_error("text= names the same columns twice. Remove the duplicate.")
    shared_columns = set.intersection(*(set(text.columns) for text in texts))
    distinctive_columns = [
        tuple(column for column in text.columns if column not in shared_columns) for text in texts
    ]
    if len(set(distinctive_columns)) < len(texts) or not all(distinctive_columns):
        distinctive_columns = [text.columns for text in texts]
    differ_in_one_column = all(len(columns) == 1 for columns in distinctive_columns)
    return [
        replace(
            text,
            condition=_join_column_names(table, columns),
            target_column=(
                columns[0] if differ_in_one_column and text.columns[0] in shared_columns else None
            ),
        )
        for text, columns in zip(texts, distinctive_columns, strict=True)
    ]


def _assign_target_columns(
    table: Table, texts: list[TextSpec], option_value: str
) -> list[TextSpec]:
    if not option_value:
        return [_infer_target_column(table, text) for text in texts]
    columns = _resolve_column_per_text(table, option_value, "target", len(texts))
    text_columns = _get_text_columns(texts)
    for text, column in zip(texts, columns, strict=True):
        if column in text_columns and column not in text.columns:
            raise table.source.build_error(
                f'the target column "{table.columns[column]}" is not part of {text.condition}. '
                "In target=, name one column for each text, in the order of text=."
            )
    return [
        replace(text, target_column=column) for text, column in zip(texts, columns, strict=True)
    ]


def _infer_target_column(table: Table, text: TextSpec) -> TextSpec:
    """Make a joined column named `target` the target of `text`."""
    if text.columns_are_regions:
        for column in _find_columns_named(table, {"target"}):
            if column in text.columns:
                return replace(text, target_column=column)
    return text


def _assign_position_columns(
    table: Table, texts: list[TextSpec], options: Reading
) -> list[TextSpec]:
    if not options.target_position:
        if options.position_base is not None:
            remedy = Remedy({"position_base": ""})
            raise table.source.build_error(
                f"position_base needs target_position=COLUMN. Set that, or clear it: {remedy}",
                remedies=[remedy],
            )
        return texts
    columns = _resolve_column_per_text(
        table, options.target_position, "target_position", len(texts)
    )
    for column in columns:
        name = table.columns[column]
        if options.position_base is None and ("0" in name or "zero" in name.lower()):
            remedies = [Remedy({"position_base": base}) for base in (0, 1)]
            raise table.source.build_error(
                f'the name of the column "{name}" suggests that it counts words from 0. '
                f"Set {join_remedies(remedies)}.",
                remedies=remedies,
            )
    return [
        replace(text, target_column=None, position_column=column)
        for text, column in zip(texts, columns, strict=True)
    ]


def _resolve_column_per_text(
    table: Table, option_value: str, option_name: str, text_count: int
) -> list[int]:
    """Return `text_count` columns, from one name for all texts or one name for each."""
    names = split_option(table.columns, option_value, ",")
    columns = [_resolve_column(table, name, option_name) for name in names]
    if len(columns) == 1:
        return columns * text_count
    if len(columns) != text_count:
        raise table.source.build_error(
            f"{option_name}= names {len(columns)} columns, but text= names {text_count}. "
            "Name one column, or one for each text."
        )
    return columns


def _resolve_joined_columns(table: Table, option_value: str, option_name: str) -> tuple[int, ...]:
    if not option_value:
        return ()
    names = split_option(table.columns, option_value, "+")
    return tuple(_resolve_column(table, name, option_name) for name in names)


def _resolve_column(table: Table, name: str, option_name: str) -> int:
    try:
        return find_column(table.columns, name, option_name)
    except StimlabError as error:
        raise table.source.build_error(error.message) from None
