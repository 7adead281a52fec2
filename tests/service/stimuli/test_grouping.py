"""Files with a word in each row."""

import csv

import pytest

from tests.paths import EXTERNAL_DATA, needs_external_data


@pytest.mark.parametrize("name", ["condition", "cond_name", "item_id", "Subject", "participant_id"])
def test_change_of_design_column_ends_a_text(read_texts, read_notices, name):
    content = f"story,{name},word\n1,a,He\n1,a,ran.\n1,b,He\n1,b,sat.\n"
    assert read_texts(content, group="story") == ["He ran.", "He sat."]
    assert name in read_notices(content, group="story")["group_changes"].message
    assert read_texts(content, group="all") == ["He ran. He sat."]
    assert name in read_notices(content, group="all")["group_changes"].message


def test_label_of_single_words_does_not_end_a_text(read_texts):
    content = "story,item,condition,word\n1,1,,He\n1,2,,ate\n1,3,,the\n1,4,odd,soap.\n"
    assert read_texts(content, group="story") == ["He ate the soap."]


def test_column_named_all_takes_precedence(read_texts):
    assert read_texts("all,word\n1,He\n1,ran.\n2,It\n2,sat.\n", group="all") == [
        "He ran.",
        "It sat.",
    ]


@pytest.mark.parametrize("options", [{"group": "story"}, {"group": "all"}])
def test_order_sorts_the_words_and_results_keep_the_file_order(shared_api, options):
    header = "story,zone,word\n"
    rows = ["1,8,the\n", "1,9,old\n", "1,10,man\n", "1,11,ran\n"]
    expected = shared_api.score(header + "".join(rows), "word", group="story").iloc[[2, 0, 3, 1]]
    shuffled = header + "".join(rows[index] for index in (2, 0, 3, 1))
    actual = shared_api.score(shuffled, "word", order="zone", **options)
    assert actual.row.tolist() == [1, 2, 3, 4]
    assert actual.zone.tolist() == ["10", "8", "11", "9"]
    assert actual.surprisal.tolist() == pytest.approx(expected.surprisal.tolist())


def test_invalid_order_is_rejected(read_error):
    assert '"x" is not a number' in read_error("n,word\n1,He\nx,ran.\n", group="all", order="n")
    assert "recurs" in read_error("n,word\n1,He\n1,ran.\n", group="all", order="n")
    assert "group=" in read_error("n,word\n1,He\n2,ran.\n", order="n")


def test_gaps_in_word_numbers_are_named(read_notices):
    content = "story,word_number,word\n1,2,boy\n1,3,ran\n1,6,the\n1,7,shop.\n"
    notice = read_notices(content, group="story")["word_gaps"]
    assert notice.rows == [1, 3]
    assert "skip 1, 4-5." in notice.message


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("story,pos,word\n1,0,He\n1,1,ran.\n2,0,It\n2,1,sat.\n", {}),
        ("story,zone,word\n1,1,He\n1,2,ran.\n2,3,It\n2,4,sat.\n", {}),
        ("story,pos,word\n1,1,The boy\n1,3,ran.\n", {}),
        ("story,position,word\n1,5,He\n1,5,ran.\n", {}),
        ("story,onset,word\n1,300,He\n1,720,ran.\n", {"order": "onset"}),
    ],
)
def test_complete_numbering_produces_no_warning(read_notices, content, options):
    codes = read_notices(content, group="story", **options).keys()
    assert not codes & {"word_gaps", "repeated_word_numbers"}


@needs_external_data
def test_natural_stories_sorted_by_word_gives_the_stories(read_texts):
    path = EXTERNAL_DATA / "human/naturalstories/processed_wordinfo.tsv"
    with path.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows.sort(key=lambda row: int(row["zone"]))
    expected = {
        " ".join(row["word"] for row in rows if row["item"] == str(item)) for item in range(1, 11)
    }
    assert set(read_texts(path.read_bytes(), path.name, group="item", order="zone")) == expected
