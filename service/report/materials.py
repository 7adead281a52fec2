"""The table that describes the materials in a paper."""

from collections.abc import Iterator, Sequence

import numpy as np

from stimlab.models.sequences import Floats
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.measures.registry import MAIN_MEASURE
from stimlab.service.report.design import Design
from stimlab.service.report.formatting import format_number, get_measure_noun
from stimlab.service.report.matching import COVARIATE_LABELS
from stimlab.service.report.observations import Observations
from stimlab.service.report.schemas import Material

MATERIALS_HEADINGS = ["Measure", "Condition", "n", "Mean", "SD", "Range"]
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
    }
    | dict.fromkeys(map(chr, range(32)), " ")
)


def describe_materials(
    parts: Sequence[Observations], design: Design, covariates: Floats
) -> Iterator[Material]:
    """Describe each condition's `covariates`, and its mean surprisal in each part."""
    focus = parts[0].focus
    columns: dict[tuple[str | None, str], Floats] = {
        (None, name): column for name, column in zip(COVARIATES, covariates.T, strict=True)
    }
    for part in parts:
        if part.has_surprisal:
            values = part.get_values(focus, part.main_measure)
            columns[part.ensemble, part.main_measure] = values.mean(1)
    for (ensemble, measure), column in columns.items():
        for condition, stimulus_indices in design.conditions.items():
            values = column[stimulus_indices]
            values = values[~np.isnan(values)]
            if len(values):
                yield Material(
                    measure=measure,
                    ensemble=ensemble,
                    region=focus,
                    condition=condition,
                    n=len(values),
                    mean=float(values.mean()),
                    sd=float(values.std(ddof=1)) if len(values) > 1 else None,
                    min=float(values.min()),
                    max=float(values.max()),
                )


def format_materials_rows(materials: Sequence[Material]) -> list[list[str]]:
    """Return the cells under MATERIALS_HEADINGS."""
    has_several_ensembles = len({material.ensemble for material in materials} - {None}) > 1
    rows = []
    for material in materials:
        default_label = get_measure_noun(material.measure), MAIN_MEASURE.unit
        name, unit = COVARIATE_LABELS.get(material.measure, default_label)
        suffix = f", {material.ensemble}" if has_several_ensembles and material.ensemble else ""
        decimals = 0 if material.measure == "length" else 2
        low, high = (format_number(bound, decimals) for bound in (material.min, material.max))
        rows.append(
            [
                f"{name.capitalize()} ({unit}){suffix}",
                material.condition,
                str(material.n),
                format_number(material.mean),
                format_number(material.sd),
                f"{low} to {high}",
            ]
        )
    return rows


def format_materials_latex(materials: Sequence[Material]) -> str:
    """Return a `tabular` environment, which needs no package."""
    heading, *rows = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"
        for cells in [MATERIALS_HEADINGS, *format_materials_rows(materials)]
    )
    lines = [r"\begin{tabular}{llrrrr}", r"\hline", heading, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}"])
