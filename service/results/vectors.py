"""Hidden states and their similarities as .npz, for representational similarity analysis."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats
from stimlab.service.results.formats import stream_file
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.spans import Page
from stimlab.service.stimuli.probes import ProbePosition

_LABEL_NAMES = ("row", "item", "condition", "region", "word")
_MAX_LABEL_LENGTH = 100  # NumPy pads every string of an array to the longest


def write_npz(reader: ResultReader) -> Iterator[bytes]:
    if not reader.metadata.options.vectors:
        raise StimlabError("This job has no vectors. Submit the file with vectors=true.")
    arrays = {}
    for part in reader.parts:
        suffix = f"_{part.metadata.options.ensemble}" if reader.ensemble_readers else ""
        for name, array in _build_arrays(part).items():
            arrays[name if name in _LABEL_NAMES else name + suffix] = array
    with tempfile.TemporaryFile() as file:
        np.savez(file, **arrays)
        yield from stream_file(file)


def _build_arrays(reader: ResultReader) -> dict[str, Any]:
    metadata = reader.metadata
    arrays, vectors = _read_vectors(reader)
    widths = metadata.results.layer_widths
    arrays["model"] = np.array(reader.models)
    arrays["layer"] = np.array(list(widths))
    vectors_by_layer = np.split(vectors, np.cumsum(list(widths.values()))[:-1], 2)
    for layer, layer_vectors in zip(widths, vectors_by_layer, strict=True):
        suffix = f"_layer{layer}" if len(widths) > 1 else ""
        similarities = _compute_similarities(layer_vectors, metadata.options.similarity)
        arrays[f"vectors{suffix}"] = layer_vectors
        arrays[f"similarity{suffix}"] = similarities.mean(0)
        arrays[f"similarity_by_model{suffix}"] = similarities
    return arrays


def _read_vectors(reader: ResultReader) -> tuple[dict[str, Any], Floats]:
    """Return the probes' labels, and (probes, models, the layers' widths concatenated)."""
    stored_models = reader.metadata.model_info.models
    model_indices = list(map(stored_models.index, reader.models))
    labels = []
    vectors_by_page = []
    for page in reader.iterate_pages():
        probes = page.stimuli.probes
        stored = np.frombuffer(b"".join(reader.read_probe_results(page, "vectors")), "<f4")
        vectors = stored.reshape(len(probes), len(stored_models), -1)[:, model_indices]
        is_unknown = page.token_arrays.is_core_unknown & (not reader.keep_unknown)
        is_empty = [probe.last_word is None or is_unknown[probe.last_word] for probe in probes]
        vectors[np.array(is_empty)] = np.nan
        vectors_by_page.append(vectors)
        labels += [_build_labels(page, probe) for probe in probes]
    label_arrays = map(np.array, zip(*labels, strict=True))
    return dict(zip(_LABEL_NAMES, label_arrays, strict=True)), np.concatenate(vectors_by_page)


def _build_labels(page: Page, probe: ProbePosition) -> tuple[int, str, str, str, str]:
    cells = page.stimuli.cells[probe.stimulus_index][0]
    layout = page.metadata.columns
    item = " ".join(cells[index] for index in layout.item)
    condition = " ".join(cells[index] for index in layout.condition)
    word = "" if probe.last_word is None else page.stimuli.words[probe.last_word]
    return (
        page.stimuli.file_rows[probe.stimulus_index],
        item[:_MAX_LABEL_LENGTH],
        condition[:_MAX_LABEL_LENGTH],
        probe.region,
        word[:_MAX_LABEL_LENGTH],
    )


def _compute_similarities(vectors: Floats, similarity: str) -> Floats:
    """Map (probes, models, width) to (models, probes, probes)."""
    if similarity == "pearson":
        vectors = vectors - vectors.mean(2, keepdims=True)
    norms = np.linalg.norm(vectors, axis=2, keepdims=True).clip(min=1e-30)
    unit_vectors = (vectors / norms).transpose(1, 0, 2)
    products: Floats = unit_vectors @ unit_vectors.transpose(0, 2, 1)
    return products.clip(-1, 1, out=products)
