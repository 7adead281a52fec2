"""Read a Linger item file: `# experiment item condition`, lines of text, and questions."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from stimlab.service.options import MarksOption, Reading
from stimlab.service.stimuli.readers.decoding import iter_lines
from stimlab.service.stimuli.readers.records import (
    build_grid,
    format_underscore_chunks,
    replace_joining_underscores,
)
from stimlab.service.stimuli.source import Grid, Source

_HEADER = re.compile(r"#\s+(\S+)\s+(\S+)\s+(\S+)")
_YES_NO_QUESTION = re.compile(r"\?.*\s[YN]")
_QUESTION_MARKS = ("?", "!", "*")  # yes or no, multiple choice, and fill in the blank
_TAGGED_WORD = re.compile(r"(?<![^\s|])([^\s|@]*)@([^\s|]*)")
_SPLIT_MARK = re.compile(r"(?<=(\S))\|(?=(\S))")
_UNCROSSED_EXPERIMENTS = {"filler", "practice"}  # Linger ignores their condition names
_MAX_LINES_PER_HEADER = 4  # on average. Headings in a list of sentences are rarer


@dataclass(slots=True)
class _Item:
    line_number: int
    experiment: str
    name: str
    condition: str
    lines: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)


def is_linger(file_name: str, sample: str) -> bool:
    """Distinguish item headers from comments of three words, by the file's name or content."""
    lines = [line for line in map(str.strip, sample.split("\n")) if line and line[0] != "%"]
    headers = [header for line in lines if (header := _HEADER.fullmatch(line))]
    if headers and (file_name == "items" or any(map(_YES_NO_QUESTION.fullmatch, lines))):
        return True
    numbered_count = sum(any(map(str.isdigit, header[2])) for header in headers)
    text_count = sum(not line.startswith(("#", *_QUESTION_MARKS)) for line in lines)
    return numbered_count > 1 and 0.5 <= text_count / numbered_count <= _MAX_LINES_PER_HEADER


def read_linger(source: Source, text: str, options: Reading, max_rows: int) -> Grid:
    items = list(islice(_iter_items(source, text), max_rows + 1))
    experiments = {item.experiment for item in items} - _UNCROSSED_EXPERIMENTS
    records = (
        (item.line_number, _build_cells(item, len(experiments) > 1, options.marks))
        for item in items
    )
    return build_grid(source, records, max_rows)


def _iter_items(source: Source, text: str) -> Iterator[_Item]:
    item = None
    for line_number, line in enumerate(map(str.strip, iter_lines(text)), 1):
        if not line or line.startswith("%"):
            continue
        if header := _HEADER.fullmatch(line):
            if item:
                yield item
            item = _Item(line_number, header[1], header[2], header[3])
        elif item is None or line.startswith("#"):
            raise source.build_error(
                'a Linger item must start with the header "# experiment item condition". '
                "Correct the line, or start it with % if it is a comment.",
                line_number,
            )
        elif line.startswith(_QUESTION_MARKS):
            item.questions.append(line)
        else:
            item.lines.append(line.removeprefix("\\"))
    if item:
        yield item


def _build_cells(item: _Item, has_several_experiments: bool, marks: MarksOption) -> dict[str, str]:
    """Item and condition names are unique only within an experiment, which prefixes them."""
    is_crossed = item.experiment not in _UNCROSSED_EXPERIMENTS
    prefix = f"{item.experiment}:" if has_several_experiments or not is_crossed else ""
    text = " ".join(item.lines)
    sentence = _SPLIT_MARK.sub(_replace_split_mark, _TAGGED_WORD.sub(r"\1", text))
    cells = {
        "experiment": item.experiment,
        "item": prefix + item.name,
        "condition": prefix + item.condition if is_crossed else item.experiment,
        "sentence": format_underscore_chunks(sentence, marks),
    }
    if item.questions:
        cells["question"] = " ".join(item.questions)
    words_by_tag: dict[str, list[str]] = {}
    for word, tag in _TAGGED_WORD.findall(text):
        if tag:
            words_by_tag.setdefault(tag, []).append(replace_joining_underscores(word))
    return cells | {f"tag_{tag}": " ".join(words) for tag, words in words_by_tag.items()}


def _replace_split_mark(match: re.Match[str]) -> str:
    """Linger shows no space at a bar. It separates words only in a script that has no spaces."""
    is_unspaced_script = any(unicodedata.east_asian_width(side) in "WF" for side in match.groups())
    return "|" if is_unspaced_script else ""
