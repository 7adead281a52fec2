import csv
import io
import json

import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from stimlab.service.results import arrow, xlsx
from tests.servers import run_r_script

MEASURES = "surprisal bare_surprisal entropy_before entropy entropy_reduction similarity"
NOTES = [
    "007",
    "NA",
    "1,5",
    "=A1",
    "+animate",
    "-1",
    "@x",
    "-1,5",
    'é "q"',
    "a\nb",
    " =1",
    "-",
    "'x",
]
ESCAPED = {"=A1", "+animate", "@x", " =1"}


def build_file(notes, header="note"):
    text = io.StringIO()
    csv.writer(text).writerows([[header, "sentence"], *([note, "The chef."] for note in notes)])
    return text.getvalue()


def parse_csv(response):
    return list(csv.reader(io.StringIO(response.data.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("level", "columns"),
    [
        ("stimulus", f"sentence baseline model n_words {MEASURES} unknown_words"),
        (
            "region",
            f"sentence baseline model region region_text n_words {MEASURES} unknown_words "
            "unknown_before is_target",
        ),
        (
            "word",
            "baseline model word_index word sentence_index region relative_position "
            f"{MEASURES} unknown_words unknown_before is_target",
        ),
        ("token", "baseline model word_index word token surprisal entropy similarity"),
    ],
)
def test_each_level_has_its_columns(api, level, columns):
    job = api.submit("item,word,model,sentence,baseline\n1,x,y,The *chef* left.,a box")
    header, *rows = parse_csv(api.download(job, level=level))
    assert header == ["row", "item", "word_input", "model_input", *columns.split()]
    assert len(rows) == 3 * {"stimulus": 1, "region": 3, "word": 3, "token": 4}[level]


def test_no_baseline_and_no_target_give_no_such_column(shared_api):
    columns = shared_api.score("sentence,baseline_rt\nThe chef.,312", "word").columns
    assert not [name for name in columns if name.startswith(("similarity", "relative"))]


def test_a_renamed_column_has_a_unique_name(shared_api):
    table = shared_api.score("row,row_input,surprisal_sd,sentence\na,b,c,The chef.")
    assert table.iloc[0, :4].to_dict() == {
        "row": 1,
        "row_input_input": "a",
        "row_input": "b",
        "surprisal_sd_input": "c",
    }


def test_an_input_column_has_one_name_in_every_download(shared_api):
    names = ["length", "log_frequency", "surprisal_lag2", "layer", "rank", "probability"]
    content = f"sentence,baseline,{','.join(names)}\nThe *chef* left.,a box,1,2,3,4,5,6"
    job = shared_api.submit(content, top_k=2, layer="all")
    downloads = [{"level": level} for level in ("stimulus", "token", "continuation")]
    downloads.append({"level": "word", "lags": 2, "average": True})
    for options in downloads:
        first_row = shared_api.table(job, **options).iloc[0]
        assert [first_row[f"{name}_input"] for name in names] == list("123456")
    # A job with no continuations and one layer has no such output columns.
    assert shared_api.score(content).loc[0, ["layer", "rank", "probability"]].tolist() == list(
        "456"
    )


def test_formulas_are_escaped_in_csv_with_a_warning(shared_api):
    job = shared_api.submit(build_file(NOTES, "=note"))
    header, *rows = parse_csv(shared_api.download(job, average=True))
    assert header[1] == "'=note"
    assert [row[1] for row in rows] == [f"'{note}" if note in ESCAPED else note for note in NOTES]
    [warning] = [
        notice for notice in shared_api.job(job)["warnings"] if notice["code"] == "formula"
    ]
    assert {NOTES[row - 1] for row in warning["rows"]} == ESCAPED


def test_a_formula_among_the_words_is_escaped_too(shared_api):
    job = shared_api.submit("sentence\nThe *=SUM(A1)* left.")
    for level in ("stimulus", "region", "word", "token"):
        cells = [cell for row in parse_csv(shared_api.download(job, level=level)) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=S")]
    assert "formula" in [warning["code"] for warning in shared_api.job(job)["warnings"]]


def test_a_csv_has_a_byte_order_mark_only_if_it_is_not_ascii(shared_api):
    accents = shared_api.submit(build_file(["é"]))
    plain = shared_api.submit(build_file(["e"]))
    assert shared_api.download(accents).data.startswith(b'\xef\xbb\xbf"row"')
    assert shared_api.download(accents, verbatim=True).data.startswith(b'"row"')
    assert shared_api.download(plain).data.startswith(b'"row"')


@settings(max_examples=15)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_comes_back_as_it_was(shared_api, notes):
    notes = [*NOTES, *notes]
    job = shared_api.submit(build_file(notes), encoding="utf-8")
    assert shared_api.table(job, average=True).note.tolist() == notes
    verbatim = io.BytesIO(shared_api.download(job, average=True, verbatim=True).data)
    assert pd.read_csv(verbatim, dtype=str, keep_default_na=False).note.tolist() == notes


def test_r_reads_the_verbatim_csv_unchanged(shared_api, tmp_path):
    job = shared_api.submit(build_file(NOTES))
    (tmp_path / "in.csv").write_bytes(shared_api.download(job, average=True, verbatim=True).data)
    script = """d <- read.csv("in.csv", colClasses = c(note = "character"), na.strings = "")
        stopifnot(names(d)[1] == "row", is.numeric(d$surprisal))
        writeLines(d$note, "out.txt", sep = "|", useBytes = TRUE)"""
    run_r_script(tmp_path, script)
    assert (tmp_path / "out.txt").read_text("utf-8").split("|")[:-1] == NOTES


def test_all_three_formats_hold_the_same_table(api, monkeypatch):
    monkeypatch.setattr(arrow, "_MAX_CHUNK_BYTES", 1000)
    job = api.submit(build_file(NOTES) + "http://x.example,The zorp.\n")
    parquet = api.table(job, level="word")
    expected = [list(parquet), *parquet.astype(object).fillna("").to_numpy().tolist()]
    workbook = CalamineWorkbook.from_filelike(
        io.BytesIO(api.download(job, "xlsx", level="word", verbatim=True).data)
    )
    assert workbook.get_sheet_by_index(0, load_merged_cells=False).to_python() == expected
    text = pd.read_csv(io.BytesIO(api.download(job, level="word").data))
    pd.testing.assert_series_equal(text.surprisal, parquet.surprisal)


def test_parquet_carries_its_provenance(shared_api):
    job = shared_api.submit(build_file("a"))
    schema = pyarrow.parquet.read_schema(io.BytesIO(shared_api.download(job, "parquet").data))
    assert json.loads(schema.metadata[b"stimlab"]) == shared_api.job(job)["provenance"]


def test_what_excel_cannot_hold_is_refused_and_never_truncated(shared_api, monkeypatch):
    response = shared_api.download(shared_api.submit(build_file(["x" * 40_000])), "xlsx")
    assert (response.status_code, "32,767 characters" in response.json["detail"]) == (413, True)
    monkeypatch.setattr(xlsx, "MAX_EXCEL_ROWS", 6)
    job = shared_api.submit(build_file("a"))
    assert shared_api.download(job, "xlsx").status_code == 200
    assert "6 lines" in shared_api.download(job, "xlsx", level="word").json["detail"]


def test_the_files_name_stays_text_in_the_header(shared_api):
    job = shared_api.submit(build_file("a"), name="../Übung; x=1 '%.csv")
    assert shared_api.download(job, level="word").headers["Content-Disposition"] == (
        "attachment; filename=Ubung_x_1-word.csv; filename*=UTF-8''%C3%9Cbung_x_1-word.csv"
    )
