"""Every measure, declared once for SQL, the result tables, the report and its plots.

docs/measures.md defines them for users.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Aggregation(Enum):
    """How the per-token values of a span's words become one value."""

    SUM = auto()  # over all tokens
    CORE_SUM = auto()  # over the tokens of each word's core, which excludes edge punctuation
    BEFORE = auto()  # the value before the first word
    FINAL = auto()  # the value after the last core
    DECREASE = auto()  # the sum over words of the decrease across each, where it is positive


class Context(Enum):
    """A text other than the stimulus that a measure needs."""

    BASELINE = auto()  # there is one such measure for each kind of baseline and each layer
    PRIME = auto()  # the measure exists only in a job with adapt=true


@dataclass(frozen=True)
class MeasureSpec:
    name: str
    source: str  # the engine's per-token array; a spec of that name is also a token-level measure
    aggregation: Aggregation
    label: str  # its heading in the report
    unit: str = "bits"
    decimals: int = 2  # in the report
    end_term: str | None = None  # an engine array that is added at the end of each core, if stored
    context: Context | None = None
    needs_output_layer: bool = True
    needs_autoregressive: bool = False
    masked_name: str | None = None  # its name for a model that is not autoregressive, if different
    masked_label: str | None = None
    is_primary: bool = False  # shown first in the HTML report, and in the terminal


MAIN_MEASURE = MeasureSpec(
    "bare_surprisal",
    "surprisal",
    Aggregation.CORE_SUM,
    "Surprisal of the words",
    end_term="core_end",
    masked_name="bare_pseudo_surprisal",
    masked_label="Pseudo-surprisal of the words",
    is_primary=True,
)
SURPRISAL = MeasureSpec(
    "surprisal",
    "surprisal",
    Aggregation.SUM,
    "Surprisal with punctuation",
    masked_name="pseudo_surprisal",
    masked_label="Pseudo-surprisal with punctuation",
)
# In the order of the result columns.
MEASURE_SPECS = (
    SURPRISAL,
    MAIN_MEASURE,
    MeasureSpec(
        "entropy_before",
        "entropy",
        Aggregation.BEFORE,
        "Uncertainty before the region",
        needs_autoregressive=True,
    ),
    MeasureSpec(
        "entropy",
        "entropy",
        Aggregation.FINAL,
        "Uncertainty after the region",
        needs_autoregressive=True,
    ),
    MeasureSpec(
        "entropy_reduction",
        "entropy",
        Aggregation.DECREASE,
        "Uncertainty removed by the words",
        needs_autoregressive=True,
    ),
    MeasureSpec(
        "similarity",
        "similarity",
        Aggregation.FINAL,
        "Similarity to the baseline",
        unit="",
        decimals=3,
        context=Context.BASELINE,
        needs_output_layer=False,
        is_primary=True,
    ),
    MeasureSpec(
        "adapted_surprisal",
        "adapted_surprisal",
        Aggregation.SUM,
        "Surprisal with punctuation after adaptation",
        context=Context.PRIME,
    ),
    MeasureSpec(
        "bare_adapted_surprisal",
        "adapted_surprisal",
        Aggregation.CORE_SUM,
        "Surprisal of the words after adaptation",
        context=Context.PRIME,
        is_primary=True,
    ),
)


@dataclass(frozen=True)
class Measure:
    """One of a job's measures: a spec, for one kind of baseline and one layer if it needs them."""

    spec: MeasureSpec
    name: str  # unique within the job, such as similarity_subject_layer2
    column: str  # in a result table, which has a row for each layer: similarity_subject
    value_name: str  # the per-token value that it aggregates, in `ResultSchema.value_names`
    baseline_index: int | None = None
    layer: int | None = None  # if the job has this measure for several layers

    @property
    def label(self) -> str:
        if self.name == self.spec.masked_name:
            return self.spec.masked_label or self.spec.label
        return self.spec.label

    @property
    def is_primary(self) -> bool:
        """The measures of individual layers are too many to be primary."""
        return self.spec.is_primary and self.layer is None


def list_measures(
    baselines: Sequence[str], layers: Sequence[int], has_adaptation: bool, is_autoregressive: bool
) -> list[Measure]:
    """Return a job's measures. `baselines` has the name of each kind's similarity column."""
    measures = []
    for spec in MEASURE_SPECS:
        if spec.context is Context.PRIME and not has_adaptation:
            continue
        if spec.needs_autoregressive and not is_autoregressive:
            continue
        if spec.context is not Context.BASELINE:
            name = spec.name if is_autoregressive else spec.masked_name or spec.name
            measures.append(Measure(spec, name, name, spec.source))
            continue
        for baseline_index, baseline in enumerate(baselines):
            kind_suffix = baseline.removeprefix("similarity")
            for layer in layers if len(layers) > 1 else [None]:
                suffix = kind_suffix if layer is None else f"{kind_suffix}_layer{layer}"
                column = spec.name + kind_suffix
                name = spec.name + suffix
                measures.append(
                    Measure(spec, name, column, spec.source + suffix, baseline_index, layer)
                )
    return measures


def parse_measure_name(name: str) -> Measure | None:
    """Return the measure that `list_measures` gives this name, but without `baseline_index`.

    This serves callers that have a JSON report, and not the job's metadata.
    """
    for spec in MEASURE_SPECS:
        if name in (spec.name, spec.masked_name):
            return Measure(spec, name, name, spec.source)
    for spec in MEASURE_SPECS:
        match = re.fullmatch(rf"({spec.name}.*?)(?:_layer(\d+))?", name)
        if match and spec.context is Context.BASELINE:
            value_name = spec.source + name.removeprefix(spec.name)
            layer = int(match[2]) if match[2] else None
            return Measure(spec, name, match[1], value_name, layer=layer)
    return None
