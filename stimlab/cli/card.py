"""The flags that fill in the card of a new ensemble."""

from typing import Annotated, Any

from typer import Option

lazy from stimlab.service.stimuli.language import parse_language

LanguageOption = Annotated[
    str | None, Option(help="The language that the models were trained on, such as de or German.")
]


def build_card(
    description: str | None, licence: str | None, language: str | None
) -> dict[str, Any]:
    fields = {
        "description": description,
        "licence": licence,
        "language": language and parse_language(language),
    }
    return {name: value for name, value in fields.items() if value}
