"""The summary's sentences on contrasts and interactions, and on where ensembles agree in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stimlab.service.notices import format_list
from stimlab.service.report.formatting import (
    attribute_sentence,
    format_count,
    format_interval,
    format_measure_amount,
    format_number,
    format_p_equation,
    get_decimals,
    get_measure_noun,
    is_surprisal,
)
from stimlab.service.report.regions import WHOLE_STIMULUS
from stimlab.service.report.schemas import ALPHA, Anova, Contrast, Effect, Interaction, Report

type Replications[Entry] = list[Entry]  # one effect, in each ensemble

_MAX_SENTENCES_PER_FACTOR = 6


def describe_effects(report: Report) -> Iterator[str]:
    """The main measures of all the report's ensembles must be of one kind."""
    if len(report.conditions) < 2:
        yield _describe_single_condition(report)
        return
    yield from _describe_focus_region(report)
    for ensemble in report.main_measures:
        for sentence in _describe_other_regions(report, ensemble):
            yield attribute_sentence(sentence, ensemble, report)


def _format_location(region: str) -> str:
    return "over the whole stimulus" if region == WHOLE_STIMULUS else f"at {region}"


def _describe_single_condition(report: Report) -> str:
    cause = "There is one condition" if report.factors else "There are no conditions"
    sentence = f"{cause}, so nothing is compared."
    for mean in report.select_headlines(report.means):
        interval = format_interval(mean, get_decimals(mean.measure))
        description = (
            f"Mean {get_measure_noun(mean.measure)} {_format_location(report.focus)} is "
            f"{format_measure_amount(mean.mean, mean.measure)}"
            f"{f' (95% CI {interval})' if interval else ''}."
        )
        sentence += f" {attribute_sentence(description, mean.ensemble, report)}"
    return sentence


def _describe_focus_region(report: Report) -> Iterator[str]:
    location = _format_location(report.focus)
    contrasts = report.group_headlines(report.contrasts)
    if not contrasts:
        yield f"No two conditions have values that can be compared {location}."
        return

    simple_effects = {}
    for factor in report.factors:
        groups = [group for group in contrasts if group[0].factor == factor]
        if main_effects := [group for group in groups if group[0].main_effect]:
            yield from _describe_contrasts(f"Main effect of {factor} {location}", main_effects)
            simple_effects[factor] = [group for group in groups if not group[0].main_effect]
        elif groups:
            yield from _describe_contrasts(f"Effect of {factor} {location}", groups)

    interactions = [
        *map(_describe_interaction, report.group_headlines(report.interactions)),
        *_describe_omnibus_interactions(report),
    ]
    yield from (sentence for sentence, _ in interactions)
    if len(simple_effects) > 1 and not interactions:
        yield (
            f"No interaction is tested {location}. That needs two factors with two levels each, "
            "or an ANOVA."
        )
    # A main effect misleads if it interacts, so the simple effects of one factor follow.
    has_interaction = any(is_reliable for _, is_reliable in interactions)
    may_interact = not interactions and any(
        contrast.is_reliable for group in contrasts for contrast in group
    )
    if simple_effects and (has_interaction or may_interact):
        factor = min(reversed(simple_effects), key=lambda factor: len(simple_effects[factor]))
        heading = f"Simple effect of {factor} {location}"
        yield from _describe_contrasts(heading, simple_effects[factor])


def _describe_contrasts(heading: str, groups: list[Replications[Contrast]]) -> Iterator[str]:
    if len(groups) <= _MAX_SENTENCES_PER_FACTOR:
        for group in groups:
            yield f"{heading}: {_describe_contrast(group)}"
        return
    reliable = [
        group for group in groups if {contrast.reliable_sign for contrast in group} in ({1}, {-1})
    ]
    scope = " in every ensemble" if len(groups[0]) > 1 else ""
    sentence = f"{heading}: {len(reliable)} of {len(groups)} comparisons are reliable{scope}."
    if reliable:
        largest = max(reliable, key=lambda group: abs(group[0].estimate or 0))
        sentence += f" In the largest, {_describe_contrast(largest)}"
    yield sentence


def _describe_contrast(group: Replications[Contrast]) -> str:
    first = group[0]
    a = first.a
    b = first.b
    noun = get_measure_noun(first.measure)
    if all(contrast.is_zero for contrast in group):
        relation = "equally surprising" if is_surprisal(first.measure) else f"equal in {noun}"
        return f"{a} and {b} are {relation} in every item."
    relation = "more surprising" if is_surprisal(first.measure) else f"higher in {noun}"
    claims = {
        1: f"{a} is {relation} than {b}",
        -1: f"{b} is {relation} than {a}",
        0: f"{a} and {b} do not differ reliably",
    }
    note = "" if first.paired else ", unpaired"
    return f"{_combine_claims(group, claims)} {_format_evidence(group, first.label, note)}"


def _describe_interaction(group: Replications[Interaction]) -> tuple[str, bool]:
    """Return the sentence, and whether the interaction is reliable in any ensemble."""
    first, second = group[0].factors
    claim = f"the effect of {second} depends on {first}"
    claims = {1: claim, -1: claim, 0: "it is not reliable"}
    if {1, -1} <= {interaction.reliable_sign for interaction in group}:
        claims |= {1: "it is positive", -1: "it is negative"}
    sentence = (
        f"Interaction of {first} and {second} {_format_location(group[0].region)}: "
        f"{_combine_claims(group, claims)} {_format_evidence(group, 'difference of differences')}"
    )
    return sentence, any(interaction.is_reliable for interaction in group)


def _combine_claims(group: Sequence[Effect], claims: dict[int, str]) -> str:
    """Say which ensembles support which of `claims`, whose keys are values of `reliable_sign`."""
    if all(effect.p is None for effect in group):
        return "there are too few items to test"
    ensembles_by_sign = defaultdict(list)
    for effect in group:
        ensembles_by_sign[effect.reliable_sign].append(effect.ensemble)
    if len(ensembles_by_sign) == 1:
        claim = claims[group[0].reliable_sign]
        if len(group) == 1:
            return claim
        subject = "both" if len(group) == 2 else f"all {len(group)}"
        return f"{subject} ensembles agree that {claim}"
    outcomes = "; ".join(
        f"with {format_list(ensembles_by_sign[sign], 10)}, {claim}"
        for sign, claim in claims.items()
        if sign in ensembles_by_sign
    )
    has_opposite_signs = {1, -1} <= ensembles_by_sign.keys()
    return f"the ensembles disagree: {outcomes}" if has_opposite_signs else outcomes


def _format_evidence(group: Sequence[Effect], label: str, note: str = "") -> str:
    """Return the numbers in parentheses, and why an interval that excludes 0 is not reliable."""
    results = []
    for effect in group:
        parts = [format_measure_amount(effect.estimate, effect.measure)]
        if len(group) > 1:
            parts[0] += f" with {effect.ensemble}"
        elif effect.p_holm is not None:
            parts.append(f"95% CI {format_interval(effect, get_decimals(effect.measure))}")
        if effect.p_holm is not None:
            parts.append(f"Holm {format_p_equation(effect.p_holm)}")
        results.append(", ".join(parts))
    effect = group[0]
    sample = format_count(effect.n_items, "item") + note
    if len(group) > 1:
        return f"({label} = {'; '.join(results)}; {sample})."
    text = f"({label} = {results[0]}, {sample})."
    if effect.p is not None and effect.p < ALPHA and not effect.is_reliable:
        text += (
            f" The interval excludes 0 because it is uncorrected: {format_p_equation(effect.p)} "
            f"before Holm's correction for {effect.n_tests} tests."
        )
    return text


def _describe_omnibus_interactions(report: Report) -> Iterator[tuple[str, bool]]:
    """An interaction of more levels or factors has no single estimate, so its ANOVA is quoted."""
    interactions = report.select_headlines(report.interactions)
    described_effects = {*report.factors, *(interaction.effect for interaction in interactions)}
    tests_by_effect = defaultdict[tuple[str, str | None], list[Anova]](list)
    for test in report.select_headlines(report.anova):
        if test.effect not in described_effects:
            tests_by_effect[test.effect, test.ensemble].append(test)
    test_count = max(contrast.n_tests for contrast in report.select_headlines(report.contrasts))
    test_count += len({effect for effect, _ in tests_by_effect})
    for (effect, ensemble), tests in tests_by_effect.items():
        p = max(test.p for test in tests)
        is_reliable = p * test_count < ALPHA and tests[-1].test == "F2"
        claim = "reliable" if is_reliable else "not reliable"
        if p < ALPHA:
            claim += f" after Bonferroni's correction for {test_count} tests"
        evidence = "; ".join(
            f"{test.test}({test.df1}, {test.df2}) = {format_number(test.f)}, "
            f"{format_p_equation(test.p)}"
            for test in tests
        )
        factors = effect.replace(":", " and ")
        sentence = (
            f"Interaction of {factors} {_format_location(report.focus)}: {claim} ({evidence})."
        )
        yield attribute_sentence(sentence, ensemble, report), is_reliable


def _describe_other_regions(report: Report, ensemble: str) -> Iterator[str]:
    measure = report.main_measures[ensemble]
    tested_regions = set()
    reliable_regions = set()
    for effects in report.contrasts, report.interactions:
        for effect in effects:
            if effect.measure == measure and effect.ensemble == ensemble and effect.n_tests:
                tested_regions.add(effect.region)
                if effect.is_reliable:
                    reliable_regions.add(effect.region)
    tested_regions -= {report.focus, WHOLE_STIMULUS}
    other_regions = [region for region in report.regions if region in tested_regions]
    subject = get_measure_noun(measure).capitalize()
    if differing_regions := [region for region in other_regions if region in reliable_regions]:
        verb = "also differs" if report.focus in reliable_regions else "differs"
        yield f"{subject} {verb} in {_format_regions(differing_regions)}."
    elif other_regions:
        yield f"{subject} does not differ reliably in {_format_regions(other_regions)}."


def _format_regions(names: list[str]) -> str:
    noun = "region" if len(names) == 1 else "regions"
    return f"the {noun} {format_list((f'"{name}"' for name in names), 8)}"
