"""Each warning lists exactly the affected rows, numbered from 1 below the header."""

import pytest


@pytest.mark.parametrize(
    ("code", "content", "options", "expected_rows"),
    [
        ("empty_part", "a,b\nThe boy,ran.\nThe girl,\nThe dog,sat.\n", {"text": "a+b"}, [2]),
        ("empty_text", "item,sentence\n1,The boy ran.\n2,\n3,The dog sat.\n", {}, [2]),
        ("empty_text", "story,word\n1,The\n1,boy\n1,\n1,ran.\n", {"group": "story"}, [3]),
        ("empty_baseline", "sentence,baseline\nThe boy ran.,a boy\nThe dog sat.,\n", {}, [2]),
        ("empty_prime", "sentence,prime\nThe boy ran.,\nIt sat.,It ran.\n", {"adapt": True}, [1]),
        ("no_target", "sentence\nThe *boy* ran.\nIt sat.\n*The* dog *ate*.\n", {}, [2, 3]),
        ("duplicates", "sentence\nThe *boy* ran.\nThe boy *ran.*\nThe *boy* ran.\n", {}, [1, 3]),
        (
            "similar_conditions",
            "condition,sentence\nHigh,The boy ran.\nhigh,It sat.\nlow,It ate.\nhigh,It fell.\n",
            {},
            [1],
        ),
    ],
)
def test_warning_lists_the_affected_rows(read_notices, code, content, options, expected_rows):
    assert read_notices(content, **options)[code].rows == expected_rows
