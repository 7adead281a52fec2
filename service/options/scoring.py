"""The options that say what a job computes."""

from typing import Annotated, Literal

from pydantic import Field

from stimlab.service.options.base import Options, PredictOption
from stimlab.service.options.reading import Reading


class Scoring(Options):
    """What to compute."""

    stage = "submit the file"

    ensemble: str = ""
    """The ensemble to run, or several: a,b. By default, starter or STIMLAB_DEFAULT_ENSEMBLE."""
    similarity: Literal["pearson", "cosine"] = "pearson"
    """How a hidden state is compared with the baseline's."""
    language: str = Field(default="", examples=["en", "de", "fr", "es", "nl", "zh"])
    """The stimuli's language, as a code such as en, de or zh. By default, it is detected."""
    start_token: bool = True
    """Give a causal transformer its start token. Without it, the first word has no measures."""
    layer: Annotated[int, Field(ge=0)] | Literal["all"] | None = None
    """The layer whose states are used: a number (0 is the embeddings) or all. Default: the top."""
    boundary_correction: bool | None = None
    """Count each space toward the word before it (causal transformers). On, except for suites."""
    top_k: int = Field(default=0, ge=0, le=100, title="Continuations to list")
    """The number of most probable continuations to list at each target, or else at the end."""
    vectors: bool = False
    """Keep the hidden state at each target, or else at the last word, for an .npz file."""
    adapt: bool = False
    """Add surprisal after one gradient step on the stimulus, or on its prime column (LSTMs)."""
    adapt_within: str = Field(
        default="",
        title="Adapt down each list of",
        examples=["all"],
        json_schema_extra={"x-columns": "joined"},
    )
    """The column (or a+b, or all) whose equal values make a list. An LSTM learns as it reads it."""
    learning_rate: float = Field(default=20, gt=0, le=1000)
    """The size of each gradient step of adapt and adapt_within."""
    predict: PredictOption = ""

    @property
    def has_adaptation(self) -> bool:
        return self.adapt or bool(self.adapt_within)


class JobOptions(Reading, Scoring):
    pass


class ResolvedOptions(JobOptions):
    """A job's options with every default filled in, as they are stored and executed."""

    ensemble: str
    language: str = "en"  # version 0.1.0 stored none, and its frequencies were English by default
    layer: int | Literal["all"]
    boundary_correction: bool

    @property
    def has_probes(self) -> bool:
        """Whether the job stores continuations or vectors."""
        return self.top_k > 0 or self.vectors
