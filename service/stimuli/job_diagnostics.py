"""Warnings about how an ensemble will read a file, and how its results will be written."""

from itertools import chain

import numpy as np

from stimlab.errors import Remedy
from stimlab.models.families import get_family
from stimlab.service.csv_escape import find_formulas
from stimlab.service.notices import Notice, format_list
from stimlab.service.stimuli.frequencies import explain_missing_frequencies
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.language import (
    DEFAULT_LANGUAGE,
    get_ensemble_languages,
    get_language_name,
)

# A file is probably in another language if at least this many of its words are unknown.
_MIN_FOREIGN_SHARE = 0.3
_MIN_FOREIGN_COUNT = 5


def diagnose_job(job_input: JobInput) -> list[Notice]:
    checks = (
        _warn_of_unknown_words,
        _warn_of_foreign_language,
        _warn_of_missing_frequencies,
        _warn_of_numbers,
        _warn_of_formulas,
        _warn_of_long_texts,
        _warn_of_suite_defaults,
    )
    return [notice for check in checks for notice in check(job_input)]


def _warn_of_unknown_words(job_input: JobInput) -> list[Notice]:
    occurrences = job_input.unknown_occurrences
    words = format_list(dict.fromkeys(occurrence.word for occurrence in occurrences), 8)
    message = f'unknown to "{job_input.ensemble.name}": {words}.'
    if not job_input.file.table.source.is_suite:
        message += (
            " Their measures are empty, and so are the sums that contain them. unknown=score "
            "gives the values of <unk> instead."
        )
    rows = (occurrence.row for occurrence in occurrences)
    return Notice.from_rows("unknown_words", rows, message)


def _warn_of_foreign_language(job_input: JobInput) -> list[Notice]:
    arrays = job_input.tokenized.token_arrays
    ensemble_name = job_input.ensemble.name
    language = job_input.options.language
    ensemble_languages = get_ensemble_languages(job_input.ensemble)
    unknown_count = arrays.is_core_unknown.sum()
    word_count = arrays.has_core.sum()
    if ensemble_languages and language not in ensemble_languages:
        names = format_list(map(get_language_name, ensemble_languages))
        message = (
            f'The stimuli are in {get_language_name(language)}, but "{ensemble_name}" was trained '
            f"on {names}, so its values say little about them. Choose another ensemble."
        )
    elif unknown_count >= max(_MIN_FOREIGN_COUNT, _MIN_FOREIGN_SHARE * word_count):
        message = (
            f'{unknown_count / word_count:.0%} of the words are unknown to "{ensemble_name}", so '
            "the file is probably in another language, or the wrong column was read."
        )
    elif not ensemble_languages and language != DEFAULT_LANGUAGE:
        message = (
            f'The stimuli are in {get_language_name(language)}, and the card of "{ensemble_name}" '
            "names no language. Check that it was trained on this one."
        )
    else:
        return []
    return [Notice(code="language", message=message)]


def _warn_of_missing_frequencies(job_input: JobInput) -> list[Notice]:
    if reason := explain_missing_frequencies(job_input.options.language):
        return [Notice(code="frequencies", message=f"log_frequency will be empty. {reason}")]
    return []


def _warn_of_numbers(job_input: JobInput) -> list[Notice]:
    tokenizer = job_input.ensemble.load_tokenizer()
    number_token = tokenizer.number_token
    if number_token is None:
        return []
    tokenized = job_input.tokenized
    is_number = tokenized.token_arrays.find_words_containing(number_token)
    rows = job_input.get_word_rows(np.flatnonzero(is_number))
    numeric_baselines = {
        text for text, baseline in tokenized.baselines.items() if number_token in baseline.tokens
    }
    if numeric_baselines:
        stimuli = job_input.file.stimuli
        rows += [
            stimulus.row_number
            for stimulus in stimuli
            if numeric_baselines.intersection(stimulus.baselines)
        ]
    message = (
        f'"{job_input.ensemble.name}" reads a number here as {tokenizer.decode_token(number_token)}'
        ", so its measures are those of the class, whichever number it is."
    )
    return Notice.from_rows("numbers", rows, message)


def _warn_of_formulas(job_input: JobInput) -> list[Notice]:
    table = job_input.file.table
    tokenized = job_input.tokenized
    rows = []
    if cells := find_formulas(chain.from_iterable(table.rows)):
        rows += [number for number, row in enumerate(table.rows, 1) if not cells.isdisjoint(row)]
    if words := find_formulas(tokenized.distinct_words):
        rows += job_input.get_word_rows(np.flatnonzero([word in words for word in tokenized.words]))
    message = (
        "text that a spreadsheet would run as a formula gets a leading ' in CSV results. "
        "verbatim=true, XLSX and Parquet leave it as it is."
    )
    if not rows and find_formulas(table.columns):
        return [Notice(code="formula", message=f"Header: {message}")]
    return Notice.from_rows("formula", rows, message)


def _warn_of_long_texts(job_input: JobInput) -> list[Notice]:
    architecture = job_input.ensemble.manifest.architecture
    window = get_family(architecture).get_window(architecture)
    if window is None:
        return []
    is_long = job_input.tokenized.token_arrays.tokens.lengths > window
    return Notice.from_rows(
        "window",
        (job_input.file.stimuli[index].row_number for index in np.flatnonzero(is_long)),
        f'longer than the window of "{job_input.ensemble.name}" ({window:,} tokens), so read in '
        "windows that overlap by half. Later words do not see the beginning.",
    )


def _warn_of_suite_defaults(job_input: JobInput) -> list[Notice]:
    if not job_input.file.table.source.is_suite:
        return []
    message = (
        "This is a SyntaxGym suite, so as in the published results, unknown words are scored "
        "as <unk>"
    )
    family = get_family(job_input.ensemble.manifest.architecture)
    if family.supports_boundary_correction and not job_input.options.boundary_correction:
        message += " and there is no word-boundary correction"
    if not (family.has_optional_start_token and job_input.options.start_token):
        return [Notice(code="suite", message=f"{message}.")]
    remedy = Remedy({"start_token": False})
    message += f". GPT-2's published results also had no start token, which {remedy} reproduces."
    return [Notice(code="suite", message=message, remedies=[remedy])]
