"""Time a causal transformer from upload to CSV against minicons (`pip install minicons`)."""

import argparse
import io

import numpy as np
import pandas as pd
from minicons.scorer import IncrementalLMScorer

from benchmarks import materials
from benchmarks.harness import run_temporary_server, score_to_csv
from benchmarks.timing import seconds, show
from stimlab.service.settings import Settings

DESIGNS = {"factorial": materials.factorial, "unrelated": materials.unrelated}
BATCH_SIZES = (8, 16, 32, 64)


def score_with_minicons(
    scorer: IncrementalLMScorer, texts: list[str], batch_size: int
) -> list[float]:
    """Compute only surprisal. stimlab adds entropy, similarity and the boundary correction."""
    surprisals = []
    for start in range(0, len(texts), batch_size):
        surprisals += scorer.sequence_score(
            texts[start : start + batch_size],
            reduction=lambda log_probabilities: -log_probabilities.sum().item(),
            base_two=True,
            bos_token=True,
        )
    return surprisals


def get_unmarked_texts(table: pd.DataFrame) -> list[str]:
    return table.sentence.str.replace("*", "").tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ensemble", default="gpt2", help="added with `stimlab ensembles add`")
    parser.add_argument("--rows", type=int, default=600)
    arguments = parser.parse_args()
    ensemble = arguments.ensemble
    repository, _, _ = Settings().store.get(ensemble).manifest.card["sources"][0].partition("@")
    scorer = IncrementalLMScorer(repository, "cpu")
    with run_temporary_server() as http:
        for design, generate in DESIGNS.items():
            sample_csv = score_to_csv(
                http, generate(4), ensemble=ensemble, boundary_correction=False
            )
            sample = pd.read_csv(io.BytesIO(sample_csv))
            expected = score_with_minicons(scorer, get_unmarked_texts(sample), 4)
            np.testing.assert_allclose(sample.surprisal, expected, atol=0.01)

            content = generate(arguments.rows)
            texts = get_unmarked_texts(pd.read_csv(io.StringIO(content)))
            batch_size = min(
                BATCH_SIZES, key=lambda size: seconds(score_with_minicons, scorer, texts[:64], size)
            )
            stimlab_duration = seconds(score_to_csv, http, content, ensemble=ensemble)
            minicons_duration = seconds(score_with_minicons, scorer, texts, batch_size)
            show(
                f"{arguments.rows} rows, {design}, batches of {batch_size}",
                f"minicons {minicons_duration:.1f} s, stimlab {stimlab_duration:.1f} s: "
                f"{minicons_duration / stimlab_duration:.1f} times",
            )


if __name__ == "__main__":
    main()
