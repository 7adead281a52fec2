"""Extract the items of Ibex, its Maze controller, and PCIbex from a parsed script.

An Ibex item is `[label, controller, options, controller, options, ...]`, and its label is
`type` or `[type, group]`. A PCIbex item is `newTrial(label, newController(controller, options))`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from stimlab.errors import Remedy
from stimlab.service.notices import Notice, format_list
from stimlab.service.options import MarksOption, Reading
from stimlab.service.stimuli.readers.javascript_syntax import (
    Expression,
    Value,
    get_expression,
    iter_expressions,
)
from stimlab.service.stimuli.readers.records import (
    build_grid,
    format_underscore_chunks,
    is_sentence,
    join_chunks,
    replace_joining_underscores,
)
from stimlab.service.stimuli.source import Grid, Source

_TRIAL_FUNCTIONS = {"newTrial", "PennController"}
_COLUMN_NAMES = {"s": "sentence", "q": "question", "html": "message"}  # by controller option
# Maze distractors, and text that belongs to the interface.
_IGNORED_OPTION = re.compile(r"as?|instructions|hasCorrect|mode|display|.*(?:Message|Comment|mess)")
_STOPPING_MARK = re.compile(r"(?<!\S)@")  # DashedSentence ends after the word that has it
_FIXATION = re.compile(r"(?:<[^<>]*>|\W)*+")  # such as + or ***
_CONTROLLER_NAME = re.compile(r"[A-Z_]\w*")


@dataclass(frozen=True, slots=True)
class IbexItem:
    line: int
    labels: dict[str, str]  # the cells `item` and `condition`
    texts: dict[str, list[str]]  # by column name, with one text for each controller


def find_items(root: Expression, marks: MarksOption) -> list[IbexItem]:
    items = []
    nested_trial_ids: set[int] = set()
    for expression in iter_expressions(root):
        is_trial = expression.kind == "call" and expression.name in _TRIAL_FUNCTIONS
        if id(expression) in nested_trial_ids or not (is_trial or is_item_array(expression)):
            continue
        contents = list(iter_expressions(expression))
        nested_trial_ids.update(map(id, contents))
        option_objects = [] if is_trial else expression.values[2::2]
        for call in contents:
            if call.kind == "call" and call.name == "newController":
                option_objects += call.values[-1:]
        texts = defaultdict[str, list[str]](list)
        for name, text in _iter_texts(option_objects, marks):
            if name == "message" and "sentence" in texts:
                continue  # feedback, which cannot be the sentence's context
            if texts[name][-1:] != [text]:  # a judgement may display the sentence again
                texts[name].append(text)
        label = expression.values[0] if expression.values else None
        items.append(IbexItem(expression.line, _parse_label(label), dict(texts)))
    return items


def build_ibex_grid(
    source: Source, items: list[IbexItem], options: Reading, max_rows: int
) -> Grid | None:
    """Return the items that have a sentence, or a column that `options.text` names."""
    names = {name for item in items for name in item.texts}
    requested_names = names.intersection(re.split("[+,]", options.text))
    required_names = {"sentence"} if "sentence" in requested_names else requested_names
    required_names = required_names or {"sentence"}
    scored_items = [item for item in items if not required_names.isdisjoint(item.texts)]
    if not scored_items:
        return None
    is_discourse = any(len(item.texts.get("sentence", ())) > 1 for item in scored_items)
    blank_cells = {"item": ""} if any("item" in item.labels for item in scored_items) else {}
    records = ((item.line, blank_cells | _build_cells(item, is_discourse)) for item in scored_items)
    grid = build_grid(replace(source, format="ibex"), records, max_rows)

    skipped_items = [item for item in items if item.texts and required_names.isdisjoint(item.texts)]
    if skipped_items:
        labels = dict.fromkeys(item.labels["condition"] or "no label" for item in skipped_items)
        message = (
            f"Not scored, for lack of a sentence (the option s): {len(skipped_items):,} of the "
            f"script's items, labelled {format_list(labels, 10)}."
        )
        grid.notices.append(Notice(code="skipped_items", message=message))
    if not options.text:
        grid.notices.extend(_diagnose_contexts(grid.header or []))
    return grid


def _diagnose_contexts(header: list[str]) -> Iterator[Notice]:
    """Report how the items that display more than one text are read."""
    sentence_names = [name for name in header if re.fullmatch(r"sentence|sent\d+", name)]
    if len(sentence_names) > 1:
        remedy = Remedy({"text": sentence_names[0]})
        message = (
            "Where an item displays several sentences, they are read as one discourse. "
            f"To score only the first, set {remedy}."
        )
        yield Notice(code="several_sentences", message=message, remedies=[remedy])
    if "message" in header:
        remedy = Remedy({"text": "+".join(["message", *sentence_names])})
        message = (
            "Some items display a message with their sentence, and it is not scored. "
            f"If it is the sentence's context, set {remedy}."
        )
        yield Notice(code="item_messages", message=message, remedies=[remedy])


def find_computed_lines(root: Expression) -> list[int]:
    """Return the lines at which the option `s` has a value that only execution would give."""
    return [
        expression.line
        for expression in iter_expressions(root)
        if "s" in expression.keys and _format_text(expression.properties["s"], "none") is None
    ]


def is_item_array(expression: Expression) -> bool:
    """A controller is a name or a variable. In `defaults`, it is first instead of second."""
    values = expression.values
    if expression.kind != "array" or len(values) < 3 or get_expression(values[0], "object"):
        return False
    if isinstance(values[1], str):
        return bool(_CONTROLLER_NAME.fullmatch(values[1])) and isinstance(values[2], Expression)
    return bool(get_expression(values[1], "code") and get_expression(values[2], "object"))


def _parse_label(label: Value) -> dict[str, str]:
    group = None
    if (pair := get_expression(label, "array")) and len(pair.values) == 2:
        label, group = pair.values
        if (dependent_group := get_expression(group, "array")) and dependent_group.values:
            group = dependent_group.values[0]
    elif pair and pair.values:
        label = pair.values[0]
    cells = {"item": group} if isinstance(group, str) else {}
    return cells | {"condition": label if isinstance(label, str) else ""}


def _iter_texts(option_objects: list[Value], marks: MarksOption) -> Iterator[tuple[str, str]]:
    for value in option_objects:
        options = get_expression(value, "object")
        for key, option in options.properties.items() if options else ():
            if key != "s" and (get_expression(option, "array") or _IGNORED_OPTION.fullmatch(key)):
                continue
            text = _format_text(option, marks if key == "s" else "none")
            if text and (is_sentence(text) or (key == "s" and not _FIXATION.fullmatch(text))):
                yield _COLUMN_NAMES.get(key, key), text


def _format_text(value: Value, marks: MarksOption) -> str | None:
    """Format a string, an array of chunks, or `{html: string}`. Return None for other code."""
    if not isinstance(value, Expression):
        text = value if isinstance(value, str) else ""
        if "<" in text:  # the underscores may be in an HTML attribute
            return text
        return format_underscore_chunks(_STOPPING_MARK.sub("", text), marks)
    if "html" in value.keys:
        return _format_text(value.properties["html"], marks)
    chunks = [chunk for chunk in value.values if isinstance(chunk, str)]
    if value.kind != "array" or len(chunks) < len(value.values):
        return None
    return join_chunks(
        (replace_joining_underscores(chunk.removeprefix("@")) for chunk in chunks), marks
    )


def _build_cells(item: IbexItem, is_discourse: bool) -> dict[str, str]:
    cells = dict(item.labels)
    for name, texts in item.texts.items():
        if name == "sentence" and is_discourse:
            cells |= {f"sent{number}": text for number, text in enumerate(texts, 1)}
        else:
            cells[name] = " ".join(texts)
    return cells
