"""Targets that the text does not mark."""

import pytest

from stimlab.errors import StimlabError
from stimlab.service.options import JobOptions


@pytest.mark.parametrize(
    ("text", "filler", "expected"),
    [
        (
            "The _____ barked.",
            "old dog",
            {"before": "The", "target": "old dog", "after": "barked."},
        ),
        ("He used a [MASK].", "key", {"before": "He used a", "target": "key."}),
        ("He used a _.", "key.", {"before": "He used a", "target": "key."}),
        ("A | ___ ran | home", "big dog", {"1": "A", "target": "big dog", "2": "ran", "3": "home"}),
        ("他喝＿＿了。", "咖啡", {"before": "他喝", "target": "咖啡", "after": "了。"}),
        ("他喝咖啡了。", "咖啡", {"before": "他喝", "target": "咖啡", "after": "了。"}),
        ("他|喝咖啡|了。", "咖啡", {"1": "他", "2": "喝", "target": "咖啡", "3": "了。"}),
        ("好人 爱 人", "人", {"before": "好人 爱", "target": "人"}),
    ],
)
def test_target_column_fills_a_blank_or_is_found(read_regions, text, filler, expected):
    assert read_regions(f"sentence,answer\n{text},{filler}\n", target="answer") == [expected]


def test_joined_target_columns_fill_a_blank(read_texts):
    content = "frame,a,b\nThe ___ barked.,dog,cat\n"
    assert read_texts(content, text="frame+a,frame+b") == ["The dog barked.", "The cat barked."]


def test_target_within_an_unspaced_joined_column_keeps_the_column_regions(read_regions):
    assert read_regions("a,b,word\n他喝咖啡了,然后走了。,咖啡\n", text="a+b", target="word") == [
        {"a": "他喝", "target": "咖啡", "a_2": "了", "b": "然后走了。"}
    ]


def test_blank_that_cannot_be_filled_is_rejected(read_error):
    assert "2 blanks" in read_error("sentence,a\nThe ___ ate the ___.,dog\n", target="a")
    assert '"a" has no word for it' in read_error("sentence,a\nThe ___ ate.,\n", target="a")


def test_continuations_at_a_blank_are_those_at_a_target(shared_api):
    tables = [
        shared_api.score(f"sentence\nthe old {word} ran home\n", "continuation", top_k=5)
        for word in ("___", "*man*")
    ]
    assert len(tables[0]) >= 5
    assert tables[0].word.tolist() == tables[1].word.tolist()
    assert tables[0].probability.tolist() == pytest.approx(list(tables[1].probability), 1e-4)


def test_each_version_can_have_its_own_target_column(read_regions):
    content = "a,b,word_a,word_b\nThe boy ate cake today.,The boy ate soap today.,cake,soap\n"
    stimuli = read_regions(content, text="a,b", target="word_a,word_b")
    assert [regions["target"] for regions in stimuli] == ["cake", "soap"]


@pytest.mark.parametrize(("target_word", "expected"), [("last", "home"), ("2", "boy")])
def test_target_word_selects_a_word(read_regions, target_word, expected):
    assert read_regions("The boy ran home .\n", target_word=target_word)[0]["target"] == expected


def test_target_word_that_does_not_exist_is_rejected(read_error):
    assert "only 3 words" in read_error("The boy ran.\n", target_word="4")
    assert "no spaces" in read_error("sentence\n他每天早上喝咖啡。\n", target_word="last")
    assert "no item has two" in read_error("The boy ran.\nIt sat.\n", target_word="difference")
    with pytest.raises(StimlabError, match="target_word=0 is not valid"):
        JobOptions.from_values({"target_word": 0})


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["He ate the cake today.", "He ate the old shoe today."], ["cake", "old shoe"]),
        (["He ate cake; he left.", "He ate soap. He left."], ["cake;", "soap."]),
        (["He said that it ran.", "He said it ran."], ["that", None]),
        (["As he ate; it ran.", "As he ate it ran."], ["ate;", "ate"]),
        (["他喝咖啡了。", "他喝墨水了。"], ["咖啡", "墨水"]),
    ],
)
def test_difference_is_between_the_versions_of_an_item(read_regions, versions, expected):
    first, second = versions
    long_csv = f"item_id,sentence\n1,{first}\n2,It was another item.\n1,{second}\n"
    stimuli = read_regions(long_csv, target_word="difference")[::2]
    assert [regions.get("target") for regions in stimuli] == expected
    stimuli = read_regions(f"a,b\n{first},{second}\n", text="a,b", target_word="difference")
    assert [regions.get("target") for regions in stimuli] == expected


def test_difference_in_several_places_produces_a_warning(read_notices):
    content = "a,b\nThe key here is old.,The keys here are old.\nIt is old.,It are old.\n"
    notices = read_notices(content, text="a,b", target_word="difference")
    assert notices["scattered_difference"].rows == [1]
