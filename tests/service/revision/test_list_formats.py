"""The lists' files. Some tests load them with the experiment software itself, if it is installed.

PSYCHOPY_PYTHON names an interpreter that has PsychoPy. EXPERIMENT_NODE_MODULES names a
node_modules directory with jspsych, @jspsych/plugin-call-function, jsdom and jquery-csv.
"""

import json
import os
import subprocess

import pytest

from tests.service.revision.materials import encode_rows, make_items, parse_csv

ZERO_WIDTH_SPACE = "\u200b"
TEXTS = [
    "[He left]",
    "[1 / 0]",
    "1,5",
    "007",
    "None",
    "null",
    "nan",
    "Infinity",
    "N/A",
    r"C:\new",
    'She said "no", twice; then\tleft.',
    "Two\nlines",
    "=1+1",
    "Café 咖啡 </script>",
    "",
]
CONTENT = encode_rows(
    [["item", "condition", "sentence", "rating", "List", "2nd answer", "class", "note"]]
    + [
        [item, condition, f"Text {item} {condition}.", "3.50", "x", "y", "z", text]
        for item, text in enumerate(TEXTS)
        for condition in "ab"
    ]
)
EXPECTED_NOTES = {str(item): text for item, text in enumerate(TEXTS)}


def run_tool(variable, get_command, directory, files):
    if not (location := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set")
    for name, content in files.items():
        (directory / name).write_bytes(content)
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), "NODE_PATH": location}
    output = subprocess.check_output(get_command(location), cwd=directory, env=environment)
    return json.loads(output.splitlines()[-1])


def run_node(script, directory, files):
    return run_tool("EXPERIMENT_NODE_MODULES", lambda _: ["node", "-e", script], directory, files)


def test_pcibex_has_one_group_column_that_sorts_as_strings(build_files):
    conditions = [f"c{number}" for number in range(12)]
    files, _ = build_files(make_items(12, conditions), "sentence\nA filler.\n", format="pcibex")
    rows = parse_csv(files["lists.csv"])
    groups = [row["group"] for row in rows if row["sentence"] == "A filler."]
    assert [int(group) for group in sorted(groups)] == list(range(1, 13))

    rows = parse_csv(build_files(CONTENT, format="pcibex")[0]["lists.csv"])
    assert [name for name in rows[0] if name.lower() in ("group", "list")] == ["group"]
    assert {row["item"]: row["note"] for row in rows} == EXPECTED_NOTES


def test_psychopy_headers_and_cells_are_protected(build_files):
    files, summary = build_files(CONTENT, format="psychopy")
    rows = parse_csv(files["list_1.csv"])
    assert list(rows[0])[-5:] == ["rating", "List", "column_2nd_answer", "class_input", "note"]
    notes = {row["item"]: row["note"] for row in rows}
    assert [ZERO_WIDTH_SPACE in notes[item] for item in EXPECTED_NOTES] == [True] * 10 + [False] * 5
    assert {row["rating"] for row in rows} == {"3.50"}
    codes = {warning["code"] for warning in summary["warnings"]}
    assert codes >= {"protected_cells", "renamed_columns", "formulas"}


def test_columns_that_get_the_same_name_are_all_kept(build_files):
    header = ["item", "condition", "sentence", "a b", "a_b", "a-b", "trial_number", "target"]
    rows = [[1, name, f"It is *{name}*.", *"vwxyz"] for name in "ab"]
    files, _ = build_files(encode_rows([header, *rows]), format="psychopy")
    (row,) = parse_csv(files["list_1.csv"])
    assert list(row.values())[-5:] == list("vwxyz")
    assert (row["a_b"], row["trial_number"]) == ("w", "1")


def test_sentence_that_looks_like_html_is_reported(build_lists):
    content = make_items(2, "ab", [["9", "filler", "Say <noun> if 1 < 2."]])
    lists, warnings = build_lists(content, reading={"literal": True})
    assert "Say <noun> if 1 < 2." in {trial["sentence"] for trial in lists[0]}
    assert "<noun>" in warnings["html"]


def test_psychopy_loads_every_cell_as_written(build_files, tmp_path):
    script = """
import json, warnings
warnings.simplefilter("ignore")
from psychopy.data import TrialHandler, importConditions
trials = TrialHandler(importConditions("list_1.csv"), 1, method="sequential")
print(json.dumps([dict(trial) for trial in trials], default=lambda number: number.item()))
"""
    files, _ = build_files(CONTENT, format="psychopy")
    trials = run_tool("PSYCHOPY_PYTHON", lambda python: [python, "-c", script], tmp_path, files)
    assert [trial["trial_number"] for trial in trials] == list(range(1, len(TEXTS) + 1))
    assert {trial["rating"] for trial in trials} == {3.5}
    notes = {str(t["item"]): (t["note"] or "").replace(ZERO_WIDTH_SPACE, "") for t in trials}
    assert notes == EXPECTED_NOTES


def test_jspsych_runs_a_list_as_timeline_variables(build_files, tmp_path):
    script = """
const { window } = new (require("jsdom").JSDOM)("<body></body>", { url: "http://localhost" });
for (const name of ["document", "Element", "HTMLElement"]) globalThis[name] = window[name];
globalThis.window = window;
const jsPsych = require("jspsych").initJsPsych();
const get = (name) => jsPsych.evaluateTimelineVariable(name);
const seen = [];
const trial = {
  type: require("@jspsych/plugin-call-function"),
  func: () => seen.push([get("trial_number"), get("item"), get("note")]),
};
jsPsych.run([{ timeline: [trial], timeline_variables: require("./list_1.json") }]).then(() => {
  console.log(JSON.stringify(seen));
  process.exit();
});
"""
    trials = run_node(script, tmp_path, build_files(CONTENT)[0])
    assert [number for number, _, _ in trials] == list(range(1, len(TEXTS) + 1))
    assert {item: note for _, item, note in trials} == EXPECTED_NOTES


def test_csv_parser_of_pcibex_reads_every_cell_as_written(build_files, tmp_path):
    script = """
const text = require("fs").readFileSync("lists.csv", "utf8").replace(/^\\ufeff/, "");
console.log(JSON.stringify(require("jquery-csv").toArrays(text, { separator: "," })));
"""
    header, *rows = run_node(script, tmp_path, build_files(CONTENT, format="pcibex")[0])
    assert len(rows) == 2 * len(TEXTS)
    assert {row[header.index("item")]: row[header.index("note")] for row in rows} == EXPECTED_NOTES
