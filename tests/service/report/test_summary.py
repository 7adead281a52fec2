"""The summary's sentences, and how often they claim what is not true."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stimlab.service.report import effects, matching
from stimlab.service.report.formatting import format_p_value, format_percentage
from stimlab.service.report.summary import build_summary
from tests.service.report.stimuli import WORDS, make_factorial_table

NOISE = np.tile([-1.0, 1.0], 6)
CLAIMS = ("more surprising", "depends on", ": reliable")


@pytest.mark.parametrize(
    ("mean", "claim"),
    [
        (5, "big red is more surprising than big blue"),
        (-5, "big blue is more surprising than big red"),
        (0.1, "big red and big blue do not differ reliably"),
    ],
)
def test_sentence_has_sign_and_rounding_of_table(two_condition_job, mean, claim):
    low, high = stats.ttest_1samp(mean + NOISE, 0).confidence_interval()
    numbers = f"{mean:.2f} bits, 95% CI {low:.2f} to {high:.2f}".replace("-", "−")
    sentence = two_condition_job.build_report_with_effects(mean + NOISE)["summary"][0]
    assert sentence.startswith(
        f"Effect of condition at target: {claim} (big red − big blue = {numbers}, Holm p "
    )
    assert sentence.endswith("< .001, 12 items).") == (abs(mean) == 5)


def test_unreliable_interval_that_excludes_zero_is_explained(factorial_job):
    builder = factorial_job.create_builder()
    values = builder.observations.get_values("target", "bare_surprisal")
    values[0::4] = values[1::4] + (0.75 + NOISE)[:, None]
    sentence = builder.build_report().summary[0]
    assert "do not differ reliably (big red − big blue = 0.75 bits, 95% CI 0.09 to" in sentence
    assert sentence.endswith("uncorrected: p = .030 before Holm's correction for 6 tests.")


@given(st.floats(0, 1))
def test_rounding_never_crosses_a_threshold(value):
    text = format_p_value(value)
    assert (text.startswith("<") or float(text) < 0.05) == (value < 0.05)
    assert (format_percentage(value) in ("0%", "100%")) == (value in (0, 1))


def test_p_value_just_below_alpha_is_not_rounded_up():
    assert format_p_value(0.0499) == "< .05"


@pytest.mark.parametrize(
    ("target_effect", "after_effect", "expected"),
    [
        (0, 0, 'Surprisal does not differ reliably in the region "after".'),
        (0, 5, 'Surprisal differs in the region "after".'),
        (5, 5, 'Surprisal also differs in the region "after".'),
    ],
)
def test_summary_names_other_regions_that_differ(
    two_condition_job, target_effect, after_effect, expected
):
    builder = two_condition_job.create_builder()
    for region, effect, scale in ("target", target_effect, 1), ("after", after_effect, 2):
        values = builder.observations.get_values(region, "bare_surprisal")
        values[0::2] = values[1::2] + effect + scale * NOISE[:, None]
    assert builder.build_report().summary[1] == expected


def test_summary_answers_questions_in_order(factorial_job):
    predict = "(target;%big:red%) > (target;%big:blue%)"
    report = factorial_job.get_report(factors="size,color", correlate="rating", predict=predict)
    openings = [
        "Main effect of size at target",
        "Main effect of color at target",
        "Interaction of size and color at target",
        "All predictions hold",
        "Correlation of rating with surprisal at target",
        "The targets",
        "to look at again",
    ]
    positions = ["\n".join(report["summary"]).index(opening) for opening in openings]
    assert positions == sorted(positions)


@pytest.mark.parametrize(
    ("ratings", "option", "reason"),
    [
        ([3] * 8, "rating", "all its values are equal"),
        ([1, 2, 3] + [None] * 5, "rating", "the number of complete pairs is 3"),
        (range(8), "bare_surprisal@target", "it is that measure itself"),
    ],
)
def test_summary_says_why_correlation_is_missing(submit_job, ratings, option, reason):
    report = submit_job(make_factorial_table(2).assign(rating=ratings)).get_report(correlate=option)
    (sentence,) = (line for line in report["summary"] if line.startswith("There is no correlation"))
    assert reason in sentence


@pytest.mark.parametrize(("level_counts", "model_count"), [((2,), 1), ((2, 2), 3), ((3, 2), 1)])
def test_summary_claims_a_null_effect_at_most_7_percent_of_the_time(
    submit_job, level_counts, model_count
):
    factors = ["first", "second"][: len(level_counts)]
    cells = list(product(range(24), *map(range, level_counts)))
    table = pd.DataFrame(cells, columns=["item", *factors])
    builder = submit_job(table.assign(sentence=[f"A *{word}*" for word in WORDS[: len(cells)]]))
    builder = builder.create_builder()
    report = builder.build_report()
    observations = builder.observations.select_regions(["target"])
    measures = {report.measure: observations.measures[report.measure]}
    rng = np.random.default_rng(0)
    claims = []
    for _ in range(500):
        item_effects = rng.normal(size=(len(cells), 1, 1, 1))
        model_effects = np.tile(rng.normal(0, 0.15, (len(cells) // 24, 1, 1, 3)), (24, 1, 1, 1))
        values = item_effects + rng.normal(size=model_effects.shape)
        values += model_effects * (model_count > 1)
        simulated = replace(observations, measures=measures, values=values[..., :model_count])
        report.contrasts, report.interactions = effects.compute_effects(simulated, builder.design)
        report.anova = list(effects.compute_anovas(simulated, builder.design))
        summary = " ".join(build_summary(report, False, {}, []))
        claims.append(any(claim in summary for claim in CLAIMS))
    assert 0.01 < np.mean(claims) <= 0.07


@pytest.mark.parametrize(("difference", "low", "high"), [(1.1, 0, 0.05), (0, 0.8, 1)])
def test_summary_calls_unmatched_conditions_matched_at_most_5_percent_of_the_time(
    two_condition_job, difference, low, high
):
    builder = two_condition_job.create_builder()
    report = builder.build_report()
    rng = np.random.default_rng(0)
    claims = []
    for _ in range(500):
        covariates = np.zeros((24, 2))
        covariates[0::2, 0] = rng.normal(difference, 1, 12)
        tolerances = np.array([1, 0.25])
        report.matching = matching.compute_matching(
            builder.design, covariates, tolerances, "target"
        )
        claims.append("are matched in length" in " ".join(build_summary(report, False, {}, [])))
    assert low < np.mean(claims) <= high
