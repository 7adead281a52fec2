"""Davis & Altmann's Study 3: does the subject propagate further after a less constraining verb?"""

from pathlib import Path

import pandas as pd

from stimlab import Client
from stimlab.studies import lme4, materials, plots, runner
from stimlab.studies.findings import Finding, Report, build_results, select_finding
from stimlab.studies.outcome import Result, StudyOutcome

# Each group becomes a region, which has the entropy and the similarity of its last word.
_DISCOURSE_PATTERN = (
    r"(?P<subject>[^.]+?) (?P<verb>will [^. ]+) (?P<object1>[^.]+[.]) "
    r"(?P<pronoun2>\w+ ?,? [^.]+?) (?P<object2>will [^.]+[.]) "
    r"(?P<pronoun3>\w+ ?,? [^.]+?) (?P<object3>will [^.]+[.]?)"
)
_MISMATCH_MESSAGE = (
    'does not have the form "The cook will chop the leek. Then, he will weigh the leek. Then, he '
    'will think about the leek."'
)
_CONDITIONS = ("minimal", "substantial")
# At the object, by sentence number.
_PAPER_CORRELATIONS = {
    1: {"r": 0.22, "ci_low": 0.09, "ci_high": 0.34, "p": 0.001},
    2: {"r": 0.15, "ci_low": 0.002, "ci_high": 0.26, "p": 0.043},
    3: {"r": 0.15, "ci_low": 0.02, "ci_high": 0.27, "p": 0.021},
}
_PAPER_VERB_ENTROPIES = {"minimal": 5.95, "substantial": 5.94}
_NOTES = [
    "Each r is between entropy at the first verb and similarity to the subject.",
    f"{runner.WIKIPEDIA_NOTE} It found no correlation at the pronouns.",
    "The intervals take the stimuli as independent, though some may share a subject and an object.",
    "For the mixed models, run supplement_c.R in R.",
]


def run_study(ensemble: str | None, stimuli_path: Path | None, device: str | None) -> StudyOutcome:
    if stimuli_path:
        table = materials.read_stimuli(stimuli_path, ["sentence"])
    else:
        table = build_model_written_stimuli()
    regions = materials.parse_sentences(table, _DISCOURSE_PATTERN, _MISMATCH_MESSAGE)
    table = table.filter(["condition", "baseline"]).join(regions)
    table.insert(0, "item", table.index + 1)  # each stimulus is a separate item, as in the paper
    table = table.replace({"condition": {"": "unlabelled"}})  # the report omits empty conditions
    baselines = table.get("baseline", regions.subject)
    table["baseline"] = baselines.where(baselines != "", regions.subject)
    with Client.local(device) as client:
        job, unknown_word_notes = runner.score_stimuli(
            client, table, ensemble, requires_autoregressive=True, text="+".join(regions.columns)
        )
        report = job.report(correlate="entropy@verb")
        region_scores = job.results(level="region")
        word_scores = job.results(level="word")
    return StudyOutcome(
        title=f"Davis & Altmann, Study 3, on {runner.describe_ensemble(job)}",
        results=_summarize_report(report),
        files={
            "figure_1.svg": plots.plot_similarity_by_word(word_scores),
            "scores.csv": region_scores.drop(columns=list(regions)),
            "supplement_c.R": lme4.build_script("supplement_c.R"),
        },
        notes=[*materials.get_source_notes(stimuli_path), *unknown_word_notes, *_NOTES],
    )


def _summarize_report(report: Report) -> list[Result]:
    def get_correlation(region: str) -> Finding:
        return select_finding(report["correlations"], measure="similarity", region=region)

    results = []
    for number, paper_values in _PAPER_CORRELATIONS.items():
        correlation = get_correlation(f"object{number}")
        results += build_results(f"Object in sentence {number}", correlation, **paper_values)
    for number in (2, 3):
        correlation = get_correlation(f"pronoun{number}")
        results += build_results(f"Pronoun in sentence {number}", correlation, r=None, p=None)
    for finding in report["means"]:
        if finding["measure"] == "entropy" and finding["region"] == "verb":
            label = f"Entropy at the verb, {finding['condition']}"
            paper_entropy = _PAPER_VERB_ENTROPIES.get(finding["condition"])
            results.append(Result(label, paper_entropy, finding["mean"]))
    results.append(Result("Stimuli", 232, get_correlation("object1").get("n")))
    return results


def build_model_written_stimuli() -> pd.DataFrame:
    template = (
        "The {agent} will {verb} the {object}. Then, {pronoun} will {second} the {object}. "
        "Then, {pronoun} will think about the {object}."
    )
    events = [event for event in materials.read_model_written("events.csv") if event["minimal"]]
    rows = [
        (condition, template.format(verb=event[condition], **event))
        for event in events
        for condition in _CONDITIONS
    ]
    return pd.DataFrame(rows, columns=["condition", "sentence"])
