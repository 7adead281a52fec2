"""A paragraph for the methods section of a paper."""

from collections.abc import Iterator, Sequence

from stimlab.models.families import ADAPTATION_MAX_GRADIENT_NORM
from stimlab.models.tokenizers.word import TokenizerConfig
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.measures.registry import MAIN_MEASURE
from stimlab.service.report.formatting import format_count
from stimlab.service.report.matching import COVARIATE_LABELS, format_amount
from stimlab.service.report.regions import WHOLE_STIMULUS
from stimlab.service.report.regression import FOLD_COUNT, SIGN_FLIP_COUNT
from stimlab.service.report.schemas import Match, Report
from stimlab.service.results.reader import ResultReader
from stimlab.service.stimuli.frequencies import explain_missing_frequencies
from stimlab.service.stimuli.language import get_language_name

_SIMILARITY_NAMES = {"pearson": "Pearson correlation", "cosine": "cosine"}


def build_methods_paragraph(
    report: Report, reader: ResultReader, unknown_stimulus_counts: Sequence[int]
) -> str:
    """`unknown_stimulus_counts` has, for each ensemble, the stimuli with an unknown word."""
    sentences: list[str] = []
    for index, (part, count) in enumerate(zip(reader.parts, unknown_stimulus_counts, strict=True)):
        sentences += _describe_models(part, is_first=not index)
        sentences += _describe_unknown_words(part, count)
    measures = (sentence for part in reader.parts for sentence in _describe_measures(part.metadata))
    sentences += dict.fromkeys(measures)
    if len(reader.parts) > 1:
        sentences.append(
            "Each ensemble was analyzed separately, on the items that all of them could score."
        )
    if any(contrast.p is not None for contrast in report.contrasts):
        sentences.extend(_describe_tests(report, [len(part.models) for part in reader.parts]))
    if report.matching:
        sentences.append(_describe_equivalence_tests(report.matching))
    if any(correlation.partial_r is not None for correlation in report.correlations):
        sentences.append("Partial correlations control for length and log frequency.")
    sentences += _describe_regressions(report)
    if not explain_missing_frequencies(reader.language):
        name = get_language_name(reader.language)
        sentences.append(f"Word frequencies are {name} Zipf values from wordfreq.")
    return " ".join(sentences)


def _describe_models(reader: ResultReader, is_first: bool) -> Iterator[str]:
    provenance = reader.job.provenance
    model_info = reader.metadata.model_info
    family = model_info.family
    architecture = model_info.architecture
    model_name = f"{family.get_model_name(architecture)} language model"
    opening = "The stimuli were also scored using"
    if is_first:
        language = get_language_name(reader.language)
        opening = f"The {language} stimuli were scored with stimlab {provenance.version}, using"
    yield (
        f"{opening} {format_count(len(reader.models), model_name)} from the ensemble "
        f'"{provenance.ensemble}" (SHA-256 {provenance.ensemble_hash}), with '
        f"{format_count(architecture.layers, 'layer')} of {architecture.hidden} units and a "
        f"vocabulary of {family.describe_vocabulary(architecture, model_info.card)}."
    )
    if provenance.submitted_version:
        yield f"The file was read and tokenized by stimlab {provenance.submitted_version}."
    options = reader.metadata.options
    yield from family.describe_input(
        model_info.tokenizer_config, options.boundary_correction, options.start_token
    )
    if options.boundary_correction and reader.metadata.results.has_unspaced_text:
        yield "The correction was not applied to text in a script without spaces."
    if _has_warning(reader, "window"):
        yield "Texts longer than the model's window were read in windows that overlap by half."


def _has_warning(reader: ResultReader, code: str) -> bool:
    return any(notice.code == code for notice in reader.job.warnings)


def _describe_measures(metadata: JobMetadata) -> Iterator[str]:
    options = metadata.options
    if metadata.model_info.family.has_output_layer:
        yield f"Values are in {MAIN_MEASURE.unit}."
        yield (
            "A region's surprisal is the sum over its words, without the punctuation at their "
            "edges."
        )
    parameters = f"rate {options.learning_rate:g}, norm clipped to {ADAPTATION_MAX_GRADIENT_NORM}"
    if options.adapt_within:
        yield (
            "Adapted surprisal follows one gradient step on each earlier stimulus with the same "
            f"{options.adapt_within} ({parameters})."
        )
    elif options.adapt:
        yield f"Adapted surprisal follows one gradient step ({parameters})."
    if metadata.results.baselines:
        layer = "each layer" if metadata.table_layers else f"layer {options.layer}"
        yield (
            f"Similarity is the {_SIMILARITY_NAMES[options.similarity]} between the state of "
            f"{layer} after a region's last word and that after the baseline, read alone."
        )


def _describe_unknown_words(reader: ResultReader, unknown_stimulus_count: int) -> Iterator[str]:
    has_numbers = _has_warning(reader, "numbers")
    if has_numbers:
        yield "Some numbers were read as one class, whose values they were given."
    if not unknown_stimulus_count:
        if isinstance(reader.metadata.model_info.tokenizer_config, TokenizerConfig):
            yield f"All {'other ' if has_numbers else ''}words were in the vocabulary."
        return
    if reader.keep_unknown:
        treatment = "which were scored as the unknown-word token"
    else:
        treatment = "and an item was left out of every comparison whose values included one"
    yield (
        f"Of {reader.job.n_stimuli:,} stimuli, {unknown_stimulus_count:,} had words outside the "
        f"vocabulary, {treatment}."
    )


def _describe_tests(report: Report, model_counts: list[int]) -> Iterator[str]:
    contrasts = report.contrasts
    if all(contrast.paired for contrast in contrasts):
        pairing = "within items"
    elif any(contrast.paired for contrast in contrasts):
        pairing = "within items where they shared any"
    else:
        pairing = "between items"
    if max(model_counts) > 1:
        effects = "items and models both as random effects (Satterthwaite's degrees of freedom)"
        if min(model_counts) == 1:
            effects += ", or items alone for an ensemble of one model"
    else:
        effects = "items as the random effect"
    yield f"Conditions were compared {pairing} by t tests with {effects}."
    focus = "whole stimulus" if report.focus == WHOLE_STIMULUS else "target"
    yield (
        f"For each measure, p values were Holm-corrected over the tests of the {focus}, and "
        "separately over those of all other regions."
    )


def _describe_equivalence_tests(matching: list[Match]) -> str:
    tolerances = {match.measure: match.tolerance for match in matching}
    bounds = " and ".join(
        f"±{format_amount(tolerance, covariate)} in {COVARIATE_LABELS[covariate].name}"
        for covariate, tolerance in tolerances.items()
    )
    return f"Matching was assessed by two one-sided tests at .05, with bounds of {bounds}."


def _describe_regressions(report: Report) -> Iterator[str]:
    for response, over in dict.fromkeys((fit.response, fit.over) for fit in report.fits):
        if over == "words":
            predictors = (
                "each word's position, and on the length and log frequency of it and of the two "
                "previous words, with and without the surprisal of those three words"
            )
        elif report.focus == WHOLE_STIMULUS:
            predictors = (
                "each stimulus's length, mean log frequency and number of words, with and without "
                "its surprisal"
            )
        else:
            predictors = (
                "each target's length, log frequency and position, with and without its surprisal"
            )
        yield (
            f"The response {response} was averaged over repeats, and regressed by least squares "
            f"on {predictors}. The gain in log likelihood was estimated by cross-validation in up "
            f"to {FOLD_COUNT} folds of whole {'sentences' if over == 'words' else 'items'}, and "
            f"tested by {SIGN_FLIP_COUNT:,} random sign flips of their gains."
        )
