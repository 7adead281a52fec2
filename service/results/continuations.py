"""Model cloze: the most probable next words at each target, and the target's own rank."""

from itertools import chain

import numpy as np
from pydantic_core import from_json

from stimlab.errors import Remedy, StimlabError
from stimlab.models.sequences import Floats, Ints, factorize
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.spans import Column, Page, TextColumn
from stimlab.service.stimuli.token_arrays import any_in_ranges

ENSEMBLE_MODEL_NAME = "ensemble"  # for the mean of all models' probabilities


def select_rankings(metadata: JobMetadata, models: list[str], average: bool) -> list[str]:
    """Return the `model` column's values for the selected `models`."""
    if len(models) == len(metadata.model_info.models):
        return [ENSEMBLE_MODEL_NAME] if average else [*models, ENSEMBLE_MODEL_NAME]
    if average and len(models) > 1:
        remedy = Remedy({"average": False})
        raise StimlabError(
            "Continuations are stored for each model and for the mean of all models, so the mean "
            f"of {len(models)} of them is not available. Use {remedy}, or select no models.",
            remedy,
        )
    return models if average else [*models, ENSEMBLE_MODEL_NAME]


def build_continuation_columns(
    reader: ResultReader, page: Page, average: bool
) -> tuple[Ints, dict[str, Column | Floats]]:
    """Return the first word of each row's stimulus, and the columns."""
    arrays = page.token_arrays
    probes = page.stimuli.probes
    stored_models = reader.metadata.model_info.models
    models = select_rankings(reader.metadata, reader.models, average)
    model_indices = [[*stored_models, ENSEMBLE_MODEL_NAME].index(model) for model in models]
    by_probe = chain.from_iterable(map(from_json, reader.read_probe_results(page, "continuations")))
    rankings = [by_model[index] for by_model in by_probe for index in model_indices]
    # Each has a value per probe and selected model. A rank or a probability of 0 means none.
    words, probabilities, target_ranks, target_probabilities = zip(*rankings, strict=True)

    shape = (len(probes), len(model_indices), len(words[0]))
    row_probes, row_models, row_ranks = np.indices(shape).reshape(3, -1)
    row_rankings = row_probes * len(model_indices) + row_models
    row_stimuli = np.array([probe.stimulus_index for probe in probes])[row_probes]
    row_probabilities = np.fromiter(chain.from_iterable(probabilities), np.float64)
    has_text = any_in_ranges(arrays.is_written, arrays.first_words, arrays.word_counts)
    is_blank = ~has_text[row_stimuli] | (row_probabilities == 0)
    distinct_words, word_indices = factorize(list(chain.from_iterable(words)))
    word_indices[is_blank] = len(distinct_words)

    spans = [probe.target_words for probe in probes]
    starts, sizes = np.array([(span.start, len(span)) for span in spans]).T
    is_unknown = any_in_ranges(arrays.is_core_unknown & (not reader.keep_unknown), starts, sizes)
    row_target_ranks = np.array(target_ranks)[row_rankings]
    row_target_probabilities = np.array(target_probabilities, np.float64)[row_rankings]
    has_no_target = (row_target_probabilities == 0) | (is_unknown | (sizes == 0))[row_probes]
    targets = page.get_span_texts(starts, sizes)
    return arrays.first_words[row_stimuli], {
        "model": TextColumn(models, row_models),
        "region": TextColumn([probe.region for probe in probes], row_probes),
        "rank": row_ranks + 1,
        "word": TextColumn([*distinct_words, ""], word_indices),
        "probability": np.where(is_blank, np.nan, row_probabilities),
        "target": TextColumn(targets, row_probes),
        "target_rank": np.ma.array(row_target_ranks, mask=has_no_target | (row_target_ranks == 0)),
        "target_probability": np.where(has_no_target, np.nan, row_target_probabilities),
    }
