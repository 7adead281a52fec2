import re

import pytest

from stimlab.models import selftest
from stimlab.models.engine import softmax

pytestmark = pytest.mark.usefixtures("use_tiny_ensemble")


@pytest.fixture(autouse=True)
def _shorten_benchmark(monkeypatch):
    monkeypatch.setattr(selftest, "_CPU_ITEM_COUNT", 1)


def test_selftest_reports_the_engine_its_error_and_its_speed(run_cli):
    output, _ = run_cli("selftest", "--device", "cpu")
    assert re.search(r"^Engine +portable$", output, re.MULTILINE)
    assert 0 < float(re.search(r"against float64 is ([\d.]+) bits", output)[1]) < 1e-4
    assert re.search(r"[\d.]+ times plain PyTorch", output)


@pytest.mark.parametrize("factor", [1.001, float("nan")])
def test_selftest_fails_if_the_engine_is_inaccurate(run_cli, monkeypatch, factor):
    monkeypatch.setattr(softmax, "LOG2_E", softmax.LOG2_E * factor)
    output, error = run_cli("selftest", "--device", "cpu", status=1)
    assert "FAILED" in output
    assert "not accurate to 0.001 bits" in error


def test_selftest_lists_the_devices_if_given_an_unknown_one(run_cli):
    assert "Choose from: cpu" in run_cli("selftest", "--device", "tpu", status=1).err
