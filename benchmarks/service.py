"""Measure the service's overhead, with models of negligible cost. It needs the dev extra.

python -m benchmarks.service [submission] [job] [--baseline DIRECTORY]
"""

import argparse
import csv
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd

from benchmarks import materials
from benchmarks.harness import run_server, score_to_csv, submit_job, wait_for_job
from benchmarks.timing import seconds, show
from stimlab.models.store import Ensemble, Store
from stimlab.models.tokenizers.word import TokenizerConfig, WordTokenizer
from tests import oracle
from tests.servers import PostgreSQL

MODEL_COUNT = 25
HIDDEN_SIZE = 8
VOCABULARY_SIZE = 128
TEMPLATE_TOKENS = "<eos> <unk> <num> . , the will and then but first she another a".split()
# A short word could be an abbreviation, whose period does not end a sentence.
_CANDIDATES = [word for word in materials.WORDS if len(word) > 3 and word not in TEMPLATE_TOKENS]
CONTENT_WORDS = _CANDIDATES[: VOCABULARY_SIZE - len(TEMPLATE_TOKENS)]
SUBMISSION_ROW_COUNT = 200_000
SMALL_ROW_COUNT = 6_000
LARGE_ROW_COUNT = 60_000
VERIFIED_LINE_COUNT = 200
MAX_ERROR_BITS = 0.001


@dataclass(frozen=True)
class Deployment:
    database_name: str
    create_database_url: Callable[[], str]
    ensemble: Ensemble

    @contextmanager
    def start_server(self, checkout: Path | None = None) -> Iterator[httpx.Client]:
        """Start a server with an empty database, and run one job so that the models are loaded."""
        with tempfile.TemporaryDirectory() as home:
            environment = {
                "STIMLAB_HOME": home,
                "STIMLAB_DATABASE_URL": self.create_database_url(),
                "STIMLAB_ENSEMBLES_DIR": self.ensemble.directory.parent,
                "STIMLAB_DEFAULT_ENSEMBLE": self.ensemble.name,
                "STIMLAB_MAX_WORK": 10**9,
            }
            with run_server(environment, checkout) as (_, http):
                score_to_csv(http, generate_factorial(4))
                yield http


def create_ensemble(store: Store) -> Ensemble:
    models = [
        oracle.random_model(seed, embedding=HIDDEN_SIZE, hidden=HIDDEN_SIZE, words=VOCABULARY_SIZE)
        for seed in range(MODEL_COUNT)
    ]
    named_weights = ((f"model-{seed}", weights) for seed, (_, weights) in enumerate(models))
    architecture, _ = models[0]
    return store.add(
        "tiny", architecture, TokenizerConfig(), TEMPLATE_TOKENS + CONTENT_WORDS, named_weights, {}
    )


def generate_factorial(row_count: int) -> str:
    return materials.factorial(row_count, seed=row_count, words=CONTENT_WORDS)


def generate_unrelated(row_count: int) -> str:
    return materials.unrelated(row_count, seed=row_count, words=CONTENT_WORDS)


def verify_results(results: pd.DataFrame, content: str, ensemble: Ensemble) -> None:
    """Check every line's row and model, and a sample of the values against float64."""
    sentences = [row["sentence"] for row in csv.DictReader(io.StringIO(content))]
    models = list(ensemble.manifest.models)
    assert np.array_equal(results["row"], np.repeat(np.arange(len(sentences)) + 1, len(models)))
    assert results["model"].tolist() == models * len(sentences)
    assert results[["surprisal", "entropy", "similarity"]].notna().all(axis=None)
    tokenizer = ensemble.load_tokenizer()
    assert isinstance(tokenizer, WordTokenizer)
    for line in results.sample(VERIFIED_LINE_COUNT, random_state=0).to_dict("records"):
        text = sentences[line["row"] - 1].lower().replace("*", "").replace(". ", ". <eos> ")
        tokens = np.array(["<eos>", *text.replace(",", " ,").replace(".", " .").split()])
        weights = ensemble.load_weights(line["model"])
        token_ids = tokenizer.encode(tokens.tolist())
        surprisals, entropies, _ = oracle.read(ensemble.manifest.architecture, weights, token_ids)
        assert abs(line["surprisal"] - surprisals[tokens != "<eos>"].sum()) < MAX_ERROR_BITS, line
        assert abs(line["entropy"] - entropies[-2]) < MAX_ERROR_BITS, line


def measure_submission(deployment: Deployment, baseline: Path | None, repeat_count: int) -> None:
    def time_submission(content: str, checkout: Path | None) -> float:
        with deployment.start_server(checkout) as http:
            return seconds(submit_job, http, content)

    generators = {"2 x 2": generate_factorial, "unrelated": generate_unrelated}
    for design, generate in generators.items():
        content = generate(SUBMISSION_ROW_COUNT)
        durations = []
        baseline_durations = []
        for _ in range(repeat_count):  # alternating, so that drift affects both equally
            durations.append(time_submission(content, None))
            if baseline:
                baseline_durations.append(time_submission(content, baseline))
        label = f"{deployment.database_name}: submitting {SUBMISSION_ROW_COUNT:,} rows, {design}"
        show(label, f"{median(durations):.1f} s")
        if baseline:
            ratio = median(durations) / median(baseline_durations)
            show("  with the baseline", f"{median(baseline_durations):.1f} s, ratio {ratio:.2f}")


def time_job(deployment: Deployment, row_count: int) -> dict[str, float]:
    """Return the seconds of each stage of a verified job, their total, and those of pandas."""
    content = generate_factorial(row_count)
    with deployment.start_server() as http:
        start = time.perf_counter()
        job_url = submit_job(http, content)
        submitted = time.perf_counter()
        wait_for_job(http, job_url)
        finished = time.perf_counter()
        response = http.get(f"{job_url}/results.csv").raise_for_status()
        end = time.perf_counter()
    results = pd.read_csv(io.BytesIO(response.content))
    verify_results(results, content, deployment.ensemble)
    with tempfile.TemporaryDirectory() as output_directory:
        pandas_duration = seconds(results.to_csv, Path(output_directory, "out.csv"), index=False)
    return {
        "total": end - start,
        "submission": submitted - start,
        "scoring and storing": finished - submitted,
        "download": end - finished,
        "pandas": pandas_duration,
    }


def measure_job(deployment: Deployment, repeat_count: int) -> None:
    totals = {}
    for row_count in SMALL_ROW_COUNT, LARGE_ROW_COUNT:
        repeats = [time_job(deployment, row_count) for _ in range(repeat_count)]
        durations = {stage: median(repeat[stage] for repeat in repeats) for stage in repeats[0]}
        total = durations.pop("total")
        pandas_duration = durations.pop("pandas")
        totals[row_count] = total
        show(f"{deployment.database_name}: {row_count:,} rows from upload to CSV", f"{total:.1f} s")
        for stage, duration in durations.items():
            show(f"  {stage}", f"{duration:.1f} s")
        ratio = total / pandas_duration
        show("  against pandas' to_csv", f"{ratio:.2f} times {pandas_duration:.1f} s")
    growth = totals[LARGE_ROW_COUNT] / totals[SMALL_ROW_COUNT]
    show("  ten times the rows", f"{growth:.1f} times the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["submission", "job"], help="default: both")
    parser.add_argument(
        "--baseline", type=Path, metavar="DIRECTORY", help="a checkout to compare submission with"
    )
    parser.add_argument("--repeats", type=int, default=1, help="the median is reported")
    arguments = parser.parse_args()
    if arguments.baseline and not (arguments.baseline / "stimlab" / "service").is_dir():
        parser.error(f"--baseline {arguments.baseline} is not a checkout of stimlab.")
    parts = arguments.parts or ["submission", "job"]
    with tempfile.TemporaryDirectory() as directory, PostgreSQL(durable=True) as postgresql:
        ensemble = create_ensemble(Store(Path(directory)))
        for deployment in (
            Deployment("SQLite", lambda: "", ensemble),
            Deployment("PostgreSQL", postgresql.create_database, ensemble),
        ):
            if "submission" in parts:
                measure_submission(deployment, arguments.baseline, arguments.repeats)
            if "job" in parts:
                measure_job(deployment, arguments.repeats)


if __name__ == "__main__":
    main()
