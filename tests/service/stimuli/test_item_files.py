"""The item files of experiment software and corpora. The sentences are model-written."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimlab.errors import StimlabError, TooLargeError
from stimlab.service.stimuli.readers import isolation
from stimlab.service.stimuli.readers.javascript_process import decode_string

IBEX = r"""// Experiment 2
var shuffleSequence = seq("intro", rshuffle("high", "low"));
var ds = "DashedSentence", ending = "at night.";
var defaults = ["Question", {as: ["Yes", "No"]}, "Form", {saveReactionTime: true}];
var items = [
  ["sep", "Separator", {normalMessage: "Please wait for the next sentence."}],
  ["intro", "Message", {html: ["div", ["p", "Read each sentence at your own pace."]]}],
  [["high", 1], ds, {s: "The nurse\u2019s son called " + ending}, /* checked */
                "Question", {q: "Did the son call?", as: ["Yes, he did", "No, he did not"]}],
  // [["high", 9], "DashedSentence", {s: "This item was dropped."}],
  [["low", [1, 3]], DashedSentence, {'s': ['The doctor\'s son', "@called", `${ending}`]}],
  [["maze", "2"], "Maze", {s: "The_old_man opened it.", a: "x-x-x cloud very."}],
  ["filler", "AcceptabilityJudgment", {s: {html: "It <b>rained</b> today."}}],
];
"""
LINGER = """% A comment
# agr 1 a
The nurse said that the@verb doctor
who called@verb was late.
? Was the doctor late? Y

# agr 1 b
The_old_nurse paid@verb the_doc|tor.
!q2 Who was paid? {nurse doctor} doctor
# filler 1 -
Ann:@ It rained.
* It ___ today.
"""
CONLLU = """# newdoc
# sent_id = s1
# text = Dogs bark/growl *loudly*.
1\tDogs\tdog\tNOUN\tNNS\tNumber=Plur\t2\tnsubj\t_\t_

# sent_id = s2
1\tIl\til\tPRON\t_\t_\t2\tnsubj\t_\t_
2\tparle\tparler\tVERB\t_\t_\t0\troot\t_\t_
2.1\tparle\tparler\tVERB\t_\t_\t_\t_\t_\t_
3-4\tdu\t_\t_\t_\t_\t_\t_\t_\t_
3\tde\tde\tADP\t_\t_\t5\tcase\t_\t_
4\tle\tle\tDET\t_\t_\t5\tdet\t_\t_
5\tchat\tchat\tNOUN\t_\t_\t2\tobl\t_\tGloss=cat|SpaceAfter=No
6\t.\t.\tPUNCT\t_\t_\t2\tpunct\t_\t_
"""
DATA_SOURCE = (
    '$id\t$text\tn\nstring\tstring\tnumber\n"a"\t""Stop," he said."\t1\n"b"\t""Go on."\t2\n'
)


@pytest.fixture
def read_rows(read):
    """Return the location, item, condition and text of each stimulus."""

    def read_rows(*args, **options):
        file = read(*args, **options).file
        return [
            (
                file.table.format_row_location(stimulus.row_indices[0]),
                "".join(
                    file.table.rows[stimulus.row_indices[0]][c] for c in file.layout.item_columns
                ),
                file.get_condition(stimulus),
                " ".join(stimulus.words),
            )
            for stimulus in file.stimuli
        ]

    return read_rows


def test_ibex_items_give_their_labels_groups_and_sentences(read, read_rows):
    assert read_rows(IBEX.replace("\n", "\r\n"), "items.txt") == [
        ("line 8", "1", "high", "The nurse’s son called at night."),
        ("line 11", "1", "low", "The doctor's son called at night."),
        ("line 12", "2", "maze", "The old man opened it."),
        ("line 13", "", "filler", "It rained today."),
    ]
    stimuli = read(IBEX).file.stimuli
    assert [size for _, size in stimuli[1].regions] == [3, 1, 2]
    assert [size for _, size in stimuli[2].regions] == [3, 1, 1]


def test_excerpt_of_an_item_array_is_read_and_chunks_add_no_text(read_texts):
    content = '[["a", 1], "Maze", {s: "The_boy ran."}],\n[["b", 1], "Maze", {s: "It fell."}],\n'
    assert read_texts(content, marks="none") == ["The boy ran.", "It fell."]


def test_several_sentences_of_an_item_are_one_discourse(read, read_texts):
    content = """var items = [["a", "Flash", {s: "+"}, "Flash", {s: "Ann left."},
        "Maze", {s: "She ran."}, "AcceptabilityJudgment", {s: "She ran."}]]"""
    job_input = read(content)
    assert job_input.file.stimuli[0].words == ["Ann", "left.", "She", "ran."]
    (notice,) = (notice for notice in job_input.notices if notice.code == "several_sentences")
    assert read_texts(content, **notice.remedies[0].options) == ["Ann left."]


def test_message_before_a_sentence_can_be_joined_as_its_context(read_notices, read_texts):
    content = 'var items = [["a", "Message", {html: "外面下着很大的雨"}, "Maze", {s: "Ann left."},'
    content += '"Message", {html: "That was easy."}]]'
    (remedy,) = read_notices(content)["item_messages"].remedies
    assert read_texts(content, **remedy.options)[0] == "外面下着很大的雨Ann left."


def test_braced_chunks_are_regions(read_regions):
    content = 'const LIST = [{id: 1, stimulus: "{{The boy}}\\n" + "{{#ran}} {{home.}}"}];'
    assert read_regions(content) == [{"1": "The boy", "2": "ran", "3": "home."}]


def test_maze_pairs_give_the_words_without_distractors(read_texts):
    content = json.dumps([{"sentence": [["It", "x-x-x"], ["fell.", "cloud."]], "group": "a"}] * 2)
    assert read_texts(content) == ["It fell."] * 2


def test_pcibex_trials_are_read_and_external_tables_are_named(read):
    content = """PennController.ResetPrefix(null)
        newTrial("intro", newText("Welcome to the experiment.").print())
        newTrial("practice", newController("DashedSentence", {s: "It rained."}).print()).log("a", 1)
        Template("items.csv", row => newTrial("x", newController("Maze", {s: row.sentence})))"""
    job_input = read(content)
    assert job_input.file.table.rows == [["practice", "It rained."]]
    assert any("items from items.csv" in notice.message for notice in job_input.notices)


def test_pcibex_inline_table_is_read(read_rows):
    content = 'AddTable("t", `\nitem,sentence\n4,"Later, it rained."\n`)\nTemplate("t", r => r)'
    assert read_rows(content, "main.js") == [("table line 2", "4", "", "Later, it rained.")]


def test_jspsych_arrays_with_the_same_fields_are_one_table_without_instructions(read_rows):
    content = """const items = shuffle([
        {stimulus: '<p>The boy ran.</p>', data: {item: 1, condition: 'a'}},
    ]);
    let fillers = []; fillers.push({stimulus: "It rained.", data: {item: 2, condition: 'f'}});
    var timeline = [{type: jsPsychHtmlKeyboardResponse, stimulus: "Press any key to begin."},
        {type: 'instructions', pages: ["Read each sentence.", "Answer each question."]}];"""
    assert read_rows(content) == [
        ("line 2", "1", "a", "The boy ran."),
        ("line 4", "2", "f", "It rained."),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            'var items = [\n["a", "Maze", {s: "It fell."}]\n["b", "Maze", {s: "Go."}]]',
            "line 3: the",
        ),
        ('var items = [\n["a", "Maze", {s: "He said "no" to it."}]]', "line 2: the JavaScript"),
        ('Template("items.csv", row => newTrial(newText(row.s)))', "items from items.csv"),
        ('var s = "It fell."; s += "!";\nvar items = [["a", "Maze", {s: s}]]', "on line 2"),
        ('x = [["a", "Message", {html: "Press a key."}], ["b", "Form", {}]]', "no sentences were"),
        ("var items = " + "[" * 20_000 + "]" * 20_000, "too deeply nested"),
    ],
    ids=["comma", "quote", "template", "computed", "no_items", "nested"],
)
def test_unreadable_script_is_rejected(read_error, content, cause):
    assert cause in read_error(content, "main.js")


def test_parser_timeout_is_a_size_error(read, monkeypatch):
    monkeypatch.setattr(isolation, "_TIMEOUT_SECONDS", 0)
    with pytest.raises(TooLargeError):
        read("var items = [];")


@given(st.text())
def test_string_escapes_match_json(text):
    assert decode_string(json.dumps(text)[1:-1]) == text


def test_linger_items_exclude_questions_comments_and_tags(read_rows, read_regions):
    assert read_rows(LINGER, "items") == [
        ("line 2", "1", "a", "The nurse said that the doctor who called was late."),
        ("line 7", "1", "b", "The old nurse paid the doctor."),
        ("line 10", "filler:1", "filler", "Ann: It rained."),
    ]
    content = LINGER.replace("the@verb", "the")
    assert read_regions(content, target="tag_verb")[0]["target"] == "called"


def test_linger_experiments_do_not_share_items(read_rows):
    content = "# e1 1 a\nThe boy ran.\n# e2 1 a\nThe girl sat.\n"
    assert [row[1:3] for row in read_rows(content)] == [("e1:1", "e1:a"), ("e2:1", "e2:a")]


def test_comment_of_three_words_is_not_a_linger_header(read):
    content = "# Experiment 1 stimuli\nitem,sentence\n1,The boy ran.\n2,The girl sat.\n"
    assert read(content).file.table.source.format == "text"


def test_conllu_gives_the_surface_text(read_rows):
    assert read_rows(CONLLU) == [
        ("line 4", "", "", "Dogs bark/growl *loudly*."),
        ("line 7", "", "", "Il parle du chat."),
    ]


def test_data_source_strings_lose_only_their_enclosing_quotes(read):
    table = read(DATA_SOURCE, "list.dat").file.table
    assert table.columns == ["id", "text", "n"]
    assert table.rows == [["a", '"Stop," he said.', "1"], ["b", '"Go on.', "2"]]
    resaved = DATA_SOURCE.replace('""Stop," he', '"""Stop,"" he')
    assert read(resaved, "list.dat").file.table.rows == table.rows


RECORDS = [
    {"item": 1.10, "condition": "a", "sentence": "The boy ran.", "ok": True},
    {"item": 2, "sentence": "The café closed.", "condition": None},
]


@pytest.mark.parametrize(
    ("content", "locations"),
    [
        ("\n\n".join(map(json.dumps, RECORDS)), ["line 1", "line 3"]),
        (json.dumps(RECORDS, indent=1), ["line 2", "line 8"]),
        (json.dumps(RECORDS), ["entry 1", "entry 2"]),
        (json.dumps({"name": "Pilot", "data": RECORDS}, indent=1), ["line 4", "line 10"]),
        ("```json\n# note\n" + "\n".join(map(json.dumps, RECORDS)) + "\n```", ["line 3", "line 4"]),
    ],
    ids=["lines", "array", "minified", "wrapped", "fenced"],
)
def test_json_objects_are_rows(read_rows, content, locations):
    assert read_rows(content) == [
        (locations[0], "1.1", "a", "The boy ran."),
        (locations[1], "2", "", "The café closed."),
    ]


def test_conditions_nested_in_an_item_are_rows(read_rows):
    versions = [{"condition": name, "words": ["It", f"{name}."]} for name in ("fell", "rose")]
    rows = read_rows(json.dumps([{"item": 7, "versions": versions}] * 2), text="words")
    assert [row[1:] for row in rows[:2]] == [("7", "fell", "It fell."), ("7", "rose", "It rose.")]


def test_blimp_pairs_need_no_option(read_texts):
    content = json.dumps({"sentence_good": "The boy runs.", "sentence_bad": "The boy run."})
    assert read_texts(content) == ["The boy runs.", "The boy run."]
    assert read_texts(content, text="sentence_bad") == ["The boy run."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"sentence": "It fell."}\n{"sentence": "It rose.}\n', "line 2: the line is not valid"),
        ('{"sentence": "It fell."}\n{"sentence": "It \\ud800."}', "line 2: the escape \\ud800"),
        (LINGER + "# agr 2\nIt fell.", "line 13: a Linger item must start"),
        (CONLLU.replace("\n\n", "\n"), "line 6: CoNLL-U requires"),
        (DATA_SOURCE + '"c"\t"It\nfell."\t3', "line 5: a string contains"),
    ],
    ids=["json", "surrogate", "linger", "conllu", "data_source"],
)
def test_malformed_item_file_is_rejected_at_its_line(read_error, content, cause):
    assert cause in read_error(content)


@pytest.mark.parametrize(
    "content",
    [IBEX, LINGER, CONLLU, DATA_SOURCE, json.dumps(RECORDS)],
    ids=["ibex", "linger", "conllu", "data_source", "json"],
)
def test_stimulus_limit_applies_to_every_format(read_error, content):
    assert "more than 1 stimuli" in read_error(content, limits={"max_stimuli": 1})


@given(
    content=st.sampled_from([LINGER, CONLLU, DATA_SOURCE]),
    start=st.integers(0, 300),
    length=st.integers(0, 20),
    insertion=st.text('\t\n\r#?@|_"-.1 a', max_size=5),
)
def test_damaged_item_file_is_read_or_rejected_by_name(read, content, start, length, insertion):
    try:
        stimuli = read(content[:start] + insertion + content[start + length :]).file.stimuli
    except StimlabError as error:
        assert error.message.startswith("stimuli.csv")  # noqa: PT017
    else:
        assert stimuli


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("---\nAPI: 2.1\nOpenSesame: 3.3.14\n---\nset width 1024\n", "a.txt", "OpenSesame"),
        (b"\x1f\x8b\x08\x00", "a.osexp", "OpenSesame"),
        ('<ep> <azk> <fd 30> </ep>\n+1 * "The boy ran.";\n', "a.txt", "DMDX"),
        (r"{\rtf1\ansi <azk> <cr> \par +1 * ;}", "a.rtf", "DMDX"),
        ("Option CStrings On\n", "a.ebs2", "E-Prime experiment"),
        ("*** Header Start ***\r\nLevelName: Trial\r\n".encode("utf-16"), "a.txt", "E-Prime data"),
        ("<!DOCTYPE html>\n<p>The boy ran.</p>", "index.html", "HTML"),
    ],
)
def test_script_of_other_software_is_refused_by_name(read_error, content, name, expected):
    assert expected in read_error(content, name)
