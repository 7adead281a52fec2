"""Decode a text file, and name the damage that an earlier conversion left in it."""

import codecs
import io
import re
from collections.abc import Iterator

import chardet

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import Notice, format_list
from stimlab.service.stimuli.source import Source
from stimlab.service.stimuli.table import Table

_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1252 mac-roman".split()
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0e-\x19]")
_NEWLINE = re.compile(r"\r\n?|\n")
# U+FFFD, or the UTF-8 bytes of an accented letter or a curly quote read as cp1252 or Mac Roman.
_ENCODING_DAMAGE = re.compile(r"\ufffd|ï¿½|Ã[\xa0-\xbfŸœ–„‰]|â€|‚Ä[ôòúùìî]|(?<=[a-z])√[©®§∂º†°±≥ü]")


def decode_text(source: Source, data: bytes, encoding_option: str) -> tuple[str, str]:
    """Return the text and the canonical name of its encoding."""
    encoding = encoding_option or _detect_encoding(data)
    if not encoding:
        raise _build_binary_error(source, data, data.decode("latin-1"))
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
        text.encode()  # rejects the lone surrogates that some codecs produce
    except (LookupError, ValueError) as error:
        detected_encoding = _detect_encoding(data)
        remedies = []
        if detected_encoding and detected_encoding != encoding:
            remedies.append(Remedy({"encoding": _get_canonical_name(detected_encoding)}))
        alternative = f", or set {remedies[0]}" if remedies else ""
        raise source.build_error(
            f"the file cannot be read in the encoding {encoding}. Save it as UTF-8{alternative}.",
            remedies=remedies,
        ) from error
    if "\0" in text or text.startswith(("%PDF", "{\\rtf")):
        raise _build_binary_error(source, text.encode(), text)
    return text, _get_canonical_name(encoding)


def iter_lines(text: str) -> Iterator[str]:
    """Yield each line with its terminator, which is LF, CRLF or CR."""
    # StringIO would first copy the whole text, at four bytes per character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def normalize_newlines(text: str) -> str:
    return _NEWLINE.sub("\n", text) if "\r" in text else text


def diagnose_encoding_damage(table: Table, text_columns: list[int]) -> list[Notice]:
    texts = [row[column] for row in table.rows for column in text_columns]
    damaged_texts = {
        index: text
        for index, text in enumerate(texts)
        if not text.isascii() and _ENCODING_DAMAGE.search(text)
    }
    words = (word for text in damaged_texts.values() for word in text.split(" "))
    examples = format_list({word: None for word in words if _ENCODING_DAMAGE.search(word)}, 3)
    return Notice.from_rows(
        "encoding_damage",
        (index // len(text_columns) + 1 for index in damaged_texts),
        f"encoding damage in {examples}. A program read the file in the wrong encoding and saved "
        "it, so these are not the intended words. Retype them, or export the original as UTF-8.",
    )


def _detect_encoding(data: bytes) -> str | None:
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]


def _get_canonical_name(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return "utf-8" if name == "ascii" else name


def _build_binary_error(source: Source, data: bytes, text: str) -> StimlabError:
    """Locate the NUL byte of a file that is otherwise text. `text` is decoded from `data`."""
    if "\0" not in text or _CONTROL_BYTE.search(data) or text.startswith("%PDF"):
        return source.build_error("the file is not text or a workbook. Save it as CSV or XLSX.")
    line_number = normalize_newlines(text[: text.index("\0")]).count("\n") + 1
    return source.build_error(
        "the line contains a NUL byte (0x00), which text cannot have. "
        "Delete it, or export the file again as UTF-8.",
        line_number,
    )
