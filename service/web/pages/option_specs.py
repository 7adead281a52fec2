"""How each option is presented, derived from the JSON schema of its declaration.

`title` is the label, the docstring is the help text and `examples` are suggested values.
`x-columns` marks an option that names columns, and is one of the kinds in `MENU_SEPARATORS`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from stimlab.service.options import Options

# For each kind of option that is edited with menus: what separates the names in one row of menus.
# Commas separate the rows.
MENU_SEPARATORS = {
    "one": "",
    "joined": "+",
    "list": ",",
    "per_text": "",  # a row for each version
    "texts": "+",  # a row for each version
}
# The choices of these options come from the file or the job, but are not columns.
_OTHER_MENU_KINDS = {
    "sheet": "one",
    "ensemble": "one",  # of a plot. A new job has its own list of checkboxes
    "model": "list",
    "regions": "list",
    "measure": "one",
    "region": "one",
}
_VALUE_LABELS = {"true": "Yes", "false": "No", "auto": "Detect"}
_SYNTAX_PHRASE_PATTERN = re.compile(r" \(or a\+b\)|,? separated by commas")
_SYNTAX_PATTERN = re.compile(r"\w=|\ba[+,]b\b")
_SENTENCE_BREAK_PATTERN = re.compile(r"(?<=\.)\s+(?=[A-Z]|a[+,]b)")


@dataclass(frozen=True)
class OptionSpec:
    name: str
    label: str
    description: str
    kind: str  # "select", "number", "text", or a key of MENU_SEPARATORS
    names_columns: bool
    default_label: str  # describes the empty value
    value_labels: dict[str, str]  # of a select's values, except the default
    examples: list[str]
    attributes: dict[str, Any]  # the min, max and step of a number input. None omits one

    def format_value(self, value: str) -> str:
        """Return `value` without the syntax that only HTTP and the command line need."""
        if self.kind == "select":
            return _label_value(value)
        if self.kind not in MENU_SEPARATORS or self.kind == "one":
            return value
        list_separator = " vs. " if self.kind == "texts" else ", "
        names = (re.sub(r"(?<=\S)\+(?=\S)", " + ", part.strip()) for part in value.split(","))
        return list_separator.join(filter(None, names))


@cache
def get_option_specs(options_class: type[Options]) -> dict[str, OptionSpec]:
    schemas = options_class.model_json_schema()["properties"]
    return {
        name: _build_option_spec(name, schemas[name], field.title)
        for name, field in options_class.model_fields.items()
    }


def format_option_values(values: Mapping[str, object]) -> dict[str, str]:
    """Convert typed values to those of the controls."""
    return {name: _format_control_value(value) for name, value in values.items()}


def _build_option_spec(name: str, schema: dict[str, Any], title: str | None) -> OptionSpec:
    """A union of several types other than null, such as `int | "all"`, gets a text input."""
    variants = [item for item in schema.get("anyOf", [schema]) if item.get("type") != "null"]
    type_schema = variants[0] if len(variants) == 1 else {}
    value_type = type_schema.get("type")
    default = _format_control_value(schema.get("default"))
    kind = schema.get("x-columns") or _OTHER_MENU_KINDS.get(name, "text")
    values = ["true", "false"] if value_type == "boolean" else type_schema.get("enum", [])
    attributes = {}
    if values:
        kind = "select"
    elif value_type in ("integer", "number"):
        kind = "number"
        attributes = {
            "min": type_schema.get("minimum"),
            "max": type_schema.get("maximum"),
            "step": 1 if value_type == "integer" else "any",
        }
    return OptionSpec(
        name=name,
        label=title or name.replace("_", " ").capitalize(),
        description=_remove_syntax(schema.get("description", "")),
        kind=kind,
        names_columns="x-columns" in schema,
        default_label=(_label_value(default) if values else default) or "Default",
        value_labels={value: _label_value(value) for value in map(str, values) if value != default},
        examples=list(map(str, schema.get("examples", []))),
        attributes=attributes,
    )


def _format_control_value(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def _label_value(value: str) -> str:
    return _VALUE_LABELS.get(value, value.capitalize())


def _remove_syntax(description: str) -> str:
    """Drop what explains `name=a,b`, since the menus write that syntax for the user."""
    sentences = _SENTENCE_BREAK_PATTERN.split(_SYNTAX_PHRASE_PATTERN.sub("", description))
    return " ".join(sentence for sentence in sentences if not _SYNTAX_PATTERN.search(sentence))
