"""Bundles: their content, and `stimlab rerun` on intact, changed and malformed ones."""

import hashlib
import io
import json
import shutil
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stimlab
from stimlab.errors import StimlabError
from stimlab.models.store import Store

STIMULI_CSV = "item,condition,sentence,baseline\n" + "".join(
    f"00{item},{condition},The {condition} *{noun}* ran.,a {noun}\n"
    for item, noun in enumerate(["man", "king", "dog"])
    for condition in ("big", "old")
)
OPTIONS = {"top_k": 2, "vectors": True, "similarity": "cosine"}


pytestmark = pytest.mark.usefixtures("use_tiny_ensemble")


@pytest.fixture(scope="module", autouse=True)
def _skip_plots():
    """Plots would take most of the time, and the report's tests cover them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stimlab.service.report.html.draw_plot", lambda *_: b"<svg/>")
        yield


@pytest.fixture(scope="module")
def members(tmp_path_factory, ensembles):
    """The members of a bundle that the client has downloaded."""
    directory = tmp_path_factory.mktemp("bundle")
    (directory / "my list.csv").write_text(STIMULI_CSV)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STIMLAB_ENSEMBLES_DIR", str(ensembles.root))
        with stimlab.Client.local() as client:
            job = client.submit(directory / "my list.csv", ensemble="tiny", **OPTIONS)
            job.save_design(min_effect=0.5)
            job.save(directory / "job.zip", lags=1)
    return read_members(directory / "job.zip")


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(members, changes, update_checksums=True):
    """Write job.zip. A change to None removes the member."""
    manifest = json.loads(members["bundle.json"])
    for path, content in changes.items():
        if update_checksums and content is not None:
            manifest["sha256"][path] = hashlib.sha256(content).hexdigest()
    members = members | {"bundle.json": json.dumps(manifest)} | changes
    with zipfile.ZipFile("job.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in members.items():
            if content is not None:
                archive.writestr(path, content)


def change_manifest(members, **fields):
    return {"bundle.json": json.dumps(json.loads(members["bundle.json"]) | fields).encode()}


def change_value(members, path, column, amount):
    table = pd.read_csv(io.BytesIO(members[path]), dtype=str, keep_default_na=False)
    table.loc[1, column] = str(float(table.loc[1, column]) + amount)
    return {path: table.to_csv(index=False).encode()}


def test_bundle_has_the_file_options_versions_and_a_complete_codebook(members):
    manifest = json.loads(members["bundle.json"])
    assert members["stimuli/my_list.csv"] == STIMULI_CSV.encode()
    assert manifest["job_options"] == OPTIONS | {"ensemble": "tiny"}
    assert manifest["output_options"] == {"min_effect": 0.5, "lags": 1}
    assert manifest["scoring_versions"]["torch"] == version("torch")
    assert b"data:image/svg+xml" in members["report.html"]
    codebook = pd.read_csv(io.BytesIO(members["codebook.csv"]))
    assert codebook.description.notna().all()
    assert codebook.table.nunique() == 5
    for path, entries in codebook.groupby("table"):
        assert list(entries.column) == list(pd.read_csv(io.BytesIO(members[path])))


def test_rerun_tolerates_rounding_and_names_other_versions(members, run_cli):
    changes = change_value(members, "results/word.csv", "surprisal", 0.0009)
    write_members(members, changes)
    write_members(
        read_members("job.zip"),
        change_manifest(read_members("job.zip"), scoring_versions={"torch": "1.0"}),
    )
    output = run_cli("rerun", "job.zip").out
    assert "values agree" in output
    assert f"torch, for scoring: 1.0 in the bundle, and {version('torch')} here" in output


def test_rerun_names_each_changed_value(members, run_cli):
    report = json.loads(members["report.json"])
    report["contrasts"][0]["estimate"] += 1
    arrays = dict(np.load(io.BytesIO(members["results/vectors.npz"])))
    arrays["vectors"][0, 0, 0] += 0.1
    np.savez(vectors_file := io.BytesIO(), **arrays)
    changes = {
        **change_value(members, "results/word.csv", "surprisal", 0.0012),
        **change_value(members, "results/region.csv", "similarity", 0.0002),
        **change_value(members, "results/stimulus.csv", "item", 0),  # 000 becomes 0.0
        "results/token.csv": members["results/token.csv"].rsplit(b"\n", 2)[0],
        "results/continuation.csv": None,
        "results/vectors.npz": vectors_file.getvalue(),
        "report.json": json.dumps(report).encode(),
    }
    write_members(members, changes)
    outcome = json.loads(run_cli("rerun", "job.zip", "--json", status=1).out)
    expected_fragments = [
        "item: the bundle has 0.0, and the rerun gives 000.",
        "similarity: the bundle has",
        "word.csv, line 3 (row 1, model model-0, region before, word big), surprisal",
        "token.csv: a line is missing",
        "continuation.csv: only the rerun has it",
        "1 values of vectors differ",
        "report.json, contrasts 1, estimate",
    ]
    for fragment, difference in zip(expected_fragments, outcome["differences"], strict=True):
        assert fragment in difference


def test_edited_report_fails_by_its_checksum(members):
    write_members(members, {"report.html": b"p < .001"}, update_checksums=False)
    outcome = stimlab.rerun("job.zip")
    assert (outcome["agrees"], outcome["changed_files"]) == (False, ["report.html"])


def test_bundle_reruns_in_a_new_home_only_with_the_same_weights(run_cli, ensembles, monkeypatch):
    Path("in.csv").write_text(STIMULI_CSV)
    run_cli("score", "in.csv", "--ensemble", "tiny,starter", "--model", "tiny", "-o", "job.zip")
    store = Store(Path("other").absolute())
    monkeypatch.setenv("STIMLAB_ENSEMBLES_DIR", str(store.root))
    assert 'needs the ensemble "tiny"' in run_cli("rerun", "job.zip", status=1).err

    tiny = ensembles.get("tiny")
    models = {model: tiny.load_weights(model) for model in tiny.manifest.models}
    next(iter(models["model-0"].values())).flat[0] += 1
    vocabulary = tiny.load_tokenizer().vocabulary
    store.add(
        "tiny", tiny.manifest.architecture, tiny.manifest.tokenising, vocabulary, models.items(), {}
    )
    assert "its weights, vocabulary or settings differ" in run_cli("rerun", "job.zip", status=1).err

    shutil.copytree(tiny.directory, store.root / "renamed")
    assert stimlab.rerun("job.zip")["agrees"]
    shutil.copy(store.root / "tiny" / "model-0.safetensors", store.root / "renamed")
    assert "model-0.safetensors" in run_cli("rerun", "job.zip", status=1).err


def test_job_without_a_report_has_a_bundle_that_says_why(run_cli):
    Path("in.csv").write_text(
        "item,condition,sentence\n" + "".join(f"1,c{index},A man.\n" for index in range(200))
    )
    assert "has no report" in run_cli("score", "in.csv", "-o", "job.zip").err
    assert b"There is no report" in read_members("job.zip")["README.txt"]
    assert stimlab.rerun("job.zip")["agrees"]


@pytest.mark.parametrize(
    ("fields", "changes", "expected_message"),
    [
        ({"file_path": "../in.csv"}, {}, 'has no "../in.csv"'),
        ({"format": 2}, {}, "needs a newer stimlab"),
        ({"job_options": {"command": "ls"}}, {}, 'no option "command"'),
        ({}, {"bundle.json": b"[" * 100_000}, "is not valid"),
        ({}, {"bundle.json": None}, 'has no "bundle.json"'),
        ({}, {"stimuli/my_list.csv": b"a" * 1_000_001}, "at most 1,000,000"),
        ({}, {"results/word.csv": b"a" * 5_000_000}, "has 5,000,000 bytes"),
        ({}, {"results/vectors.npz": b"text"}, "is not a ZIP file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_bundle_is_refused(members, monkeypatch, fields, changes, expected_message):
    monkeypatch.setenv("STIMLAB_MAX_FILE_MB", "1")
    write_members(members, change_manifest(members, **fields) | changes)
    with pytest.raises(StimlabError, match=expected_message):
        stimlab.rerun("job.zip")


def test_rerun_extracts_no_member_and_unpickles_no_array(members, tmp_path):
    arrays = dict(np.load(io.BytesIO(members["results/vectors.npz"])))
    np.savez(file := io.BytesIO(), **arrays | {"row": arrays["row"].astype(object)})
    write_members(members, {"../outside.txt": b"text", "results/vectors.npz": file.getvalue()})
    assert stimlab.rerun("job.zip")["differences"] == [
        "results/vectors.npz: 6 values of row differ."
    ]
    assert list(tmp_path.parent.glob("outside.txt")) == []
