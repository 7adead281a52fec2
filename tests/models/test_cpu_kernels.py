"""The engine uses torch's private oneDNN operators only if they exist and are correct."""

import logging
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.kernels import cpu
from stimlab.models.engine.recurrent import RecurrentNetwork
from stimlab.models.sequences import Sequences
from tests import oracle

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")
    or not torch.backends.mkldnn.is_available(),
    reason="oneDNN requires AVX2 or AVX-512",
)

HIDDEN_SIZE = 64  # large enough for the engine to prefer oneDNN
TOKENS = [0, 3, 1, 4, 1, 5]


@pytest.fixture
def onednn_operators(monkeypatch):
    """Replace the private operators' namespace with one that records calls and can be edited."""
    operators = SimpleNamespace(
        _reorder_linear_weight=torch.ops.mkldnn._reorder_linear_weight,
        _linear_pointwise=SimpleNamespace(
            default=Mock(side_effect=torch.ops.mkldnn._linear_pointwise.default)
        ),
    )
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    cpu.is_onednn_usable.cache_clear()
    yield operators
    cpu.is_onednn_usable.cache_clear()


def assert_engine_matches_float64():
    model = oracle.random_model(0, hidden=HIDDEN_SIZE)
    network = RecurrentNetwork(*model, torch.device("cpu"))
    actual = score_batch(network, Batch(Sequences.from_lists([TOKENS]))).measures
    surprisal, entropy, _ = oracle.read(*model, TOKENS)
    np.testing.assert_allclose(actual["surprisal"][:, 0], surprisal, atol=1e-4, rtol=0)
    np.testing.assert_allclose(actual["entropy"][:, 0], entropy, atol=1e-4, rtol=0)


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_engine_uses_onednn(onednn_operators, caplog):
    assert_engine_matches_float64()
    # The width distinguishes the network's products from those of the start-up check.
    calls = onednn_operators._linear_pointwise.default.call_args_list
    assert HIDDEN_SIZE in {call.args[0].shape[-1] for call in calls}
    assert get_warnings(caplog) == []


@pytest.mark.parametrize("operator_name", ["_reorder_linear_weight", "_linear_pointwise"])
def test_engine_falls_back_if_an_operator_is_missing(onednn_operators, caplog, operator_name):
    delattr(onednn_operators, operator_name)
    assert_engine_matches_float64()
    [warning] = get_warnings(caplog)
    assert "oneDNN is not used" in warning
    assert operator_name in warning


@pytest.mark.parametrize("fault", ["wrong packed weight", "bias ignored"])
def test_engine_falls_back_if_an_operator_is_wrong(onednn_operators, caplog, fault):
    pack_weight = onednn_operators._reorder_linear_weight
    apply_weight = onednn_operators._linear_pointwise.default
    if fault == "wrong packed weight":
        onednn_operators._reorder_linear_weight = lambda weight, row_count: pack_weight(
            weight * 1.01, row_count
        )
    else:
        onednn_operators._linear_pointwise.default = lambda inputs, weight, bias, *options: (
            apply_weight(inputs, weight, None, *options)
        )
    assert_engine_matches_float64()
    [warning] = get_warnings(caplog)
    assert "oneDNN is not used" in warning
    assert "differs" in warning
