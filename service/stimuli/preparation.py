"""Read and tokenize a file for an ensemble, or refuse it before any work is done."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import numpy as np

from stimlab.errors import NotFoundError, Remedy, StimlabError, TooLargeError
from stimlab.models.families import get_family
from stimlab.models.store import Ensemble
from stimlab.models.tokenizers.protocol import TextSettings
from stimlab.service.options import JobOptions, ResolvedOptions
from stimlab.service.settings import Settings
from stimlab.service.stimuli.adaptation_lists import find_list_columns
from stimlab.service.stimuli.formula_parser import Formula
from stimlab.service.stimuli.job_diagnostics import diagnose_job
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.language import get_default_language, resolve_language
from stimlab.service.stimuli.probes import count_probes
from stimlab.service.stimuli.reader import StimulusFile, read_stimuli
from stimlab.service.stimuli.tokens import tokenize_stimuli

_MAX_ENSEMBLES = 10
_MAX_TOKENS_PER_WORD = 5  # on average, so that a million hyphens cannot bypass the word limit
_MAX_ADAPTATION_TOKENS = 2000  # a gradient needs all logits at once


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """A large file becomes millions of acyclic objects, which every collection would traverse.

    Only the call that disabled the collector enables it, so overlapping calls extend no pause.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pause_garbage_collection()
def prepare_job_input(
    name: str, upload: IO[bytes], options: JobOptions, settings: Settings
) -> JobInput:
    ensembles = _find_ensembles(options.ensemble or settings.default_ensemble, settings)
    _validate_options(options, ensembles)
    model_count = sum(len(ensemble.manifest.models) for ensemble in ensembles)
    file = read_stimuli(name, upload, options, settings, model_count)
    language = resolve_language(options.language, file.stimuli, ensembles[0])
    list_columns = find_list_columns(file, options.adapt_within) if options.adapt_within else None
    parts = []
    for ensemble in ensembles:
        parts.append(_prepare_part(file, ensemble, options, language, list_columns))
        if sum(part.work for part in parts) > settings.max_work:
            raise file.table.source.build_work_limit_error(model_count, settings.max_work)
        _check_measures_exist(parts[-1])
        _check_token_counts(parts[-1], settings)
    for formula in parts[0].predictions:
        Formula(formula)  # raises if it is invalid
    if options.vectors:
        _check_vector_size(parts, settings)
    for part in parts:
        part.own_notices.extend([*file.notices, *diagnose_job(part)])
    return replace(parts[0], other_parts=parts[1:]) if len(parts) > 1 else parts[0]


def _find_ensembles(option: str, settings: Settings) -> list[Ensemble]:
    names = list(dict.fromkeys(filter(None, map(str.strip, option.split(","))))) or [option]
    if len(names) > _MAX_ENSEMBLES:
        raise TooLargeError(f"A job takes at most {_MAX_ENSEMBLES} ensembles, not {len(names)}.")
    try:
        return list(map(settings.store.get, names))
    except NotFoundError as error:  # the option is invalid, which is not a missing HTTP resource
        raise StimlabError(*error.args) from None


def _prepare_part(
    file: StimulusFile,
    ensemble: Ensemble,
    options: JobOptions,
    language: str,
    list_columns: list[int] | None,
) -> JobInput:
    resolved = _resolve_options(options, ensemble, file.table.source.is_suite, language)
    # What a model reads never depends on a detected language, which other rows can change.
    input_language = language if options.language else get_default_language(ensemble)
    text_settings = TextSettings(input_language, resolved.start_token)
    family = get_family(ensemble.manifest.architecture)
    sentence_language = input_language if family.reads_sentence_boundaries else language
    tokenized = tokenize_stimuli(
        file.stimuli, ensemble.load_tokenizer(), text_settings, sentence_language
    )
    list_columns = list_columns if resolved.adapt_within else None
    return JobInput(file, ensemble, resolved, text_settings, tokenized, list_columns)


def _validate_options(options: JobOptions, ensembles: list[Ensemble]) -> None:
    """An option for one family of models applies to those ensembles, and needs at least one."""
    architectures = [ensemble.manifest.architecture for ensemble in ensembles]
    for ensemble, architecture in zip(ensembles, architectures, strict=True):
        if isinstance(options.layer, int) and options.layer > architecture.layers:
            raise StimlabError(
                f'layer={options.layer} is not valid: "{ensemble.name}" has layers 1 to '
                f"{architecture.layers}, and 0 is its embeddings."
            )
    families = list(map(get_family, architectures))
    holdings = f'"{ensembles[0].name}" holds {families[0].get_model_name(architectures[0])} models'
    if not options.start_token and not any(family.has_optional_start_token for family in families):
        remedy = Remedy({"start_token": True})
        raise StimlabError(
            f"Only a causal transformer can do without its start token, and {holdings}. "
            f"Use {remedy}.",
            remedy,
        )
    if options.has_adaptation and not any(family.supports_adaptation for family in families):
        raise StimlabError(f"Adaptation is for LSTMs, and {holdings}.")
    if options.adapt and options.adapt_within:
        remedy = Remedy({"adapt": False})
        raise StimlabError(
            f"adapt and adapt_within both give adapted_surprisal, so choose one. Use {remedy}.",
            remedy,
        )


def _check_measures_exist(job_input: JobInput) -> None:
    """A model without an output layer gives only similarities and vectors."""
    architecture = job_input.ensemble.manifest.architecture
    family = get_family(architecture)
    if family.has_output_layer:
        return
    options = job_input.options
    cause = (
        f'"{job_input.ensemble.name}" holds {family.get_model_name(architecture)} models, which '
        "give only similarities and vectors"
    )
    if options.top_k or job_input.predictions:
        subject = "Continuations" if options.top_k else "Predictions"
        raise StimlabError(f"{subject} need probabilities, and {cause}. Choose another ensemble.")
    if not (job_input.file.layout.baseline_columns or options.vectors):
        remedy = Remedy({"vectors": True})
        raise StimlabError(f"{cause}. Add a baseline column, or use {remedy}.", remedy)


def _resolve_options(
    options: JobOptions, ensemble: Ensemble, is_suite: bool, language: str
) -> ResolvedOptions:
    architecture = ensemble.manifest.architecture
    family = get_family(architecture)
    boundary_correction = options.boundary_correction
    if boundary_correction is None:
        boundary_correction = not is_suite
    defaults = {
        "ensemble": ensemble.name,
        "language": language,
        "start_token": options.start_token or not family.has_optional_start_token,
        "adapt": options.adapt and family.supports_adaptation,
        "adapt_within": options.adapt_within if family.supports_adaptation else "",
        "layer": architecture.layers if options.layer is None else options.layer,
        "boundary_correction": (
            boundary_correction
            and family.supports_boundary_correction
            and ensemble.load_tokenizer().marks_spaces
        ),
    }
    return ResolvedOptions.model_validate(options.model_dump() | defaults)


def _check_token_counts(job_input: JobInput, settings: Settings) -> None:
    architecture = job_input.ensemble.manifest.architecture
    options = job_input.options
    remedies = {
        _MAX_TOKENS_PER_WORD * settings.max_words: ". Split it, or raise STIMLAB_MAX_WORDS."
    }
    if options.has_adaptation:
        remedies[_MAX_ADAPTATION_TOKENS] = ", the most that adaptation takes. Split it."
    model_limit = get_family(architecture).get_max_token_count(architecture, options.top_k > 0)
    if model_limit is not None:
        remedies[model_limit] = (
            f', the most that the window of "{job_input.ensemble.name}" holds. Split it.'
        )
    max_count = min(remedies)
    token_counts = np.maximum(
        job_input.tokenized.token_arrays.tokens.lengths, job_input.baseline_lengths
    )
    if token_counts.max() > max_count:
        table = job_input.file.table
        longest = job_input.file.stimuli[token_counts.argmax()]
        location = table.source.format_location(table.line_numbers[longest.row_indices[0]])
        raise TooLargeError(
            f"{location}: the stimulus has more than {max_count:,} tokens{remedies[max_count]}"
        )


def _check_vector_size(parts: list[JobInput], settings: Settings) -> None:
    file = parts[0].file
    probe_count = count_probes(file.stimuli)
    size_mb = 0.0
    for part in parts:
        model_count = len(part.ensemble.manifest.models)
        similarity_count = (model_count + 1) * probe_count**2
        size_mb += 4e-6 * sum(
            probe_count * model_count * width + similarity_count
            for width in part.layer_widths.values()
        )
    if size_mb > settings.max_vectors_mb:
        raise file.table.source.build_size_error(
            f"its vectors and similarities take {size_mb:,.0f} MB, past the limit of "
            f"{settings.max_vectors_mb:,}",
            "MAX_VECTORS_MB",
        )
