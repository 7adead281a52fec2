"""Plots of Davis & Altmann's studies that the report does not provide."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stimlab.service.report.plot_style import cycle_line_styles, use_plot_style
from stimlab.service.report.statistics import estimate_mean
from stimlab.studies.findings import Report, select_finding
from stimlab.studies.materials import Factors

_DODGE_WIDTH = 0.06  # the horizontal offset between lines, which keeps their error bars apart
_MIN_PANEL_INCHES = 1.6


def plot_condition_means(
    reports: Mapping[str, Report], factors: Factors, measure: str, region: str
) -> Figure:
    """Draw a panel per report, with the first factor on the x axis and the second as lines."""
    x_factor, line_factor = factors
    x_levels = factors[x_factor]
    line_levels = factors[line_factor]
    with use_plot_style() as figure:
        panels = figure.subplots(1, len(reports), sharey=True, squeeze=False)[0]
        for axes, (title, report) in zip(panels, reports.items(), strict=True):
            styles = cycle_line_styles()
            for line_index, line_level in enumerate(line_levels):
                conditions = [f"{x_level}:{line_level}" for x_level in x_levels]
                means = pd.DataFrame(
                    select_finding(report["means"], measure=measure, region=region, condition=name)
                    for name in conditions
                )
                offset = _DODGE_WIDTH * (line_index - (len(line_levels) - 1) / 2)
                positions = np.arange(len(x_levels)) + offset
                margins = (means.ci_high.astype(float) - means["mean"]).fillna(0)
                axes.errorbar(positions, means["mean"], margins, label=line_level, **next(styles))
            axes.set_xticks(range(len(x_levels)), x_levels)
            axes.set(title=title, xlabel=x_factor.capitalize(), xlim=(-0.5, len(x_levels) - 0.5))
        y_label = "Similarity to the baseline" if measure == "similarity" else "Surprisal in bits"
        panels[0].set_ylabel(f"{y_label} (95% CI)")
        figure.legend(
            panels[0].containers,
            line_levels,
            title=line_factor.capitalize(),
            loc="outside right center",
        )
    return figure


def plot_similarity_by_word(words: pd.DataFrame) -> Figure:
    """Draw the mean similarity at each word of the stimuli that have the most common length.

    Words of stimuli that differ in length cannot be aligned.
    """
    word_counts = words.groupby("row").word_index.transform("max")
    words = words[word_counts == word_counts.mode()[0]].sort_values(["row", "word_index", "model"])
    stimulus_count = words.row.nunique()
    shape = (stimulus_count, -1, words.model.nunique())
    estimate = estimate_mean(words.similarity.to_numpy(float).reshape(shape))
    margins = np.nan_to_num(estimate.high - estimate.value)
    example = words.drop_duplicates("word_index")
    with use_plot_style() as figure:
        axes = figure.subplots()
        axes.errorbar(example.word_index, estimate.value, margins, **next(cycle_line_styles()))
        axes.set_xticks(example.word_index, example.word, rotation=45, ha="right")
        axes.set_xlabel(f"The words of the first of {stimulus_count:,} stimuli")
        axes.set_ylabel("Similarity to the subject (95% CI)")
    return figure


def plot_correlation_by_layer(
    tables: Mapping[str, pd.DataFrame], mean_correlations: pd.DataFrame
) -> Figure:
    """Draw a panel for each ensemble's table of layer, r, ci_low and ci_high.

    `mean_correlations` is indexed by ensemble, and has the same values for the mean of its layers.
    """
    with use_plot_style() as figure:
        figure.set_figwidth(max(figure.get_figwidth(), _MIN_PANEL_INCHES * len(tables)))
        panels = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
        styles = cycle_line_styles()
        for axes, (name, table) in zip(panels, tables.items(), strict=True):
            style = next(styles)
            axes.axhline(0, color="0.3", linewidth=0.8)
            axes.errorbar(table.layer, table.r, _compute_margins(table), **style)
            axes.set(title=name, xlabel="Layer")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            if name in mean_correlations.index:
                mean = mean_correlations.loc[[name]]
                position = table.layer.max() + 1
                axes.errorbar(position, mean.r, _compute_margins(mean), **style)
                axes.set_xticks([*table.layer, position], [*map(str, table.layer), "Mean"])
                axes.set_xlim(0.5, position + 0.5)
        panels[0].set_ylabel("r with rating, within pairs (95% CI)")
    return figure


def _compute_margins(correlations: pd.DataFrame) -> list[pd.Series[float]]:
    return [correlations.r - correlations.ci_low, correlations.ci_high - correlations.r]
