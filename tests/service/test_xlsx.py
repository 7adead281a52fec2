"""The cell types of a workbook, as calamine reads them, and the limits of a sheet."""

import io
import zipfile

import pytest
from python_calamine import CalamineWorkbook

from stimlab.errors import TooLargeError
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.options import Download
from stimlab.service.results.xlsx import check_excel_limits

NUMBERS = ["0", "12", "-3", "4.25", "3.50", "1e-05", "1.5E+20", "123456789012", "0.1234567890123"]
TEXTS = [
    "007",
    "NA",
    "+44",
    "12e3",
    "1,5",
    "1234567890123456",
    "-0",
    "1.",
    "nan",
    "=1",
    "١٢",
    "1_0",
]
CELLS_CSV = "value;sentence\n" + "".join(f"{cell};1984\n" for cell in NUMBERS + TEXTS)


def read_columns(response):
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(response.data))
    sheet = workbook.get_sheet_by_index(0, load_merged_cells=False)
    return {name: cells for name, *cells in zip(*sheet.to_python(), strict=True)}


def test_input_numbers_are_numbers_unless_verbatim(shared_api):
    job_id = shared_api.submit(CELLS_CSV, text="sentence", delimiter="semicolon")
    response = shared_api.download(job_id, "xlsx", average=True)
    columns = read_columns(response)
    assert columns["value"] == [*map(float, NUMBERS), *TEXTS]
    assert set(columns["sentence"]) == {"1984"}
    styles = zipfile.ZipFile(io.BytesIO(response.data)).read("xl/styles.xml")
    assert b'numFmtId="2"' in styles or b'formatCode="0.00"' in styles  # for 3.50
    columns = read_columns(shared_api.download(job_id, "xlsx", average=True, verbatim=True))
    assert columns["value"] == NUMBERS + TEXTS


def test_is_target_is_boolean(shared_api):
    job_id = shared_api.submit("sentence\nThe *man* ran.\n")
    cells = read_columns(shared_api.download(job_id, "xlsx", level="word", average=True))
    assert list(map(repr, cells["is_target"])) == ["False", "True", "False"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("sentence\n" + "information " * 3000, {}),
        ("story,word\n" + "1,information\n" * 3000, {"group": "story"}),
    ],
    ids=["cell", "group"],
)
def test_long_stimulus_is_refused_before_scoring_where_it_would_fill_a_cell(read, content, options):
    job_input = read(content, **options)
    metadata = JobMetadata.from_job_input(job_input)
    check_excel_limits(job_input, metadata, Download(level="word"))
    with pytest.raises(TooLargeError, match=r"line 2: a text has 3\d,\d+ characters"):
        check_excel_limits(job_input, metadata, Download())


def test_workbook_has_the_provenance_of_each_ensemble(shared_api, ensembles):
    job_id = shared_api.submit("The man ran.", ensemble="tiny,starter", similarity="cosine")
    content = io.BytesIO(shared_api.download(job_id, "xlsx", level="word").data)
    workbook = CalamineWorkbook.from_filelike(content)
    sheet = workbook.get_sheet_by_name("provenance", load_merged_cells=False)
    fields = {name: values for name, *values in sheet.to_python()}
    expected_hashes = [ensembles.get(name).manifest.hash for name in ("tiny", "starter")]
    assert fields["ensemble_hash"] == expected_hashes
    assert fields["job option similarity"] == ["cosine", "cosine"]
    assert fields["download option level"] == ["word", "word"]
