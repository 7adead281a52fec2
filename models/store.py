"""Ensembles on disk. Each is a directory that appears atomically and never changes."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from stimlab.errors import ConflictError, NotFoundError, StimlabError
from stimlab.models.manifest import (
    CONFIG_KEY,
    MAX_WINDOW,
    AnyTokenizerConfig,
    Manifest,
    ModelConfig,
    TransformerConfig,
)
from stimlab.models.tokenizers.characters import CharacterConfig, CharacterTokenizer
from stimlab.models.tokenizers.subword import SpecialTokens, SubwordTokenizer
from stimlab.models.tokenizers.word import TokenizerConfig, WordTokenizer

type Weights = dict[str, NDArray[Any]]  # docs/ensembles.md lists the names and shapes

BUNDLED_DIRECTORY = Path(__file__).parent / "ensembles"
MANIFEST_FILE = "manifest.json"
_VOCABULARY_FILES = {
    TokenizerConfig: "vocabulary.txt",
    CharacterConfig: "vocabulary.txt",
    SpecialTokens: "tokenizer.json",
}
_VALID_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


@dataclass(frozen=True)
class Ensemble:
    directory: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each file, except the manifest."""
        manifest = self.manifest
        checksums = {f"{model}.safetensors": sha256 for model, sha256 in manifest.models.items()}
        return {
            _VOCABULARY_FILES[type(manifest.tokenising)]: manifest.vocabulary_sha256
        } | checksums

    def verify_files(self) -> None:
        for name, sha256 in self.checksums.items():
            _verify_checksum(self.directory / name, sha256)

    def load_tokenizer(self) -> WordTokenizer | SubwordTokenizer:
        config = self.manifest.tokenising
        path = self.directory / _VOCABULARY_FILES[type(config)]
        return _load_tokenizer(path, self.manifest.vocabulary_sha256, config)

    def load_weights(self, model: str) -> Weights:
        path = self.directory / f"{model}.safetensors"
        _verify_checksum(path, self.manifest.models[model])
        return load_file(path)


class Store:
    """The ensembles in one directory, and those that come with stimlab."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def list_names(self) -> list[str]:
        return list(self._list_directories())

    def get(self, name: str) -> Ensemble:
        directory = self._get_directory(name)
        try:
            manifest = Manifest.from_json((directory / MANIFEST_FILE).read_text("utf-8"))
            return Ensemble(directory, _correct_window(directory, manifest))
        except (ValueError, KeyError, TypeError) as error:
            raise ConflictError(f'The ensemble "{name}" cannot be read: {error}.') from error

    def list_readable(self) -> list[Ensemble]:
        """Return every ensemble that can be run. A damaged one does not hide the others."""
        ensembles = []
        for name in self.list_names():
            try:
                ensembles.append(self.get(name))
            except StimlabError:
                continue
        return ensembles

    def find(self, content_hash: str) -> Ensemble | None:
        return next(
            (
                ensemble
                for ensemble in self.list_readable()
                if ensemble.manifest.hash == content_hash
            ),
            None,
        )

    def check_name_available(self, name: str) -> None:
        if not _VALID_NAME.fullmatch(name):
            raise StimlabError(
                f'"{name}" cannot name an ensemble. Use up to 64 letters, digits, dots, '
                "hyphens and underscores, and start with a letter or digit."
            )
        if name.lower() in map(str.lower, self.list_names()):
            raise ConflictError(f'There is already an ensemble "{name}". Choose another name.')

    def add(
        self,
        name: str,
        architecture: ModelConfig,
        tokenizer_config: AnyTokenizerConfig,
        vocabulary: Sequence[str],  # the lines of its file
        models: Iterable[tuple[str, Weights]],
        card: Mapping[str, Any],
    ) -> Ensemble:
        """Store an ensemble, a model at a time. If `models` raises, nothing is left behind."""
        with self.stage_ensemble(name) as staging_directory:
            vocabulary_path = staging_directory / _VOCABULARY_FILES[type(tokenizer_config)]
            vocabulary_path.write_bytes("".join(f"{line}\n" for line in vocabulary).encode())
            checksums = {}
            for model, weights in models:
                path = staging_directory / f"{model}.safetensors"
                save_file(weights, path)
                del weights  # before the next model is read
                shutil.copymode(vocabulary_path, path)  # safetensors ignores the umask
                checksums[model] = compute_checksum(path)
            manifest = Manifest(
                architecture,
                tokenizer_config,
                compute_checksum(vocabulary_path),
                checksums,
                dict(card),
            )
            (staging_directory / MANIFEST_FILE).write_bytes(manifest.to_json().encode())
        return self.get(name)

    @contextmanager
    def stage_ensemble(self, name: str) -> Iterator[Path]:
        """Yield an empty directory, which becomes the ensemble `name` unless the block raises."""
        self.check_name_available(name)
        staging_directory = self.root / f".new-{uuid.uuid4().hex}"
        staging_directory.mkdir(parents=True)
        try:
            yield staging_directory
            staging_directory.rename(self.root / name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def remove(self, name: str) -> None:
        directory = self._get_directory(name)
        if directory.parent == BUNDLED_DIRECTORY:
            raise ConflictError(f'"{name}" comes with stimlab, and cannot be removed.')
        deleted_path = directory.rename(self.root / f".old-{uuid.uuid4().hex}")
        if deleted_path.is_symlink():
            deleted_path.unlink()
        else:
            shutil.rmtree(deleted_path)

    def _list_directories(self) -> dict[str, Path]:
        manifests = [
            *sorted(self.root.glob(f"*/{MANIFEST_FILE}")),
            *BUNDLED_DIRECTORY.glob(f"*/{MANIFEST_FILE}"),
        ]
        return {
            path.parent.name: path.parent
            for path in manifests
            if _VALID_NAME.fullmatch(path.parent.name)
        }

    def _get_directory(self, name: str) -> Path:
        directories = self._list_directories()
        if name not in directories:
            raise NotFoundError(
                f'There is no ensemble "{name}". Choose from: {", ".join(directories)}.'
            )
        return directories[name]


@lru_cache(maxsize=8)
def _load_tokenizer(
    path: Path, sha256: str, config: AnyTokenizerConfig
) -> WordTokenizer | SubwordTokenizer:
    _verify_checksum(path, sha256)
    text = path.read_bytes().decode()
    if isinstance(config, SpecialTokens):
        return SubwordTokenizer(text, config)
    if isinstance(config, CharacterConfig):
        return CharacterTokenizer(config)
    return WordTokenizer(text.split("\n")[:-1], config)


def _correct_window(directory: Path, manifest: Manifest) -> Manifest:
    """Version 0.1.0 recorded `sliding_window` as the window, but it limits only one layer."""
    if not isinstance(manifest.architecture, TransformerConfig):
        return manifest
    try:
        with safe_open(directory / f"{min(manifest.models)}.safetensors", "numpy") as file:
            config = json.loads(file.get_tensor(CONFIG_KEY).tobytes())
    except (OSError, SafetensorError, ValueError):  # `load_weights` reports the damaged file
        return manifest
    if config.get("sliding_window") != manifest.architecture.window:
        return manifest
    return manifest.replace_window(
        min(config.get("max_position_embeddings", MAX_WINDOW), MAX_WINDOW)
    )


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _verify_checksum(path: Path, sha256: str) -> None:
    """Corrupt weights would give plausible numbers, so every file is verified when read."""
    if path.is_file() and compute_checksum(path) == sha256:
        return
    raise ConflictError(
        f'The file {path.name} of the ensemble "{path.parent.name}" is missing or damaged. '
        "Restore it, or remove the ensemble and add it again."
    )
