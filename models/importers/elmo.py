"""Import ELMo models from AllenNLP's HDF5 weights and their options file."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyfive

from stimlab.errors import StimlabError
from stimlab.models.importers.checkpoint import Shapes, validate_weights
from stimlab.models.importers.ensemble import collect_checkpoints
from stimlab.models.manifest import ElmoConfig
from stimlab.models.store import Ensemble, Store, Weights
from stimlab.models.tokenizers.characters import CharacterConfig

HDF5_SUFFIXES = (".hdf5", ".h5")
_CHARACTER_COUNT = 261  # the 256 bytes, 4 marks and padding


def import_elmo(
    store: Store,
    name: str,
    paths: Sequence[Path],
    options_path: Path,
    lowercase: bool = False,
    card: Mapping[str, Any] | None = None,
) -> Ensemble:
    """Each of `paths` is an HDF5 file or a directory of them. They share one options file."""
    store.check_name_available(name)
    weight_paths = collect_checkpoints(paths, HDF5_SUFFIXES)
    try:
        options = json.loads(options_path.read_bytes())
        architecture, shapes = _parse_options(options)
        max_word_bytes = int(options["char_cnn"]["max_characters_per_token"]) - 2
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StimlabError(
            f"{options_path.name} is not an ELMo options file ({cause}). "
            "Pass the JSON file that came with the weights as --options."
        ) from error
    return store.add(
        name,
        architecture,
        CharacterConfig(max_word_bytes, lowercase),
        [],
        ((path.stem, _read_weights(path, shapes)) for path in weight_paths),
        {**(card or {}), "imported_from": [path.name for path in weight_paths]},
    )


def _parse_options(options: Mapping[str, Any]) -> tuple[ElmoConfig, Shapes]:
    """Return the architecture, and the shape of each dataset that the weights must have."""
    cnn = options["char_cnn"]
    lstm = options["lstm"]
    if not lstm["use_skip_connections"]:
        raise ValueError("use_skip_connections must be true")
    if cnn["activation"] not in ("relu", "tanh"):
        raise ValueError(f"activation must be relu or tanh, not {cnn['activation']}")
    character_width = cnn["embedding"]["dim"]
    feature_count = sum(filter_count for _, filter_count in cnn["filters"])
    width = lstm["projection_dim"]
    cell_count = lstm["dim"]

    shapes: Shapes = {"char_embed": (_CHARACTER_COUNT, character_width)}
    for index, (filter_width, filter_count) in enumerate(cnn["filters"]):
        shapes[f"CNN/W_cnn_{index}"] = (1, filter_width, character_width, filter_count)
        shapes[f"CNN/b_cnn_{index}"] = (filter_count,)
    for index, part in product(range(cnn["n_highway"]), ("carry", "transform")):
        shapes[f"CNN_high_{index}/W_{part}"] = (feature_count, feature_count)
        shapes[f"CNN_high_{index}/b_{part}"] = (feature_count,)
    shapes["CNN_proj/W_proj"] = (feature_count, width)
    shapes["CNN_proj/b_proj"] = (width,)
    for direction, layer in product(range(2), range(lstm["n_layers"])):
        scope = ElmoConfig.get_lstm_scope(direction, layer)
        shapes[f"{scope}/W_0"] = (2 * width, 4 * cell_count)
        shapes[f"{scope}/B"] = (4 * cell_count,)
        shapes[f"{scope}/W_P_0"] = (cell_count, width)

    architecture = ElmoConfig(
        family="elmo",
        layers=lstm["n_layers"],
        embedding=2 * width,
        hidden=2 * width,
        cells=cell_count,
        cell_clip=float(lstm["cell_clip"]),
        projection_clip=float(lstm["proj_clip"]),
        convolutions=len(cnn["filters"]),
        highways=cnn["n_highway"],
        activation=cnn["activation"],
        parameters=sum(map(math.prod, shapes.values())),
    )
    return architecture, shapes


def _read_weights(path: Path, expected_shapes: Shapes) -> Weights:
    weights: Weights = {}

    def read_dataset(name: str, node: Any) -> None:
        if isinstance(node, pyfive.Dataset):
            weights[name.lstrip("/")] = np.array(node[...], np.float32)

    with path.open("rb") as stream:
        try:
            pyfive.File(stream).visititems(read_dataset)
        except Exception as error:  # a damaged file can raise almost any exception
            raise StimlabError(
                f"{path.name} is truncated, damaged or not an HDF5 file of weights. "
                "Download or copy it again."
            ) from error
    validate_weights(path, weights, expected_shapes, "an ELMo with the sizes in its options file")
    return weights
