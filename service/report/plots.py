"""The report's plots of one ensemble, and the entry point of all plots."""

import math
from collections.abc import Callable, Collection
from itertools import islice, pairwise
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats
from stimlab.service.measures.registry import Measure
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.report import statistics
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.correlations import Sample
from stimlab.service.report.design import Design
from stimlab.service.report.ensemble_plots import plot_ensembles, plot_responses
from stimlab.service.report.formatting import format_number
from stimlab.service.report.observations import read_word_observations
from stimlab.service.report.part import ReportPart
from stimlab.service.report.plot_style import (
    BLUE,
    MAX_PANELS,
    SKY_BLUE,
    VERMILION,
    cycle_line_styles,
    format_axis_label,
    get_grid_shape,
    render_figure,
    use_plot_style,
)
from stimlab.service.report.regions import WHOLE_STIMULUS

_MAX_LABELED_ITEMS = 40
_MAX_LABELED_REGIONS = 30  # more are drawn as lines with bands, and only some are labeled
_MAX_VECTOR_POINTS = 2000  # more points are rasterized, to keep the SVG small
_LEGEND_WIDTH_CHARACTERS = 80
_LEGEND_HANDLE_CHARACTERS = 8


def draw_plot(
    builder: ReportBuilder,
    plot: str,
    image_format: Literal["svg", "png"],
    measure: str = "",
    region: str = "",
    ensemble: str = "",
) -> bytes:
    return render_figure(create_plot(builder, plot, measure, region, ensemble), image_format)


def create_plot(
    builder: ReportBuilder, plot: str, measure: str = "", region: str = "", ensemble: str = ""
) -> Figure:
    """The defaults are the main measure, the focus region and the first ensemble."""
    part = builder.get_part(ensemble)
    observations = part.observations
    measure = measure or observations.main_measure
    region = region or observations.focus
    _validate_choice("measure", measure, observations.measures)
    _validate_choice("region", region, observations.regions)
    if plot == "ensembles":
        return plot_ensembles(builder, observations.measures[measure], region)
    if plot == "response":
        return plot_responses(builder)
    return _PLOT_FUNCTIONS[plot](part, observations.measures[measure], region)


def _validate_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise StimlabError(
            f'This job has no {option} "{truncate_text(value)}". '
            f"Set {option}= to one of: {format_list(choices, 20)}."
        )


def _plot_means(part: ReportPart, measure: Measure, _region: str) -> Figure:
    observations = part.selected_observations
    regions = observations.regions
    means = _compute_condition_means(part.design, observations.get_measure_values(measure.name))
    # A long region's sums would flatten those of a one-word target, so each gets its own y axis.
    # Otherwise only the whole stimulus, which is the last region, has a separate panel.
    if part.reader.metadata.results.has_target and len(regions) <= MAX_PANELS + 1:
        boundaries = list(range(len(regions) + 1))
    else:
        boundaries = sorted({0, len(regions) - (WHOLE_STIMULUS in regions), len(regions)})
    panel_ranges = list(pairwise(boundaries))
    width_ratios = [min(stop - start, 4) for start, stop in panel_ranges]
    with use_plot_style() as figure:
        (panels,) = figure.subplots(1, len(panel_ranges), squeeze=False, width_ratios=width_ratios)
        for axes, (start, stop) in zip(panels, panel_ranges, strict=True):
            _draw_condition_means(axes, means[:, :, start:stop], regions[start:stop])
        panels[0].set_ylabel(format_axis_label(measure))
        _add_legend(figure, panels[0], part.design)
    return figure


def _plot_words(part: ReportPart, measure: Measure, _region: str) -> Figure:
    words = read_word_observations(part.reader, measure.name)
    # The interval at a position that few stimuli have would be wide enough to hide the others.
    stimulus_counts = (~np.isnan(words.values[:, :, 0])).sum(0)
    shown_indices = np.flatnonzero(stimulus_counts >= stimulus_counts.max() / 2)
    labels = [
        f"{words.positions[index]}\n{words.majority_words[index][:12]}".strip()
        for index in shown_indices
    ]
    means = _compute_condition_means(part.design, words.values[:, shown_indices])
    has_target = part.reader.metadata.results.has_target
    with use_plot_style() as figure:
        axes = figure.subplots()
        _draw_condition_means(axes, means, labels)
        if has_target:
            target_x = np.searchsorted(np.array(words.positions)[shown_indices], 0)
            axes.axvspan(target_x - 0.5, target_x + 0.5, color="0.93", zorder=0)
        axes.tick_params("x", labelrotation=0, labelsize=9 if len(labels) < 14 else 7)
        axes.set_xlabel("Words from the target" if has_target else "Word")
        axes.set_ylabel(format_axis_label(measure))
        _add_legend(figure, axes, part.design)
    return figure


def _plot_items(part: ReportPart, measure: Measure, region: str) -> Figure:
    design = part.design
    comparisons = design.paired_comparisons
    if not comparisons:
        raise StimlabError(
            "The items plot needs two conditions that share items. "
            "If a column pairs the stimuli, name it with item=COLUMN."
        )
    if len(comparisons) > MAX_PANELS:
        main_effects = [comparison for comparison in comparisons if comparison.is_main_effect]
        comparisons = (main_effects or comparisons)[:MAX_PANELS]
    values = part.observations.get_values(region, measure.name)
    panels = []
    for comparison in comparisons:
        model_effects = comparison.compute_differences(values)
        effects = model_effects.mean(1)
        order = np.argsort(effects)[: np.count_nonzero(~np.isnan(effects))]
        labels = []
        if len(order) <= _MAX_LABELED_ITEMS:
            item_indices = comparison.groups[0].item_indices[order]
            labels = [design.item_names[index][:12] for index in item_indices]
        title = f"{comparison.a[:28]} − {comparison.b[:28]}"
        if comparison.is_main_effect:
            title = f"{comparison.factor[:20]}: {title}"
        panels.append((title, labels, model_effects[order]))

    row_count, column_count = get_grid_shape(len(panels))
    with use_plot_style() as figure:
        figure.set_figheight(1 + 2.3 * row_count)
        for panel_number, (title, labels, model_effects) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, panel_number)
            _draw_item_effects(axes, model_effects)
            axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8 - column_count)
            axes.set_title(title, fontsize=11 - column_count)
        note = " (lines span the models)" if values.shape[1] > 1 else ""
        figure.supxlabel(f"Items, sorted{note}", fontsize=10)
        figure.supylabel(format_axis_label(measure, region), fontsize=10)
    return figure


def _draw_item_effects(axes: Axes, model_effects: Floats) -> None:
    """Draw each item's mean and its range over models, from (items, models)."""
    x = np.arange(len(model_effects))
    is_rasterized = len(x) > _MAX_VECTOR_POINTS
    axes.axhline(0, color="0.3", linewidth=0.8)
    if not is_rasterized:
        axes.vlines(x, model_effects.min(1), model_effects.max(1), color=SKY_BLUE, linewidth=1)
    axes.plot(x, model_effects.mean(1), "o", color=BLUE, markersize=3.5, rasterized=is_rasterized)


def _plot_correlations(part: ReportPart, measure: Measure, region: str) -> Figure:
    matching_samples = (
        sample
        for sample in part.sampler.iterate_samples()
        if sample.measure == measure.name and (sample.region == region or sample.over == "words")
    )
    samples = list(islice(matching_samples, MAX_PANELS))
    if not samples:
        raise StimlabError(
            "The correlation plot needs correlate=COLUMN, and a measure that the report tests at "
            f'the region "{truncate_text(region)}".'
        )
    results = statistics.compute_pearson((sample.x, sample.y) for sample in samples)
    row_count, column_count = get_grid_shape(len(samples))
    with use_plot_style() as figure:
        figure.set_figheight(3.6 * row_count)
        for panel_number, (sample, result) in enumerate(zip(samples, results, strict=True), 1):
            axes = figure.add_subplot(row_count, column_count, panel_number)
            _draw_scatter(axes, sample, result, measure)
    return figure


def _draw_scatter(
    axes: Axes, sample: Sample, result: statistics.PearsonResult | None, measure: Measure
) -> None:
    x = sample.x
    y = sample.y
    is_rasterized = len(x) > _MAX_VECTOR_POINTS
    axes.plot(x, y, "o", color=BLUE, markersize=4, alpha=0.6, mew=0, rasterized=is_rasterized)
    is_difference = sample.over == "differences"
    label_prefix = "Difference in " if is_difference else ""
    axes.set_xlabel(label_prefix + truncate_text(sample.predictor_name))
    axes.set_ylabel(label_prefix + format_axis_label(measure, sample.region))
    title = "Within items" if is_difference else f"Over {sample.over}"
    if result is not None:
        is_complete = ~np.isnan(x + y)
        coefficients = np.polyfit(x[is_complete], y[is_complete], 1)
        x_limits = np.array([x[is_complete].min(), x[is_complete].max()])
        axes.plot(x_limits, np.polyval(coefficients, x_limits), color=VERMILION)
        r, low, high = map(format_number, (result.r, result.ci_low, result.ci_high))
        title += f"\nr = {r} [{low}, {high}], n = {result.pair_count:,}"
    axes.set_title(title)


def _compute_condition_means(design: Design, values: Floats) -> Floats:
    """From (stimuli, x, models), return (conditions, 2, x): the means, and their 95% margins."""
    estimates = (
        statistics.estimate_mean(values[indices]) for indices in design.conditions.values()
    )
    return np.array([(mean.value, np.nan_to_num(mean.high - mean.value)) for mean in estimates])


def _draw_condition_means(axes: Axes, condition_means: Floats, labels: list[str]) -> None:
    x = np.arange(len(labels))
    # Conditions are offset horizontally, so that their intervals do not overlap.
    spacing = min(0.12 if len(labels) > 1 else 0.3, 0.8 / len(condition_means))
    has_bands = condition_means[:, 0].size <= _MAX_VECTOR_POINTS
    for index, ((means, margins), style) in enumerate(
        zip(condition_means, cycle_line_styles(), strict=False)
    ):
        if len(labels) <= _MAX_LABELED_REGIONS:
            offset = spacing * (index - (len(condition_means) - 1) / 2)
            axes.errorbar(x + offset, means, margins, **style)
            continue
        style["marker"] = ""
        axes.errorbar(x, means, **style)
        if has_bands:
            axes.fill_between(x, means - margins, means + margins, fc=style["color"], alpha=0.15)
    step = math.ceil(len(labels) / _MAX_LABELED_REGIONS)
    tick_labels = [label[:20] for label in labels[::step]]
    axes.set_xticks(x[::step], tick_labels, rotation=45 if len(labels) > 6 else 0)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _add_legend(figure: Figure, axes: Axes, design: Design) -> None:
    labels = [condition[:32] for condition in design.conditions]
    if len(labels) < 2:
        return
    entry_width = max(map(len, labels)) + _LEGEND_HANDLE_CHARACTERS
    column_count = min(len(labels), _LEGEND_WIDTH_CHARACTERS // entry_width)
    figure.set_figheight(3.4 + 0.22 * math.ceil(len(labels) / column_count))
    handles: list[Any] = axes.containers
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)


_PLOT_FUNCTIONS: dict[str, Callable[[ReportPart, Measure, str], Figure]] = {
    "means": _plot_means,
    "words": _plot_words,
    "items": _plot_items,
    "correlation": _plot_correlations,
}
