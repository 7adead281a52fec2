"""The duration of `stimlab suggest` for 24 model-written items, and how often it is grammatical.

The items were not used to develop the method. suggestion_labels.csv has a model's judgement of each
of the starter's top five suggestions.
"""

import argparse
import os
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import measure_command
from benchmarks.timing import print_measurement

ITEMS_PATH = Path(__file__).with_name("suggestion_items.csv")
LABELS_PATH = Path(__file__).with_name("suggestion_labels.csv")
KINDS = ("plausible", "anomalous")


def run_suggest(kind: str, directory: Path) -> pd.DataFrame:
    """Time the whole command, including its start-up and the scoring of the file itself."""
    items = pd.read_csv(ITEMS_PATH).drop(columns="part_of_speech")
    stimuli = items.melt(["item", "sentence"], var_name="condition", value_name="target")
    input_path = directory / "items.csv"
    output_path = directory / f"{kind}.csv"
    stimuli.to_csv(input_path, index=False)
    arguments = ["suggest", input_path, "--target", "target", "--condition", "other", "--count", 5]
    start = os.times()
    usage = measure_command(directory, *arguments, "--kind", kind, "-o", output_path)
    end = os.times()
    cpu_seconds = end.children_user + end.children_system
    cpu_seconds -= start.children_user + start.children_system
    print_measurement(
        f"stimlab suggest --kind {kind}, {len(items)} items",
        f"{usage.duration:.1f} s, {cpu_seconds:.1f} s of CPU time, {usage.peak_gigabytes:.2f} GB",
    )
    return pd.read_csv(output_path).assign(kind=kind)


def print_grammaticality(suggestions: pd.DataFrame) -> None:
    """A suggestion without a label counts as ungrammatical."""
    labelled = suggestions.merge(pd.read_csv(LABELS_PATH), "left", ["item", "word"])
    labelled = labelled.merge(pd.read_csv(ITEMS_PATH)[["item", "part_of_speech"]])
    groups = [*labelled.groupby(["kind", "part_of_speech"]), *labelled.groupby(["kind"])]
    for keys, group in [*groups, (["all"], labelled)]:
        count = group["is_grammatical"].sum()
        print_measurement(
            f"Grammatical: {', '.join(map(str, keys))} ({group['item'].nunique()} items)",
            f"{count:.0f} of {len(group)}, {count / len(group):.0%}",
        )
    for row in labelled[labelled["is_grammatical"].isna()].itertuples():
        print(f"No label: {row.kind} {row.item} {row.word}: {row.sentence}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_grammaticality(pd.concat(run_suggest(kind, Path(directory)) for kind in KINDS))


if __name__ == "__main__":
    main()
