"""The start-up check of the Triton kernels, their compilation, and their batch invariance."""

import sys

import numpy as np
import pytest
import torch

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.loader import can_use_triton, load_ensemble
from stimlab.models.sequences import Sequences
from stimlab.models.store import BUNDLED_DIRECTORY, Store
from tests import oracle
from tests.devices import IS_INTERPRETED, TRITON_DEVICE, needs_gpu, needs_triton

triton = pytest.importorskip("triton")
gpu = pytest.importorskip("stimlab.models.engine.kernels.gpu")
stacked = pytest.importorskip("stimlab.models.engine.stacked")

KERNEL_NAMES = ["split_kernel", "linear_kernel", "lstm_kernel", "softmax_kernel"]
SM_86_SHARED_MEMORY_BYTES = 99 * 1024


@pytest.fixture(params=[pytest.param(TRITON_DEVICE, marks=needs_triton)])
def device(request):
    can_use_triton.cache_clear()
    yield torch.device(request.param)
    can_use_triton.cache_clear()


def test_correct_kernels_pass_the_check(device, caplog):
    assert can_use_triton(device), caplog.text


def test_float16_precision_fails_the_check(device, monkeypatch, caplog):
    split_rows = gpu.split_rows

    def drop_residuals(values, rescale=True):
        result = split_rows(values, rescale)
        result.pairs[..., 1, :] = 0
        return result

    monkeypatch.setattr(gpu, "split_rows", drop_residuals)
    assert not can_use_triton(device)
    assert "surprisal differs from the CPU's" in caplog.text


def test_without_triton_the_portable_engine_runs(device, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "stimlab.models.engine.kernel_check", None)
    networks = load_ensemble(Store(BUNDLED_DIRECTORY).get("starter"), device)
    assert [network.engine for network in networks] == ["portable"] * 5
    assert "ModuleNotFoundError" in caplog.text


def test_a_gpu_older_than_sm_80_uses_the_portable_engine(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert not can_use_triton.__wrapped__(torch.device("cuda"))
    assert "(7, 5)" in caplog.text


@pytest.mark.parametrize("magnitude", [1e-12, 1, 1e12])
def test_a_product_has_float32_precision_at_any_magnitude(device, magnitude):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(130, 2, 300, generator=generator) * magnitude
    inputs[3] = 0
    weight = torch.randn(2, 150, 300, generator=generator)
    bias = torch.randn(2, 150, generator=generator) * magnitude
    expected = torch.einsum("rmw,mcw->rmc", inputs.double(), weight.double()) + bias
    split_weight = gpu.split_rows(weight.to(device))
    actual = gpu.apply_linear(inputs.to(device), split_weight, bias.to(device), slice(7, 150))
    assert (actual.cpu() - expected[..., 7:]).norm() / expected.norm() < 5e-7


@needs_gpu
def test_a_value_does_not_depend_on_the_rest_of_its_batch():
    """A worker merges shards, and which ones depends on timing."""
    (network,) = load_ensemble(Store(BUNDLED_DIRECTORY).get("starter"), torch.device("cuda"))
    generator = np.random.default_rng(0)
    texts = [[0, *generator.integers(3000, size=generator.integers(3, 20))] for _ in range(2000)]
    batch = Batch(Sequences.from_lists(texts), (Sequences.from_lists(texts[::-1]),))
    merged = score_batch(network, batch).measures
    for indices in np.split(np.arange(len(texts)), [1, 8, 300]):
        for name, actual in score_batch(network, batch.take(indices)).measures.items():
            np.testing.assert_array_equal(
                actual, merged[name][batch.stimuli.get_token_indices(indices)]
            )


class LaunchRecorder:
    """Replaces a kernel, and keeps the arguments of its last launch."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.record

    def record(self, *arguments, **config):
        self.arguments = arguments
        self.config = config

    def compile(self, capability):
        from triton.backends.compiler import GPUTarget
        from triton.runtime.jit import mangle_type

        constants = {name: value for name, value in self.config.items() if "block" in name}
        options = {name: value for name, value in self.config.items() if name not in constants}
        signature = {}
        alignments = {}
        for parameter, value in zip(self.kernel.params, self.arguments, strict=False):
            is_pointer = isinstance(value, torch.Tensor)
            signature[parameter.name] = mangle_type(value) if is_pointer else "i32"
            if is_pointer or (value % 16 == 0 and not parameter.do_not_specialize):
                alignments[parameter.num,] = [["tt.divisibility", 16]]
        signature |= dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(self.kernel, signature, constants, alignments)
        return triton.compile(source, GPUTarget("cuda", capability, 32), options)


@pytest.mark.skipif(IS_INTERPRETED, reason="the interpreter replaces the compiler")
@pytest.mark.parametrize("capability", [80, 86, 90])
def test_the_kernels_compile(capability, monkeypatch):
    recorders = {name: LaunchRecorder(getattr(gpu, name)) for name in KERNEL_NAMES}
    for name, recorder in recorders.items():
        monkeypatch.setattr(gpu, name, recorder)
    architecture, weights = oracle.create_random_model(0, output=7)
    network = stacked.StackedLSTM(architecture, [weights], 1, torch.device("cpu"))
    network.run_forward_pass(Batch(Sequences.from_lists([[0, 1]])), (), False, lambda: None)

    for name, recorder in recorders.items():
        compiled = recorder.compile(capability)
        assert f".target sm_{capability}" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= SM_86_SHARED_MEMORY_BYTES, name
        if name != "split_kernel":
            assert ("wgmma" if capability == 90 else "mma.sync") in compiled.asm["ptx"], name
