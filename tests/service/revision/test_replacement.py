"""Replacing targets in a file. Expected files are written out, or built from the same template."""

import codecs
import csv
import io
import re
import zipfile

import pytest
import xlsxwriter
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from lxml import etree
from python_calamine import CalamineWorkbook

from stimlab.errors import StimlabError
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.revision.replacement import replace_targets
from tests.paths import ROOT


@pytest.fixture
def revise(settings):
    def revise_file(content, words, name="stimuli.csv", **options):
        content = content.encode() if isinstance(content, str) else content
        return replace_targets(UploadedFile(name, content, options), words, settings)

    return revise_file


# Each template has `@` wherever the target is written.
@pytest.mark.parametrize(
    ("template", "old", "typed", "new", "options"),
    [
        ("sentence\nThe dog saw the *@*, a dog.\n", "dog", "cat", "cat", {}),
        ('sentence\n"""*@*,"" he said."\n', "Dogs", "cats", "Cats", {}),
        ("sentence\nHe saw the *@.*\n", "dog", " cat. ", "cat", {}),
        ("sentence\nHE SAW THE *@*.\n", "DOG", "cat", "CAT", {}),
        ("sentence\n*@* are sold here.\n", "Phones", "iPhones", "iPhones", {}),
        ("sentence\nThen *@* left.\n", "I", "we", "we", {}),
        ("sentence\nHe saw the *@* there.\n", "dog", "old cat", "old cat", {}),
        ("sentence\nHe saw the *@* there.\n", "old dog", "cat", "cat", {}),
        ("sentence\nThe dog / saw *@* / there.\n", "the / dog", "a cat", "a / cat", {}),
        ("sentence\nThe dog|saw the|*@*|there.\n", "dog", "cat", "cat", {}),
        ("sentence\nThe_dog saw_the *@* over_there.\n", "dog", "cat", "cat", {}),
        ("sentence\n?He saw a well-*@* dog.\n", "fed", "bred", "bred", {}),
        ("sentence\nIt is the *@ bone.\n", "dog*'s", "cat's", "cat*'s", {}),
        ("sentence\nIt is the *@ bone.\n", "dog*'s", "old", "old*", {}),
        ("sentence\nA <b>caf&eacute;</b> had <b>*@*</b>.\n", "b", "&c", "&c", {}),
        ("sentence\nIt rained. <eos> A *@* shut.\n", "caf&eacute;", "bar", "bar", {}),
        ("sentence\n他每天喝*@*。\n", "咖啡", "绿茶", "绿茶", {}),
        ("sentence\nवह *@* पीता है।\n", "पानी", "चाय", "चाय", {}),
        ("id,sentence\n1,@\n", "He has *ten* dogs.", "1,000", '"He has *1,000* dogs."', {}),
        ('id,sentence\n1,"Yes, he is *@*."\n', "big", 'so "big"', 'so ""big""', {}),
        ("sentence,w\nThe @ saw a hotdog.,@\n", "dog", "cat", "cat", {"target": "w"}),
        ("sentence,w\n@\n", "Dogs ran off.,dogs", "cats", "Cats ran off.,cats", {"target": "w"}),
        ("w,sentence\n@,The dog saw the ___.\n", "dog", "cat", "cat", {"target": "w"}),
        ("sentence,w\nThe [MASK] saw a dog.,@\n", "dog", "cat", "cat", {"target": "w"}),
        ("context,target\nThe dog saw the,@.\n", "dog", "cat", "cat", {}),
        ("a,b,c\nThe dog,NA,*@* ran.\n", "dog", "cat", "cat", {"text": "a+b+c"}),
        ("sentence,at\nA dog saw a @.,5\n", "dog", "cat", "cat", {"target_position": "at"}),
        ("sentence\nA dog saw a @.\n", "dog", "cat", "cat", {"target_word": "last"}),
        (
            "a,b\nA @ ran.,A fox ran.\n",
            "dog",
            "cat",
            "cat",
            {"text": "a,b", "target_word": "difference"},
        ),
        ("s,a,b\nA dog saw a,@.,dog.\n", "dog", "cat", "cat", {"text": "s+a,s+b"}),
        ("s,a,b\nA ___ saw a dog.,@,dog\n", "dog", "cat", "cat", {"text": "s+a,s+b"}),
        ("sent1,sent2\nA dog ran.,The *@* sat.\n", "dog", "cat", "cat", {}),
        ("story,word\n1,dog\n1,*@*\n1,ran.\n", "dog", "cat", "cat", {"group": "story"}),
        ('"id" \t"sentence"\n"1"\t"A \\"dog\\" saw a *@*."\n', "dog", "cat", "cat", {}),
        ('$id\t$sentence\nstring\tstring\n"1"\t"A dog saw a *@*."\n', "dog", "cat", "cat", {}),
        (
            '[{"sentence": "A dog saw a *@*."}, {"sentence": "A dog saw a *dog*."}]',
            "dog",
            "cat",
            "cat",
            {},
        ),
        (
            '{"context": "A dog saw", "target": "@"}\n{"context": "A cat saw", "target": "dog"}\n',
            "dog",
            "cat",
            "cat",
            {},
        ),
        (
            "# exp 1 a\nThe_old_dog saw\nthe *@* there.\n? Was it a dog? Y\n",
            "dog",
            "cat",
            "cat",
            {},
        ),
        (
            'var items = [\n[["a", 1], "DashedSentence", {s: ["A dog", "saw a", "*@*."]}]];',
            "dog",
            "cat",
            "cat",
            {},
        ),
    ],
)
def test_only_the_target_changes(revise, template, old, typed, new, options):
    revision = revise(template.replace("@", old), {0: typed}, "stimuli", **options)
    assert revision.upload.content.decode() == template.replace("@", new)


@pytest.mark.parametrize(
    ("content", "words", "options", "expected"),
    [
        (
            "s,a,b\nA *dog* saw,me.,you.\n",
            {0: "cat"},
            {"text": "s+a,s+b"},
            "row 1 (b) would change",
        ),
        (
            "s,a,b\nA *dog* saw,me.,you.\n",
            {0: "cat", 1: "ox"},
            {"text": "s+a,s+b"},
            'share the column "s"',
        ),
        ("sentence,w\nThe dog saw a cat.,dog\n", {0: "cat"}, {"target": "w"}, "2 times"),
        (
            "sentence,at\nA dog ran.,2\n",
            {0: "old cat"},
            {"target_position": "at"},
            'the target "old"',
        ),
        ("sentence\nA dog ran.\n", {0: "cat"}, {}, "exactly one target"),
        ("sentence\nA dog ran *!*\n", {0: "cat"}, {}, "no letter or digit"),
        ("sentence\nA *dog* ran.\n", {0: " ? "}, {}, "no letter or digit"),
        ("sentence\nA *dog* ran.\n", {0: "c\0t"}, {}, "control character"),
        ("sentence\nA *dog* ran.\n", {0: "<b>cat</b>"}, {}, 'read as "A cat ran."'),
        ("sentence\nA *dog* ran.\n", {1: "cat"}, {}, "no stimulus with the index 1"),
        ("sentence\nA dog / saw *a / man* / run.\n", {0: "it"}, {}, "other regions"),
        ("context,target\nHe saw a,dog\n", {0: "=cat"}, {}, "as a formula"),
        ("context,target\nHe saw a,dog\n", {0: "NA"}, {}, 'read as "He saw a"'),
        (b"sentence\nA *caf\xe9* shut.\n", {0: "łąka"}, {"encoding": "cp1252"}, 'has no "ł"'),
        ('[{"sentence": "A caf\\u00e9 *shut*."}]', {0: "sold"}, {}, "escapes"),
        (
            "# text = dog\n1\tdog\tdog\tNOUN\t_\t_\t0\troot\t_\t_\n\n",
            {0: "cat"},
            {"target_word": "last"},
            "CoNLL-U",
        ),
    ],
)
def test_refusals(revise, content, words, options, expected):
    with pytest.raises(StimlabError) as error:
        revise(content, words, **options)
    assert expected in error.value.message


# Each layout has its header, its options, and the cells of a row with a frame and two targets.
LAYOUTS = [
    (["a", "b"], {"text": "a,b"}, lambda s, a, b: [f"{s} *{a}*, then.", f"{s} *{b}*."]),
    (["s", "a", "b"], {"text": "s+a,s+b"}, lambda s, a, b: [s, f"{a}.", f"{b}!"]),
    (["a", "b", "s"], {"text": "s+a,s+b"}, lambda s, a, b: [a, b, f"{s} ___ then."]),
    (
        ["a", "b", "at"],
        {"text": "a,b", "target_position": "at"},
        lambda s, a, b: [f"So {a} {s}", f"So ({b}), {s}", "2"],
    ),
    (
        ["x", "a", "y", "b"],
        {"text": "a,b", "target": "x,y"},
        lambda s, a, b: [a, f"{re.sub(r'(\S+)', r'x\1', s)} {a}.", b, f"So | {b}; | then"],
    ),
]
ENCODINGS = [
    (b"", "utf-8", ""),
    (codecs.BOM_UTF8, "utf-8", ""),
    (codecs.BOM_UTF16_LE, "utf-16-le", ""),
    (codecs.BOM_UTF16_BE, "utf-16-be", ""),
    (b"", "cp1252", "cp1252"),
]
WORDS = st.sampled_from(["dog", "do", "g", "café", "o'clock", "well-fed", "7"])
FRAMES = st.lists(WORDS | st.sampled_from(['"dog,"', "dog;", "dog\ndog"]), min_size=1, max_size=4)


@hypothesis_settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    layout=st.sampled_from(LAYOUTS),
    encoding=st.sampled_from(ENCODINGS),
    delimiter=st.sampled_from([(",", "comma"), (";", "semicolon"), ("\t", "tab")]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    rows=st.lists(st.tuples(FRAMES, WORDS, WORDS, WORDS, WORDS), min_size=1, max_size=4),
)
def test_revised_bytes_equal_a_file_written_with_the_new_words(
    revise, layout, encoding, delimiter, quoting, newline, rows
):
    header, options, build_cells = layout
    byte_order_mark, codec, encoding_option = encoding

    def write_file(targets):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter[0], quoting=quoting, lineterminator=newline)
        writer.writerow(["note", "", *header])
        for (frame, *_), pair in zip(rows, targets, strict=True):
            text.write(newline)
            writer.writerow(["dog, café", "", *build_cells(" ".join(frame), *pair)])
        return byte_order_mark + text.getvalue().encode(codec)

    new_words = [word for row in rows for word in row[3:]]
    revision = revise(
        write_file([row[1:3] for row in rows]),
        dict(enumerate(new_words)),
        **options,
        delimiter=delimiter[1],
        encoding=encoding_option,
        header=True,
        marks="bar",
    )
    assert revision.upload.content == write_file([row[3:] for row in rows])


def test_comments_and_mixed_line_ends_stay(revise):
    template = "# dog, v2\r\nitem,sentence\n\n1,A *dog* ran.\r\n# dog\n2,  A  *{}* ran. "
    revision = revise(template.format("dog"), {1: "cat"})
    assert revision.upload.content.decode() == template.format("cat")


@pytest.fixture
def workbook():
    output = io.BytesIO()
    with xlsxwriter.Workbook(output) as workbook:
        workbook.add_worksheet("Notes").write("A1", "dog")
        sheet = workbook.add_worksheet("Items")
        bold = workbook.add_format({"bold": True})
        sheet.write_row("B3", ["note", "context", None, "target", "length"])
        for row, target in enumerate(["dog", "dog", None, 7, None], 3):
            sheet.write_row(row, 1, ["dog", "He saw the"])
            sheet.write(row, 4, target, bold)
            sheet.write_formula(row, 5, f"=LEN(E{row + 1})", None, 3)
        sheet.write_rich_string("E6", '"', bold, "do", "g", bold, '."')
        sheet.write_formula("E8", "=B8", None, "dog")
        chart = workbook.add_chart({"type": "bar"})
        chart.add_series({"values": "=Items!$F$4:$F$8"})
        sheet.insert_chart("H2", chart)
    return output.getvalue()


def read_parts(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def read_values(content, sheet_index):
    return (
        CalamineWorkbook.from_filelike(io.BytesIO(content))
        .get_sheet_by_index(sheet_index, load_merged_cells=False)
        .to_python()
    )


def test_xlsx_keeps_everything_but_the_edited_cells(revise, workbook):
    revision = revise(workbook, {1: "=1&cat", 2: "horse", 3: "007"}, "a.xlsx", sheet="Items")
    targets = [row[3] for row in read_values(revision.upload.content, 1)]
    assert targets == ["target", "dog", "=1&cat", '"horse."', "007", "dog"]
    assert [notice.code for notice in revision.warnings] == ["stale_formulas"]

    old_parts = read_parts(workbook)
    new_parts = read_parts(revision.upload.content)
    sheets = [
        etree.fromstring(parts.pop("xl/worksheets/sheet2.xml")) for parts in (old_parts, new_parts)
    ]
    workbooks = [etree.fromstring(parts.pop("xl/workbook.xml")) for parts in (old_parts, new_parts)]
    assert new_parts == old_parts
    assert etree.tostring(workbooks[0]) == etree.tostring(workbooks[1])
    runs = sheets[1].findall(".//{*}c[@r='E6']//{*}r")
    assert [(run.findtext("{*}t"), run.find(".//{*}b") is not None) for run in runs] == [
        ('"', False),
        ("horse", True),
        ("", False),
        ('."', True),
    ]
    for sheet in sheets:
        for reference in ("E5", "E6", "E7"):
            cell = sheet.find(f".//{{*}}c[@r='{reference}']")
            cell[:] = []
            cell.attrib.pop("t", None)
    assert etree.tostring(sheets[0]) == etree.tostring(sheets[1])


def test_xlsx_with_a_damaged_chart_is_refused(revise, workbook):
    offset = workbook.index(b"xl/charts/chart1.xml") + 40
    damaged_workbook = workbook[:offset] + bytes(20) + workbook[offset + 20 :]
    with pytest.raises(StimlabError, match="part of the workbook is damaged"):
        revise(damaged_workbook, {0: "cat"}, "a.xlsx", sheet="Items")


def test_xlsx_formula_is_refused(revise, workbook):
    with pytest.raises(StimlabError, match='spreadsheet row 8, column "target" is a formula'):
        revise(workbook, {4: "cat"}, "a.xlsx", sheet="Items")


@pytest.mark.parametrize("index", [0, 1])
def test_xlsx_merged_cell_is_refused(revise, index):
    output = io.BytesIO()
    with xlsxwriter.Workbook(output) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["context", "He saw the", "She fed the"])
        sheet.write("B1", "target")
        sheet.merge_range("B2:B3", "dog")
    with pytest.raises(StimlabError, match='spreadsheet row 3, column "target"'):
        revise(output.getvalue(), {index: "cat"}, "a.xlsx")


@pytest.mark.parametrize("name", ["saved.ods", "saved.xls"])
def test_other_workbooks_are_converted_with_a_warning(revise, name):
    content = next((ROOT / "tests/data").rglob(name)).read_bytes()
    revision = revise(content, {0: "zebra"}, name)
    assert revision.upload.name == "saved.xlsx"
    assert [notice.code for notice in revision.warnings] == ["converted"]
    expected = read_values(content, 0)
    expected[1][2] = "Zoë *zebra* home."
    assert read_values(revision.upload.content, 0) == expected
