"""Compare GPT-2's accuracy on the SyntaxGym suites and on BLiMP with the published values."""

import argparse
import warnings
from pathlib import Path

import pandas as pd

import stimlab
from benchmarks.harness import run_temporary_server


def evaluate_syntaxgym(client: stimlab.Client, directory: Path, ensemble: str) -> pd.DataFrame:
    published = pd.read_csv(directory / "published_accuracy.csv", index_col="suite")
    published = published.query("model == 'gpt-2-pretrained'")
    accuracies = {}
    for path in sorted(directory.glob("*.json")):
        report = client.submit(path, ensemble=ensemble, start_token=False).report()
        if path.stem == "fgd_hierarchy":  # its two predictions cannot both hold
            accuracies[path.stem] = report["predictions"][0]["accuracy"]
        else:
            accuracies[path.stem] = report["accuracy"]
    return pd.DataFrame({"published": published.accuracy, "stimlab": accuracies})


def evaluate_blimp(client: stimlab.Client, directory: Path, ensemble: str) -> pd.DataFrame:
    published = pd.read_csv(directory / "published_accuracy.csv", index_col="paradigm")
    accuracies = {}
    for paradigm in published.index:
        path = directory / f"{paradigm}.csv"
        results = client.score(path, ensemble=ensemble, boundary_correction=False)
        surprisals = results.pivot_table("surprisal", "item", "condition")
        accuracies[paradigm] = (surprisals.good < surprisals.bad).mean()
    return pd.DataFrame({"published": published.gpt2, "stimlab": accuracies})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stimuli", type=Path, help="the directory with syntaxgym/ and blimp/")
    parser.add_argument("--ensemble", default="gpt2", help="added with `stimlab ensembles add`")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stimlab.StimlabWarning)
    with run_temporary_server() as http, stimlab.Client(str(http.base_url)) as client:
        for name, evaluate in {"syntaxgym": evaluate_syntaxgym, "blimp": evaluate_blimp}.items():
            table = evaluate(client, arguments.stimuli / name, arguments.ensemble)
            table.loc["mean"] = table.mean()
            print(table.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
