"""Describe the columns of a job's result tables, for a reader who does not know stimlab."""

import re
from typing import NamedTuple

from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.measures.registry import Aggregation, Measure

_DESCRIPTIONS = {
    "row": "The row of the stimulus file, counting from 1 below its header",
    "ensemble": "The ensemble that gave the measures",
    "model": "The model that gave the measures. In continuations, `ensemble` is the mean of all",
    "n_models": "The number of models that were averaged",
    "layer": "The layer whose states give the similarity. 0 is the embeddings",
    "n_words": "The number of words",
    "region": "The name of the region",
    "region_text": "The words of the region",
    "word_index": "The position of the word in its stimulus, counting from 1",
    "word": "The word, with its punctuation. In continuations, the predicted word",
    "sentence_index": "The number of the word's sentence within its stimulus",
    "relative_position": "The distance in words from the target, which is 0",
    "is_target": "Whether this is the target, or a word of it",
    "token": "The token, which is the unit that the model reads",
    "unknown_words": "The words here, or in a baseline or prime, that the vocabulary lacks",
    "unknown_before": "The number of earlier words of the stimulus that the vocabulary lacks",
    "length": "The length in characters, without leading and trailing punctuation",
    "log_frequency": "The frequency from wordfreq, in Zipf units: log10 per billion words",
    "rank": "The rank of the predicted word, from the most probable",
    "probability": "The probability of the predicted word",
    "target": "The words of the target",
    "target_rank": "The rank of the target among the predicted words",
    "target_probability": "The probability of the target",
}
_DEFINITIONS_BY_SOURCE = {
    "surprisal": "The negative log2 of a token's probability in its context",
    "adapted_surprisal": "The negative log2 of a token's probability after the model's adaptation",
    "entropy": "The entropy of the next-token distribution",
    "similarity": "The similarity between the hidden state and that at the end of the baseline",
}
_AGGREGATIONS = {
    Aggregation.SUM: "summed over all tokens",
    Aggregation.CORE_SUM: "summed over the words without leading and trailing punctuation",
    Aggregation.BEFORE: "before the first word",
    Aggregation.FINAL: "after the last word",
    Aggregation.DECREASE: "as its decrease across each word, or 0 if it rises, summed",
}


class ColumnDescription(NamedTuple):
    unit: str
    description: str


def describe_column(name: str, metadata: JobMetadata, is_per_token: bool) -> ColumnDescription:
    if name in metadata.columns.names:
        return ColumnDescription("", "From the stimulus file")
    for measure in (measure for part in metadata.parts for measure in part.measures):
        if measure.column == name:
            return ColumnDescription(measure.spec.unit, _define_measure(measure, is_per_token))
    if match := re.fullmatch(r"(.+)_(?:sd|lag(\d+))", name):
        unit = describe_column(match[1], metadata, is_per_token).unit
        if match[2]:
            return ColumnDescription(unit, f"{match[1]} of the word {match[2]} before")
        return ColumnDescription(unit, f"The standard deviation of {match[1]} over the models")
    return ColumnDescription("", _DESCRIPTIONS.get(name, ""))


def _define_measure(measure: Measure, is_per_token: bool) -> str:
    spec = measure.spec
    definition = _DEFINITIONS_BY_SOURCE.get(spec.source, spec.label)
    if measure.name == spec.masked_name:
        definition += ", when it and the rest of its word are masked"
    aggregation = "at this token" if is_per_token else _AGGREGATIONS[spec.aggregation]
    return f"{definition}, {aggregation}"
