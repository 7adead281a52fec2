import json

import numpy as np
import pytest

from stimlab.service.report.observations import Observations


@pytest.fixture
def run_study(run_cli, tmp_path):
    """Return a function that runs a study into ./out and returns its values by quantity."""

    def run_study(name, table=None, *arguments):
        if table is not None:
            table.to_csv(tmp_path / "stimuli.csv", index=False)
            arguments += ("--stimuli", "stimuli.csv")
        captured = run_cli("study", name, "--json", "-o", "out", *arguments)
        results = json.loads(captured.out, parse_constant=pytest.fail)["results"]
        return {result["quantity"]: result["ours"] for result in results}

    return run_study


@pytest.fixture
def inject_effect(monkeypatch):
    """Return a function that replaces a report's measures with noise plus an effect.

    It takes a function that adds the effect, and returns the list of the modified observations.
    """
    load_observations = Observations.from_reader

    def inject_effect(add_effect):
        recorded = []

        def load_simulated_observations(reader):
            observations = load_observations(reader)
            observations.values[:] = np.random.default_rng(0).normal(size=observations.values.shape)
            add_effect(observations)
            recorded.append(observations)
            return observations

        monkeypatch.setattr(Observations, "from_reader", load_simulated_observations)
        return recorded

    return inject_effect
