"""The return type of every study."""

from dataclasses import dataclass, field
from typing import NamedTuple

lazy from matplotlib.figure import Figure
lazy from pandas import DataFrame


class Result(NamedTuple):
    quantity: str
    paper_value: float | None  # None if the paper does not report it
    computed_value: float | None  # None if it is undefined, as an F by models is with one model


@dataclass(frozen=True)
class StudyOutcome:
    title: str
    results: list[Result]
    files: dict[str, DataFrame | Figure | str]  # tables, plots and scripts, by file name
    notes: list[str] = field(default_factory=list)  # caveats for interpreting the results
