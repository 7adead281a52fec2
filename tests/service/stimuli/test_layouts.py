import pytest

from stimlab.service.stimuli.sentences import segment_stimulus

WIDE_CSV = (
    "good,bad\nThe boy runs home.,The boy run home.\nThe cats sleep here.,The cats sleeps here.\n"
)
CLOZE_CSV = "context,expected,unexpected\nHe spread the bread with,butter.,socks.\n"
POSITIONS_CSV = "a,at_a,b,at_b\nThe old boy ran home now.,3,The boy ran home.,2\n"


@pytest.mark.parametrize(
    "header", ["id,Sentence,note", "id,STIMULUS,note", "id, text ,note", "id,Satz,note"]
)
def test_text_column_is_inferred_from_name_or_content(read_texts, header):
    assert read_texts(f"{header}\n1,The boy ran home.,x\n2,The girl sat down.,y\n") == [
        "The boy ran home.",
        "The girl sat down.",
    ]


def test_ambiguous_or_missing_text_column_is_rejected(read_error):
    message = read_error(WIDE_CSV)
    assert "text='good,bad'" in message
    assert "text='good+bad'" in message
    assert "no text column" in read_error("item,rating\n1,4\n2,5\n")
    assert "the columns are good, bad" in read_error(WIDE_CSV, text="ugly")


def test_unscored_text_column_produces_a_warning(read_notices):
    assert "Not scored: bad" in read_notices(WIDE_CSV, text="good")["other_text"].message


def test_stacked_columns_become_conditions_of_one_item(shared_api):
    table = shared_api.score(WIDE_CSV, text="good,bad")
    assert table[["row", "item", "condition"]].values.tolist() == [
        [1, "1", "good"],
        [1, "1", "bad"],
        [2, "2", "good"],
        [2, "2", "bad"],
    ]
    unstacked = shared_api.score("sentence\nThe boy run home.\n")
    assert table.entropy_before[1] == pytest.approx(unstacked.entropy_before[0], abs=1e-4)


def test_stacking_preserves_input_item_and_condition_columns(shared_api):
    table = shared_api.score("item,condition,a,b\n07,NPS,The boy ran.,The boy sat.\n", text="a,b")
    assert table[["item", "condition_input", "condition"]].values.tolist() == [
        ["07", "NPS", "a"],
        ["07", "NPS", "b"],
    ]


def test_items_require_an_item_column_or_option(shared_api, read):
    content = "set,condition,sentence\n1,a,The boy ran.\n1,b,The boy sat.\n"
    assert "item" not in shared_api.score(content)
    assert read(content).file.layout.item_columns == ()
    assert read(content, item="set").file.layout.item_columns == (0,)


def test_joined_columns_are_regions(read_regions, read):
    content = "a,b,c\nThe boy,ate the,cake.\n"
    assert read_regions(content, text="a+b+c") == [{"a": "The boy", "b": "ate the", "c": "cake."}]
    assert read(content, text="a+b+c", target="b").file.stimuli[0].target == (2, 4)


def test_joining_and_stacking_combine(read):
    stimuli = read(CLOZE_CSV, text="context+expected,context+unexpected").file.stimuli
    assert [(stimulus.condition, stimulus.words[-1], stimulus.target) for stimulus in stimuli] == [
        ("expected", "butter.", (5, 6)),
        ("unexpected", "socks.", (5, 6)),
    ]


def test_context_and_target_need_no_option(read_regions):
    assert read_regions("Context,Target,cloze\nHe spread the bread with,butter,0.9\n") == [
        {"Context": "He spread the bread with", "Target": "butter"}
    ]


def test_incomplete_sentences_warning_suggests_the_columns_to_join(read_notices):
    content = "sentence,noun\nHe ate the,cake\nShe drove the,car\nThey read a,book\n"
    assert "text=sentence+noun" in read_notices(content)["beginnings"].message


def test_numbered_columns_are_the_sentences_of_one_stimulus(read):
    (stimulus,) = read("sent2,sent1\nthen he sat,the boy ran\n").file.stimuli
    assert (stimulus.words[0], segment_stimulus(stimulus)) == ("the", [3, 3])


def test_target_column_is_matched_against_the_text(read_regions, read_error):
    content = "sentence,word\nThe boy ate the Cake.,{}\n"
    assert read_regions(content.format("cake"), target="word")[0]["target"] == "Cake."
    assert "2 times, not once" in read_error(content.format("the"), target="word")


@pytest.mark.parametrize(("base", "expected"), [(None, ["boy", "boy"]), (0, ["ran", "ran"])])
def test_target_position_uses_position_base(read_regions, base, expected):
    stimuli = read_regions(
        POSITIONS_CSV, text="a,b", target_position="at_a,at_b", position_base=base
    )
    assert [stimulus["target"] for stimulus in stimuli] == expected


def test_ambiguous_position_base_is_rejected(read_error):
    assert "position_base=0" in read_error("sentence,at\nThe boy ran.,0\n", target_position="at")
    assert "counts words from 0" in read_error(
        "sentence,at0\nThe boy ran.,1\n", target_position="at0"
    )


def test_spillover_regions_and_relative_positions_follow_the_target(shared_api, read_error):
    table = shared_api.score("The boy *ran home* very fast , today .\n", "word", spillover=3)
    assert table.relative_position.tolist() == [-2, -1, 0, 0, 1, 2, 2, 3, 3]
    assert " ".join(table.region) == (
        "before before target target spillover1 spillover2 spillover2 spillover3 spillover3"
    )
    assert "needs one target" in read_error("The boy ran.\n", spillover=1)


def test_single_words_without_group_produce_a_warning(read_notices):
    content = "story,word\n1,The\n1,boy\n1,ran.\n2,It\n2,rained.\n"
    assert "group=" in read_notices(content)["single_words"].message
    assert "single_words" not in read_notices(content, group="story")


def test_non_consecutive_group_is_rejected(read_error):
    assert "not consecutive" in read_error("story,word\n1,The\n2,It\n1,boy\n", group="story")


def test_duplicates_and_foreign_language_produce_warnings(read_notices):
    assert read_notices("The boy ran.\nIt sat.\nThe boy  ran.\n")["duplicates"].rows == [1, 3]
    assert "language" in read_notices("Gestern schärfte der Holzfäller seine schwere Axt.\n")
    assert not read_notices("The man is in the house.\n")


def test_markup_in_a_joined_column_is_offset_by_the_preceding_columns(read, read_regions):
    content = "a,b\nThe boy,ate *the* big <eos> cake\n"
    assert read_regions(content, text="a+b") == [
        {"a": "The boy", "b": "ate", "target": "the", "b_2": "big cake"}
    ]
    (stimulus,) = read(content, text="a+b").file.stimuli
    assert stimulus.target == (3, 4)
    assert segment_stimulus(stimulus) == [5, 1]


def test_region_boundary_in_a_joined_column_is_preserved_beside_a_target(read_regions):
    assert read_regions("a,b\nThe boy / ate,*cake*\n", text="a+b") == [
        {"a": "The boy", "a_2": "ate", "target": "cake"}
    ]


def test_target_column_can_hold_several_words(read_regions):
    assert read_regions("sentence,phrase\nThe boy ate the cake.,boy ate\n", target="phrase") == [
        {"before": "The", "target": "boy ate", "after": "the cake."}
    ]


def test_target_column_that_contradicts_the_markup_is_rejected(read_error):
    message = read_error("sentence,word\nThe *boy* ran.,boy\nThe *boy* sat.,sat\n", target="word")
    assert message.startswith('stimuli.csv, line 3, column "word"')
    assert "different targets" in message


def test_numbered_sentence_columns_are_sorted_numerically(read_texts):
    assert read_texts("sent10,sent9\nThen he sat.,The boy ran.\n") == ["The boy ran. Then he sat."]


def test_joined_column_name_can_contain_a_separator(read_texts):
    content = 'frame,"end, a+b"\nThe boy,ran.\n'
    assert read_texts(content, text="frame+end, a+b", header=True) == ["The boy ran."]
