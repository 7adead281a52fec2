"""Davis & Altmann's Study 2: the effects of event order and determiner on the object's state."""

from itertools import product
from pathlib import Path

import pandas as pd

from stimlab import Client
from stimlab.studies import materials, plots, runner
from stimlab.studies.findings import Report, build_results, select_finding
from stimlab.studies.outcome import Result, StudyOutcome

_FACTORS = {"adverb": ["then", "first"], "determiner": ["the", "another"]}
_FINAL_SIMILARITY = {"measure": "similarity", "region": "all"}
_SENTENCE_PATTERN = (
    r".+[.] (?:and |but )?(?P<adverb>then|first)\b[^.]* (?P<determiner>the|another) [^.]+[.]?"
)
_MISMATCH_MESSAGE = (
    'does not have the form "The cook will chop the leek. Then, he will weigh another leek."'
)
# The paper's Table 1.
_PAPER_MEANS = {
    "then:the": 0.530,
    "first:the": 0.535,
    "then:another": 0.700,
    "first:another": 0.706,
}
# Each effect and test, with the paper's F and p.
_PAPER_ANOVA = [
    ("adverb", "F1", 22.4, None),
    ("adverb", "F2", 43.0, None),
    ("determiner", "F1", 1379.6, None),
    ("determiner", "F2", 1333.5, None),
    ("adverb:determiner", "F1", 1.8, 0.187),
    ("adverb:determiner", "F2", None, None),
]
_ANOVA_NOTE = (
    "F1 is by models, and so needs two or more; F2 is by items. The paper's p is below .0001 for "
    "the main effects and the planned contrast, and its F2 is below 1 for the interaction."
)


def run_study(ensemble: str | None, stimuli_path: Path | None, device: str | None) -> StudyOutcome:
    if stimuli_path:
        table = materials.read_stimuli(stimuli_path, ["item", "sentence"])
    else:
        table = build_model_written_stimuli()
    table[list(_FACTORS)] = materials.parse_sentences(table, _SENTENCE_PATTERN, _MISMATCH_MESSAGE)
    table, design_notes = materials.select_complete_items(materials.fill_baselines(table), _FACTORS)
    with Client.local(device) as client:
        job, unknown_word_notes = runner.score_stimuli(client, table, ensemble)
        report = job.report(factors=list(_FACTORS))
        scores = job.results()
    return StudyOutcome(
        title=f"Davis & Altmann, Study 2, on {runner.describe_ensemble(job)}",
        results=_summarize_report(report),
        files={
            "means.svg": plots.plot_condition_means({"": report}, _FACTORS, **_FINAL_SIMILARITY),
            "scores.csv": scores,
        },
        notes=[
            *materials.get_source_notes(stimuli_path),
            *design_notes,
            *unknown_word_notes,
            runner.WIKIPEDIA_NOTE,
            _ANOVA_NOTE,
        ],
    )


def _summarize_report(report: Report) -> list[Result]:
    results = []
    for condition, paper_mean in _PAPER_MEANS.items():
        mean = select_finding(report["means"], **_FINAL_SIMILARITY, condition=condition)["mean"]
        results.append(Result(f"Similarity, {condition.replace(':', ' ... ')}", paper_mean, mean))
    for effect, test, paper_f, paper_p in _PAPER_ANOVA:
        anova = select_finding(report["anova"], **_FINAL_SIMILARITY, effect=effect, test=test)
        label = effect.replace(":", " x ").capitalize()
        results.append(Result(f"{label}: {test}", paper_f, anova.get("f")))
        results.append(Result(f"{label}: p of {test}", paper_p, anova.get("p")))
    contrast = select_finding(report["contrasts"], **_FINAL_SIMILARITY, a="then:the", b="first:the")
    label = "Then - first, with the"
    results += build_results(label, contrast, estimate=-0.005, ci_low=None, ci_high=None)
    results += build_results(label, contrast, f1=22.0, p1=None, f2=306.4, p2=None)
    results.append(Result("Items", 150, contrast["n_items"]))
    return results


def build_model_written_stimuli() -> pd.DataFrame:
    template = (
        "The {agent} will {substantial} the {object}. "
        "{adverb}, {pronoun} will {second} {determiner} {object}."
    )
    rows = []
    for item_number, event in enumerate(materials.read_model_written("events.csv"), 1):
        for adverb, determiner in product(*_FACTORS.values()):
            sentence = template.format(adverb=adverb.capitalize(), determiner=determiner, **event)
            rows.append((str(item_number), sentence))
    return pd.DataFrame(rows, columns=["item", "sentence"])
