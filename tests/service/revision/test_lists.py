from collections import Counter
from itertools import groupby, pairwise, permutations, product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from stimlab.errors import StimlabError, TooLargeError
from stimlab.service.revision.trial_order import OrderConstraints, check_constraints, sample_order
from tests.service.revision.materials import encode_rows, make_fillers, make_item_rows, make_items


def satisfies_constraints(conditions, max_run, min_gap, leading_fillers):
    positions = [index for index, condition in enumerate(conditions) if condition]
    return (
        positions[0] >= leading_fillers
        and all(second - first > min_gap for first, second in pairwise(positions))
        and all(len(list(run)) <= max_run for condition, run in groupby(conditions) if condition)
    )


def list_valid_orders(conditions, constraints):
    return {
        order
        for order in set(permutations(conditions))
        if satisfies_constraints(order, *constraints)
    }


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    item_count=st.integers(2, 25),
    condition_count=st.integers(2, 6),
    filler_count=st.integers(0, 60),
    constraints=st.fixed_dictionaries(
        {
            "max_run": st.integers(1, 3),
            "min_gap": st.integers(0, 2),
            "leading_fillers": st.integers(0, 3),
        }
    ),
    seed=st.integers(0, 1000),
)
def test_lists_are_balanced_and_ordered(
    build_lists, item_count, condition_count, filler_count, constraints, seed
):
    conditions = "abcdef"[:condition_count]
    filler_count += constraints["min_gap"] * (item_count - 1) + constraints["leading_fillers"]
    fillers = make_fillers(filler_count) if filler_count else None
    lists, warnings = build_lists(
        make_items(item_count, conditions), fillers, seed=seed, **constraints
    )

    items = [str(item) for item in range(1, item_count + 1)]
    versions = Counter()
    assert len(lists) == condition_count
    for trials in lists:
        experimental = [trial for trial in trials if not trial["is_filler"]]
        assert sorted(trial["item"] for trial in experimental) == sorted(items)
        for trial in experimental:
            assert trial["sentence"] == f"Item {trial['item']} is {trial['condition']} here."
        versions.update((trial["item"], trial["condition"]) for trial in experimental)
        counts = [sum(trial["condition"] == name for trial in trials) for name in conditions]
        assert max(counts) - min(counts) == bool(item_count % condition_count)
        assert len({trial["sentence"] for trial in trials}) == len(trials)
        assert [trial["trial_number"] for trial in trials] == [
            *range(1, item_count + filler_count + 1)
        ]
        sequence = [None if trial["is_filler"] else trial["condition"] for trial in trials]
        assert satisfies_constraints(sequence, **constraints)
    assert versions == Counter(product(items, conditions))
    assert ("uneven_conditions" in warnings) == bool(item_count % condition_count)


@settings(max_examples=250, deadline=None, derandomize=True)
@given(
    conditions=st.lists(st.sampled_from(["a", "a", "b", None]), min_size=1, max_size=7).filter(any),
    constraints=st.builds(
        OrderConstraints, st.integers(1, 3), st.integers(0, 2), st.integers(0, 2)
    ),
    seed=st.integers(0, 1000),
)
def test_constraints_are_refused_only_if_no_order_exists(conditions, constraints, seed):
    valid_orders = list_valid_orders(conditions, constraints)
    while not valid_orders:  # each remedy must lead towards an order
        with pytest.raises(StimlabError) as error:
            check_constraints([conditions], constraints)
        relaxed = constraints._replace(**error.value.remedies[0].options)
        assert relaxed != constraints
        constraints = relaxed
        valid_orders = list_valid_orders(conditions, constraints)
    check_constraints([conditions], constraints)
    order = sample_order(conditions, constraints, Random(seed))
    assert sorted(order) == list(range(len(conditions)))
    assert tuple(conditions[index] for index in order) in valid_orders


@pytest.mark.parametrize(
    ("conditions", "constraints"),
    [([*"aaaabb", None], (2, 0, 0)), ([*"aab", *[None] * 4], (1, 1, 1))],
)
def test_valid_orders_are_equally_likely(conditions, constraints):
    constraints = OrderConstraints(*constraints)
    random = Random(0)
    orders = (sample_order(conditions, constraints, random) for _ in range(2500))
    counts = Counter(tuple(conditions[index] for index in order) for order in orders)
    assert counts.keys() == list_valid_orders(conditions, constraints)
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_seed_changes_the_order_but_not_the_versions(build_lists):
    first, same, other = (build_lists(make_items(12, "ab"), seed=seed)[0] for seed in (1, 1, 2))
    sentences = [[trial["sentence"] for trial in lists[0]] for lists in (first, other)]
    assert first == same
    assert sentences[0] != sentences[1]
    assert sorted(sentences[0]) == sorted(sentences[1])
    assert [trial["item"] for trial in first[0]] != [trial["item"] for trial in first[1]]


def test_wide_file_keeps_its_other_columns_and_its_marks(build_lists):
    content = (
        "context,usual,odd,question\nShe drank the,tea.,hot sand.,Did she?\nHe ran,home.,up.,\n"
    )
    lists, _ = build_lists(content, reading={"text": "context+usual,context+odd"})
    trial = next(trial for trial in lists[1] if trial["item"] == "1")
    del trial["trial_number"]
    assert trial == {
        "list_number": 2,
        "item": "1",
        "condition": "odd",
        "is_filler": 0,
        "sentence": "She drank the hot sand.",
        "target": "hot sand.",
        "target_position": 4,
        "marked_sentence": "She drank the|hot sand.",
        "question": "Did she?",
    }


def test_factors_are_found_as_in_the_report(build_lists):
    rows = [
        [item, verb, comma, f"Text {item} {verb} {comma}."]
        for item, verb, comma in product(range(4), ["hunt", "sleep"], ["yes", "no"])
    ]
    lists, _ = build_lists(encode_rows([["item", "verb", "comma", "sentence"], *rows]))
    assert len(lists) == 4
    for trials in lists:
        assert len({(trial["verb"], trial["comma"]) for trial in trials}) == 4
        assert all(trial["condition"] == f"{trial['verb']}:{trial['comma']}" for trial in trials)


def test_file_with_a_word_in_each_row(build_lists):
    rows = [
        [item, condition, word, index]
        for item, condition in product("12", "ab")
        for index, word in enumerate(["Text", item, f"{condition}."])
    ]
    content = encode_rows([["item", "condition", "word", "rt"], *rows])
    lists, _ = build_lists(content, reading={"group": "item+condition", "text": "word"})
    assert {trial["sentence"] for trial in lists[0]} == {"Text 1 a.", "Text 2 b."}
    assert "rt" not in lists[0][0]


def test_fillers_in_the_stimulus_file_are_in_every_list(build_lists):
    extra_rows = [["90", "easy", "An easy one."], ["91", "", "One without a condition."]]
    lists, warnings = build_lists(make_items(4, "ab", extra_rows))
    for trials in lists:
        fillers = {(trial["item"], trial["condition"]) for trial in trials if trial["is_filler"]}
        assert fillers == {("90", "easy"), ("91", "filler")}
    assert warnings["no_condition"].startswith("Row 10: used as fillers")


def test_fillers_that_are_numbered_like_the_items_need_a_decision(build_lists):
    content = make_items(6, ["a", "b", "Filler"])
    with pytest.raises(StimlabError, match="same item labels") as error:
        build_lists(content)
    as_fillers, as_versions = (
        build_lists(content, **remedy.options)[0] for remedy in error.value.remedies
    )
    assert [len({trial["item"] for trial in trials}) for trials in as_fillers] == [12, 12]
    assert list(map(len, as_versions)) == [6, 6, 6]


def test_experiments_with_different_version_counts_are_each_balanced(build_lists):
    lists, warnings = build_lists(make_items(4, "ab", make_item_rows(6, "xyz", first_item=5)))
    assert len(lists) == 6
    for trials in lists:
        assert Counter(trial["condition"] for trial in trials) == dict.fromkeys("abxyz", 2)
    uses = Counter((trial["item"], trial["condition"]) for trials in lists for trial in trials)
    assert {(name, count) for (_, name), count in uses.items()} == {
        *product("ab", [3]),
        *product("xyz", [2]),
    }
    assert "repeated_versions" in warnings


def test_between_item_design_has_one_list(build_lists):
    lists, warnings = build_lists(make_items(3, "a", make_item_rows(3, "b", 4)), max_run=1)
    assert ["".join(trial["condition"] for trial in trials) for trials in lists] in (
        ["ababab"],
        ["bababa"],
    )
    assert "one_list" in warnings


def test_sentence_that_a_list_repeats_is_reported(build_lists):
    _, warnings = build_lists(make_items(2, "ab"), "sentence\nItem 1 is b here.\n")
    assert warnings["repeated_sentences"].endswith("Item 1 is b here.")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (make_items(4, "ab", [["5", "a", "Alone."]]), {}, "item 5 has no text in b"),
        (make_items(4, "ab", [["5", "a", "Alone."], ["5", "b", ""]]), {}, "5 has no text in b"),
        (make_items(4, "ab", [["4", "b", "Again."]]), {}, "Rows 8 and 9 are both item 4 in b"),
        ("condition,sentence\na,He ran.\nb,He run.\n", {}, "every version of each item"),
        ("sentence\nHe ran.\nHe run.\n", {}, "No column gives conditions"),
        (make_items(4, "ab"), {"min_gap": 1}, "needs 3 fillers, but it has 0"),
        (make_items(4, "a"), {}, "Add fillers, or set max_run=4"),
        (make_items(4, "ab"), {"filler_conditions": "c"}, "the conditions are a, b"),
        (make_items(4, "ab"), {"filler_conditions": "a,b"}, "no experimental items"),
        (make_items(4, "ab"), {"filler_text": "text"}, "needs fillers"),
        (make_items(4, "ab"), {"format": ""}, "format='pcibex' or"),
    ],
)
def test_impossible_lists_get_a_message(build_lists, content, options, expected):
    with pytest.raises(StimlabError, match=expected):
        build_lists(content, **options)


def test_remedy_for_the_fillers_applies_to_the_fillers(build_lists):
    fillers = "first,second\nThe dog ran away.,The cat came back.\nA man sat down.,A boy got up.\n"
    with pytest.raises(StimlabError, match=r"In the fillers, fillers\.csv") as error:
        build_lists(make_items(2, "ab"), fillers)
    assert error.value.remedies[0].options == {"filler_text": "first"}
    lists, _ = build_lists(make_items(2, "ab"), fillers, filler_text="first")
    assert "A man sat down." in {trial["sentence"] for trial in lists[0]}


def test_too_many_trials_are_refused(build_lists, monkeypatch):
    monkeypatch.setattr("stimlab.service.revision.lists.MAX_TRIALS", 13)
    with pytest.raises(TooLargeError, match="14 trials"):
        build_lists(make_items(4, "ab"), make_fillers(3))
