"""The formatting of the report's numbers, which its sentences and all its tables share."""

import math

from stimlab.service.measures.registry import MAIN_MEASURE, parse_measure_name
from stimlab.service.report.schemas import ALPHA, Fit, Interval, Report

_DEFAULT_DECIMALS = 2
_MAX_DECIMALS = 8


def format_p_value(p: float | None) -> str:
    if p is None:
        return ""
    if p < 0.001:
        return "< .001"
    if p < ALPHA <= round(p, 3):  # ".050" would contradict the verdict
        return f"< {ALPHA}".replace("0.", ".")
    return f"{p:.3f}".removeprefix("0")


def format_p_equation(p: float | None) -> str:
    text = format_p_value(p)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def format_number(value: float | None, decimals: int = _DEFAULT_DECIMALS) -> str:
    return "" if value is None else f"{value:z.{decimals}f}".replace("-", "−")


def format_interval(interval: Interval, decimals: int = _DEFAULT_DECIMALS) -> str:
    if interval.ci_low is None:
        return ""
    low = format_number(interval.ci_low, decimals)
    return f"{low} to {format_number(interval.ci_high, decimals)}"


def format_percentage(proportion: float | None) -> str:
    """Round to a whole percentage, but never to 0% or 100% from another value."""
    if proportion is None:
        return ""
    if 0 < proportion < 1:
        proportion = min(max(proportion, 0.01), 0.99)
    return f"{proportion:.0%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def get_decimals(measure_name: str) -> int:
    measure = parse_measure_name(measure_name)
    return measure.spec.decimals if measure else _DEFAULT_DECIMALS


def is_primary_measure(measure_name: str) -> bool:
    measure = parse_measure_name(measure_name)
    return measure is not None and measure.is_primary


def is_surprisal(measure_name: str) -> bool:
    """Return whether the measure is the usual main one. ELMo has only similarity."""
    return measure_name in (MAIN_MEASURE.name, MAIN_MEASURE.masked_name)


def get_measure_noun(measure_name: str) -> str:
    if not is_surprisal(measure_name):
        return measure_name
    return measure_name.removeprefix("bare_").replace("_", "-")


def format_measure_amount(value: float | None, measure_name: str) -> str:
    """Format a value of a main measure, with its unit."""
    number = format_number(value, get_decimals(measure_name))
    return f"{number} {MAIN_MEASURE.unit}" if is_surprisal(measure_name) else number


def get_slope_decimals(fit: Fit) -> int:
    """A response may have any unit, so this shows two digits of the interval's width."""
    width = max(fit.ci_high - fit.ci_low, 10**-_MAX_DECIMALS)
    return min(max(_DEFAULT_DECIMALS, 1 - math.floor(math.log10(width))), _MAX_DECIMALS)


def attribute_sentence(sentence: str, ensemble: str | None, report: Report) -> str:
    """Name the ensemble that `sentence` is about, if the report has several."""
    if len(report.main_measures) == 1:
        return sentence
    return f"With {ensemble}, {sentence[0].lower()}{sentence[1:]}"
