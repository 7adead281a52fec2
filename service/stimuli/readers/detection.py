"""Detect the format of a text file from its content, and call that format's reader."""

from dataclasses import replace

from stimlab.service.options import Reading
from stimlab.service.settings import Settings
from stimlab.service.stimuli.readers.conllu import is_conllu, read_conllu
from stimlab.service.stimuli.readers.decoding import decode_text, normalize_newlines
from stimlab.service.stimuli.readers.experiment_builder import is_data_source, read_data_source
from stimlab.service.stimuli.readers.javascript import is_javascript, read_javascript
from stimlab.service.stimuli.readers.json_records import is_json, read_json_records, strip_preamble
from stimlab.service.stimuli.readers.linger import is_linger, read_linger
from stimlab.service.stimuli.readers.syntaxgym import is_suite, read_suite
from stimlab.service.stimuli.readers.text import read_delimited_text
from stimlab.service.stimuli.source import MAX_WORD_LENGTH, Grid, Source

_SAMPLE_CHARACTERS = 100_000
_DEFAULT_MAX_LINE_LENGTH = 2_000_000  # a large `max_words` raises it


def read_text_file(
    source: Source, data: bytes, options: Reading, max_rows: int, settings: Settings
) -> list[Grid]:
    """Return one grid per table in `data`. Each stops after `max_rows + 1` non-blank rows."""
    text, encoding = decode_text(source, data, options.encoding)
    source = replace(source, encoding=encoding)
    if is_suite(text):
        return [read_suite(source, text)]
    # An explicit delimiter declares the file to be delimited text.
    sample = normalize_newlines(text[:_SAMPLE_CHARACTERS]) if options.delimiter == "auto" else ""
    if is_json(sample):
        source = replace(source, format="json")
        text = strip_preamble(normalize_newlines(text))
        if grid := read_json_records(source, text, options, max_rows):
            return [grid]
        return read_javascript(source, text, options, max_rows, settings.max_file_bytes)
    if sample and is_javascript(source.name, sample):
        source = replace(source, format="javascript")
        text = normalize_newlines(text)
        return read_javascript(source, text, options, max_rows, settings.max_file_bytes)

    max_line_length = max(_DEFAULT_MAX_LINE_LENGTH, MAX_WORD_LENGTH * settings.max_words)
    _check_line_lengths(source, text, max_line_length)
    if is_conllu(sample):
        return [read_conllu(replace(source, format="conllu"), text, max_rows)]
    if is_linger(source.name, sample):
        return [read_linger(replace(source, format="linger"), text, options, max_rows)]
    if is_data_source(source.name, sample):
        return [read_data_source(replace(source, format="experiment_builder"), text, max_rows)]
    return [read_delimited_text(source, text, options.delimiter, max_rows)]


def _check_line_lengths(source: Source, text: str, max_length: int) -> None:
    """Require a newline in every window of `max_length + 1` characters, without splitting."""
    start = 0
    while len(text) - start > max_length:
        window_end = start + max_length + 1
        newline_index = max(text.rfind(newline, start, window_end) for newline in "\r\n")
        if newline_index < 0:
            raise source.build_size_error(
                f"a line has more than {max_length:,} characters", "MAX_WORDS"
            )
        start = newline_index + 1
