import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stimlab
from tests.paths import CHECKPOINTS, ROOT, VOCABULARY
from tests.servers import wait_until

STIMULI_CSV = "item,condition,sentence\n1,a,The *man* is old.\n1,b,The *zorp* is old.\n"
STIMULI_CSV += "".join(
    f"{item},a,The *king* is {item}.\n{item},b,A *game* is {item}.\n" for item in (2, 3)
)
pytestmark = [
    pytest.mark.filterwarnings("ignore::stimlab.StimlabWarning"),
    pytest.mark.usefixtures("use_tiny_ensemble"),
]


@pytest.fixture(autouse=True)
def _write_stimuli(tmp_path):
    (tmp_path / "in.csv").write_text(STIMULI_CSV)


@pytest.fixture(params=["local", "remote"])
def server_flags(request):
    if request.param == "local":
        return []
    return ["--server", request.getfixturevalue("live_server").start_worker()]


def run_and_list_modules(*arguments):
    """Run the CLI in a new process, and return its standard output and imported modules."""
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
        "from stimlab.cli import main; main()"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return stdout, set(stdout.splitlines()[-1].split())


def test_score_writes_csv_to_stdout_and_warnings_to_stderr(run_cli):
    stdout, stderr = run_cli("score", "in.csv", "--level", "region", "--average")
    assert pd.read_csv(io.StringIO(stdout)).n_models.tolist() == [3] * 18
    assert "Warning: Row 2: unknown" in stderr
    assert not Path("home").exists()


def test_the_output_extension_selects_the_format(run_cli, server_flags):
    expected = run_cli("score", "in.csv").out
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        assert run_cli("score", "in.csv", "-o", name, *server_flags).out == ""
    assert Path("out.csv").read_text() == expected
    entropy = pd.read_csv("out.csv").entropy.tolist()
    assert pd.read_parquet("out.parquet").entropy.tolist() == entropy
    assert zipfile.is_zipfile("out.xlsx")


def test_continuations_and_vectors_are_saved(run_cli, server_flags):
    stdout, _ = run_cli("score", "in.csv", "--top-k", 2, "--average", *server_flags)
    assert pd.read_csv(io.StringIO(stdout))["rank"].tolist() == [1, 2] * 6
    run_cli("score", "in.csv", "-o", "v.npz", "--layer", "all", "--model", "model-1", *server_flags)
    with np.load("v.npz") as arrays:
        np.testing.assert_allclose(
            arrays["vectors_layer2"], stimlab.vectors("in.csv")["vectors"][:, 1:2]
        )


def test_a_report_is_printed_or_saved(run_cli, server_flags):
    report = json.loads(run_cli("report", "in.csv", "--json", "--item", "item", *server_flags).out)
    printed = run_cli("report", "in.csv", *server_flags).out
    assert " ".join(printed.split()).startswith(report["summary"][0])
    run_cli("report", "in.csv", "-o", "report.html", *server_flags)
    page = Path("report.html").read_text()
    assert page.count("data:image/svg+xml") == 15
    assert "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score missing.csv", "missing.csv: No such file"),
        ("score in.csv --ensemble large", 'no ensemble "large"'),
        ("score in.csv --model m7", 'no model "m7"'),
        ("score in.csv --lags 1", "level=word"),
        ("score in.csv --device tpu", 'no device "tpu"'),
        ("score in.csv -o in.csv", "would overwrite"),
        ("score in.csv -o out.pdf", "cannot be saved as .pdf"),
        ("score in.csv -o nowhere/out.csv", "not a writable file"),
        ("score in.csv --server lab.example", "Start it with https://"),
        ("score in.csv --server http://127.0.0.1:0 --device cpu", "Remove --device"),
        ("check in.csv --text words", "the columns are"),
        ("report in.csv --factors shape", "the columns are"),
        ("ensembles remove starter", "comes with stimlab"),
        ("users remove nobody", "no user"),
        ("worker", "STIMLAB_BROKER_URL"),
    ],
)
def test_bad_input_ends_with_one_line_that_names_the_cause(run_cli, arguments, cause):
    stdout, stderr = run_cli(*arguments.split(), status=1)
    assert (stdout, stderr.count("Error: ")) == ("", 1)
    assert cause in stderr.splitlines()[-1]
    assert Path("in.csv").read_text() == STIMULI_CSV


def test_an_unknown_flag_is_rejected(run_cli):
    assert "--level" in run_cli("score", "in.csv", "--levl", "word", status=2).err


@pytest.mark.parametrize("arguments", ["--help", "score --help", "report --help", "serve --help"])
def test_help_imports_no_slow_library(arguments):
    _, modules = run_and_list_modules(*arguments.split())
    assert "typer" in modules
    assert not {"torch", "numpy", "sqlalchemy", "celery", "flask", "httpx"} & modules


def test_check_shows_the_regions_and_never_imports_torch():
    stdout, modules = run_and_list_modules("check", "in.csv")
    assert "[before: The] [target: man] [after: is old.]" in stdout
    assert "zorp             row 2 (b 1)" in stdout
    assert not {"torch", "pandas", "flask"} & modules


def test_ensembles_are_imported_listed_and_removed(run_cli, monkeypatch):
    monkeypatch.delenv("STIMLAB_ENSEMBLES_DIR")
    checkpoint_path = CHECKPOINTS / "other-forms/gru.pt"
    assert (
        "lowercase=True"
        in run_cli("ensembles", "import", "custom", checkpoint_path, "--vocab", VOCABULARY).out
    )
    assert "GRU" in run_cli("ensembles", "list").out
    assert '"gru"' in run_cli("score", "in.csv", "--ensemble", "custom").out
    run_cli("ensembles", "remove", "custom")
    assert "custom" not in run_cli("ensembles", "list").out


def test_adding_a_user_prints_only_the_token(run_cli):
    assert run_cli("users", "add", "ana").out.count("\n") == 1
    assert run_cli("users", "list").out == "ana\t0 jobs\n"


def test_training_resumes_after_a_kill(run_cli, monkeypatch):
    monkeypatch.delenv("STIMLAB_ENSEMBLES_DIR")
    sentences = [f"The w{index % 97} saw w{index % 13}.\n" for index in range(3000)]
    Path("corpus.txt").write_text("".join(sentences))
    command = (
        "ensembles train custom corpus.txt --seeds 1 --epochs 12 --hidden 8 --embedding 8".split()
    )
    with subprocess.Popen([sys.executable, "-m", "stimlab", *command]) as process:
        wait_until(lambda: list(Path("home").rglob("*.resume")))
        process.kill()
    assert "custom" not in run_cli("ensembles", "list").out
    stderr = run_cli(*command).err
    assert "held-out perplexity" in stderr
    assert "seed-1: 0%" not in stderr


def test_the_demo_starts_a_server_and_writes_a_csv():
    stdout = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    assert "unexpected is" in stdout
    assert pd.read_csv("demo-results.csv").bare_surprisal.notna().sum() == 32 * 3 * 5


def test_a_text_too_long_for_excel_is_refused_before_scoring(run_cli, monkeypatch):
    monkeypatch.setattr("stimlab.local.run_embedded_worker", lambda _: pytest.fail("it scores"))
    Path("long.csv").write_text("sentence\n" + "information " * 3000)
    assert "32,767 in a cell" in run_cli("score", "long.csv", "-o", "out.xlsx", status=1).err


def test_an_unknown_factor_is_refused_in_python_before_scoring(monkeypatch):
    monkeypatch.setattr("stimlab.local.run_embedded_worker", lambda _: pytest.fail("it scores"))
    with pytest.raises(stimlab.StimlabError, match="conditon"):
        stimlab.report("in.csv", factors="conditon")


def test_output_is_escaped_in_an_ascii_locale():
    Path("accents.csv").write_text("sentence\nThe *café* closed.\n", "utf-8")
    variables = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "stimlab", "check", "accents.csv"]
    assert rb"caf\xe9" in subprocess.check_output(command, env=os.environ | variables)
