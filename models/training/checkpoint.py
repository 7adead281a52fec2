"""Save and restore everything that an interrupted training run needs to resume."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from stimlab.models.training.network import TrainableLSTM

# The keys in a checkpoint are a stored format: runs that earlier releases saved must resume.
_STORED_STATE_KEYS = {
    "batch_count": "rounds",
    "token_count": "tokens",
    "progress": "share",
    "loss": "loss",
    "best_perplexity": "perplexity",
    "best_token_count": "best_tokens",
    "non_improving_epoch_count": "setbacks",
}


@dataclass
class TrainingState:
    """The progress of one model's training."""

    batch_count: int = 0
    token_count: int = 0
    progress: float = 0.0  # the completed fraction, which is 1 once training has ended
    loss: float = math.nan  # the mean over the latest batch
    best_perplexity: float = math.inf  # on the held-out set
    best_token_count: int = 0  # `token_count` when `best_perplexity` was reached
    non_improving_epoch_count: int = 0


def save_checkpoint(
    path: Path, network: TrainableLSTM, optimizer: torch.optim.Optimizer, state: TrainingState
) -> None:
    """Replace the file at `path` atomically."""
    checkpoint = {
        "network": network.state_dict(),
        "adam": optimizer.state_dict(),
        "random": network.generator.get_state(),
        "standing": {_STORED_STATE_KEYS[name]: value for name, value in asdict(state).items()},
    }
    temporary_path = path.with_suffix(".partial")
    torch.save(checkpoint, temporary_path)
    temporary_path.replace(path)


def restore_checkpoint(
    path: Path, network: TrainableLSTM, optimizer: torch.optim.Optimizer
) -> TrainingState:
    """Load the checkpoint into `network` and `optimizer`, and return its training state."""
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    network.load_state_dict(checkpoint["network"])
    optimizer.load_state_dict(checkpoint["adam"])
    network.generator.set_state(checkpoint["random"])
    stored_state = checkpoint["standing"]
    return TrainingState(**{name: stored_state[key] for name, key in _STORED_STATE_KEYS.items()})
