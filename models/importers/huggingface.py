"""Add transformers from the Hugging Face Hub or from local directories as one ensemble."""

import gc
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers
import yaml
from huggingface_hub import metadata_load, snapshot_download

from stimlab.errors import StimlabError
from stimlab.models.engine.huggingface import MODEL_CLASSES, build_model
from stimlab.models.families import get_family
from stimlab.models.importers.verification import select_computation
from stimlab.models.manifest import CONFIG_KEY, MAX_WINDOW, Family, TransformerConfig
from stimlab.models.store import Ensemble, Store, Weights
from stimlab.models.tokenizers.subword import SpecialTokens, SubwordTokenizer

_DOWNLOAD_PATTERNS = [
    "README.md",
    "config.json",
    "model*.safetensors*",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
]
_WINDOW_FIELDS = ("max_position_embeddings", "max_seq_len", "context_length")
# For a model with no limit on its positions. BLOOM and Mamba were trained on texts of this length.
_DEFAULT_WINDOW = 2048
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}")


@dataclass(frozen=True)
class _ModelSpec:
    """What all models of an ensemble must have in common."""

    architecture: TransformerConfig
    special_tokens: SpecialTokens
    tokenizer_definition: str


def add_transformers(
    store: Store, name: str, sources: Sequence[str], card: Mapping[str, Any] | None = None
) -> Ensemble:
    """Each source is a directory, a Hub id or ID@REVISION. The weights are copied to `store`."""
    store.check_name_available(name)
    directories = dict(map(_resolve_source, sources))
    if len({_get_model_name(origin).lower() for origin in directories}) < len(sources):
        raise StimlabError(
            f"Two of the models would have the same name: {', '.join(sources)}. "
            "Put each in a directory with a different name."
        )
    return add_directories(store, name, directories, card or {})


def add_directories(
    store: Store, name: str, directories: Mapping[str, Path], card: Mapping[str, Any]
) -> Ensemble:
    """`directories` maps each model's origin, which the card records, to its files."""
    model_names = {origin: _get_model_name(origin) for origin in directories}
    first_origin, *other_origins = directories
    ensemble_spec, first_weights = _read_model(first_origin, directories[first_origin])

    def read_models(weights: Weights) -> Iterator[tuple[str, Weights]]:
        yield model_names[first_origin], weights
        uses_float64 = ensemble_spec.architecture.float64
        for origin in other_origins:
            weights.clear()  # the previous model is stored, so its memory can be reused
            gc.collect()  # the library's models have reference cycles
            spec, weights = _read_model(origin, directories[origin])
            if spec.architecture.float64 and not uses_float64:
                raise StimlabError(
                    f"{origin} needs float64, but {first_origin} does not. List {origin} first, "
                    "because the first model determines the ensemble's precision."
                )
            architecture = replace(spec.architecture, float64=uses_float64)
            if replace(spec, architecture=architecture) != ensemble_spec:
                raise StimlabError(
                    f"The models do not match: {first_origin} and {origin} differ in their size "
                    "or their tokenizer. Add them as separate ensembles."
                )
            yield model_names[origin], weights

    return store.add(
        name,
        ensemble_spec.architecture,
        ensemble_spec.special_tokens,
        [ensemble_spec.tokenizer_definition],
        read_models(first_weights),
        {**_read_card(directories[first_origin]), **card, "sources": list(directories)},
    )


def _resolve_source(source: str) -> tuple[str, Path]:
    """Return the model's origin (a directory name or ID@COMMIT) and its local directory."""
    directory = Path(source).expanduser()
    if directory.is_dir():
        return directory.resolve().name, directory
    repository, _, revision = source.partition("@")
    try:
        snapshot_directory = Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=_DOWNLOAD_PATTERNS
            )
        )
    except Exception as error:  # the Hub client's exceptions have no common base class
        raise StimlabError(
            f'"{source}" is not a directory, and could not be downloaded from the Hugging Face Hub '
            f"({type(error).__name__}). Check the name and the network connection."
        ) from error
    return f"{repository}@{snapshot_directory.name}", snapshot_directory


def _get_model_name(origin: str) -> str:
    repository, _, _ = origin.partition("@")
    return re.sub(r"[^\w.-]+", "_", Path(repository).name)


def _read_card(directory: Path) -> dict[str, Any]:
    """Return the language or languages in the metadata of the model's card, if it has any."""
    try:
        value = (metadata_load(directory / "README.md") or {}).get("language")
    except (OSError, ValueError, yaml.YAMLError):  # a model works without its card
        return {}
    # YAML reads an unquoted `no`, for Norwegian, as False.
    names = [
        "no" if name is False else str(name)
        for name in (value if isinstance(value, list) else [value])
    ]
    codes = [code for name in names if _LANGUAGE_CODE.fullmatch(code := name.partition("-")[0])]
    codes = list(dict.fromkeys(codes))
    return {"language": codes[0] if len(codes) == 1 else codes} if codes else {}


def _read_model(origin: str, directory: Path) -> tuple[_ModelSpec, Weights]:
    if not any(directory.glob("model*.safetensors")):
        raise StimlabError(
            f"{origin} has no model.safetensors. Other weight formats are not loaded, because "
            "they can execute code. Use a version of the model in the safetensors format."
        )
    try:
        with _explain_errors("read its config.json"):
            config = _read_config(directory)
        family = _infer_family(config)
        with _explain_errors("read its tokenizer"):
            tokenizer = _read_tokenizer(directory)
        with _explain_errors("load its weights"):
            model = build_model(family, config, str(directory), use_safetensors=True)
        with _explain_errors(f"run this {config.model_type} model as a {family} language model"):
            architecture = _infer_architecture(family, model, tokenizer)
            _validate_vocabulary_size(architecture.vocabulary, len(tokenizer))
            special_tokens = _get_special_tokens(architecture, config, tokenizer)
            definition = tokenizer.backend_tokenizer.to_str()
            weights = _export_weights(model, config)
            architecture = select_computation(
                model, architecture, weights, SubwordTokenizer(definition, special_tokens)
            )
    except StimlabError as error:
        raise StimlabError(f"{origin} cannot be added: {error.message}") from error
    return _ModelSpec(architecture, special_tokens, definition), weights


@contextmanager
def _explain_errors(action: str) -> Iterator[None]:
    """Say which step failed, because the library's own message seldom makes sense alone."""
    try:
        yield
    except StimlabError:
        raise
    except Exception as error:  # the library raises many types for an unsupported model
        detail = " ".join(str(error).split())[:200]
        raise StimlabError(
            f"stimlab could not {action}. Check that its files are complete, or choose another "
            f"model. The transformers library reported: {type(error).__name__}: {detail}"
        ) from error


def _read_config(directory: Path) -> Any:
    fields = json.loads((directory / "config.json").read_bytes())
    if (model_type := fields.get("model_type")) not in transformers.CONFIG_MAPPING:
        raise StimlabError(
            f'transformers {transformers.__version__} has no model_type "{model_type}", and code '
            "that comes with a model is never run. Upgrade transformers, or choose another model."
        )
    return transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)


def _read_tokenizer(directory: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    if not tokenizer.is_fast:
        raise StimlabError(
            f"its tokenizer, {type(tokenizer).__name__}, cannot be converted to a tokenizer.json, "
            "which stimlab needs to align tokens with words."
        )
    return tokenizer


def _infer_family(config: Any) -> Family:
    if config.is_encoder_decoder:
        raise StimlabError("it is an encoder-decoder, not a causal or masked language model.")
    if type(config) in MODEL_CLASSES["masked"] and not getattr(config, "is_decoder", False):
        return "masked"
    if type(config) in MODEL_CLASSES["causal"]:
        return "causal"
    raise StimlabError(f"{config.model_type} is not a causal or masked language model.")


def _infer_architecture(family: Family, model: Any, tokenizer: Any) -> TransformerConfig:
    config = model.config.get_text_config()
    return TransformerConfig(
        family=family,
        kind=model.config.model_type,
        layers=config.num_hidden_layers,
        embedding=model.get_input_embeddings().embedding_dim,
        hidden=config.hidden_size,
        vocabulary=len(model.get_output_embeddings().weight),
        window=int(min(_get_position_count(model), tokenizer.model_max_length, MAX_WINDOW)),
        parameters=model.num_parameters(),
    )


def _get_position_count(model: Any) -> int:
    """`sliding_window` is no limit: each layer passes on what it has read of earlier tokens."""
    limits = (getattr(model.config.get_text_config(), name, None) or 0 for name in _WINDOW_FIELDS)
    limit = next((limit for limit in limits if limit > 0), _DEFAULT_WINDOW)
    # RoBERTa's position ids start after the id of its padding token.
    padding_token = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
    return int(limit if padding_token is None else limit - padding_token - 1)


def _validate_vocabulary_size(model_size: int, tokenizer_size: int) -> None:
    """Allow the output layer a few unused rows, such as padding to a multiple of 64 or 128."""
    max_padding = max(model_size // 50, 127 if model_size % 64 == 0 else 0)
    if not tokenizer_size <= model_size <= tokenizer_size + max_padding:
        raise StimlabError(
            f"its tokenizer has {tokenizer_size:,} tokens, but the model has {model_size:,}."
        )


def _get_special_tokens(
    architecture: TransformerConfig, config: Any, tokenizer: Any
) -> SpecialTokens:
    model_start_token = getattr(config, "bos_token_id", None)
    if get_family(architecture).is_autoregressive:
        if (added_token := _get_added_start_token(tokenizer)) is not None:
            model_start_token = added_token  # XGLM's is </s>, although its bos_token is <s>
        tokens = {
            "start": _get_first_token(
                added_token, tokenizer.bos_token_id, model_start_token, tokenizer.eos_token_id
            ),
            "end": _get_first_token(tokenizer.eos_token_id, tokenizer.sep_token_id),
        }
    else:
        tokens = {
            "start": tokenizer.cls_token_id,
            "end": tokenizer.sep_token_id,
            "mask": tokenizer.mask_token_id,
        }
    token_ids: dict[str, int] = {}
    for role, token in tokens.items():
        if token is None or not 0 <= token < len(tokenizer):
            raise StimlabError(f"its tokenizer has no valid {role} token.")
        token_ids[role] = token
    if model_start_token not in (None, token_ids["start"]):
        raise StimlabError(
            f"its tokenizer's start token is {token_ids['start']}, but bos_token_id in its "
            f"config.json is {model_start_token}."
        )
    if tokenizer.unk_token_id not in (None, *token_ids.values()):
        token_ids["unk"] = tokenizer.unk_token_id
    return SpecialTokens(**token_ids)


def _get_added_start_token(tokenizer: Any) -> int | None:
    """Return the special token that the tokenizer itself puts before a text, if there is one."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    added_tokens: list[int] = encoding.input_ids[: encoding.special_tokens_mask.index(0)]
    if len(added_tokens) > 1:
        raise StimlabError(
            f"its tokenizer begins each text with {len(added_tokens)} special tokens, but stimlab "
            "supports one start token."
        )
    return _get_first_token(*added_tokens)


def _get_first_token(*candidates: int | None) -> int | None:
    return next((token for token in candidates if token is not None), None)


def _export_weights(model: Any, config: Any) -> Weights:
    # Tied weights are stored once, under their first name.
    entries_by_address = {
        tensor.data_ptr(): (name, tensor) for name, tensor in reversed(model.state_dict().items())
    }
    weights = {name: tensor.contiguous().numpy() for name, tensor in entries_by_address.values()}
    config.name_or_path = ""  # the directory's path must not affect the ensemble hash
    weights[CONFIG_KEY] = np.frombuffer(config.to_json_string(use_diff=False).encode(), np.uint8)
    return weights
