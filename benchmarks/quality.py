"""Evaluate an ensemble on published stimulus sets. The starter's card has these metrics."""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

import stimlab

type ScoreFunction = Callable[..., pd.DataFrame]
type Metrics = dict[str, float]


def evaluate_sap_fillers(score_stimuli: ScoreFunction, directory: Path) -> Metrics:
    path = directory / "sap/lstm/items_filler.lstm.csv"
    words = score_stimuli(path, group="Sentence", level="word")
    return {"sap_filler_surprisal_r": words.surprisal.corr(words.sum_surprisal_base2.astype(float))}


def evaluate_state_change_verbs(score_stimuli: ScoreFunction, directory: Path) -> Metrics:
    path = directory / "state-change/published/normed_The_boy_will_bounce_the_ball.csv"
    published = pd.read_csv(path)
    words = score_stimuli([*published.SENT1, *published.SENT2], level="word")
    follows_will = (words.word == "will").shift(fill_value=False)
    verbs = words[follows_will].drop_duplicates("row")
    verbs = verbs.set_index(verbs.row - 1)
    metrics = {}
    for measure, published_name in {"surprisal": "SURP", "entropy": "ENTROPY"}.items():
        columns = [published[f"VERB{number}_{published_name}_AVG"] for number in (1, 2)]
        metrics[f"verb_{measure}_r"] = verbs[measure].corr(pd.concat(columns, ignore_index=True))
    return metrics


def evaluate_blimp(score_stimuli: ScoreFunction, directory: Path) -> Metrics:
    paradigms = [
        pd.read_csv(path, nrows=1000).assign(paradigm=path.stem)
        for path in sorted(directory.glob("blimp/*.csv"))
        if not path.name.startswith("published")
    ]
    results = score_stimuli(pd.concat(paradigms))
    surprisals = results.pivot_table("surprisal", ["paradigm", "item"], "condition")
    return {"blimp_accuracy": (surprisals.good < surprisals.bad).mean()}


def evaluate_garden_paths(score_stimuli: ScoreFunction, directory: Path) -> Metrics:
    regions = score_stimuli(
        directory / "sap/items_ClassicGP.csv",
        text="ambiguous,unambiguous",
        target_position="disambPositionAmb,disambPositionUnamb",
        level="region",
    )
    targets = regions.query("region == 'target'")
    means = targets.pivot_table("bare_surprisal", "condition_input", "condition")
    return {
        f"garden_path_bits_{construction.removesuffix('_UAMB')}": effect
        for construction, effect in (means.ambiguous - means.unambiguous).items()
    }


EVALUATIONS = (
    evaluate_sap_fillers,
    evaluate_state_change_verbs,
    evaluate_blimp,
    evaluate_garden_paths,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "stimuli", type=Path, help="the directory with sap/, blimp/ and state-change/"
    )
    parser.add_argument("--ensemble", default="starter")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stimlab.StimlabWarning)
    # The metrics use the mean over models. Unknown words are scored, as in the published results.
    score_stimuli = partial(
        stimlab.score, ensemble=arguments.ensemble, average=True, unknown="score"
    )
    metrics: Metrics = {}
    for evaluate in EVALUATIONS:
        metrics |= evaluate(score_stimuli, arguments.stimuli)
    print(json.dumps({name: round(value, 3) for name, value in metrics.items()}, indent=2))


if __name__ == "__main__":
    main()
