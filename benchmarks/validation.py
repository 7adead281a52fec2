"""Compare an ensemble with people: cloze norms, reading times and garden-path effects."""

import argparse
import csv
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from wordfreq import zipf_frequency

import stimlab
from benchmarks.harness import run_temporary_server

CLOZE_CONTEXT_COUNT = 600
MIN_HIGH_CLOZE = 0.67


def read_cloze_norms(directory: Path) -> pd.DataFrame:
    """Return each context whose most frequent completion is one word, with that word."""
    norms = pd.read_csv(directory / "output.tsv", sep="\t", keep_default_na=False, dtype=str)
    table = pd.DataFrame(
        {
            "context": norms.Question.str.extract(r"^([^_*|]+) _+\.$")[0],
            "word": norms.Answer_1,
            "cloze": norms.Highest_Response_Percent.astype(float),
            "answers": norms.filter(like="Answer_").apply(set, axis=1),
        }
    )
    return table[table.word.str.fullmatch("[A-Za-z]+")].dropna()


def build_cloze_contexts(norms: pd.DataFrame) -> pd.DataFrame:
    sample = norms.sample(CLOZE_CONTEXT_COUNT, random_state=0)
    return pd.DataFrame(
        {"sentence": _mark_target(sample.context, sample.word), "cloze": sample.cloze}
    )


def build_cloze_pairs(norms: pd.DataFrame) -> pd.DataFrame:
    """Pair each high-cloze word with another item's word that no participant gave there.

    That word is the nearest in length and frequency.
    """
    items = norms[norms.cloze >= MIN_HIGH_CLOZE].reset_index(drop=True)
    features = np.array([(len(word), 2 * zipf_frequency(word, "en")) for word in items.word])
    controls = []
    for item_features, answers in zip(features, items.answers, strict=True):
        distances = np.abs(features - item_features).sum(1)
        controls.append(items.word[np.where(items.word.isin(answers), np.inf, distances).argmin()])
    versions = [
        pd.DataFrame(
            {
                "item": items.index,
                "condition": condition,
                "sentence": _mark_target(items.context, words),
            }
        )
        for condition, words in {"expected": items.word, "control": pd.Series(controls)}.items()
    ]
    return pd.concat(versions)


def build_garden_paths(directory: Path) -> pd.DataFrame:
    table = pd.read_csv(directory / "sentences.csv").query("effect != 'Agr'")
    effects = pd.read_csv(directory / "effects_by_item.csv").query("roi == 1")
    table = table.merge(effects[["effect", "item", "human_ms"]])
    sentences = []
    for sentence, index in zip(table.sentence, table.target_index, strict=True):
        words = sentence.split()
        sentences.append(" ".join([*words[:index], f"*{words[index]}*", *words[index + 1 :]]))
    return pd.DataFrame(
        {
            "item": table.effect + "-" + table["item"].astype(str),
            "condition": table.version,
            "sentence": sentences,
            "human_ms": table.human_ms,
        }
    )


def read_stories(directory: Path) -> pd.DataFrame:
    path = directory / "processed_wordinfo.tsv"
    words = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)
    return words.sort_values(["item", "zone"])[["item", "word", "meanItemRT"]]


def submit_jobs(client: stimlab.Client, directory: Path, ensemble: str) -> dict[str, stimlab.Job]:
    norms = read_cloze_norms(directory / "peelle-cloze")
    stories = read_stories(directory / "naturalstories")
    return {
        "contexts": client.submit(build_cloze_contexts(norms), ensemble=ensemble, top_k=10),
        "pairs": client.submit(build_cloze_pairs(norms), ensemble=ensemble),
        "garden_paths": client.submit(build_garden_paths(directory / "sap"), ensemble=ensemble),
        "stories": client.submit(stories, ensemble=ensemble, text="word", group="item"),
    }


def compute_figures(jobs: dict[str, stimlab.Job]) -> dict[str, float]:
    """A word that the ensemble does not know is left out, except that it is not in the top ten."""
    contexts = _read_targets(jobs["contexts"])
    ranks = jobs["contexts"].continuations(average=True).groupby("row").target_rank.first()
    pairs = (
        _read_targets(jobs["pairs"])
        .pivot(index="item", columns="condition", values="bare_surprisal")
        .dropna()
    )
    paths = _read_targets(jobs["garden_paths"])
    versions = paths.pivot(index="item", columns="condition", values="bare_surprisal")
    costs = versions.hard - versions.easy
    human_costs = paths.groupby("item").human_ms.first().astype(float)
    (fit,) = jobs["stories"].report(response="meanItemRT")["fits"]
    figures = {
        "cloze_r": contexts.bare_surprisal.corr(-np.log2(contexts.cloze.astype(float))),
        "cloze_top_ten": (ranks <= 10).sum() / len(contexts),
        "cloze_pairs": (pairs.expected < pairs.control).mean(),
        "reading_ms_per_bit": fit["coefficient"],
        "reading_gain": 1000 * fit["cv_delta_log_likelihood"] / fit["n"],
        "garden_path_bits": costs.mean(),
        "garden_path_r": costs.corr(human_costs),
    }
    return {name: round(float(value), 3) for name, value in figures.items()}


def _mark_target(contexts: pd.Series, words: pd.Series) -> pd.Series:
    return contexts + " *" + words + "*."


def _read_targets(job: stimlab.Job) -> pd.DataFrame:
    return job.results(level="region", average=True).query("region == 'target'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has peelle-cloze/, naturalstories/ and sap/")
    parser.add_argument("--ensemble", default="starter")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stimlab.StimlabWarning)
    with run_temporary_server() as http, stimlab.Client(str(http.base_url)) as client:
        jobs = submit_jobs(client, arguments.data, arguments.ensemble)
        print(
            json.dumps(compute_figures({name: job.wait() for name, job in jobs.items()}), indent=2)
        )


if __name__ == "__main__":
    main()
