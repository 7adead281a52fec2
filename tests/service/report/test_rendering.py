"""Plots, the HTML report and the methods paragraph."""

import base64
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from pytest import approx
from scipy import stats

import stimlab
from stimlab.service.measures.registry import list_measures, parse_measure_name
from stimlab.service.report.formatting import format_number, get_decimals, is_primary_measure
from stimlab.service.report.html import render_document, render_findings
from stimlab.service.report.plots import create_plot
from tests.service.report.stimuli import make_factorial_table

CONDITIONS = ["big red", "big blue"]
SPECIAL_CHARACTERS = "_<b>$a_$ 中"
SENTENCE_WITH_BASELINE = "sentence,baseline\nThe man ran.,a man\n"


# Plots


def get_tick_labels(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def get_segment_limits(collection):
    """Return the lower and upper y of each vertical line."""
    return np.array(collection.get_segments())[:, :, 1]


def get_plotted_means(axes):
    """Return (conditions, x positions)."""
    return np.array([container.lines[0].get_ydata() for container in axes.containers], float)


@pytest.mark.parametrize(
    ("measure", "label"),
    [("bare_surprisal", "bare surprisal (bits)"), ("similarity", "similarity")],
)
def test_means_plot_matches_download(two_condition_job, measure, label):
    regions = two_condition_job.get_table(level="region", model="model-1")
    stimuli = two_condition_job.get_table(model="model-1").assign(region="all")
    figure = create_plot(two_condition_job.create_builder(model="model-1"), "means", measure)
    assert [text.get_text() for text in figure.legends[0].texts] == CONDITIONS
    assert figure.axes[0].get_ylabel() == label
    for axes, region in zip(figure.axes, ["before", "target", "after", "all"], strict=True):
        assert get_tick_labels(axes) == [region]
        table = stimuli if region == "all" else regions[regions.region == region]
        for container, condition in zip(axes.containers, CONDITIONS, strict=True):
            values = table[table.condition == condition][measure]
            line, _, (error_bars,) = container.lines
            assert line.get_ydata()[0] == approx(values.mean(), abs=1e-5)
            expected_interval = stats.ttest_1samp(values, 0).confidence_interval()
            assert get_segment_limits(error_bars)[0] == approx(expected_interval, abs=1e-5)


def test_words_plot_matches_download(two_condition_job):
    words = two_condition_job.get_table(level="word")
    expected = words.pivot_table("entropy", "condition", "relative_position").loc[CONDITIONS]
    (axes,) = create_plot(two_condition_job.create_builder(), "words", "entropy").axes
    assert get_tick_labels(axes) == ["-3\nThe", "-2", "-1", "0", "1"]
    assert get_plotted_means(axes) == approx(expected.to_numpy(), abs=1e-5)
    (target_shading,) = axes.patches
    assert target_shading.get_center()[0] == approx(3)


@pytest.mark.parametrize("region", ["target", "after"])
def test_items_plot_matches_download(two_condition_job, region):
    table = two_condition_job.get_table(level="region").query("region == @region")
    surprisals = table.pivot_table("bare_surprisal", ["item", "model"], "color")
    effects = (surprisals.red - surprisals.blue).groupby("item")
    expected = effects.agg(["mean", "min", "max"]).sort_values("mean")
    (axes,) = create_plot(two_condition_job.create_builder(), "items", region=region).axes
    assert axes.get_title() == "big red − big blue"
    assert get_tick_labels(axes) == list(expected.index)
    assert axes.lines[-1].get_ydata() == approx(expected["mean"].to_numpy(), abs=1e-5)
    ranges = get_segment_limits(axes.collections[0])
    assert ranges == approx(expected[["min", "max"]].to_numpy(), abs=1e-5)


def test_correlation_plot_matches_download(two_condition_job):
    targets = two_condition_job.get_targets(average=True)
    pairs = targets[["rating", "bare_surprisal"]].to_numpy(float)
    red_pairs = pairs[0::2]
    blue_pairs = pairs[1::2]
    samples = [np.r_[red_pairs, blue_pairs], red_pairs - blue_pairs]
    figure = create_plot(two_condition_job.create_builder(correlate="rating"), "correlation")
    assert [axes.get_xlabel() for axes in figure.axes] == ["rating", "Difference in rating"]
    for axes, sample in zip(figure.axes, samples, strict=True):
        points, regression_line = axes.lines
        fit = stats.linregress(*sample.T)
        assert points.get_xydata() == approx(sample, abs=1e-5)
        expected_y = fit.intercept + fit.slope * regression_line.get_xdata()
        assert regression_line.get_ydata() == approx(expected_y, abs=1e-4)
        assert f"r = {fit.rvalue:.2f} ".replace("-", "−") in axes.get_title()


@pytest.fixture(scope="module")
def special_character_job(submit_job):
    table = make_factorial_table().query("size == 'big'").replace({"big red": SPECIAL_CHARACTERS})
    return submit_job(table.rename(columns={"rating": SPECIAL_CHARACTERS}))


@pytest.mark.parametrize("plot", ["means", "words", "items", "correlation"])
def test_plot_renders_user_text_verbatim(special_character_job, plot):
    svg = special_character_job.request(f"plots/{plot}.svg", correlate="7").data
    assert SPECIAL_CHARACTERS in "".join(ElementTree.fromstring(svg).itertext())
    png = special_character_job.request(f"plots/{plot}.png", correlate="7").data
    assert imread(io.BytesIO(png)).std() > 0.02


@pytest.mark.parametrize(
    ("plot", "options", "expected"),
    [
        ("means", {"measure": "loudness"}, 'no measure "loudness"'),
        ("items", {"region": "verb"}, 'no region "verb"'),
        ("items", {"item": "rating"}, "two conditions that share items"),
        ("correlation", {}, "correlate=COLUMN"),
    ],
)
def test_invalid_plot_request_is_rejected(two_condition_job, plot, options, expected):
    assert expected in two_condition_job.request(f"plots/{plot}.svg", **options).json["detail"]


def test_control_characters_in_a_name_give_well_formed_svg(submit_job):
    table = make_factorial_table().query("size == 'big'")
    job = submit_job(table.replace({"big red": "a\x01b", "big blue": "c\x1bd"}))
    svg = job.request("plots/items.svg").data
    assert "a b − c d" in "".join(ElementTree.fromstring(svg).itertext())


def test_means_plot_of_many_regions_labels_only_some(submit_job):
    job = submit_job("condition,sentence\n" + f"a,{'the|' * 99}man\nb,{'a|' * 99}king\n" * 2)
    axes, _ = create_plot(job.create_builder(), "means").axes
    assert get_plotted_means(axes).shape == (2, 100)
    assert get_tick_labels(axes) == [str(number) for number in range(1, 101, 4)]


# The HTML report


def render_fragment(builder, **arguments):
    def get_plot_url(plot, measure, image_format):
        return f"{plot}-{measure}"

    return render_findings(builder, get_plot_url, "report.html", **arguments)


def list_cells(row):
    return [cell.strip() for cell in re.findall("<td[^>]*>(.*?)</td>", row, re.DOTALL)]


def test_saved_document_has_every_plot_of_page(two_condition_job, monkeypatch):
    def draw_name(builder, plot, image_format, measure):
        return f"{plot}-{measure}".encode()

    monkeypatch.setattr("stimlab.service.report.html.draw_plot", draw_name)
    builder = two_condition_job.create_builder(correlate="rating")
    images = re.findall(r'<img src="data:[^,]*,([^"]*)', render_document(builder))
    expected = re.findall(r'<img src="([^"]*)', render_fragment(builder))
    assert len(expected) == 23
    assert [base64.b64decode(image).decode() for image in images] == expected


def test_flag_links_to_its_item_and_escapes_its_sentences(submit_job):
    job = submit_job("item,condition,sentence\n<i>,a&b,The *zzyzx* & I\n<i>,c,The *man*\n")
    page = render_fragment(job.create_builder(), get_item_url=lambda item: f"/items?{item}")
    assert '<a href="/items?&lt;i&gt;">Item &lt;i&gt;</a>' in page
    assert "The <b>zzyzx</b> &amp; I" in page
    assert "The <b>man</b>" in page


@pytest.mark.parametrize("content", ["A.", "zzyzx qqq", "condition,sentence\na,The *man*\nb,It is"])
def test_html_report_of_minimal_file_is_complete(submit_job, content):
    assert "For your methods section" in submit_job(content).request("report.html").text


def test_html_report_shows_main_measure_first_and_marks_reliable_contrasts(two_condition_job):
    builder = two_condition_job.create_builder()
    for measure, effect in ("bare_surprisal", 5), ("similarity", -0.001):
        for region in builder.observations.regions:
            values = builder.observations.get_values(region, measure)
            values[0::2] = values[1::2] + np.tile([-1, 1], 6)[:, None]
        builder.observations.get_values("target", measure)[0::2] += effect
    sections = render_fragment(builder).split('<details class="measure"')[1:]
    assert [re.search("<h2>(.*?)</h2>", section)[1] for section in sections[:3]] == [
        "Surprisal of the words, in bits <code>bare_surprisal</code>",
        "Similarity to the baseline <code>similarity</code>",
        "Surprisal with punctuation, in bits <code>surprisal</code>",
    ]

    def get_target_row(section):
        match = re.search(r'<tr class="(\w*)">\s*(<td>target</td>.*?)</tr>', section, re.DOTALL)
        return [match[1], *list_cells(match[2])]

    # The standard error is 1 / sqrt(11), and the critical t(11) is 2.201.
    assert get_target_row(sections[0]) == [
        *("reliable", "target", "big red − big blue"),
        *("5.00", "4.34 to 5.66", "&lt; .001", "&lt; .001", "12"),
    ]
    assert get_target_row(sections[1]) == [
        *("", "target", "big red − big blue"),
        *("−0.001", "−0.665 to 0.663", ".997", ".997", "12"),
    ]


def test_html_tables_match_json_report(two_condition_job):
    builder = two_condition_job.create_builder(correlate="rating")
    report = builder.build_report()
    rows = [list_cells(row.replace("−", "-")) for row in render_fragment(builder).split("<tr")]
    mean = next(row for row in report.means if row.measure == "bare_surprisal")
    interval = f"{mean.ci_low:.2f} to {mean.ci_high:.2f}"
    assert ["before", "big red", f"{mean.mean:.2f}", interval, "12"] in rows

    test = next(row for row in report.anova if row.test == "F2")
    p_text = f"{test.p:.3f}".removeprefix("0")
    assert ["target", "condition", "F2", f"{test.f:.2f}", "1, 11", p_text] in rows

    correlation = next(row for row in report.correlations if row.measure == "bare_surprisal")
    interval = f"{correlation.ci_low:.2f} to {correlation.ci_high:.2f}"
    p_text = f"{correlation.p:.3f}".removeprefix("0")
    numbers = [f"{correlation.r:.2f}", interval, p_text, f"{correlation.partial_r:.2f}", "24"]
    assert ["rating", "before", "stimuli", *numbers] in rows


@pytest.mark.parametrize("layers", [[2], [0, 12]])
@pytest.mark.parametrize("is_autoregressive", [True, False])
def test_parse_measure_name_inverts_list_measures(layers, is_autoregressive):
    baselines = ["similarity", "similarity_subject", "similarity_top_layer"]
    for measure in list_measures(baselines, layers, True, is_autoregressive):
        assert parse_measure_name(measure.name) == replace(measure, baseline_index=None)


@pytest.mark.parametrize(
    ("measure", "expected_text", "is_primary"),
    [
        ("bare_pseudo_surprisal", "−0.12", True),
        ("entropy_reduction", "−0.12", False),
        ("similarity_subject", "−0.123", True),
        ("similarity_layer1", "−0.123", False),
        ("length", "−0.12", False),
    ],
)
def test_decimals_and_priority_follow_measure_name(measure, expected_text, is_primary):
    assert format_number(-0.1234, get_decimals(measure)) == expected_text
    assert is_primary_measure(measure) == is_primary


# The methods paragraph


def test_methods_describe_recurrent_ensemble_and_tests(two_condition_job):
    report = two_condition_job.get_report(language="de")
    for phrase in [
        f"stimlab {stimlab.__version__}, using 3 LSTM language models",
        f'the ensemble "tiny" (SHA-256 {report["provenance"]["ensemble_hash"]})',
        "Each stimulus was read from a reset state",
        "All words were in the vocabulary.",
        "within items by t tests with items and models both as random effects",
        "German Zipf values from wordfreq.",
        "Holm-corrected over the tests of the target, and separately",
        "bounds of ±1 character in length and ±0.25 Zipf in frequency",
    ]:
        assert phrase in report["methods"]
    assert "Adapted" not in report["methods"]
    assert "1 LSTM language model " in two_condition_job.get_report(model="model-0")["methods"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"layer": "1"}, "the Pearson correlation between the state of layer 1 "),
        ({"layer": "2", "similarity": "cosine"}, "the cosine between the state of layer 2 "),
        ({"layer": "all"}, "the Pearson correlation between the state of each layer "),
    ],
)
def test_methods_name_similarity_metric_and_layer(submit_job, options, expected):
    assert expected in submit_job(SENTENCE_WITH_BASELINE, **options).get_report()["methods"]


def test_methods_give_adaptation_parameters(submit_job):
    job = submit_job("sentence,prime\nThe man ran.,The king ran.\n", adapt=True)
    assert "one gradient step (rate 20, norm clipped to 0.25)" in job.get_report()["methods"]


@pytest.mark.usefixtures("transformer_ensembles")
@pytest.mark.parametrize(("is_corrected", "preposition"), [(True, "with"), (False, "without")])
def test_methods_state_whether_boundary_correction_was_applied(
    submit_job, is_corrected, preposition
):
    job = submit_job("The man ran.", ensemble="causal", boundary_correction=is_corrected)
    methods = job.get_report()["methods"]
    assert "2 causal transformer language models" in methods
    assert f"sub-words, {preposition} the word-boundary correction." in methods


@pytest.mark.usefixtures("transformer_ensembles")
def test_masked_ensemble_report_uses_pseudo_surprisal(submit_job):
    job = submit_job("The man ran.", ensemble="masked")
    assert "Pseudo-surprisal of the words, in bits" in render_fragment(job.create_builder())
    report = job.get_report()
    assert report["measure"] == "bare_pseudo_surprisal"
    assert "Surprisal is pseudo-surprisal" in report["methods"]
