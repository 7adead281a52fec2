"""stimlab ensembles train."""

import lzma
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stimlab.cli.card import LanguageOption, build_card
from stimlab.cli.flags import CardTextOption, DeviceOption
from stimlab.errors import StimlabError
from stimlab.models.training.config import PRESETS, Preset
lazy from stimlab.models.engine.loader import select_device
lazy from stimlab.models.training.checkpoint import TrainingState
lazy from stimlab.models.training.ensemble import train_ensemble
lazy from stimlab.service.settings import Settings
lazy from stimlab.service.stimuli.sentences import split_sentences
lazy from stimlab.terminal import create_progress_bars, stderr_console

_LOG_LINES_PER_MODEL = 20  # printed instead of a progress bar when stderr is not a terminal


def train_from_corpus(
    name: Annotated[str, Argument(help="The name of the new ensemble.")],
    corpus: Annotated[
        list[Path],
        Argument(
            exists=True,
            dir_okay=False,
            help="UTF-8 text, plain or .xz, with a paragraph or a sentence on each line.",
        ),
    ],
    preset: Annotated[
        Preset, Option(help="small: the starter's network. paper: Davis & Altmann's.")
    ] = "small",
    seed_count: Annotated[int, Option("--seeds", min=1, help="The number of models to train.")] = 5,
    tokens: Annotated[
        int | None, Option(min=1, help="The maximum number of training tokens per model.")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="The maximum number of passes over the corpus.")
    ] = None,
    vocabulary: Annotated[
        int | None, Option(min=4, help="The maximum vocabulary size. Overrides the preset.")
    ] = None,
    embedding: Annotated[
        int | None, Option(min=2, help="The embedding size. Overrides the preset.")
    ] = None,
    hidden: Annotated[
        int | None, Option(min=2, help="The number of units per layer. Overrides the preset.")
    ] = None,
    layers: Annotated[
        int | None, Option(min=1, help="The number of LSTM layers. Overrides the preset.")
    ] = None,
    dropout: Annotated[
        float | None, Option(min=0, max=0.9, help="The dropout probability. Overrides the preset.")
    ] = None,
    shuffle_sentences: Annotated[
        bool, Option("--shuffle-sentences", help="Train a control that has no discourse structure.")
    ] = False,
    concurrency: Annotated[
        int | None,
        Option(
            "--at-once",
            min=1,
            help="The number of models to train concurrently. Default: one per CPU core.",
        ),
    ] = None,
    device: DeviceOption = None,
    description: CardTextOption = None,
    licence: CardTextOption = None,
    language: LanguageOption = None,
) -> None:
    """Train an ensemble on text. If it is interrupted, the same command resumes it."""
    flag_values: dict[str, Any] = {
        "tokens": tokens,
        "epochs": epochs,
        "vocabulary": vocabulary,
        "embedding": embedding,
        "hidden": hidden,
        "layers": layers,
        "dropout": dropout,
        "shuffle_sentences": shuffle_sentences,
    }
    overrides = {field: value for field, value in flag_values.items() if value is not None}
    card = build_card(description, licence, language)
    card["corpus"] = [path.name for path in corpus]
    settings = Settings.load(device)
    seeds = range(1, seed_count + 1)

    with create_progress_bars() as progress_bars:
        corpus_size = sum(path.stat().st_size for path in corpus)
        reading_task = progress_bars.add_task("Reading", total=corpus_size, note="")
        seed_tasks = {
            seed: progress_bars.add_task(f"seed-{seed}", total=1, note="") for seed in seeds
        }
        last_logged_intervals: dict[int, int] = {}

        def report_progress(seed: int, state: TrainingState) -> None:
            note = _describe_state(state)
            progress_bars.update(seed_tasks[seed], completed=state.progress, note=note)
            interval = int(state.progress * _LOG_LINES_PER_MODEL)
            if progress_bars.disable and last_logged_intervals.get(seed) != interval:
                last_logged_intervals[seed] = interval
                stderr_console.print(f"seed-{seed}: {state.progress:.0%}, {note}")

        ensemble = train_ensemble(
            settings.store,
            name,
            _read_sentences(
                corpus,
                card.get("language", "en"),
                lambda size: progress_bars.advance(reading_task, size),
            ),
            replace(PRESETS[preset], **overrides),
            seeds,
            card,
            select_device(settings.device),
            concurrency,
            report_progress,
        )
    stderr_console.print(
        f'Trained "{name}": {seed_count} models, each {ensemble.manifest.architecture}.'
    )
    for model_name, perplexity in ensemble.manifest.card["perplexity"].items():
        stderr_console.print(f"  {model_name}: held-out perplexity {perplexity}")


def _describe_state(state: TrainingState) -> str:
    notes = [f"{state.token_count:,} tokens"]
    if math.isfinite(state.loss):
        notes.append(f"loss {state.loss:.2f}")
    if math.isfinite(state.best_perplexity):
        notes.append(f"held-out perplexity {state.best_perplexity:.1f}")
    return ", ".join(notes)


def _read_sentences(
    paths: list[Path], language: str, progress_callback: Callable[[int], None]
) -> Iterator[str]:
    """Yield the sentences of each file, and then pass its size to `progress_callback`."""
    for path in paths:
        open_file = lzma.open if path.suffix == ".xz" else open
        try:
            with open_file(path, "rt", encoding="utf-8-sig") as lines:
                for line in lines:
                    yield from map(" ".join, split_sentences(line.split(), language))
        except (UnicodeDecodeError, lzma.LZMAError, EOFError) as error:
            raise StimlabError(
                f"{path} is truncated, or is not UTF-8 text, plain or .xz ({error}). "
                "Copy it again, or save it as UTF-8."
            ) from error
        progress_callback(path.stat().st_size)
