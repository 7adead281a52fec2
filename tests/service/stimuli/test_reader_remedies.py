"""Each option that the reader suggests, when applied, reads the file as its author intended."""

import io

import pytest
import xlsxwriter

from stimlab.errors import StimlabError

TABLE = "item,sentence\n1,The café closed.\n"
TWO_ARRAYS = 'var a = [{sentence: "The café closed."}], b = [{text: "It fell.", n: 1}];'


def build_workbook():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        for name, text in {"Items": "The café closed.", "My fillers": "It fell."}.items():
            workbook.add_worksheet(name).write_column(0, 0, ["sentence", text])
    return buffer.getvalue()


ONE_TEXT = [["The café closed."]]
TWO_TEXTS = [["The café closed."], ["It fell."]]
ERROR_CASES = {
    "encoding": (TABLE.encode("utf-16"), {"encoding": "utf-8"}, ONE_TEXT),
    "unknown_encoding": (TABLE, {"encoding": "klingon"}, ONE_TEXT),
    "not_a_workbook": (TABLE, {"sheet": "Items"}, ONE_TEXT),
    "several_sheets": (build_workbook(), {}, TWO_TEXTS),
    "missing_sheet": (build_workbook(), {"sheet": "Practice"}, TWO_TEXTS),
    "several_arrays": (TWO_ARRAYS, {}, TWO_TEXTS),
    "empty_text": ("sentence,draft\n,The café closed.\n", {"text": "sentence"}, ONE_TEXT),
    "spillover": (TABLE, {"spillover": 1}, ONE_TEXT),
    "ibex_option": ('var items = [["a", "Question", {q: "The café closed."}]]', {}, ONE_TEXT),
}


@pytest.mark.parametrize(("content", "options", "expected"), ERROR_CASES.values(), ids=ERROR_CASES)
def test_remedies_of_an_error(read, read_texts, content, options, expected):
    with pytest.raises(StimlabError) as exception_info:
        read(content, **options)
    error = exception_info.value
    assert all(str(remedy) in error.message for remedy in error.remedies)
    texts = [read_texts(content, **options | remedy.options) for remedy in error.remedies]
    assert texts == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Run\nThe boy ran.\nThe girl sat.\n", ["Run", "The boy ran.", "The girl sat."]),
        (
            "a\tWhat did they all read?\nb\tThe boy ran.\nc\tIt fell.\n",
            ["The boy ran.", "It fell."],
        ),
    ],
)
def test_remedy_of_a_header_warning(read_notices, read_texts, content, expected):
    notice = read_notices(content)["header"]
    (remedy,) = notice.remedies
    assert str(remedy) in notice.message
    assert read_texts(content, **remedy.options) == expected
