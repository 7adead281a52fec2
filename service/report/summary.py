"""The report's summary. Its sentences quote the tables' numbers, with their sign and rounding."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from stimlab.service.notices import format_list
from stimlab.service.report.effect_summary import describe_effects
from stimlab.service.report.formatting import (
    attribute_sentence,
    format_count,
    format_interval,
    format_number,
    format_p_equation,
    format_percentage,
    get_measure_noun,
    get_slope_decimals,
    is_primary_measure,
    is_surprisal,
)
from stimlab.service.report.matching import COVARIATE_LABELS, format_amount
from stimlab.service.report.regions import WHOLE_STIMULUS
from stimlab.service.report.schemas import (
    FLAG_HEADINGS,
    Correlation,
    Fit,
    FitComparison,
    FlagCode,
    Match,
    Report,
)

_MAX_CORRELATION_SENTENCES = 4  # for each column
_EVIDENCE_PATTERN = re.compile(r"^F[12]\(|^cross-validated | Holm p ")
_SAMPLE_NOUNS = {"stimuli": "stimuli", "differences": "within-item differences", "words": "words"}


def build_summary(
    report: Report,
    is_suite: bool,
    missing_correlations: Mapping[str, Sequence[str]],
    missing_fits: Sequence[str],
) -> Iterator[str]:
    """Answer the researcher's questions in order.

    `missing_correlations` (by ensemble) and `missing_fits` have a sentence for each requested
    statistic that is undefined.
    """
    # A suite's predictions are about regions, so its whole stimuli are of no interest.
    has_contrasts = not (is_suite and report.predictions)
    if has_contrasts:
        yield from _describe_effects_by_kind(report)
    yield from _describe_predictions(report)
    yield from _describe_fits(report)
    yield from missing_fits
    for ensemble in report.main_measures:
        sentences = [
            *_describe_correlations(report, ensemble),
            *missing_correlations.get(ensemble, []),
        ]
        yield from (attribute_sentence(sentence, ensemble, report) for sentence in sentences)
    if has_contrasts and report.matching:
        yield from _describe_matching(report)
    yield _describe_flags(report)


def split_evidence(sentence: str) -> tuple[str, str]:
    """Split a sentence into its claim and the test in parentheses that follows it, if any."""
    claim, separator, evidence = sentence.rpartition(" (")
    if separator and _EVIDENCE_PATTERN.search(evidence):
        return claim, separator + evidence
    return sentence, ""


def _describe_effects_by_kind(report: Report) -> Iterator[str]:
    """Describe the ensembles that give surprisal together, and any other by itself."""
    comparable = {
        ensemble: measure
        for ensemble, measure in report.main_measures.items()
        if is_surprisal(measure)
    }
    others = [
        {ensemble: measure}
        for ensemble, measure in report.main_measures.items()
        if ensemble not in comparable
    ]
    for measures in filter(None, [comparable, *others]):
        ensemble, *other_ensembles = measures
        for sentence in describe_effects(report.model_copy(update={"main_measures": measures})):
            yield sentence if other_ensembles else attribute_sentence(sentence, ensemble, report)


def _describe_predictions(report: Report) -> Iterator[str]:
    for prediction in report.joint_predictions:
        sentence = "No item has all the values that the predictions name."
        if prediction.accuracy is not None:
            sd_text = (
                f" (SD across models {format_percentage(prediction.sd)})" if prediction.sd else ""
            )
            sentence = (
                f"All predictions hold for {format_percentage(prediction.accuracy)} of "
                f"{format_count(prediction.n_items, 'item')}{sd_text}."
            )
        yield attribute_sentence(sentence, prediction.ensemble, report)


def _describe_fits(report: Report) -> Iterator[str]:
    for response in dict.fromkeys(fit.response for fit in report.fits):
        fits = {fit.ensemble: fit for fit in report.fits if fit.response == response}
        for ensemble, fit in fits.items():
            noun = get_measure_noun(report.main_measures[ensemble])
            yield attribute_sentence(_describe_fit(fit, noun), ensemble, report)
        for comparison in report.fit_comparisons:
            if comparison.response == response:
                yield _describe_fit_comparison(comparison, fits)


def _describe_fit(fit: Fit, measure_noun: str) -> str:
    """The verdict depends on the held-out gain, because a raw correlation rewards frequency."""
    verb = "predicts" if fit.is_reliable else "does not reliably predict"
    decimals = get_slope_decimals(fit)
    sentence = (
        f"{measure_noun.capitalize()} {verb} {fit.response} beyond length, frequency and position "
        f"(cross-validated gain {format_number(fit.cv_delta_log_likelihood, 1)} nats, "
        f"{format_p_equation(fit.cv_p)}; slope {format_number(fit.coefficient, decimals)} per bit, "
        f"95% CI {format_interval(fit, decimals)}; {fit.n:,} {fit.over})."
    )
    excludes_zero = fit.ci_low > 0 or fit.ci_high < 0
    if excludes_zero and not fit.is_reliable:
        sentence += " The interval excludes 0, but it is in sample and treats rows as independent."
    elif fit.is_reliable and not excludes_zero and fit.over == "words":
        sentence += " The gain includes that of the two previous words, which the slope does not."
    return sentence


def _describe_fit_comparison(comparison: FitComparison, fits: dict[str, Fit]) -> str:
    a = comparison.a
    b = comparison.b
    better, worse = (a, b) if comparison.estimate > 0 else (b, a)
    if not comparison.is_reliable:
        claim = f"{a} and {b} do not differ reliably in how well they predict {comparison.response}"
    elif fits[better].is_reliable:
        claim = f"{better} predicts {comparison.response} better than {worse}"
    else:
        claim = f"{better} has a higher gain than {worse}, but it is not reliably above 0"
    return (
        f"Comparison of ensembles: {claim} ({a} − {b} = {format_number(comparison.estimate, 1)} "
        f"nats, Holm {format_p_equation(comparison.p_holm)})."
    )


def _describe_correlations(report: Report, ensemble: str) -> Iterator[str]:
    """Describe each column's correlations with the primary measures, at the focus or over words."""
    main_measure = report.main_measures[ensemble]
    for column in dict.fromkeys(correlation.column for correlation in report.correlations):
        correlations = [
            correlation
            for correlation in report.correlations
            if (correlation.ensemble, correlation.column) == (ensemble, column)
            and (correlation.measure == main_measure or is_primary_measure(correlation.measure))
            and (correlation.region == report.focus or correlation.over == "words")
        ]
        correlations.sort(key=lambda correlation: correlation.measure != main_measure)
        yield from map(_describe_correlation, correlations[:_MAX_CORRELATION_SENTENCES])


def _describe_correlation(correlation: Correlation) -> str:
    measure = get_measure_noun(correlation.measure)
    if correlation.region == WHOLE_STIMULUS:
        measure += " of the whole stimulus"
    elif correlation.over != "words":
        measure += f" at {correlation.region}"
    sentence = (
        f"Correlation of {correlation.column} with {measure}, over {correlation.n:,} "
        f"{_SAMPLE_NOUNS[correlation.over]}: r = {format_number(correlation.r)} "
        f"(95% CI {format_interval(correlation)}, {format_p_equation(correlation.p)})"
    )
    if correlation.partial_r is None:
        return f"{sentence}."
    partial_r = format_number(correlation.partial_r)
    return f"{sentence}, and {partial_r} with length and frequency controlled."


def _describe_matching(report: Report) -> Iterator[str]:
    subject = "The stimuli" if report.focus == WHOLE_STIMULUS else "The targets"
    lengths, frequencies = (
        [match for match in report.matching if match.measure == covariate]
        for covariate in COVARIATE_LABELS
    )
    frequencies = [match for match in frequencies if match.estimate is not None]
    # Words without a frequency are the rarest, so the remaining items cannot show a match.
    is_frequency_complete = [match.n_items for match in frequencies] == [
        match.n_items for match in lengths
    ]
    matched_bounds = []
    for matches, is_complete in (lengths, True), (frequencies, is_frequency_complete):
        if failures := [match for match in matches if not match.equivalent]:
            yield f"{subject} {_describe_mismatch(failures, len(matches))}"
        elif matches and is_complete:
            bound = format_amount(matches[0].tolerance, matches[0].measure)
            matched_bounds.append(f"{COVARIATE_LABELS[matches[0].measure].name} (within {bound})")
        elif matches:
            yield (
                f"{subject} are equivalent in frequency where it is known, but some have a word "
                "with no listed frequency."
            )
        else:
            yield f"{subject} have no word frequencies to compare."
    if matched_bounds:
        yield f"{subject} are matched in {' and '.join(matched_bounds)}."


def _describe_mismatch(failures: list[Match], comparison_count: int) -> str:
    match = max(failures, key=lambda match: abs(match.estimate or 0))
    name, unit = COVARIATE_LABELS[match.measure]
    if match.estimate is None:
        return f"cannot be compared in {name} for {match.label}."
    bound = format_amount(match.tolerance, match.measure)
    if abs(match.estimate) > match.tolerance:
        claim = f"are not matched in {name} (to within {bound})"
    else:
        claim = f"may differ in {name} by more than {bound}"
    qualifier = "the largest difference, " if comparison_count > 1 else ""
    label = f"{match.label} for {match.factor}" if match.main_effect else match.label
    label += "," if qualifier else ""
    interval = f" (95% CI {format_interval(match)})" if match.ci_low is not None else ""
    return f"{claim}: {qualifier}{label} is {format_number(match.estimate)} {unit}{interval}."


def _describe_flags(report: Report) -> str:
    if not report.flags:
        return "No item is flagged."
    items_by_code = defaultdict[FlagCode, dict[str, None]](dict)
    for flag in report.flags:
        items_by_code[flag.code][flag.item] = None
    reasons = "; ".join(
        f"{FLAG_HEADINGS[code].lower()}: {format_list(items)}"
        for code, items in items_by_code.items()
    )
    item_count = len({flag.item for flag in report.flags})
    return f"{format_count(item_count, 'item')} to look at again ({reasons})."
