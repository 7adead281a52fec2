"""The package as users install it, outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import stimlab
from tests.paths import ROOT

SUBPACKAGES = ["models", "service", "workers", "migrations", "examples"]
USER_SCRIPT = """
import re, sys
import models, stimlab
from stimlab.embedded import run_embedded_worker
from stimlab.service.backend import Backend
from stimlab.service.settings import Settings
from stimlab.service.web.app import create_app

assert models.IS_USER_MODULE and stimlab.__file__.startswith(sys.prefix)
backend = Backend.open(Settings())  # runs the migrations
http = create_app(backend).test_client()
asset_paths = re.findall(r'(?:href|src)="(/[^"]+)"', http.get("/").text)
assert asset_paths
for asset_path in asset_paths:
    assert http.get(asset_path).status_code == 200, asset_path
example_path = stimlab.__path__[0] + "/examples/garden-path.csv"
with run_embedded_worker(backend):
    job_id = http.post("/api/v1/jobs", data={"file": open(example_path, "rb")}).json["id"]
    http.get(f"/api/v1/jobs/{job_id}?wait=120")
assert "is more surprising than" in http.get(f"/jobs/{job_id}/findings").text
print(http.get(f"/api/v1/jobs/{job_id}/results.csv").text.count("seed-"))
"""


def run_process(*command, cwd=None):
    return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)


def list_working_tree():
    """Return the relative path of each file that `git add --all` would commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("the source directory is not a git clone")
    listing = run_process("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    return {Path(name) for name in listing.split("\0") if name and os.path.lexists(ROOT / name)}


def list_package_files():
    """Return the paths that an installation must have, relative to site-packages."""
    paths = set()
    for path in list_working_tree():
        if path.parts[0] in SUBPACKAGES:
            paths.add("stimlab" / path)
        elif path.parts[0] == "stimlab" and not (ROOT / path).is_symlink():
            paths.add(path)
    return paths


def build_wheel():
    """`build` makes the wheel from the sdist, so this tests both."""
    run_process(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def create_git_repository():
    """Commit a copy of the working tree, because pip installs a repository's HEAD."""
    repository = Path("repository").absolute()
    for path in list_working_tree():
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, repository / path, follow_symlinks=False)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run_process(*git, "init", "--quiet", cwd=repository)
    run_process(*git, "add", "--all", cwd=repository)
    run_process(*git, "commit", "--no-gpg-sign", "--message", "Working tree", cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("create_source", [build_wheel, create_git_repository])
def test_the_installed_package_is_complete_and_runs_beside_a_users_models_py(
    create_source, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STIMLAB_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run_process(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    # The new environment shares this one's libraries. It does not read their .pth files, so it
    # cannot import the checkout.
    site_packages = next(Path("env").glob("lib/*/site-packages"))
    (site_packages / "libraries.pth").write_text(os.linesep.join(site.getsitepackages()))
    pip_options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run_process(python, "-m", "pip", "install", *pip_options, create_source())

    expected_paths = list_package_files()
    assert {".html", ".css", ".js", ".R", ".safetensors"} <= {
        path.suffix for path in expected_paths
    }
    assert [path for path in expected_paths if not (site_packages / path).is_file()] == []

    Path("models.py").write_text("IS_USER_MODULE = True")
    assert int(run_process(python, "-c", USER_SCRIPT)) == 32 * 5  # stimuli x models
    study_json = run_process(python.with_name("stimlab"), "study", "continuations", "--json")
    assert all(result["ours"] is not None for result in json.loads(study_json)["results"])


def test_the_citation_has_the_current_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == stimlab.__version__
