import pytest

from stimlab.service.stimuli.sentences import segment_stimulus, split_sentences


def build_csv(text):
    return 'sentence\n"' + text.replace('"', '""') + '"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The boy *ran* home.", {"before": "The boy", "target": "ran", "after": "home."}),
        ("*The boy* ran.", {"target": "The boy", "after": "ran."}),
        ("It was the *boy*.", {"before": "It was the", "target": "boy."}),
        ("The *boy*'s dog", {"before": "The", "target": "boy's", "after": "dog"}),
        ("The **boy** ran", {"before": "The", "target": "boy", "after": "ran"}),
        ("*A* b *c* d", {"target1": "A", "after1": "b", "target2": "c", "after2": "d"}),
        ("The boy / ran / home.", {"1": "The boy", "2": "ran", "3": "home."}),
        ("The boy|ran|home.", {"1": "The boy", "2": "ran", "3": "home."}),
        ("He/ate and/or/sat.", {"1": "He", "2": "ate and/or", "3": "sat."}),
        ("He/ate 1/2/today.", {"1": "He", "2": "ate 1/2", "3": "today."}),
        ("The boy/ran/home.", {"1": "The boy", "2": "ran", "3": "home."}),
        ("The boy*ran*home.", {"1": "The boy", "2": "ran", "3": "home."}),
        ("Tea and/or milk / is 1/2 off.", {"1": "Tea and/or milk", "2": "is 1/2 off."}),
    ],
)
def test_markup_defines_regions(read_regions, text, expected):
    assert read_regions(build_csv(text)) == [expected]


@pytest.mark.parametrize(
    "text", ["Take tea and/or milk.", "Add 1/2 a cup.", "So 3 * 4 is 12.", "#1 won the race."]
)
def test_literal_slashes_asterisks_and_hashes_are_preserved(read_regions, text):
    assert read_regions(build_csv(text)) == [{"all": text}]


@pytest.mark.parametrize("judgement", ["*", "* ", "?", "??", "?*", "#"])
def test_a_leading_judgement_is_not_scored(read_regions, read_notices, judgement):
    assert read_regions(build_csv(f"{judgement}Him ran home.")) == [{"all": "Him ran home."}]
    assert read_regions(build_csv(f"{judgement}Him *ran* home."))[0]["target"] == "ran"
    assert read_notices(build_csv(f"{judgement}Him ran home."))["judgement"].rows == [1]


def test_rare_slash_is_text_and_frequent_slash_is_ambiguous(read_texts, read_notices, read_error):
    plain_csv = "sentence\n" + "The boy ran home.\n" * 6
    assert read_texts(plain_csv + "The input/output failed.\n")[-1] == "The input/output failed."
    assert read_notices(plain_csv + "The input/output failed.\n")["slashes"].rows == [7]
    mixed_csv = plain_csv + "The boy/ran/home.\nThe girl/sat/down.\nThe dog/ate/it.\n"
    assert "marks='slash'" in read_error(mixed_csv)
    assert read_texts(mixed_csv, marks="slash")[-1] == "The dog ate it."
    assert read_texts(mixed_csv, marks="target")[-1] == "The dog/ate/it."


def test_marks_none_disables_markup(read_regions):
    assert read_regions(build_csv("*The f*** / word"), marks="none") == [
        {"all": "*The f*** / word"}
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("The boy *ran home.", 'line 2, column "sentence": the * before "ran" is never closed'),
        ("The boy ran* home.", "has no opening *"),
        ("The boy * ran * home.", "not attached to words"),
        ("The *boy* was un*happy*.", "must consist of whole words"),
    ],
)
def test_invalid_markup_is_rejected(read_error, text, cause):
    assert cause in read_error(build_csv(text))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Ms. Reynolds met Dr. Lee at 3.30 p.m. on Monday."],
        ["The boy ran.", "Then he sat."],
        ["the boy ran .", "then he sat ."],
        ['"Why?" she asked.', "He left."],
        ["He said, “Go home.”", "She went!", "Did he?"],
        ["She ate a fig.", "Mary did not."],
        ["J. K. Rowling lives in the U.K. with her dog."],
    ],
)
def test_sentence_boundaries_ignore_abbreviations_and_quoted_questions(sentences):
    assert list(map(" ".join, split_sentences(" ".join(sentences).split()))) == sentences


def test_eos_marker_ends_a_sentence_and_is_not_a_word(read):
    (stimulus,) = read(build_csv("the boy ran <eos> he sat")).file.stimuli
    assert stimulus.words == ["the", "boy", "ran", "he", "sat"]
    assert segment_stimulus(stimulus) == [3, 2]


def test_html_and_zero_width_characters_are_removed(read_texts):
    content = build_csv("The <b>boy</b> &amp; the gi\u200brl<br>ran.")
    assert read_texts(content) == ["The boy & the girl ran."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Open <text style='color:red'>the door</text>", "Open the door"),
        ("<h1>Open</h1><target>it</target><img src='a/b.png'/>now", "Open it now"),
        ("It has 10<sup>6</sup> cells of H<sub>2</sub>O.", "It has 10⁶ cells of H₂O."),
        ("<!–– item_1 ––>It ran.", "It ran."),
        ("On the 1<sup>st</sup> day", "On the 1st day"),
        ("<ruby>漢<rt>かん</rt></ruby>字です", "漢字です"),
        ("\u202bقرأ\u061c الولد\u202c", "قرأ الولد"),
    ],
)
def test_display_markup_is_removed_or_converted(read_regions, text, expected):
    assert read_regions(build_csv(text)) == [{"all": expected}]


@pytest.mark.parametrize(
    "markup",
    [
        *["[ran]", "ran]", "{verb}", "${verb}", "<verb>", "x<sup>a+q</sup>", "_ran_", "r___"],
        *["(a|an)", "a(n)", "ran\\nhome", "$verb", "%s", "%verb%", "&foo;", "ran^home", "f('x')"],
    ],
)
def test_unrecognized_markup_is_shown_or_kept_as_text(read_error, read_texts, markup):
    content = build_csv(f"The *boy* {markup} today.")
    message = read_error(content)
    assert message.startswith('stimuli.csv, line 2, column "sentence"')
    assert markup[:4] in message
    assert read_texts(content, literal=True) == [f"The boy {markup} today."]


def test_symbol_in_most_rows_is_unrecognized_markup(read_error, read_texts):
    assert "has a #" in read_error("sentence\nThe boy # ran.\nThe dog # sat.\n")
    assert read_texts("sentence\nPress # now.\nIt sat.\nIt ran.\n")[0] == "Press # now."


@pytest.mark.parametrize(
    "text",
    [
        "Write to ann_lee@example.org (or not).",
        "See https://example.org/a_b/c?d=e for more.",
        "It cost $5, or 20% of US$25 & tax.",
        "He wrote “teh [sic] end [...]” and left.",
        "We know that 2 < 3 and 5 > 4, as E = mc².",
        "She likes C++, C# and R&B.",
        "The <unk> is well @-@ known.",
    ],
)
def test_ordinary_prose_is_text(read_regions, text):
    assert read_regions(build_csv(text)) == [{"all": text}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "The_old_man *opened* the_door.",
            {"1": "The old man", "target": "opened", "3": "the door."},
        ),
        ("The_old man | the_door.", {"1": "The old man", "2": "the door."}),
        (
            "Ann/bought/*the bread*/today.",
            {"1": "Ann", "2": "bought", "target": "the bread", "4": "today."},
        ),
    ],
)
def test_region_marks_combine_with_other_marks(read_regions, text, expected):
    assert read_regions(build_csv(text)) == [expected]


@pytest.mark.parametrize("text", ["{} said (that) it ran.", "{} ate the ...", "{} XXX today."])
def test_possible_markup_in_most_rows_produces_a_warning(read_notices, text):
    marked_rows = f"sentence\n{text.format('He')}\n{text.format('She')}\n"
    assert "possible_markup" in read_notices(marked_rows)
    assert "possible_markup" not in read_notices(marked_rows + "The boy ran.\n" * 3)
