"""Select a device and the engine that runs on it, and load models there."""

import logging
from collections.abc import Sequence
from functools import cache
from pkgutil import resolve_name

import torch

from stimlab.errors import StimlabError
from stimlab.models.engine.kernels import is_triton_interpreted
from stimlab.models.engine.network import Network
from stimlab.models.families import get_family
from stimlab.models.manifest import ModelConfig
from stimlab.models.store import Ensemble

_MIN_COMPUTE_CAPABILITY = (8, 0)
logger = logging.getLogger(__name__)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`. "auto" is the GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    choices = ["cpu"]
    if name != "cpu" and (gpu_count := torch.cuda.device_count()):
        choices += ["cuda", *(f"cuda:{index}" for index in range(gpu_count))]
    if name not in choices:
        raise StimlabError(f'There is no device "{name}". Choose from: {", ".join(choices)}.')
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"{device} ({torch.cuda.get_device_name(device)})"


@cache
def can_use_triton(device: torch.device) -> bool:
    """Check the Triton kernels on `device` once, and log the reason if they cannot be used."""
    if device.type != "cuda" and not is_triton_interpreted():
        return False
    try:
        if device.type == "cuda":
            capability = torch.cuda.get_device_capability(device)
            if capability < _MIN_COMPUTE_CAPABILITY:
                raise RuntimeError(f"its compute capability {capability} is below (8, 0)")
        from stimlab.models.engine.kernel_check import check_kernels

        check_kernels(device)
    except Exception as error:  # Triton, its C compiler and the driver share no exception class
        cause = " ".join(str(error).split())[:300]
        logger.warning(
            "%s uses the slower portable engine, because the Triton kernels failed their check "
            "(%s: %s)",
            device,
            type(error).__name__,
            cause,
        )
        return False
    return True


def can_stack_models(architecture: ModelConfig, device: torch.device) -> bool:
    return get_family(architecture).can_stack_models(architecture) and can_use_triton(device)


def load_network(ensemble: Ensemble, models: Sequence[str], device: torch.device) -> Network:
    """Load one model, or several if `can_stack_models`."""
    # Some containers and programs enable TF32, whose error is far above 0.001 bits.
    torch.set_float32_matmul_precision("highest")
    family = get_family(ensemble.manifest.architecture)
    load = resolve_name(f"stimlab.models.engine.{family.network_loader}")
    network: Network = load(ensemble, models, device, can_use_triton(device))
    return network


def load_ensemble(ensemble: Ensemble, device: torch.device) -> list[Network]:
    """Load all models in their order, as one network if they can be stacked."""
    models = list(ensemble.manifest.models)
    if can_stack_models(ensemble.manifest.architecture, device):
        return [load_network(ensemble, models, device)]
    return [load_network(ensemble, [model], device) for model in models]
