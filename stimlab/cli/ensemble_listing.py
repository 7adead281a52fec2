"""What `stimlab ensembles list` and `show` print."""

import textwrap
from collections.abc import Iterable, Sized
from dataclasses import asdict

from stimlab.models.manifest import ModelConfig
from stimlab.models.store import Ensemble
from stimlab.service.ensembles import EnsembleList
from stimlab.service.ensembles.catalog import Catalog
from stimlab.service.ensembles.validation import Validation, find_validation
from stimlab.terminal import stdout_console, strip_control_characters

type Entries = dict[str, list[str]]  # the paragraphs beside each label


def summarize_models(models: Sized, architecture: ModelConfig) -> str:
    model_count = "1 model" if len(models) == 1 else f"{len(models)} models"
    return strip_control_characters(f"{model_count}, {architecture}")


def print_installed(ensemble_list: EnsembleList, names: Iterable[str]) -> None:
    """`names` also has the ensembles that cannot be read."""
    entries = {name: ["cannot be read: remove it, and add it again"] for name in names}
    for ensemble in ensemble_list.ensembles:
        summary = summarize_models(ensemble.models, ensemble.architecture)
        summary = f"{summary} (default)" if ensemble.default else summary
        entries[ensemble.name] = [summary, *_summarize_validation(ensemble.validation)]
    _print_entries(entries)


def print_catalog(catalog: Catalog) -> None:
    entries: Entries = {}
    for ensemble in catalog.ensembles:
        language = ensemble.language or "multilingual"
        summary = f"{ensemble.size_bytes / 1e6:,.0f} MB, {language}, licence: {ensemble.licence}"
        summary = f"{summary} (installed)" if ensemble.status == "installed" else summary
        entries[ensemble.name] = [
            summary,
            ensemble.description,
            *_summarize_validation(ensemble.validation),
        ]
    _print_entries(entries)
    print("\nInstall one with: stimlab ensembles add NAME")


def print_card(ensemble: Ensemble) -> None:
    manifest = ensemble.manifest
    entries = {
        "name": [ensemble.name],
        "hash": [manifest.hash],
        "models": [
            summarize_models(manifest.models, manifest.architecture),
            ", ".join(manifest.models),
        ],
        "tokenising": [_format_value(asdict(manifest.tokenising))],
        "validation": _summarize_validation(find_validation(manifest))
        or ["It has not been compared with people."],
    }
    for field, value in manifest.card.items():
        entries.setdefault(field, [_format_value(value)])
    _print_entries(entries)


def _summarize_validation(validation: Validation | None) -> list[str]:
    return [validation.summary] if validation else []


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={entry}" for name, entry in value.items())
    return "; ".join(map(str, value)) if isinstance(value, list) else str(value)


def _print_entries(entries: Entries) -> None:
    """An entry's first line is never wrapped, so that a script can read it."""
    label_width = max(map(len, entries))
    indent = " " * (label_width + 2)
    for label, (first_line, *paragraphs) in entries.items():
        print(strip_control_characters(f"{label:<{label_width}}  {first_line}"))
        for paragraph in map(strip_control_characters, paragraphs):
            print(
                textwrap.fill(
                    paragraph, stdout_console.width, initial_indent=indent, subsequent_indent=indent
                )
            )
