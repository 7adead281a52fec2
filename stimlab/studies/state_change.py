"""Davis & Altmann's Study 1: is a blended mango less like "a mango" than a weighed one is?"""

from pathlib import Path

import pandas as pd

from stimlab import Client, StimlabError
from stimlab.service.report.correlations import read_numbers
from stimlab.studies import lme4, materials, runner
from stimlab.studies.findings import build_results, select_finding
from stimlab.studies.outcome import Result, StudyOutcome

_WITHIN_PAIRS = {"region": "all", "over": "differences"}
_PAPER_CORRELATION = {"r": -0.20, "ci_low": -0.36, "ci_high": -0.03, "p": 0.012}
_MISSING_RATINGS_MESSAGE = (
    "This study needs people's ratings, which have no licence and so do not come with stimlab. "
    "Those of 99 pairs are published in stimuli/StateChange_99_good.xlsx at "
    "https://github.com/forrestdavis/ExperimentNorming, where data row n pairs with row n + 99. "
    "Give --stimuli a file with the columns item, condition, sentence and rating."
)


def run_study(ensemble: str | None, stimuli_path: Path | None, device: str | None) -> StudyOutcome:
    table, design_notes = read_rated_pairs(stimuli_path)
    with Client.local(device) as client:
        job, unknown_word_notes = runner.score_stimuli(client, table, ensemble)
        report = job.report(correlate="rating")
        scores = job.results()
        plot_chunks = job.stream(
            "plots/correlation.svg", correlate="rating", measure="similarity", region="all"
        )
        plot_svg = b"".join(plot_chunks).decode()

    correlation = select_finding(report["correlations"], **_WITHIN_PAIRS, measure="similarity")
    label = "Similarity with rating, within pairs"
    return StudyOutcome(
        title=f"Davis & Altmann, Study 1, on {runner.describe_ensemble(job)}",
        results=[
            *build_results(label, correlation, **_PAPER_CORRELATION),
            Result("Pairs", 136, scores["item"].nunique()),
        ],
        files={
            "correlation.svg": plot_svg,
            "scores.csv": scores,
            "supplement_b.R": lme4.build_script("supplement_b.R"),
        },
        notes=[
            *design_notes,
            *unknown_word_notes,
            runner.WIKIPEDIA_NOTE,
            "For the mixed model, run supplement_b.R in R.",
        ],
    )


def read_rated_pairs(stimuli_path: Path | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the items that have a rating in both conditions, and notes on the excluded ones."""
    if stimuli_path is None:
        raise StimlabError(_MISSING_RATINGS_MESSAGE)
    table = materials.read_stimuli(stimuli_path, ["item", "condition", "sentence", "rating"])
    table = materials.fill_baselines(table)
    table["rating"] = read_numbers(list(enumerate(table.rating, 1)), "rating")
    conditions = list(table.condition.str.lower().unique())
    if len(conditions) != 2:
        raise StimlabError(
            f"{stimuli_path.name} needs two conditions, such as minimal and substantial, but it "
            f"has {len(conditions)}: {', '.join(map(repr, conditions[:8]))}."
        )
    # The report computes first minus second, and the paper substantial minus minimal.
    conditions.sort(key=lambda condition: condition != "substantial")
    table, unpaired_notes = materials.select_complete_items(table, {"condition": conditions})
    table, unrated_notes = materials.exclude_items(
        table, table.rating.isna(), "a missing rating", materials.MIN_ITEM_COUNT
    )
    return table, unpaired_notes + unrated_notes
