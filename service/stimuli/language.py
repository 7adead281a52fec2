"""A job's language: given, detected or the ensemble's."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

lazy import babel
lazy from py3langid import langid

from stimlab.errors import Remedy, StimlabError
from stimlab.models.store import Ensemble
from stimlab.models.tokenizers.text import join_words
from stimlab.models.tokenizers.word import WordTokenizer
from stimlab.service.notices import truncate_text
from stimlab.service.stimuli.stimulus import Stimulus

DEFAULT_LANGUAGE = "en"  # of an ensemble whose card names none

_SAMPLE_STIMULUS_COUNT = 100
_SAMPLE_WORD_COUNT = 1000
_SAMPLE_CHARACTER_COUNT = 10_000
_MIN_CONFIDENCE = 0.8
_MIN_KNOWN_SHARE = 0.9
# The detector divides a short text's probability among close varieties.
_STANDARD_VARIETIES = {"ary": "ar", "arz": "ar", "pcm": "en", "wuu": "zh", "yue": "zh", "nn": "no"}
_NOT_A_LANGUAGE = "zxx"


def resolve_language(option: str, stimuli: Sequence[Stimulus], ensemble: Ensemble) -> str:
    if option:
        return parse_language(option)
    default = get_default_language(ensemble)
    words = _sample_words(stimuli)
    # Loading the detector takes most of a second, which a word-level vocabulary can often save.
    if get_ensemble_languages(ensemble) == [default] and _is_in_vocabulary(words, ensemble):
        return default
    return detect_language(join_words(words)) or default


def get_default_language(ensemble: Ensemble) -> str:
    languages = get_ensemble_languages(ensemble)
    return languages[0] if len(languages) == 1 else DEFAULT_LANGUAGE


def get_ensemble_languages(ensemble: Ensemble) -> list[str]:
    """Return the codes that the ensemble's card lists, which may be none."""
    languages = ensemble.manifest.card.get("language") or []
    return [languages] if isinstance(languages, str) else list(languages)


def parse_language(option: str) -> str:
    """Return the code for a code, a locale or an English name, such as de, de-CH or German."""
    code = re.split(r"[-_]", option.strip().lower())[0]
    if code == DEFAULT_LANGUAGE or code in _get_language_names():
        return code
    codes_by_name = {name.lower(): code for code, name in _get_language_names().items()}
    if code in codes_by_name:
        return codes_by_name[code]
    example = Remedy({"language": "de"})
    raise StimlabError(
        f'"{truncate_text(option)}" is not a language. Give a code or a name, as in {example}.',
        example,
    )


def get_language_name(language: str) -> str:
    if language == DEFAULT_LANGUAGE:  # the usual case, which needs no locale data
        return "English"
    return _get_language_names().get(language, language)


def detect_language(text: str) -> str | None:
    """Return None if the detector is unsure."""
    probabilities: dict[str, float] = {}
    for variety, probability in _load_detector().rank(text[:_SAMPLE_CHARACTER_COUNT]):
        language = _STANDARD_VARIETIES.get(variety, variety)
        probabilities[language] = probabilities.get(language, 0) + probability
    language = max(probabilities, key=probabilities.__getitem__)
    is_sure = probabilities[language] >= _MIN_CONFIDENCE and language != _NOT_A_LANGUAGE
    return language if is_sure else None


def _sample_words(stimuli: Sequence[Stimulus]) -> list[str]:
    sample = stimuli[:: 1 + len(stimuli) // _SAMPLE_STIMULUS_COUNT]
    word_count = _SAMPLE_WORD_COUNT // len(sample)
    return [word for stimulus in sample for word in stimulus.words[:word_count] if word]


def _is_in_vocabulary(words: Sequence[str], ensemble: Ensemble) -> bool:
    tokenizer = ensemble.load_tokenizer()
    if not isinstance(tokenizer, WordTokenizer) or tokenizer.unknown_token < 0:
        return False
    cores = [tokenizer.split(word).core for word in words]
    unknown_count = sum(tokenizer.unknown_token in tokenizer.encode(core) for core in cores)
    return unknown_count <= (1 - _MIN_KNOWN_SHARE) * len(cores)


@cache
def _get_language_names() -> dict[str, str]:
    return dict(babel.Locale("en").languages)


@cache
def _load_detector() -> Any:
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
