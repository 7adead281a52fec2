"""Exporting an ensemble, and importing an archive that may be damaged or malicious."""

import hashlib
import io
import json
import zipfile

import pytest

from stimlab.errors import StimlabError
from stimlab.models.store import Store
from stimlab.service.ensembles.archive import import_archive, write_archive
from tests.paths import ROOT

STORED = Store(ROOT / "tests/data/compatibility/ensembles")
STORED_NAMES = [name for name in STORED.list_names() if name != "starter"]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def members(ensembles):
    with zipfile.ZipFile(io.BytesIO(b"".join(write_archive(ensembles.get("tiny"))))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def import_members(store, members):
    path = store.root.with_name("ensemble.zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return import_archive(store, "copy", path, {})


def change_manifest(members, **changes):
    manifest = json.loads(members["manifest.json"])
    for name, value in changes.items():
        manifest[name] = manifest[name] | value if isinstance(value, dict) and value else value
    return members | {"manifest.json": json.dumps(manifest)}


@pytest.mark.parametrize("name", STORED_NAMES)
def test_an_exported_ensemble_imports_with_the_same_hash_and_files(store, tmp_path, name):
    original = STORED.get(name)
    (tmp_path / "a.zip").write_bytes(b"".join(write_archive(original)))
    copy = import_archive(store, "copy", tmp_path / "a.zip", {"licence": "MIT"})
    assert copy.manifest.hash == original.manifest.hash
    assert copy.manifest.card == original.manifest.card | {"licence": "MIT"}
    for path in original.directory.iterdir():
        if path.name != "manifest.json":
            assert (copy.directory / path.name).read_bytes() == path.read_bytes()


def test_members_that_the_manifest_does_not_name_are_not_extracted(store, members, tmp_path):
    ensemble = import_members(store, members | {"../../escaped": "x", "code.py": "x"})
    assert {path.name for path in ensemble.directory.iterdir()} == set(members)
    assert not list(tmp_path.rglob("escaped"))


def test_an_invalid_archive_is_refused_with_the_cause_and_leaves_no_files(store, members):
    def add_model(name, content):
        changed = change_manifest(members, models={name: hashlib.sha256(content).hexdigest()})
        return changed | {f"{name}.safetensors": content}

    weights = members["model-0.safetensors"]
    for changed_members, cause in [
        ({"stimuli.csv": "a"}, "has no manifest.json"),
        (members | {"manifest.json": "[]"}, "does not describe an ensemble"),
        (members | {"manifest.json": " " * 1_000_001}, "larger than 1,000,000"),
        (change_manifest(members, format=2), "needs a newer stimlab"),
        (change_manifest(members, architecture={"layers": "2"}), "does not describe"),
        (change_manifest(members, card={"language": 7}), "does not describe"),
        (change_manifest(members, models={}), "no models"),
        (change_manifest(members, models={"other": "0"}), "has no other.safetensors"),
        (change_manifest(members, tokenising={"eos": "<none>"}), "cannot be read"),
        (members | {"model-0.safetensors": weights[:-1] + b"?"}, "model-0.* SHA-256"),
        (add_model("../../escaped", weights), "not a valid name"),
        (add_model("text", b"not weights"), "cannot be read"),
        (add_model("zeros", bytes(30_000_000)), "more than 20 times its size"),
    ]:
        with pytest.raises(StimlabError, match=cause):
            import_members(store, changed_members)
        assert not list(store.root.iterdir())


def test_a_truncated_archive_is_refused(store, ensembles, tmp_path):
    (tmp_path / "a.zip").write_bytes(b"".join(write_archive(ensembles.get("tiny")))[:-200])
    with pytest.raises(StimlabError, match=r"a\.zip cannot be imported"):
        import_archive(store, "copy", tmp_path / "a.zip", {})
