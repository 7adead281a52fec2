"""Look up findings in a job's JSON report, and pair their fields with the paper's values."""

from collections.abc import Iterable
from typing import Any

from stimlab.studies.outcome import Result

type Report = dict[str, Any]
type Finding = dict[str, Any]  # one entry of a report's means, contrasts, anova or correlations

TARGET_SURPRISAL = {"measure": "bare_surprisal", "region": "target"}
_FIELD_LABELS = {
    "ci_low": "95% CI low",
    "ci_high": "95% CI high",
    "estimate": "difference",
    "f": "F",
    "f1": "F1",
    "f2": "F2",
    "n_items": "items",
    "p1": "p of F1",
    "p2": "p of F2",
}


def select_finding(findings: Iterable[Finding], **fields: object) -> Finding:
    """Return the one finding that has the values in `fields`, or {} if the report has none."""
    matches = [finding for finding in findings if fields.items() <= finding.items()]
    if not matches:
        return {}
    (match,) = matches
    return match


def build_results(label: str, finding: Finding, **paper_values: float | None) -> list[Result]:
    """Return a result for each field of `finding` that `paper_values` names."""
    return [
        Result(f"{label}: {_FIELD_LABELS.get(field, field)}", paper_value, finding.get(field))
        for field, paper_value in paper_values.items()
    ]
