"""Import checkpoints that share a vocabulary as one ensemble."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stimlab.errors import StimlabError
from stimlab.models.importers.checkpoint import read_checkpoint
from stimlab.models.importers.vocabulary import infer_tokenizer_config, read_vocabulary
from stimlab.models.manifest import Cell
from stimlab.models.store import Ensemble, Store, Weights

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")


def import_ensemble(
    store: Store,
    name: str,
    paths: Sequence[Path],
    vocabulary_path: Path,
    tokenizer_overrides: Mapping[str, Any] | None = None,
    card: Mapping[str, Any] | None = None,
    cell: Cell | None = None,
) -> Ensemble:
    """Each of `paths` is a checkpoint or a directory of checkpoints.

    `tokenizer_overrides` replaces fields of the `TokenizerConfig` inferred from the vocabulary.
    """
    store.check_name_available(name)
    checkpoint_paths = collect_checkpoints(paths, _CHECKPOINT_SUFFIXES)
    first_path, *other_paths = checkpoint_paths
    vocabulary = read_vocabulary(vocabulary_path)
    architecture, first_weights = read_checkpoint(first_path, cell)
    if len(vocabulary) != architecture.vocabulary:
        raise StimlabError(
            f"{vocabulary_path.name} has {len(vocabulary):,} distinct words, but {first_path.name} "
            f"was trained on a vocabulary of {architecture.vocabulary:,}. "
            "Pass the vocabulary file of its training run as --vocab."
        )
    tokenizer_config = infer_tokenizer_config(vocabulary, tokenizer_overrides or {})

    def read_models() -> Iterator[tuple[str, Weights]]:
        yield first_path.stem, first_weights
        for path in other_paths:
            other_architecture, weights = read_checkpoint(path, cell)
            if other_architecture != architecture:
                raise StimlabError(
                    f"The models do not match: {first_path.name} is a {architecture}, but "
                    f"{path.name} is a {other_architecture}. Import them as separate ensembles."
                )
            yield path.stem, weights

    card = {**(card or {}), "imported_from": [path.name for path in checkpoint_paths]}
    return store.add(name, architecture, tokenizer_config, vocabulary, read_models(), card)


def collect_checkpoints(paths: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
    """Expand the directories in `paths`, and require file stems that differ in more than case."""
    paths_by_model_name: dict[str, Path] = {}
    for path in paths:
        for checkpoint_path in _list_checkpoints(path, suffixes) if path.is_dir() else [path]:
            model_name = checkpoint_path.stem.lower()
            if model_name in paths_by_model_name:
                raise StimlabError(
                    f'Two models would be named "{checkpoint_path.stem}": '
                    f"{paths_by_model_name[model_name]} and {checkpoint_path}. Rename or omit one."
                )
            paths_by_model_name[model_name] = checkpoint_path
    return list(paths_by_model_name.values())


def _list_checkpoints(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
    ]
    if not paths:
        raise StimlabError(f"{directory} contains no checkpoint file ({', '.join(suffixes)}).")
    return sorted(paths, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> str:
    """Return a key that sorts model-2 before model-10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(12), path.name)
