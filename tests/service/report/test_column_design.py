"""Finding a file's items and factors from its columns."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimlab.service.stimuli.design import DesignTable, find_design, find_item_column

CELLS = list(product(["transitive", "intransitive"], ["absent", "present"]))


def make_table(**columns):
    """Return a table with these columns, followed by a sentence that is unique unless given."""
    row_count = len(next(iter(columns.values())))
    sentences = columns.pop("sentence", [f"Text {index}." for index in range(row_count)])
    rows = [list(map(str, row)) for row in zip(*columns.values(), sentences, strict=True)]
    names = [*columns, "sentence"]
    return DesignTable(names, rows, range(1, row_count + 1), sentences, [len(columns)])


def make_crossed_columns(item_count=8):
    return {
        "item": [item for item in range(item_count) for _ in CELLS],
        "verb": [verb for verb, _ in CELLS] * item_count,
        "comma": [comma for _, comma in CELLS] * item_count,
    }


def find_factor_names(table, *arguments):
    return table.get_names(find_design(table, *arguments).factor_columns)


def list_remedies(design):
    assert all(str(remedy) in design.description for remedy in design.remedies)
    return list(map(str, design.remedies))


@pytest.mark.parametrize(
    "name", ["item_id", "ItemNumber", "item_set", "SentenceFrame", "Item No.", "TokenSet", "set_id"]
)
def test_usual_item_name_pairs_stimuli(name):
    design = find_design(make_table(**{name: "1122"}, plausibility=["high", "low"] * 2))
    assert design.description == (
        f'The conditions are given by "plausibility" (high, low). "{name}" pairs the stimuli, '
        "in 2 items."
    )


@pytest.mark.parametrize("name", ["id", "item_type", "sentence_id", "frame", "item_order"])
def test_other_name_is_not_an_item_column(name):
    assert find_item_column([name], [["1"], ["1"]]) is None


def test_item_column_with_repeated_values_is_preferred():
    assert find_item_column(["item", "item_set"], [["1a", "1"], ["1b", "1"]]) == 1
    assert find_item_column(["item_set", "item"], [["1", "1"], ["1", "1"]]) == 1


@given(st.permutations(range(32)), st.integers(0, 2))
def test_crossed_factors_are_found_in_any_row_order_and_with_missing_rows(order, missing_count):
    columns = make_crossed_columns() | {
        "list": [(index + index // 4) % 4 for index in range(32)],
        "answer": ["yes", "no"] * 16,
        "code": [1, 2, 3, 4] * 8,
        "rating": [index % 7 for index in range(32)],
    }
    indices = order[missing_count:]
    table = make_table(**{name: [cells[i] for i in indices] for name, cells in columns.items()})
    assert find_factor_names(table) == ["verb", "comma"]


def test_fillers_do_not_hide_factors():
    columns = make_crossed_columns()
    columns["item"] += range(100, 140)
    columns["verb"] += ["filler"] * 40
    columns["comma"] += [""] * 40
    assert find_factor_names(make_table(**columns)) == ["verb", "comma"]


def test_crossed_column_is_added_to_condition_only_by_default():
    table = make_table(**make_crossed_columns())
    assert find_factor_names(table, [0], [2]) == ["verb", "comma"]
    design = find_design(table, [0], [2], can_add_factors=False)
    assert not design.is_consistent
    assert design.description.startswith("Rows 1 and 3 are both item 0 in absent.")
    assert list_remedies(design) == ["factors=verb,comma", "item=item+verb"]


def test_condition_column_is_kept_and_its_factors_are_suggested():
    design = find_design(make_table(**make_crossed_columns(), condition="abcd" * 8), [0], [3])
    assert design.factor_columns == [3]
    assert list_remedies(design) == ["factors=verb,comma"]


def test_two_different_sets_of_crossed_columns_are_offered_but_not_chosen():
    design = find_design(make_table(item="112233", voice="ababab", side="lrrllr"))
    assert design.factor_columns == []
    assert list_remedies(design) == ["factors=voice", "factors=side"]


def test_one_repeated_item_label_does_not_make_a_factor():
    table = make_table(item=[0, *range(19)], animacy=["animate", "inanimate"] * 10)
    assert find_factor_names(table) == []


def test_numbers_that_vary_by_item_are_not_conditions():
    design = find_design(make_table(item="112233", cloze=[0.9, 0.1, 0.8, 0.2, 0.7, 0.3]))
    assert (design.factor_columns, design.remedies, design.is_consistent) == ([], [], True)
    assert "nothing is compared" in design.description


@pytest.mark.parametrize(
    ("columns", "factors", "expected"),
    [
        ({"kind": "abab"}, [], "nothing pairs the stimuli. To compare groups of stimuli, set fac"),
        ({"kind": "abab"}, [0], "Nothing pairs the stimuli: no item column."),
        ({"kind": "abab", "item": "1234"}, [0], 'no value of "item" is in two conditions.'),
    ],
)
def test_description_says_that_nothing_pairs_stimuli(columns, factors, expected):
    assert expected in find_design(make_table(**columns), [], factors).description
