"""The JSON schema of a report. A statistic that is undefined is null."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, with_config

from stimlab.service.jobs.status import Provenance
from stimlab.service.notices import Notice

ALPHA = 0.05

FlagCode = Literal[
    "reversed", "weak_effect", "unmatched", "outlier", "unknown_words", "differs_before_target"
]
# From the most severe to the least.
FLAG_HEADINGS: dict[FlagCode, str] = {
    "reversed": "Reversed effect",
    "weak_effect": "Weak effect",
    "unmatched": "Unmatched targets",
    "outlier": "Outlier",
    "unknown_words": "Unknown words",
    "differs_before_target": "Differs before the target",
}


# A report can have 700,000 of these entries, and a `BaseModel` takes four times the memory.
@with_config(ConfigDict(use_attribute_docstrings=True))
@dataclass(slots=True, kw_only=True)
class _MeasureStatistic:
    ensemble: str | None
    """Null for length and frequency, which depend on no ensemble."""
    measure: str
    region: str


@dataclass(slots=True, kw_only=True)
class Mean(_MeasureStatistic):
    condition: str
    mean: float
    ci_low: float | None
    ci_high: float | None
    n_items: int


@dataclass(slots=True, kw_only=True)
class Effect(_MeasureStatistic):
    estimate: float | None
    """a - b"""
    ci_low: float | None
    ci_high: float | None
    p: float | None
    p_holm: float | None = None
    """p, Holm-corrected over this measure's tests at the focus, or over those in other regions."""
    n_tests: int = 0
    """The number of tests that p_holm corrects for."""
    n_items: int
    df: float | None
    a: str
    b: str

    @property
    def is_reliable(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA

    @property
    def reliable_sign(self) -> int:
        """The sign of the estimate, or 0 if it is not reliable."""
        if not self.is_reliable or not self.estimate:
            return 0
        return 1 if self.estimate > 0 else -1

    @property
    def is_zero(self) -> bool:
        """Whether no item has any difference, as before a shared target."""
        return self.ci_low == self.ci_high == 0

    @property
    def label(self) -> str:
        return f"{self.a} − {self.b}"


@dataclass(slots=True, kw_only=True)
class Contrast(Effect):
    f1: float | None
    """F(1, models - 1), with only models as a random effect. Null if unpaired."""
    p1: float | None
    f2: float | None
    """F(1, n_items - 1), with only items as a random effect. Null if unpaired."""
    p2: float | None
    factor: str
    main_effect: bool
    """Whether a and b are levels of the factor, averaged over the other factors."""
    paired: bool
    lost: dict[str, int]
    """The number of items with a missing value in a, and in b."""

    @property
    def title(self) -> str:
        """Identifies the contrast within an ensemble, a measure and a region."""
        return f"{self.factor}: {self.label}" if self.main_effect else self.label


@dataclass(slots=True, kw_only=True)
class Interaction(Effect):
    """The second factor's difference at the first factor's first level (a) and its second (b)."""

    effect: str
    """The two factors, as the ANOVA names them."""
    factors: list[str]

    @property
    def title(self) -> str:
        return " × ".join(self.factors)


@dataclass(slots=True, kw_only=True)
class Match(Contrast):
    tolerance: float
    equivalent: bool
    """Whether two one-sided tests at .05 show that the difference is within the tolerance."""


@dataclass(slots=True, kw_only=True)
class Material(_MeasureStatistic):
    condition: str
    n: int
    mean: float
    sd: float | None
    min: float
    max: float


@dataclass(slots=True, kw_only=True)
class Anova(_MeasureStatistic):
    effect: str
    test: Literal["F1", "F2"]
    by: Literal["model", "item"]
    f: float
    df1: int
    df2: int
    p: float
    n_items: int


@dataclass(slots=True, kw_only=True)
class Correlation(_MeasureStatistic):
    column: str
    over: Literal["stimuli", "differences", "words"]
    r: float
    ci_low: float
    ci_high: float
    p: float
    n: int
    partial_r: float | None
    """r with the region's length and log frequency controlled."""


class Fit(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    response: str
    ensemble: str
    over: Literal["words", "stimuli"]
    n: int
    coefficient: float
    """The change in the response for each bit of the word's own surprisal."""
    ci_low: float
    ci_high: float
    delta_log_likelihood: float
    """The gain over the baseline regression, in nats over all rows."""
    cv_delta_log_likelihood: float
    """The same gain on held-out rows, by 10-fold cross-validation."""
    cv_p: float
    """A one-sided permutation test of the held-out gain."""

    @property
    def is_reliable(self) -> bool:
        return self.cv_p < ALPHA


class FitComparison(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    response: str
    a: str
    b: str
    estimate: float
    """The held-out gain of the ensemble a, minus that of b, in nats."""
    p: float
    p_holm: float
    """p, Holm-corrected over the comparisons of this response."""

    @property
    def is_reliable(self) -> bool:
        return self.p_holm < ALPHA


type Interval = Mean | Effect | Correlation | Fit


class Sentence(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    row: int
    condition: str
    text: str
    target_span: tuple[int, int] | None
    """The target's start and end in text, in characters."""


class Flag(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    code: FlagCode
    item: str
    rows: list[int]
    text: str
    message: str
    sentences: list[Sentence]
    """Every version of the item."""
    ensembles: list[str]
    """Those that raise the flag. The message is the first one's."""

    @property
    def label(self) -> str:
        """An item with no label in the file is named after its row."""
        return self.item.capitalize() if self.item.startswith("row ") else f"Item {self.item}"


class Prediction(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    ensemble: str
    formula: str
    accuracy: float | None
    """The proportion of items for which the formula holds, averaged over models."""
    sd: float | None
    by_model: list[float]
    """The accuracy of each model, in the order of provenance.models."""
    n_items: int


class Verdict(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    ensemble: str
    item: str
    holds: float
    """The proportion of models for which all the predictions hold."""
    predictions: list[float]


class Report(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    file_name: str
    n_stimuli: int
    factors: list[str]
    item: list[str]
    design: str
    """What pairs the stimuli, and what the conditions are."""
    conditions: list[str]
    regions: list[str]
    focus: str
    """The region of the summary and the flags: the target, or "all" if there is none."""
    measure: str
    """The measure of the summary and the flags. With several ensembles, the first one's."""
    main_measures: dict[str, str]
    """That measure for each ensemble."""
    summary: list[str]
    means: list[Mean]
    contrasts: list[Contrast]
    interactions: list[Interaction]
    anova: list[Anova]
    correlations: list[Correlation]
    fits: list[Fit] = []
    fit_comparisons: list[FitComparison] = []
    matching: list[Match]
    """Contrasts of length and log frequency at the focus region."""
    materials: list[Material]
    """Each condition's length, log frequency and surprisal at the focus region."""
    materials_latex: str
    flags: list[Flag]
    """The most severe first."""
    predictions: list[Prediction] = []
    joint_predictions: list[Prediction] = []
    """For each ensemble, the prediction that all the formulas hold."""
    accuracy: float | None = None
    """The accuracy of that joint prediction. Null if there are several ensembles."""
    accuracy_sd: float | None = None
    accuracy_by_model: dict[str, float] = {}
    verdicts: list[Verdict] = []
    methods: str
    warnings: list[Notice]
    provenance: Provenance

    def select_headlines[Entry: _MeasureStatistic](self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the entries of each ensemble's main measure at the focus."""
        return [
            entry
            for entry in entries
            if entry.region == self.focus
            and entry.measure == self.main_measures.get(entry.ensemble or "")
        ]

    def group_headlines[Entry: (Contrast, Interaction)](
        self, effects: list[Entry]
    ) -> list[list[Entry]]:
        """Return each effect's estimates in all ensembles, on their main measures at the focus."""
        groups: dict[str, list[Entry]] = {}
        for effect in self.select_headlines(effects):
            if effect.estimate is not None:
                groups.setdefault(effect.title, []).append(effect)
        return list(groups.values())
