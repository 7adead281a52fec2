"""Read CoNLL-U: one row per sentence, with a column for each of its `# key = value` comments."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

lazy from conllu.exceptions import ParseException
lazy from conllu.parser import parse_comment_line, parse_id_value

from stimlab.service.stimuli.readers.decoding import iter_lines
from stimlab.service.stimuli.readers.records import Record, build_grid
from stimlab.service.stimuli.source import Grid, Source

_FIELD_COUNT = 10
# Comments, and then the first token: ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD and three more.
_FIRST_TOKEN = re.compile(
    r"(?:#.*\n|[ \t]*\n)*+1(?:-\d+)?\t[^\t\n ]+\t[^\t\n]+\t[^\t\n ]+\t[^\t\n]+"
    r"\t(?:_|[^\t\n=]*=[^\t\n]*)\t(?:\d+|_)(?:\t[^\t\n]+){3}$",
    re.MULTILINE,
)


def is_conllu(sample: str) -> bool:
    return _FIRST_TOKEN.match(sample) is not None


def read_conllu(source: Source, text: str, max_rows: int) -> Grid:
    grid = build_grid(source, _iter_records(source, text), max_rows)
    return replace(grid, default_options={"text": "sentence", "marks": "none"})


def _iter_records(source: Source, text: str) -> Iterator[Record]:
    numbered_lines = enumerate(map(str.strip, iter_lines(text)), 1)
    for _, block in groupby(numbered_lines, key=lambda numbered_line: bool(numbered_line[1])):
        metadata: dict[str, str] = {}
        token_lines = []
        for line_number, line in block:
            if line.startswith("#"):
                metadata |= {key: value or "" for key, value in parse_comment_line(line)}
            elif line:
                token_lines.append((line_number, line))
        if token_lines:
            token_text = _join_tokens(source, token_lines)
            sentence = metadata.pop("text", "") or token_text
            yield token_lines[0][0], metadata | {"sentence": sentence}


def _join_tokens(source: Source, token_lines: list[tuple[int, str]]) -> str:
    """Return the surface text, which has a multiword token (`du`) instead of its parts."""
    pieces = []
    word_count = 0
    last_covered_id = 0  # the last word of the latest multiword token
    for line_number, line in token_lines:
        fields = line.split("\t")
        try:
            token_id = parse_id_value(fields[0]) if len(fields) == _FIELD_COUNT else None
        except ParseException, ValueError:
            token_id = None
        match token_id:
            case (_, ".", _):  # an empty node
                continue
            case (_, "-", int(last_id)):
                last_covered_id = last_id
            case int() if token_id == word_count + 1:
                word_count += 1
                if word_count <= last_covered_id:
                    continue
            case _:
                raise source.build_error(
                    f"CoNLL-U requires {_FIELD_COUNT} tab-separated fields with the ID "
                    f"{word_count + 1} here, or a blank line before a new sentence. Correct it.",
                    line_number,
                )
        has_space = "SpaceAfter=No" not in fields[-1].split("|")
        pieces += [fields[1], " " if has_space else ""]
    return "".join(pieces).strip()
