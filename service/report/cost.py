"""The limits on a report's size, and estimates of the memory that it needs."""

import math
from collections.abc import Sequence

from stimlab.errors import Remedy, TooLargeError
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.results.reader import ResultReader
from stimlab.service.stimuli.design import MAX_CONDITIONS

_MAX_VALUE_COUNT = 10_000_000  # stimuli x regions x models
_MAX_CONTRAST_COUNT = 800_000  # comparisons x regions x measures, which determines the memory
_MAX_COMPARED_VALUE_COUNT = 1_000_000_000  # over all contrasts, which determines the time
# A job without layers has about this many measures, so this many layers double its memory.
_TYPICAL_MEASURE_COUNT = 5

_BASE_BYTES = 30_000_000
_BYTES_PER_STIMULUS = 2000
_BYTES_PER_VALUE = 32  # a float64, and its copies while it is compared
_BYTES_PER_WORD_ROW = 800  # in a correlation or a regression over words
_BYTES_PER_CONTRAST = 1500  # the entry, and its JSON
_EXTRA_REGION_COUNT = 2  # the implicit regions


def check_value_count(metadata: JobMetadata, region_count: int, models: Sequence[str]) -> None:
    layer_multiplier = len(metadata.table_layers) // _TYPICAL_MEASURE_COUNT + 1
    count_per_model = metadata.results.span_counts["stimulus"] * region_count * layer_multiplier
    if count_per_model * len(models) <= _MAX_VALUE_COUNT:
        return
    cause = f"This job exceeds a report's limit of {_MAX_VALUE_COUNT:,} stimuli x regions x models."
    if count_per_model > _MAX_VALUE_COUNT:
        raise TooLargeError(f"{cause} Split the file, or download the results.")
    remedy = Remedy({"model": models[0]})
    raise TooLargeError(
        f"{cause} Select fewer models, as with {remedy}, or download the results.", remedy
    )


def check_contrast_count(
    comparison_sizes: Sequence[int],
    region_count: int,
    measure_count: int,
    model_count: int,
    focus: str,
) -> None:
    """`comparison_sizes` has the number of stimuli in each comparison."""
    column_count = region_count * measure_count
    contrast_count = len(comparison_sizes) * column_count
    value_count = sum(comparison_sizes) * column_count * model_count
    if contrast_count > _MAX_CONTRAST_COUNT:
        excess = f"{contrast_count:,} contrasts, and the limit is {_MAX_CONTRAST_COUNT:,}"
    elif value_count > _MAX_COMPARED_VALUE_COUNT:
        excess = (
            f"{value_count:,} values to compare, and the limit is {_MAX_COMPARED_VALUE_COUNT:,}"
        )
    else:
        return
    remedy = Remedy({"regions": focus})
    raise TooLargeError(
        f"This report has {len(comparison_sizes):,} comparisons x {region_count:,} regions x "
        f"{measure_count} measures, which is {excess}. Select fewer regions, as with {remedy}, "
        "or fewer conditions with factors=COLUMN.",
        remedy,
    )


def estimate_plot_bytes(reader: ResultReader) -> int:
    """Estimate the peak memory of a `ReportBuilder` and a plot, without reading any stimulus."""
    stimulus_count = reader.job.n_stimuli
    value_count = stimulus_count * sum(
        _estimate_column_count(part.metadata) * len(part.models) for part in reader.parts
    )
    value_count = min(value_count, 2 * _TYPICAL_MEASURE_COUNT * _MAX_VALUE_COUNT)
    total = _BASE_BYTES + _BYTES_PER_VALUE * value_count
    total += _BYTES_PER_STIMULUS * stimulus_count * len(reader.parts)
    if reader.metadata.columns.varying is not None:
        total += _BYTES_PER_WORD_ROW * reader.metadata.results.span_counts["word"]
    return total


def estimate_report_bytes(reader: ResultReader) -> int:
    """Estimate the peak memory of a report, for the design with the most comparisons."""
    comparison_count = math.comb(min(reader.job.n_stimuli, MAX_CONDITIONS), 2)
    contrast_count = comparison_count * sum(
        _estimate_column_count(part.metadata) for part in reader.parts
    )
    contrast_bytes = _BYTES_PER_CONTRAST * min(contrast_count, _MAX_CONTRAST_COUNT)
    return estimate_plot_bytes(reader) + contrast_bytes


def _estimate_column_count(metadata: JobMetadata) -> int:
    """Return regions x measures, if all stimuli have the same regions."""
    span_counts = metadata.results.span_counts
    region_count = math.ceil(span_counts["region"] / span_counts["stimulus"]) + _EXTRA_REGION_COUNT
    return region_count * len(metadata.measures)
