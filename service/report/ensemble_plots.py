"""The plots that show all of a job's ensembles together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats
from stimlab.service.measures.registry import Measure
from stimlab.service.notices import truncate_text
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.effects import compute_effects
from stimlab.service.report.observations import get_measure_key
from stimlab.service.report.plot_style import (
    MAX_PANELS,
    cycle_line_styles,
    format_axis_label,
    get_grid_shape,
    use_plot_style,
)
from stimlab.service.report.regression import Regression
from stimlab.service.report.schemas import Contrast, Interaction

_MAX_FOREST_ROWS = 16
_MAX_LABEL_LENGTH = 24  # of each condition
_MAX_BINS = 20
_MIN_ROWS_PER_BIN = 4
_MAX_LEGEND_COLUMNS = 4


def plot_ensembles(builder: ReportBuilder, measure: Measure, region: str) -> Figure:
    """Draw a forest plot of each effect, in the ensembles that have a counterpart of `measure`."""
    effects_by_ensemble: dict[str, dict[str, Contrast | Interaction]] = {}
    for part in builder.parts:
        for name, counterpart in part.observations.measures.items():
            if get_measure_key(counterpart) != get_measure_key(measure):
                continue
            observations = part.observations.select_regions([region]).select_measure(name)
            contrasts, interactions = compute_effects(observations, builder.design)
            effects: list[Contrast | Interaction] = [*contrasts, *interactions]
            label = observations.ensemble
            if name == measure.spec.masked_name:
                label += " (pseudo-surprisal)"
            effects_by_ensemble[label] = {
                effect.title: effect for effect in effects if effect.estimate is not None
            }
    rows = {
        title: effect
        for effects in effects_by_ensemble.values()
        for title, effect in effects.items()
    }
    if not rows:
        raise StimlabError(
            f'The ensembles plot needs conditions with values at "{truncate_text(region)}".'
        )
    titles = list(rows)
    if len(titles) > _MAX_FOREST_ROWS:  # main effects and interactions have priority
        titles.sort(key=lambda title: title == rows[title].label)
        del titles[_MAX_FOREST_ROWS:]

    ensemble_count = len(effects_by_ensemble)
    with use_plot_style() as figure:
        figure.set_figheight(1.5 + len(titles) * max(0.42, 0.15 * (ensemble_count + 1)))
        axes = figure.subplots()
        axes.axvline(0, color="0.3", linewidth=0.8)
        styles = cycle_line_styles()
        for index, effect_by_title in enumerate(effects_by_ensemble.values()):
            intervals = [_get_interval(effect_by_title.get(title)) for title in titles]
            estimates, margins = np.array(intervals, float).T
            y = np.arange(len(titles)) + (index + 1) / (ensemble_count + 1) * 0.8 - 0.4
            style: dict[str, Any] = next(styles) | {"ls": ""}
            axes.errorbar(estimates, y, xerr=margins, **style)
        axes.set_yticks(
            range(len(titles)), [_format_row_label(rows[title]) for title in titles], fontsize=8
        )
        axes.set_ylim(len(titles) - 0.5, -0.5)
        for y_line in np.arange(len(titles) - 1) + 0.5:
            axes.axhline(y_line, color="0.9", linewidth=0.6)
        axes.set_xlabel(f"Difference in {format_axis_label(measure, region)}")
        _add_legend(figure, axes.containers, list(effects_by_ensemble))
    return figure


def _get_interval(effect: Contrast | Interaction | None) -> tuple[float | None, float]:
    """Return the estimate and its margin."""
    if effect is None or effect.estimate is None:
        return None, 0
    return effect.estimate, 0 if effect.ci_high is None else effect.ci_high - effect.estimate


def _format_row_label(effect: Contrast | Interaction) -> str:
    if isinstance(effect, Interaction):
        return " × ".join(factor[:_MAX_LABEL_LENGTH] for factor in effect.factors)
    a = effect.a[:_MAX_LABEL_LENGTH]
    b = effect.b[:_MAX_LABEL_LENGTH]
    return (
        f"{effect.factor[:_MAX_LABEL_LENGTH]}:\n{a} − {b}" if effect.main_effect else f"{a} −\n{b}"
    )


def plot_responses(builder: ReportBuilder) -> Figure:
    """Draw each response against surprisal, with the other predictors at their means."""
    models = [model for model in builder.response_models if model.regressions][:MAX_PANELS]
    if not models:
        raise StimlabError("The response plot needs response=COLUMN, with enough rows to regress.")
    panels = [list(map(_compute_bin_means, model.regressions.values())) for model in models]
    row_count, column_count = get_grid_shape(len(models))
    with use_plot_style() as figure:
        figure.set_figheight(3.8 * row_count)
        for panel_number, (model, bins) in enumerate(zip(models, panels, strict=True), 1):
            axes = figure.add_subplot(row_count, column_count, panel_number)
            for regression, bin_means, style in zip(
                model.regressions.values(), bins, cycle_line_styles(), strict=False
            ):
                _draw_partial_effect(axes, regression, bin_means, style)
            axes.set_xlabel("Surprisal (bits)")
            axes.set_ylabel(f"{truncate_text(model.name)[:30]}, adjusted")
        _add_legend(figure, axes.lines[::2], list(models[-1].regressions))
    return figure


def _compute_bin_means(regression: Regression) -> Floats:
    """Return (bins, 2): mean surprisal and partial response, in bins with equal numbers of rows."""
    points = np.c_[regression.surprisal, regression.partial_response]
    bin_count = min(_MAX_BINS, len(points) // _MIN_ROWS_PER_BIN)
    bins = np.array_split(points[np.argsort(regression.surprisal)], bin_count)
    return np.array([rows.mean(0) for rows in bins])


def _draw_partial_effect(
    axes: Axes, regression: Regression, bin_means: Floats, style: dict[str, Any]
) -> None:
    x, y = bin_means.T
    axes.plot(x, y, ls="", marker=style["marker"], color=style["color"], markersize=4.5)
    line_x = x[[0, -1]]
    line_y = regression.coefficient * (line_x - regression.surprisal.mean())
    line_y += regression.partial_response.mean()
    axes.plot(line_x, line_y, ls=style["ls"], color=style["color"], lw=1.4)


def _add_legend(figure: Figure, handles: Sequence[Any], labels: list[str]) -> None:
    column_count = min(len(labels), _MAX_LEGEND_COLUMNS)
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)
