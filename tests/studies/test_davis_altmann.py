import os
import re
import shutil
import subprocess
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.anova import AnovaRM

import stimlab
from stimlab.models.importers.huggingface import add_transformers
from stimlab.studies import (
    continuations,
    event_order,
    lme4,
    materials,
    propagation,
    referential_context,
)
from tests import tiny_transformers as tiny
from tests.paths import EXTERNAL_DATA, needs_external_data

pytestmark = pytest.mark.usefixtures("use_tiny_ensemble")

NOUNS = "onion apple egg rope plate box shirt candle door book hat coat ball pipe table bed".split()
with_and_without_effect = pytest.mark.parametrize("effect", [2, 0])


def build_rated_pairs(ratings=range(32)):
    rows = [
        (noun, condition, f"The chef will {verb} the {noun}.")
        for noun in NOUNS
        for condition, verb in [("minimal", "hold"), ("substantial", "break")]
    ]
    return pd.DataFrame(rows, columns=["item", "condition", "sentence"]).assign(rating=ratings)


def build_events():
    rows = [
        (noun, f"The chef will cut the {noun}. {adverb}, she will hold {determiner} {noun}.")
        for noun, adverb, determiner in product(NOUNS, ["Then", "First"], ["the", "another"])
    ]
    return pd.DataFrame(rows, columns=["item", "sentence"])


def build_discourses():
    sentences = [
        f"The boy will {verb} the {noun}. Then, he will see the {noun}. "
        f"Then, he will think about the {noun}."
        for verb, noun in product(["cut", "hold"], NOUNS)
    ]
    return pd.DataFrame({"sentence": sentences})


def build_referent_items():
    contexts = {"one": "A man and a boy ran.", "two": "Two men ran."}
    clauses = {"reduced": "", "unreduced": "who was "}
    rows = [
        (noun, level, clause, f"{contexts[level]} The man {clauses[clause]}hit by the {noun} fell.")
        for noun, level, clause in product(NOUNS, contexts, clauses)
    ]
    return pd.DataFrame(rows, columns=["item", "referents", "clause", "sentence"])


def test_csv_files_escape_formulas_and_have_a_byte_order_mark(run_study):
    run_study(
        "state-change", build_rated_pairs().assign(note="=A1", venue="Café", **{"=sum": "-3"})
    )
    scores = pd.read_csv("out/scores.csv", encoding="utf-8-sig")
    assert set(scores.note) == {"'=A1"}
    assert set(scores.venue) == {"Café"}
    assert set(scores["'=sum"]) == {-3}
    assert Path("out/scores.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def contains_text(observations, words):
    return np.array([words in stimulus.text for stimulus in observations.stimuli])


def read_plot_text(name):
    return " ".join(ElementTree.parse(Path("out", name)).getroot().itertext())


@pytest.fixture(scope="module")
def transformers(tmp_path_factory, ensembles):
    for kind in "gpt2", "bert":
        directory = tmp_path_factory.mktemp(kind)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tiny, "TEXT", [*build_rated_pairs().sentence, *build_events().sentence])
            tiny.save_model(directory, kind, max_position_embeddings=99)
        add_transformers(ensembles, f"study-{kind}", [str(directory)])
    yield
    for kind in "gpt2", "bert":
        ensembles.remove(f"study-{kind}")


@with_and_without_effect
def test_state_change_correlates_the_differences_within_pairs(run_study, effect):
    table = build_rated_pairs()
    baselines = [f"{'an' if noun[0] in 'aeo' else 'a'} {noun}" for noun in table["item"]]
    similarity = stimlab.score(table.assign(baseline=baselines), average=True).similarity
    change = (similarity - similarity.groupby(table["item"]).transform("mean")).to_numpy()
    noise = np.random.default_rng(1).normal(size=32)
    table["rating"] = 4 - effect * change / change.std() + noise
    expected = stats.pearsonr(np.diff(table.rating)[::2], np.diff(similarity)[::2])

    values = run_study("state-change", table.sample(frac=1, random_state=0))
    r, ci_low, ci_high, p, pair_count = values.values()
    assert (r, p) == approx((expected.statistic, expected.pvalue), abs=1e-3)
    assert (ci_low, ci_high) == approx(tuple(expected.confidence_interval()), abs=1e-3)
    assert pair_count == 16
    assert (ci_high < 0) == bool(effect)
    assert f"r = {r:.2f}".replace("-", "−") in read_plot_text("correlation.svg")


def test_excluded_pairs_are_counted_by_cause_and_the_r_script_reads_the_scores(run_cli):
    table = build_rated_pairs(["1,5", "NA", *np.random.default_rng(0).integers(1, 8, 30)]).drop(
        index=2
    )
    table.loc[4, "sentence"] = "The chef will zorble the egg."
    table.rename(columns=str.upper).to_csv("stimuli.csv", sep=";", index=False)
    captured = run_cli("study", "state-change", "--stimuli", "stimuli.csv")
    notes = Path("study-state-change/notes.txt").read_text()
    assert "1 of 16 items, for lacking a condition" in notes
    assert "1 of 15 items, for a missing rating" in notes
    assert "1 of 14 items, for words unknown to tiny (zorble)" in notes
    assert ["Pairs", "136", "13"] in map(str.split, captured.out.splitlines())

    output = run_r_script("study-state-change/supplement_b.R")
    assert "rating ~ similarity + (1 | item)" in output


def run_r_script(path):
    """Return the script's output. Without R or lme4, fail in CI and skip elsewhere."""
    report_missing = pytest.fail if os.environ.get("CI") else pytest.skip
    if not shutil.which("Rscript"):
        report_missing("Rscript is not installed")
    process = subprocess.run(["Rscript", path], capture_output=True, text=True)
    if re.search("no package called .lme4.", process.stderr):
        report_missing("The R package lme4 is not installed")
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_mixed_model_script_recovers_a_simulated_slope(tmp_path):
    rng = np.random.default_rng(0)
    items = np.arange(200).repeat(4)
    similarity = rng.normal(size=800)
    rating = -2 * similarity + rng.normal(size=200)[items] + rng.normal(size=800)
    scores = pd.DataFrame({"item": items, "model": 1, "similarity": similarity, "rating": rating})
    directory = tmp_path / "study output"
    directory.mkdir()
    scores.to_csv(directory / "scores.csv", index=False)
    (directory / "supplement_b.R").write_text(lme4.build_script("supplement_b.R"))

    output = run_r_script(directory / "supplement_b.R")
    values = {name: float(value) for name, value in re.findall(r"(\w[\w ]*) = ([^,\s]+)", output)}
    assert "rating ~ similarity + (1 | item)" in output
    assert values["beta"] == approx(-2, abs=0.15)
    assert values["z"] == approx(values["beta"] / values["SE"], rel=0.01)
    # The simulated variances are 4 for the slope, 1 for items and 1 for the residual.
    assert values["marginal R2"] == approx(4 / 6, abs=0.05)
    assert values["conditional R2"] == approx(5 / 6, abs=0.05)


@with_and_without_effect
def test_event_order_has_the_anovas_and_the_planned_contrast(run_study, inject_effect, effect):
    def add_effect(observations):
        observations.get_values("all", "similarity")[contains_text(observations, "First")] += effect

    recorded = inject_effect(add_effect)
    values = run_study("event-order", build_events().iloc[::-1])
    observations = recorded[0]
    labels = {
        "adverb": contains_text(observations, "First"),
        "determiner": contains_text(observations, "another"),
    }
    labels["item"] = [stimulus.text.split()[-1] for stimulus in observations.stimuli]
    table = pd.DataFrame(observations.get_values("all", "similarity")).assign(**labels)
    table = table.melt(list(labels), var_name="model")

    assert values["Similarity, first ... the"] == approx(
        table.query("adverb and not determiner").value.mean()
    )
    for test, subject in ("F1", "model"), ("F2", "item"):
        anova = AnovaRM(table, "value", subject, ["adverb", "determiner"], aggregate_func="mean")
        for term, (f, _, _, p) in anova.fit().anova_table.iterrows():
            name = term.replace(":", " x ").capitalize()
            assert (values[f"{name}: {test}"], values[f"{name}: p of {test}"]) == approx((f, p))
        definite = table[~table.determiner].pivot_table("value", subject, "adverb")
        t, p = stats.ttest_rel(definite[False], definite[True])
        assert values[f"Then - first, with the: {test}"] == approx(t**2)
        assert values[f"Then - first, with the: p of {test}"] == approx(p)
    assert (values["Then - first, with the: 95% CI high"] < 0) == bool(effect)
    assert "another" in read_plot_text("means.svg")


@with_and_without_effect
def test_propagation_correlates_the_verb_with_each_mention(run_study, inject_effect, effect):
    def add_effect(observations):
        observations.get_values("object2", "similarity")[:] += effect * observations.get_values(
            "verb", "entropy"
        )

    recorded = inject_effect(add_effect)
    values = run_study("propagation", build_discourses())
    entropy = recorded[0].get_values("verb", "entropy").mean(1)
    for number in (1, 2, 3):
        r, p = stats.pearsonr(
            entropy, recorded[0].get_values(f"object{number}", "similarity").mean(1)
        )
        assert [values[f"Object in sentence {number}: {field}"] for field in "rp"] == approx([r, p])
    assert (values["Object in sentence 2: p"] < 0.05) == bool(effect)
    assert "think" in read_plot_text("figure_1.svg")

    # Each region has the measures of its last word in the complete discourse.
    words = stimlab.score(build_discourses().assign(baseline="The boy"), level="word")
    scores = pd.read_csv("out/scores.csv").set_index("region")
    last_word_indices = {
        "verb": 4,
        "object1": 6,
        "pronoun2": 8,
        "object2": 12,
        "pronoun3": 14,
        "object3": 19,
    }
    for region, index in last_word_indices.items():
        expected = words[words.word_index == index][["entropy", "similarity"]].to_numpy()
        assert scores.loc[region, ["entropy", "similarity"]].to_numpy() == approx(
            expected, abs=1e-3
        )


@with_and_without_effect
def test_referential_context_compares_one_referent_with_two(run_study, inject_effect, effect):
    def add_effect(observations):
        observations.get_values("target", "bare_surprisal")[
            contains_text(observations, "boy ran. The man hit")
        ] += effect

    recorded = inject_effect(add_effect)
    values = run_study("referential-context", build_referent_items())
    observations = recorded[0]
    assert {stimulus.target for stimulus in observations.stimuli} == {"hit by"}
    surprisals = observations.get_values("target", "bare_surprisal")
    after_one = surprisals[contains_text(observations, "boy ran. The man hit")]
    after_two = surprisals[contains_text(observations, "men ran. The man hit")]
    assert values["tiny, reduced, one - two: difference"] == approx((after_one - after_two).mean())
    assert (values["tiny, reduced, one - two: p"] < 0.05) == bool(effect)
    assert (values["tiny, referents x clause, by items: p"] < 0.05) == bool(effect)


def test_one_model_has_no_f1_and_may_be_masked(run_study, transformers):
    values = run_study("event-order", build_events().head(16), "--ensemble", "study-bert")
    assert values["Adverb: F1"] is values["Then - first, with the: F1"] is None
    assert values["Adverb: F2"] > 0


def test_layers_are_each_correlated(run_study, transformers):
    table = build_rated_pairs(np.random.default_rng(0).normal(size=32))
    values = run_study("layers", table, "--ensemble", "study-gpt2,study-bert")
    scores = pd.read_csv("out/scores.csv").groupby(["ensemble", "layer"])
    for name, layer in product(["study-gpt2", "study-bert"], [1, 2]):
        layer_scores = scores.get_group((name, layer))
        expected = stats.pearsonr(
            np.diff(layer_scores.rating)[::2], np.diff(layer_scores.similarity)[::2]
        )
        assert values[f"{name}, layer {layer}: r"] == approx(expected.statistic, abs=1e-3)
    assert "study-bert" in read_plot_text("layers.svg")


def test_continuations_are_differences_of_surprisal_from_big(run_study):
    context = "The chef has a small egg and a big egg. He cut the small egg. Then, he cut the"
    table = pd.DataFrame({"item": [1], "context": "same", "sentence": f"{context} ..."})
    with pytest.MonkeyPatch.context() as patch:  # the tiny models do not know banana
        patch.setattr(continuations, "_CONTINUATIONS", ["small", "apple", "big"])
        values = run_study("continuations", table)
    big, small = stimlab.score([f"{context} big", f"{context} small"], average=True).surprisal
    assert values["tiny, same, small - big: difference"] == approx(small - big, abs=1e-3)
    assert "stimlab ensembles add gpt2 openai-community/gpt2" in Path("out/notes.txt").read_text()


@pytest.mark.parametrize(
    ("module", "sentence_count"),
    [(event_order, 600), (propagation, 232), (referential_context, 64), (continuations, 24)],
)
def test_model_written_sets_are_complete_and_in_the_starter_vocabulary(module, sentence_count):
    table = module.build_model_written_stimuli()
    assert table.sentence.nunique() == sentence_count
    assert stimlab.check(table, ensemble="starter")["unknown_words"] == []


@needs_external_data
def test_original_referential_items_are_read_from_their_directory():
    table = referential_context._read_stimuli(EXTERNAL_DATA / "stimuli/garden-path")
    targets = materials.parse_sentences(table, referential_context._SENTENCE_PATTERN, "").target
    assert targets.groupby(table["item"]).nunique().tolist() == [1] * 16
    assert table.sentence[targets == "killed by"].str.startswith("two").tolist() == [0, 0, 1, 1]


def test_a_baseline_is_the_indefinite_form_of_the_last_noun_phrase():
    phrases = ["hit his opponent", "drain the *swimming pool*.", "wear a uniform", "wait an hour!"]
    table = pd.DataFrame(
        {"sentence": [f"The man will {phrase}" for phrase in [*phrases, "eat the rice"]]}
    )
    baselines = materials.fill_baselines(table.assign(baseline=[""] * 4 + ["some rice"])).baseline
    assert list(baselines) == [
        "an opponent",
        "a swimming pool",
        "a uniform",
        "an hour",
        "some rice",
    ]


@pytest.mark.parametrize(
    ("arguments", "table", "message"),
    [
        ("state-change", None, "github.com/forrestdavis/ExperimentNorming"),
        ("layers", None, "github.com/forrestdavis/ExperimentNorming"),
        ("layers", build_rated_pairs(), "stimlab ensembles add roberta FacebookAI/roberta-base"),
        ("state-change", build_rated_pairs().drop(columns="rating"), "has no column rating"),
        ("state-change", build_rated_pairs().head(6), "needs 4 or more items, not 3"),
        (
            "state-change",
            build_rated_pairs("high"),
            'Row 1, column "rating": "high" is not a number',
        ),
        ("state-change", build_rated_pairs().assign(condition="a"), "needs two conditions"),
        ("state-change", build_rated_pairs().assign(item=1), "Row 3: item 1 is in minimal twice"),
        ("state-change", build_rated_pairs().assign(sentence="The chef ran."), "Row 1: "),
        ("event-order", build_events().iloc[::2], "levels of determiner must be the and another"),
        ("propagation", build_events(), 'does not have the form "The cook'),
        ("propagation --ensemble study-bert", build_discourses(), "is masked"),
        ("referential-context --stimuli .", None, "it has no 1NP"),
        ("event-order -o stimuli.csv", build_events(), "not a writable directory"),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_no_files(
    run_cli, transformers, arguments, table, message
):
    if table is not None:
        table.to_csv("stimuli.csv", index=False)
        arguments += " --stimuli stimuli.csv"
    captured = run_cli("study", *arguments.split(), status=1)
    assert message in captured.err
    assert captured.err.count("\n") == 1
    assert captured.out == ""
    assert list(Path().glob("study-*")) == []


def test_unknown_study_or_flag_is_rejected(run_cli):
    assert "nothing" in run_cli("study", "nothing", status=2).err
    assert "--seed" in run_cli("study", "event-order", "--seed", 1, status=2).err


def test_stimulus_file_is_never_overwritten(run_cli):
    build_events().head(16).to_csv("scores.csv", index=False)
    captured = run_cli("study", "event-order", "--stimuli", "scores.csv", "-o", ".", status=1)
    assert "would overwrite scores.csv" in captured.err
    assert pd.read_csv("scores.csv").equals(build_events().head(16))
    assert not Path("results.csv").exists()


def test_a_measure_is_correlated_only_where_it_exists_and_varies():
    with stimlab.Client.local() as client:
        job = client.submit([f"The chef saw the *{noun}*." for noun in NOUNS]).wait()
        assert job.report(correlate="entropy@before")["correlations"] == []
        with pytest.raises(stimlab.StimlabError, match="The regions are before, target, all"):
            job.report(correlate="entropy@verb")
