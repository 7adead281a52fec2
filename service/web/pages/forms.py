"""The fields of a form of options.

A page's state is the options themselves, as the API takes them. The fields are rendered from those
values and scripts/options.js writes them back, so the menus cannot differ from what is submitted.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from flask import request

from stimlab.errors import Remedy, StimlabError
from stimlab.service.options import Options
from stimlab.service.stimuli.column_names import find_column, split_option, split_text_option
from stimlab.service.web.pages.option_specs import MENU_SEPARATORS, OptionSpec, get_option_specs

_MAX_MENU_CHOICES = 500


@dataclass(frozen=True)
class MenuRow:
    version: str  # the label of the version that the row belongs to, if there are several
    names: list[str]  # the value of each menu. An empty one adds a name
    value_prefix: str = ""  # precedes the value of each choice


@dataclass(frozen=True)
class Field:
    spec: OptionSpec
    value: str  # as the user gave it, or empty
    default_label: str
    choices: list[str]  # of the menus, or the suggestions of a text input
    rows: list[MenuRow]

    @property
    def separator(self) -> str:
        return MENU_SEPARATORS[self.spec.kind]

    @property
    def has_missing_choice(self) -> bool:
        return any(name and name not in self.choices for row in self.rows for name in row.names)


@dataclass(frozen=True)
class OptionsForm:
    options_class: type[Options]
    values: Mapping[str, str]
    columns: list[str] = field(default_factory=list)
    # By option name: choices other than columns, and the value that applies if none is given.
    choices: Mapping[str, list[str]] = field(default_factory=dict)
    detected: Mapping[str, str] = field(default_factory=dict)

    def build_fields(self) -> dict[str, Field]:
        specs = get_option_specs(self.options_class)
        return {name: self._build_field(spec) for name, spec in specs.items()}

    def find_version_error(self) -> StimlabError | None:
        """Return the error of a column that was chosen for only some versions, if there is one."""
        for option_field in self.build_fields().values():
            names = [row.names[0] for row in option_field.rows]
            if option_field.spec.kind == "per_text" and any(names) and not all(names):
                option_name = option_field.spec.name
                version = option_field.rows[names.index("")].version
                remedy = Remedy({option_name: next(filter(None, names))})
                return StimlabError(
                    f'{option_name}= is empty for the version "{version}". Choose its column, or '
                    f"give every version the same one with {remedy}.",
                    remedy,
                )
        return None

    def _build_field(self, spec: OptionSpec) -> Field:
        choices = list(self.choices.get(spec.name) or spec.examples)
        if spec.names_columns:
            choices = self.columns[:_MAX_MENU_CHOICES] + choices
        rows = self._build_rows(spec) if spec.kind in MENU_SEPARATORS else []
        choices += [name for row in rows for name in row.names if name in self.columns]
        detected_value = self.detected.get(spec.name)
        default_label = spec.default_label
        if detected_value and not self.values.get(spec.name):
            default_label = f"{default_label} ({spec.format_value(detected_value)})"
        return Field(
            spec=spec,
            value=self.values.get(spec.name, ""),
            default_label=default_label,
            choices=list(dict.fromkeys(choices)),
            rows=rows,
        )

    def _build_rows(self, spec: OptionSpec) -> list[MenuRow]:
        value = self.values.get(spec.name, "")
        if spec.kind == "one":
            return [MenuRow("", [self._resolve_column(value) if spec.names_columns else value])]
        if spec.kind in ("joined", "list"):
            value = value or self.detected.get(spec.name, "")
            return [MenuRow("", [*self._split_names(value, MENU_SEPARATORS[spec.kind]), ""])]
        versions = self._list_versions()
        labels = _label_versions(versions)
        if spec.kind == "texts":
            rows = [MenuRow(labels[index], [*names, ""]) for index, names in enumerate(versions)]
            # A new version is the previous one with another final column, as for a shared frame.
            frame_names = versions[-1][:-1] if versions else []
            return [*rows, MenuRow("", [""], "".join(f"{name}+" for name in frame_names))]
        names = self._split_names(value, ",") or [""]
        if len(names) == 1:
            names *= len(labels) or 1
        labels += [""] * (len(names) - len(labels))
        names += [""] * (len(labels) - len(names))
        return [MenuRow(label, [name]) for label, name in zip(labels, names, strict=True)]

    def _list_versions(self) -> list[list[str]]:
        """Return the columns that are joined to make each version of the text."""
        value = self.values.get("text") or self.detected.get("text", "")
        versions = split_text_option(self.columns, value) if value else []
        return [list(map(self._resolve_column, names)) for names in versions]

    def _split_names(self, value: str, separator: str) -> list[str]:
        names = split_option(self.columns, value, separator) if value else []
        return list(map(self._resolve_column, names))

    def _resolve_column(self, name: str) -> str:
        """Return the column that `name` identifies, or `name` itself if there is none."""
        with suppress(StimlabError):
            return name and self.columns[find_column(self.columns, name, "")]
        return name


def get_submitted_values(options_class: type[Options]) -> dict[str, str]:
    """Return the request's non-empty values for the fields of `options_class`."""
    return {
        name: value for name in options_class.model_fields if (value := request.values.get(name))
    }


def _label_versions(versions: list[list[str]]) -> list[str]:
    """Name each version after its columns that not all versions share, as its condition is."""
    if len(versions) < 2:
        return [""] * len(versions)
    shared_columns = set.intersection(*map(set, versions))
    return [
        " + ".join([name for name in names if name not in shared_columns] or names)
        for names in versions
    ]
