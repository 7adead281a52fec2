import datetime
import io
import zipfile

import pytest
import xlsxwriter

from tests.paths import ROOT

TABLE = [["item", "sentence"], [1, "The boy ran."], [2, "The girl sat."]]


def build_workbook(edit=lambda workbook: None, **sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
        edit(workbook)
    return buffer.getvalue()


@pytest.mark.parametrize("extension", ["xls", "ods"])
def test_libreoffice_files_are_parsed(read, extension):
    table = read((ROOT / f"tests/data/workbooks/saved.{extension}").read_bytes()).file.table
    assert table.columns == ["item", "code", "sentence"]
    assert table.rows == [["1", "007", "Zoë *ran* home."], ["2.5", "NA", "The girl sat, and ate."]]


def test_typed_cells_are_formatted_as_displayed(read):
    row = ["The boy ran.", 1, 1.5, "007", True, datetime.date(2020, 3, 1), 12345678901234]
    table = read(build_workbook(a=[["sentence", *"abcdef"], row])).file.table
    assert table.rows == [
        ["The boy ran.", "1", "1.5", "007", "TRUE", "2020-03-01", "12345678901234"]
    ]


def test_vertically_merged_cell_is_copied_to_each_row(read):
    content = build_workbook(
        lambda workbook: workbook.worksheets()[0].merge_range("A2:A3", 7), a=TABLE
    )
    assert [row[0] for row in read(content).file.table.rows] == ["7", "7"]


def test_sheet_selection_ignores_notes_and_hidden_sheets(read_texts, read_error):
    two_tables = build_workbook(Items=TABLE, Fillers=[["sentence"], ["It rained."]])
    assert "Choose sheet='Items' or sheet='Fillers'" in read_error(two_tables)
    assert (
        read_texts(two_tables, sheet="fillers")
        == read_texts(two_tables, sheet="2")
        == ["It rained."]
    )
    assert 'no sheet "Practice". Choose' in read_error(two_tables, sheet="Practice")
    assert "not a workbook" in read_error("sentence\nIt rained.\n", sheet="1")
    one_table = build_workbook(
        lambda workbook: workbook.worksheets()[2].hide(), a=[["See b."]], b=TABLE, c=TABLE
    )
    assert read_texts(one_table) == ["The boy ran.", "The girl sat."]


def test_error_location_uses_the_sheet_row_number(read_error):
    content = build_workbook(Items=[[], [], ["sentence"], ["It rained."], [], ["The *boy ran."]])
    assert read_error(content, "a.xlsx").startswith(
        'a.xlsx, sheet "Items", spreadsheet row 6, column "sentence"'
    )


def test_truncated_workbook_is_rejected(read_error):
    assert "damaged" in read_error(build_workbook(a=TABLE)[:-200])


def test_workbook_with_too_many_cells_is_rejected(read_error):
    content = build_workbook(
        lambda workbook: workbook.worksheets()[0].write("XFD1048576", "x"), a=TABLE
    )
    assert "far more than its size suggests" in read_error(content)


def test_workbook_over_the_uncompressed_size_limit_is_rejected(read_error):
    buffer = io.BytesIO(build_workbook(a=TABLE))
    with (
        zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet2.xml", "w") as member,
    ):
        member.writelines([b" " * 1_000_000] * 401)
    assert "far more than its size suggests" in read_error(buffer.getvalue())


def test_merged_cell_is_located_in_a_table_that_does_not_start_at_a1(read):
    rows = [[], *([None, *row] for row in TABLE)]
    content = build_workbook(
        lambda workbook: workbook.worksheets()[0].merge_range("B3:B4", 7), a=rows
    )
    assert read(content).file.table.rows == [["7", "The boy ran."], ["7", "The girl sat."]]
