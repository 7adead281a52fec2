import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import stimlab
from tests.paths import ROOT
from tests.servers import run_r_script


def extract_code(markdown, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL))


@pytest.mark.usefixtures("use_tiny_ensemble")
def test_the_tutorial_runs_as_written(live_server, monkeypatch, tmp_path):
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    tutorial = tutorial[: tutorial.index("## 6.")]  # it needs GPT-2 and Natural Stories
    monkeypatch.delenv("STIMLAB_DEFAULT_ENSEMBLE")
    monkeypatch.setenv("STIMLAB_SERVER", live_server.start_worker())
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    live_server.backend.settings.default_ensemble = "starter"
    Path("examples").symlink_to(ROOT / "examples")
    subprocess.run(["sh", "-ec", extract_code(tutorial, "sh")], check=True)

    # Simulate reading times whose logarithm rises by ln 2 for each bit of surprisal.
    words = pd.read_csv("words.csv")
    reading_times = pd.concat(
        words.assign(participant=participant, rt=2 ** (words.surprisal + participant))
        for participant in range(9)
    )
    reading_times["rt"] *= [1 + index % 7 / 100 for index in range(len(reading_times))]
    reading_times[["item", "condition", "word_index", "participant", "rt"]].to_csv("times.csv")

    r_output = run_r_script(tmp_path, extract_code(tutorial, "r"))
    r_estimates = dict(re.findall(r"^(\w+) +(\S+)", r_output, re.MULTILINE))
    contrasts = pd.DataFrame(stimlab.report("examples/garden-path.csv")["contrasts"])
    contrast = contrasts.query("measure == 'bare_surprisal' and region == 'target'")
    assert contrast.estimate.item() == pytest.approx(float(r_estimates["ambiguous"]), abs=1e-3)
    assert float(r_estimates["surprisal"]) == pytest.approx(0.693, abs=0.01)
