"""The hyperparameters of a training run, and the presets."""

from dataclasses import asdict, dataclass
from typing import Literal

Preset = Literal["small", "paper"]


@dataclass(frozen=True)
class TrainingConfig:
    """Training ends after `epochs`, after `tokens` or by early stopping, whichever comes first.

    The field names are stored in the ensemble's card, and are part of `format_resume_key`.
    """

    vocabulary: int  # the maximum vocabulary size
    embedding: int
    hidden: int
    layers: int
    dropout: float
    learning_rate: float
    compact: bool  # store the embeddings as int8 and the other weights as float16
    epochs: int = 40
    tokens: int | None = None
    shuffle_sentences: bool = False

    def format_resume_key(self) -> str:
        """Return the text that identifies this configuration among interrupted runs.

        This is a stored format: if it changes, interrupted runs restart instead of resuming.
        """
        arguments = ", ".join(f"{name}={value!r}" for name, value in asdict(self).items())
        return f"Recipe({arguments})"


PRESETS: dict[Preset, TrainingConfig] = {
    "small": TrainingConfig(
        vocabulary=50_000,
        embedding=128,
        hidden=320,
        layers=2,
        dropout=0.0,
        learning_rate=0.004,
        compact=True,
        tokens=50_000_000,
    ),
    "paper": TrainingConfig(
        vocabulary=50_000,
        embedding=400,
        hidden=400,
        layers=2,
        dropout=0.2,
        learning_rate=0.002,
        compact=False,
    ),
}
