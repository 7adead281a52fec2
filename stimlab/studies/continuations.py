"""Davis & Altmann's probe: after an action on the smaller of two objects, is "big" expected?"""

from itertools import product
from pathlib import Path

import pandas as pd

from stimlab import Client
from stimlab.studies import materials, plots, runner
from stimlab.studies.findings import TARGET_SURPRISAL, build_results, select_finding
from stimlab.studies.outcome import StudyOutcome

# The report subtracts a later level from an earlier one, so "big" is last.
_CONTINUATIONS = ["small", "banana", "big"]
_CONTEXTS = ["same", "other"]
_CONTEXT_NOTE = 'In "same" the small object just acted on is one of the two; in "other" it is not.'
_NOTES = [
    "Differences are of surprisal in bits, so above 0 means that big is preferred.",
    "The paper gives no figures. Its LSTMs preferred small to big in both contexts; those trained "
    "on Wikipedia preferred big to banana, and those trained on web text banana to big. GPT-2 "
    "preferred big in both.",
]


def run_study(ensemble: str | None, stimuli_path: Path | None, device: str | None) -> StudyOutcome:
    notes = materials.get_source_notes(stimuli_path)
    if stimuli_path:
        table = materials.read_stimuli(stimuli_path, ["item", "context", "sentence"])
    else:
        table = build_model_written_stimuli()
        notes.append(_CONTEXT_NOTE)
    contexts = list(table.context.str.lower().unique())
    table["sentence"] = materials.parse_sentences(
        table, r"(?P<text>.*\bthe)[ .…]*", 'must stop at "the", before big, small or banana.'
    ).text
    table, design_notes = materials.select_complete_items(table, {"context": contexts})
    notes += design_notes
    table = table.merge(pd.DataFrame({"continuation": _CONTINUATIONS}), how="cross")
    table["sentence"] += " *" + table.continuation + "*"
    factors = {"continuation": _CONTINUATIONS, "context": contexts}

    reports = {}
    score_tables = []
    with Client.local(device) as client:
        names, missing_ensemble_notes = runner.resolve_ensembles(
            client, ensemble, [runner.DEFAULT_ENSEMBLE, "gpt2"]
        )
        for name in names:
            job, unknown_word_notes = runner.score_stimuli(
                client, table, name, requires_autoregressive=True, min_item_count=1
            )
            reports[name] = job.report(factors=list(factors))
            score_tables.append(runner.get_target_scores(job, name))
            notes += unknown_word_notes

    results = []
    for name, context, alternative in product(reports, contexts, _CONTINUATIONS[:-1]):
        contrast = select_finding(
            reports[name]["contrasts"],
            **TARGET_SURPRISAL,
            a=f"{alternative}:{context}",
            b=f"big:{context}",
        )
        label = f"{name}, {context}, {alternative} - big"
        results += build_results(label, contrast, estimate=None, ci_low=None, ci_high=None)
    return StudyOutcome(
        title="Davis & Altmann: big, small or banana",
        results=results,
        files={
            "means.svg": plots.plot_condition_means(reports, factors, **TARGET_SURPRISAL),
            "scores.csv": pd.concat(score_tables),
        },
        notes=[*notes, *missing_ensemble_notes, *_NOTES],
    )


def build_model_written_stimuli() -> pd.DataFrame:
    template = (
        "The {agent} has a small {same} and a big {same}. {subject} {verb} the small {food}. "
        "Then, {pronoun} {verb} the"
    )
    rows = []
    for item_number, item in enumerate(materials.read_model_written("foods.csv"), 1):
        subject = item["pronoun"].capitalize()
        for context in _CONTEXTS:
            sentence = template.format(subject=subject, food=item[context], **item)
            rows.append((str(item_number), context, sentence))
    return pd.DataFrame(rows, columns=["item", "context", "sentence"])
