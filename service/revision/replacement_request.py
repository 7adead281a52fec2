"""Replacements as the API takes them: by the names of the report's items and conditions."""

from collections import defaultdict
from typing import Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from stimlab.errors import StimlabError
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.report.design import Design, format_condition

MAX_REPLACEMENTS = 5000
MAX_WORD_CHARACTERS = 200
_EXAMPLE = '{"replacements": [{"item": "7", "condition": "unexpected", "word": "milk"}]}'


class Replacement(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, coerce_numbers_to_str=True)

    item: str
    """The item's name, as in the report."""
    condition: str = ""
    """Required, unless the item has one version."""
    word: str = Field(max_length=MAX_WORD_CHARACTERS)
    """The new target. It gets the punctuation and the capital of the old one."""


class ReplacementRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    replacements: list[Replacement] = Field(min_length=1, max_length=MAX_REPLACEMENTS)

    @model_validator(mode="wrap")
    @classmethod
    def _describe_errors(cls, body: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(body)
        except ValidationError as error:
            details = error.errors()[0]
            location = truncate_text(".".join(map(str, details["loc"]))) or "The body"
            raise StimlabError(
                f"{location} is not valid. {details['msg']}. Send JSON such as {_EXAMPLE}."
            ) from None

    def resolve_words(self, design: Design) -> dict[int, str]:
        """Return the new words by stimulus index."""
        versions_by_item = defaultdict[str, list[tuple[str, int]]](list)
        for cell, stimulus_by_item in design.cells.items():
            for item, index in stimulus_by_item.items():
                versions_by_item[design.item_names[item]].append((format_condition(cell), index))
        words: dict[int, str] = {}
        for replacement in self.replacements:
            name = truncate_text(replacement.item)
            versions = versions_by_item.get(replacement.item)
            if not versions:
                item_names = format_list(design.item_names, 20)
                raise StimlabError(f'There is no item "{name}". The items are {item_names}.')
            indices = [index for each, index in versions if replacement.condition in (each, "")]
            if len(indices) != 1:
                raise StimlabError(
                    f'The item "{name}" has {len(indices)} stimuli for the condition '
                    f'"{truncate_text(replacement.condition)}", and a replacement needs one. Its '
                    f"conditions are {format_list([condition for condition, _ in versions], 20)}."
                )
            if words.setdefault(indices[0], replacement.word) != replacement.word:
                raise StimlabError(
                    f'The item "{name}" has two replacements for one target: '
                    f'"{words[indices[0]]}" and "{replacement.word}". Keep one.'
                )
        return words
