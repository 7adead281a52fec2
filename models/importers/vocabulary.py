"""Read a vocabulary file, and infer from it how the training corpus was tokenized."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stimlab.errors import StimlabError
from stimlab.models.tokenizers.word import Contractions, Hyphens, TokenizerConfig

_CONTRACTION_STYLE_BY_TOKEN: dict[str, Contractions] = {"n't": "n't", "'t": "'t", "don't": "whole"}
_HYPHENATED_WORD_PATTERN = re.compile(r"\w+(-\w+)+")


def read_vocabulary(path: Path) -> list[str]:
    """Read one token per line. Ids follow first appearance, so a duplicate line gets no id."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise StimlabError(
            f"{path.name} is not UTF-8 text. Save the vocabulary as UTF-8, with one word per line."
        ) from error
    return list(dict.fromkeys(line.strip() for line in text.rstrip().split("\n")))


def infer_tokenizer_config(
    vocabulary: Sequence[str], overrides: Mapping[str, Any]
) -> TokenizerConfig:
    """Infer each field of the configuration that `overrides` does not set."""
    tokens = set(vocabulary)

    def select_spelling(*spellings: str) -> str:
        return next((spelling for spelling in spellings if spelling in tokens), spellings[0])

    capitalized_count = sum(token[:1].isupper() and token[1:].islower() for token in vocabulary)
    number_token = overrides.get("num") or select_spelling("<num>", "<NUM>")
    inferred_config = TokenizerConfig(
        lowercase=capitalized_count < len(tokens) / 200,
        contractions=_infer_contraction_style(vocabulary),
        hyphens=_infer_hyphen_style(tokens),
        decimals="@.@" if "@.@" in tokens else "whole",
        # neural-complexity reads a number as <num> even if the vocabulary also lists that number.
        numbers="all" if number_token in tokens else "none",
        eos=select_spelling("<eos>", "<EOS>", "</s>"),
        unk=select_spelling("<unk>", "<UNK>", "UNK"),
        num=number_token,
    )
    config = replace(inferred_config, **overrides)
    _validate_special_tokens(config, tokens)
    return config


def _infer_contraction_style(vocabulary: Sequence[str]) -> Contractions:
    # A large corpus contains a few tokens of every style, but its own style is listed first.
    for token in vocabulary:
        if style := _CONTRACTION_STYLE_BY_TOKEN.get(token.replace("’", "'")):
            return style
    return "n't" if "'s" in vocabulary else "whole"


def _infer_hyphen_style(tokens: set[str]) -> Hyphens:
    if "@-@" in tokens:
        return "@-@"
    hyphenated_count = sum(1 for token in tokens if _HYPHENATED_WORD_PATTERN.fullmatch(token))
    return "split" if "-" in tokens and hyphenated_count < len(tokens) / 1000 else "whole"


def _validate_special_tokens(config: TokenizerConfig, tokens: set[str]) -> None:
    required_tokens = [
        ("--eos", config.eos, "ends a sentence"),
        ("--unk", config.unk, "replaces unknown words"),
    ]
    if config.numbers != "none":
        required_tokens.append(("--num", config.num, "replaces numbers"))
    for flag, token, role in required_tokens:
        if token not in tokens:
            raise StimlabError(
                f"The vocabulary does not contain {token}. "
                f"Specify the token that {role} with {flag}."
            )
