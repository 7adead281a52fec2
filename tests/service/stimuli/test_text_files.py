import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

ROWS = [
    ["007", "NA", "Zoë’s fiancé said, “Don’t go.”"],
    ["1,5", "b", "The café was naïve; it closed, and we left."],
    ["3", "", 'He said "no" to the señor in the piñata shop.'],
]
HEADER = ["item", "condition", "sentence"]


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "mac-roman"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_every_encoding_and_delimiter_gives_the_same_cells(read, encoding, delimiter):
    table = read(format_csv([HEADER, *ROWS], delimiter=delimiter).encode(encoding)).file.table
    assert (table.columns, table.rows, table.source.encoding) == (HEADER, ROWS, encoding)


def test_legacy_encoding_is_reported_and_can_be_overridden(read_texts, read_notices, read_error):
    content = "sentence\nThe café is open.\n".encode("cp1252")
    assert "café" in read_notices(content)["encoding"].message
    assert read_texts(content, encoding="mac-roman") == ["The cafÈ is open."]
    assert "encoding='cp1252'" in read_error(content, encoding="utf-8")
    assert "klingon" in read_error(content, encoding="klingon")


def test_encoding_detection_reads_the_whole_file(read_texts):
    content = "sentence\n" + "The boy ran home.\n" * 20_000 + "The café is open.\n"
    assert read_texts(content)[-1] == "The café is open."


@pytest.mark.parametrize("header", ["", "sentence\n"])
@pytest.mark.parametrize(
    "lines",
    [
        ["When it rained, the boy ran.", "After lunch, the girl slept.", "Later, they ate."],
        ["It rained; the boy ran.", "It snowed; the girl slept."],
        ["He paid 1,000 dollars.", "She paid 2,500 euros."],
        ['"Stop," she said, "now."', '"Go," he said.', "They left."],
    ],
)
def test_prose_punctuation_is_not_detected_as_a_delimiter(read_texts, header, lines):
    assert read_texts(header + "\n".join(lines), "list.txt") == lines


@pytest.mark.parametrize(
    "content",
    [
        "Experiment 2, final\n\nitem,sentence\n1,The boy ran.\n2,The girl sat.\n",
        "# made by a script\n# on Monday\nitem,sentence\n1,The boy ran.\n2,The girl sat.\n",
        "sep=;\nitem;sentence\n1;The boy ran.\n2;The girl sat.\n",
        ",,,\n,item,,sentence\n,1,,The boy ran.\n,,,\n,2,,The girl sat.\n,,,\n",
        " ITEM , Sentence \r1,The boy ran.\r2,The girl sat.",
        'item, sentence\n1, "The boy ran."\n2, "The girl sat."\n',
        'item,sentence\r\n1,"The boy\r\nran."\r\n2,"The girl\nsat."\r\n',
        "item,sentence\n1,The boy ran.\nitem,sentence\n2,The girl sat.\n",
        "1\tThe boy ran.\n2\tThe girl sat.\n",
        '"item"\t"sentence"\n"1"\t7\t"The boy ran."\n"2"\t8\t"The girl sat."\n',
    ],
)
def test_formatting_variants_give_the_same_stimuli(read, content):
    stimuli = read(content).file.stimuli
    assert [(stimulus.row_number, " ".join(stimulus.words)) for stimulus in stimuli] == [
        (1, "The boy ran."),
        (2, "The girl sat."),
    ]


def test_skipped_lines_and_inferred_header_are_reported(read_notices, read_texts):
    assert (
        "line 1"
        in read_notices("A title\nitem,sentence\n1,The boy ran.\n")["skipped_lines"].message
    )
    content = "Fillers\nThe boy ran.\nThe girl sat.\n"
    assert "header=false" in read_notices(content)["header"].message
    assert read_texts(content, header=False)[0] == "Fillers"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("item,sentence\n1,The boy ran.\n2,Later, the girl sat.\n", "line 3: the row has 3 cells"),
        ('item,sentence\n1,"The boy ran.\n2,The girl sat.\n', 'line 2: a cell that starts with "'),
        ("item,sentence\n", "empty below its header"),
        (" \n\n", "it is empty"),
        (b"%PDF-1.7 and so on", "not text or a workbook"),
        (bytes(range(256)) * 9, "not text or a workbook"),
    ],
)
def test_malformed_file_is_rejected(read_error, content, cause):
    assert cause in read_error(content)


WORDS = st.sampled_from(["the", "boy", "ran,", "home;", '"now"', "café", "don’t", "1,5", "and/or"])
SENTENCES = st.lists(WORDS, min_size=2, max_size=8).map(
    lambda words: f"The {' '.join(words)} again."
)
CELLS = st.text(st.sampled_from(list("ab07 ,;\t\n\"'é=-.")), max_size=8)


@given(
    rows=st.lists(st.tuples(SENTENCES, CELLS, CELLS), min_size=1, max_size=12),
    column_order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Materials", "# a comment"]),
)
def test_random_tables_round_trip_in_random_dialects(
    read, rows, column_order, delimiter, newline, quoting, encoding, title
):
    header, *rows = (
        [row[index] for index in column_order] for row in [("sentence", "item", "note"), *rows]
    )
    lines = (
        format_csv([row], delimiter=delimiter, quoting=quoting).removesuffix("\r\n")
        for row in [header, *rows]
    )
    table = read(newline.join([title, *lines]).encode(encoding)).file.table
    assert (table.columns, table.rows) == (header, rows)


@given(st.binary(max_size=60) | st.text('ab *|/,;\t\n"#sentence', max_size=60).map(str.encode))
def test_arbitrary_bytes_are_parsed_or_rejected_with_a_message(shared_api, content):
    response = shared_api.upload(content, "/checks")
    assert response.status_code == 200 or response.json["detail"].startswith("stimuli.csv")


@pytest.mark.parametrize("piece", ["the ", "the/", "x"])
def test_oversized_line_is_rejected_with_or_without_spaces(read_error, piece):
    assert "more than 10 words" in read_error(piece * 2000, limits={"max_words": 10})
    assert "2,000,000 characters" in read_error("sentence\n" + piece * 2_000_001)


def test_too_many_columns_are_rejected(read_error):
    assert "16,384 columns" in read_error("sentence" + ",a" * 16_384 + "\nThe boy ran.")


def test_error_line_number_counts_blank_lines_and_newlines_inside_cells(read_error):
    content = 'item,sentence\n1,"The boy\nran."\n\n2,The *girl sat.\n'
    assert read_error(content).startswith('stimuli.csv, line 5, column "sentence"')


@pytest.mark.parametrize(
    "annotation",
    ["number,string,number", "<int>,<chr>,<dbl>", ",,ms", "Item number,Sentence shown,Time (ms)"],
)
def test_row_of_types_or_units_is_skipped(read, annotation):
    file = read(f"item,sentence,rt\n{annotation}\n1,The boy ran.,310\n2,It fell.,295\n").file
    assert file.table.line_numbers == [3, 4]
    assert file.notices[0].message.endswith("line 2.")


@pytest.mark.parametrize(
    "content",
    [
        "word\nnumber\nstring\ntable\n",
        "item,sentence\npractice,Hello\n1,The boy ran.\n2,It fell.\n",
        "item,sentence\nwarmup,It rained all day\n1,The boy ran\n2,It fell\n",
    ],
)
def test_unusual_first_stimulus_is_not_skipped(read, content):
    assert read(content).file.table.line_numbers == [2, 3, 4]


def test_unescaped_quote_does_not_leave_quotes_on_other_rows(read_texts):
    content = 'item\tsentence\n1\t"The boy ran."\n2\t""Stop," he said."\n'
    assert read_texts(content) == ["The boy ran.", '"Stop," he said.']


@pytest.mark.parametrize(
    "word",
    ["caf\ufffd", "café".encode().decode("cp1252"), "boy’s".encode().decode("mac-roman")],
)
def test_encoding_damage_is_named(read_notices, word):
    notice = read_notices(f"sentence\nSÃO is naïve.\nThe {word} closed.\n")["encoding_damage"]
    assert notice.rows == [2]
    assert word in notice.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_nul_byte_is_located(read_error, encoding):
    content = "item,sentence\r\n1,The café closed.\r\n2,It\0 fell.\r\n".encode(encoding)
    assert "line 3: the line contains a NUL byte" in read_error(content)


def test_sentences_without_spaces_identify_the_header_and_the_text_column(read):
    file = read("编号,句子,类型\n1,老师昨天买了一本书,主动\n2,那本书被老师买走了,被动\n").file
    assert (file.table.header_line, file.layout.text_columns) == (1, [1])
