"""Plots of recall by distance, with and without a boundary."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stimlab.service.report.plot_style import cycle_line_styles, use_plot_style
from stimlab.service.report.statistics import estimate_mean
from stimlab.studies.boundaries.analysis import CONDITIONS, compute_marginal_means

_DODGE_OFFSETS = {False: -0.03, True: 0.03}  # by boundary: they keep the error bars apart


def plot_error_by_distance(cells: pd.DataFrame) -> Figure:
    """Draw the simulated half of the paper's Figure 5. The other half is Caplan's data."""
    targets = cells[(cells.experiment == 3) & cells.answer]
    cells_by_title = {
        f"{foil_type} foils": group.assign(item=group.replication, model=1)
        for foil_type, group in targets.groupby("foils")
    }
    return _draw_panels(cells_by_title, "error", "Error for targets")


def plot_accuracy_by_distance(cells: pd.DataFrame) -> Figure:
    cells_by_title = {
        str(version): group.assign(item=group.passage)
        for version, group in cells.groupby("version")
    }
    figure = _draw_panels(cells_by_title, "accuracy", "Held-out accuracy")
    for axes in figure.axes:
        axes.axhline(0.5, color="0.3", linewidth=0.8)
    return figure


def _draw_panels(cells_by_title: dict[str, pd.DataFrame], measure: str, y_label: str) -> Figure:
    with use_plot_style() as figure:
        panels = figure.subplots(1, len(cells_by_title), sharey=True)
        for axes, (title, cells) in zip(panels, cells_by_title.items(), strict=True):
            _draw_condition_lines(axes, cells, measure)
            axes.set(title=title.capitalize(), xticks=cells.distance.unique())
        panels[0].set_ylabel(f"{y_label} (95% CI)")
        figure.supxlabel("Tokens from the target to the interruption", fontsize=10)
        labels = [condition.capitalize() for condition in CONDITIONS]
        figure.legend(panels[0].containers, labels, loc="outside upper center", ncols=2)
    return figure


def _draw_condition_lines(axes: Axes, cells: pd.DataFrame, measure: str) -> None:
    for has_boundary, style in zip((False, True), cycle_line_styles(), strict=False):
        distances = []
        estimates = []
        for distance, group in cells[cells.boundary == has_boundary].groupby("distance"):
            item_means = compute_marginal_means(group, measure, "item", "model")
            distances.append(distance)
            estimates.append(estimate_mean(item_means[:, None]))
        means = np.concatenate([estimate.value for estimate in estimates])
        upper_bounds = np.concatenate([estimate.high for estimate in estimates])
        positions = np.array(distances) + _DODGE_OFFSETS[has_boundary]
        axes.errorbar(positions, means, np.nan_to_num(upper_bounds - means), **style)
