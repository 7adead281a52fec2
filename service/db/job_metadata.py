"""What all of a job's stimuli share. With it, a download needs nothing but the database.

It is stored as one flat JSON object, whose keys are the aliases below. The options are stored
once, in the job's provenance.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

import numpy as np
import sqlalchemy as sql
from pydantic import BaseModel, ConfigDict, Field

from stimlab.errors import ConflictError, StimlabError
from stimlab.models.families import ModelFamily, get_family
from stimlab.models.manifest import (
    AnyTokenizerConfig,
    ModelConfig,
)
from stimlab.models.sequences import Sequences
from stimlab.service.db import schema
from stimlab.service.db.result_columns import list_output_columns, rename_conflicting_columns
from stimlab.service.measures.registry import (
    MAIN_MEASURE,
    MEASURE_SPECS,
    Measure,
    MeasureSpec,
    list_measures,
)
from stimlab.service.options import Level, ResolvedOptions
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.probes import count_probes

# Version 1 has no "version" key, and its input columns avoid only some output columns.
# Before version 3, word records have no flags, and there is no `core_end` value.
_VERSION = 3
_PAGE_BYTES = 1_000_000
_BYTES_PER_CONTINUATION = 30


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class ColumnLayout(_Section):
    """The file's columns, followed by those that stacking adds. Lists hold indices into `names`."""

    names: Annotated[list[str], Field(alias="columns")]  # as they appear in every download
    scored: list[int]
    varying: list[int] | None  # if each word has a row: the columns that vary within a stimulus
    # Whether a stimulus's rows are not consecutive. Each stored row then ends with its row number.
    is_reordered: bool = False
    lists: list[int] | None = None  # for adapt_within
    item: list[int]
    condition: list[int]  # one or none


class ModelInfo(_Section):
    models: list[str]
    architecture: ModelConfig
    tokenizer_config: Annotated[AnyTokenizerConfig, Field(alias="tokenising")]
    card: dict[str, Any]
    token_texts: Annotated[dict[int, str], Field(alias="tokens")]  # of the tokens that occur
    unknown_token: Annotated[int, Field(alias="unk")]
    input_language: str = "en"  # in which the text was prepared for the models

    @property
    def family(self) -> ModelFamily[Any, Any]:
        return get_family(self.architecture)


class ResultSchema(_Section):
    baselines: list[str]  # the name of each kind's similarity column
    layer_widths: Annotated[dict[int, int], Field(alias="widths")]  # of the requested layers
    value_names: Annotated[list[str], Field(alias="per_token")]  # in `results.per_token`
    span_counts: Annotated[dict[Level, int], Field(alias="spans")]
    probe_count: Annotated[int, Field(alias="n_points")]  # 0 without continuations
    # The stimuli at which a download is divided, so that its memory is bounded.
    page_bounds: Annotated[list[int], Field(alias="pages")]
    predictions: list[str]
    is_suite: bool
    has_target: bool
    is_ascii: bool
    has_unspaced_text: bool = False


@dataclass(frozen=True)
class JobMetadata:
    options: ResolvedOptions
    columns: ColumnLayout
    model_info: ModelInfo
    results: ResultSchema
    version: int = _VERSION
    # With several ensembles, this is the first one's metadata, and these are the others'.
    other_parts: Sequence[JobMetadata] = ()

    @property
    def parts(self) -> list[JobMetadata]:
        """The metadata of each ensemble."""
        return [self, *self.other_parts]

    @cached_property
    def measures(self) -> list[Measure]:
        """The registry's measures whose values the job has stored."""
        measures = list_measures(
            self.results.baselines,
            list(self.results.layer_widths),
            self.options.has_adaptation,
            self.model_info.family.is_autoregressive,
        )
        return [
            measure
            for measure in measures
            if measure.value_name in self.results.value_names
            and (self.model_info.family.has_output_layer or not measure.spec.needs_output_layer)
        ]

    @property
    def main_measure(self) -> Measure:
        """The measure that is shown by default: surprisal, or else the top layer's similarity."""
        if self.model_info.family.has_output_layer or not self.measures:
            return self.get_measure(MAIN_MEASURE)
        return [measure for measure in self.measures if measure.baseline_index == 0][-1]

    @property
    def table_layers(self) -> list[int]:
        """The layers that a result table has rows for, if it has a `layer` column."""
        return sorted({measure.layer for measure in self.measures if measure.layer is not None})

    def get_measure(self, spec: MeasureSpec) -> Measure:
        for measure in self.measures:
            if measure.spec is spec:
                return measure
        model_name = self.model_info.family.get_model_name(self.model_info.architecture)
        raise StimlabError(
            f"This needs {spec.source}, which {model_name} models do not give. "
            "Score the file with another ensemble."
        )

    def to_json(self) -> str:
        fields: dict[str, Any] = {"version": _VERSION}
        for section in (self.columns, self.model_info, self.results):
            fields |= section.model_dump(mode="json")
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def read(cls, connection: sql.Connection, job_id: str) -> JobMetadata | None:
        """Return None if the job has been deleted."""
        query = sql.select(schema.job_metadata.c.content, schema.jobs.c.provenance)
        query = query.join_from(schema.job_metadata, schema.jobs).where(schema.jobs.c.id == job_id)
        if (row := connection.execute(query).first()) is None:
            return None
        content, provenance = row
        fields = json.loads(content)
        version = fields.get("version", 1)
        if version > _VERSION:
            raise ConflictError(
                f"The job {job_id} has metadata version {version}, which needs a newer stimlab."
            )
        metadata = cls(
            ResolvedOptions.model_validate(provenance["options"]),
            ColumnLayout.model_validate(fields),
            ModelInfo.model_validate(fields),
            ResultSchema.model_validate(fields),
            version,
        )
        return _rename_input_columns([metadata])[0] if version < _VERSION else metadata

    @classmethod
    def from_job_input(cls, job_input: JobInput) -> JobMetadata:
        layout = _build_column_layout(job_input)
        page_bounds = _find_page_bounds(job_input)
        first, *others = _rename_input_columns(
            [
                cls(
                    part.options,
                    layout.model_copy(update={"lists": part.list_columns}),
                    _build_model_info(part),
                    _build_result_schema(part, page_bounds),
                )
                for part in job_input.parts
            ]
        )
        return replace(first, other_parts=others)


def _rename_input_columns(parts: list[JobMetadata]) -> list[JobMetadata]:
    """Give the input columns names that no part's output has."""
    measures = [measure for part in parts for measure in part.measures]
    reserved_names = list_output_columns(measures, parts[0].options.top_k > 0)
    if len(parts) > 1:
        reserved_names.add("ensemble")
    names = rename_conflicting_columns(parts[0].columns.names, reserved_names)
    return [
        replace(part, columns=part.columns.model_copy(update={"names": names})) for part in parts
    ]


def _build_column_layout(job_input: JobInput) -> ColumnLayout:
    table = job_input.file.table
    layout = job_input.file.layout
    names = (
        rename_conflicting_columns(table.columns, layout.generated_column_names)
        + layout.generated_column_names
    )
    return ColumnLayout(
        names=names,
        scored=layout.text_columns,
        varying=job_input.varying_columns,
        is_reordered=job_input.is_reordered,
        item=job_input.item_columns,
        condition=job_input.condition_columns,
    )


def _build_model_info(job_input: JobInput) -> ModelInfo:
    manifest = job_input.ensemble.manifest
    tokenizer = job_input.ensemble.load_tokenizer()
    used_tokens = np.flatnonzero(np.bincount(job_input.tokenized.token_arrays.tokens.tokens))
    return ModelInfo(
        models=list(manifest.models),
        architecture=manifest.architecture,
        tokenizer_config=manifest.tokenising,
        card=manifest.card,
        token_texts={token: tokenizer.decode_token(token) for token in used_tokens.tolist()},
        unknown_token=tokenizer.unknown_token,
        input_language=job_input.text_settings.language,
    )


def _list_value_names(job_input: JobInput) -> list[str]:
    options = job_input.options
    baselines = list(job_input.file.layout.baseline_columns)
    # Every family stores the same per-token values, including those that it does not report.
    measures = list_measures(baselines, list(job_input.layer_widths), options.has_adaptation, True)
    value_names = list(dict.fromkeys(measure.value_name for measure in measures))
    if options.boundary_correction:
        value_names += [spec.end_term for spec in MEASURE_SPECS if spec.end_term]
    return value_names


def _find_page_bounds(job_input: JobInput) -> list[int]:
    """All parts have the same pages, so that a table can interleave their rows."""
    file = job_input.file
    row_lengths = np.array([sum(map(len, row)) for row in file.table.rows])
    rows = Sequences.from_lists([stimulus.row_indices for stimulus in file.stimuli])
    cell_bytes = np.add.reduceat(row_lengths[rows.tokens], rows.starts)
    stimulus_bytes = np.zeros(len(file.stimuli), np.int64)
    for part in job_input.parts:
        value_bytes = 4 * len(_list_value_names(part)) * part.tokenized.token_arrays.tokens.lengths
        value_bytes += _BYTES_PER_CONTINUATION * part.options.top_k
        stimulus_bytes += len(part.ensemble.manifest.models) * value_bytes + cell_bytes
    page_starts = np.flatnonzero(np.diff(np.cumsum(stimulus_bytes) // _PAGE_BYTES)) + 1
    return [0, *page_starts.tolist(), len(file.stimuli)]


def _build_result_schema(job_input: JobInput, page_bounds: list[int]) -> ResultSchema:
    file = job_input.file
    options = job_input.options
    arrays = job_input.tokenized.token_arrays
    texts = chain(
        file.table.columns,
        job_input.ensemble.manifest.models,
        map("".join, file.table.rows),
        job_input.tokenized.distinct_words,
    )
    return ResultSchema(
        baselines=list(file.layout.baseline_columns),
        layer_widths=job_input.layer_widths,
        value_names=_list_value_names(job_input),
        span_counts={
            "stimulus": len(file.stimuli),
            "region": sum(len(stimulus.regions) for stimulus in file.stimuli),
            "word": len(arrays.words),
            "token": int(np.maximum(arrays.words["size"], 1).sum()),
        },
        probe_count=count_probes(file.stimuli) if options.top_k else 0,
        page_bounds=page_bounds,
        predictions=job_input.predictions,
        is_suite=file.table.source.is_suite,
        has_target=any(stimulus.target for stimulus in file.stimuli),
        is_ascii=all(map(str.isascii, texts)),
        has_unspaced_text=not arrays.find_spaced_tokens().all(),
    )
