"""Errors and warnings as HTML, in which options are buttons and links instead of `name=value`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from flask import url_for
from markupsafe import Markup, escape

from stimlab.errors import Remedy, StimlabError, split_message
from stimlab.service.notices import Notice
from stimlab.service.options import Analysis, Download, Drawing, JobOptions, Options
from stimlab.service.web.pages.option_specs import (
    OptionSpec,
    format_option_values,
    get_option_specs,
)

# Quoted text is the user's, and matches first so that it stays as it is.
_MENTION_PATTERN = re.compile(r'"[^"]*"|(?<![\w?])(?P<name>[a-z_]+)=(?P<value>[^\s"]*[^\s".,;:])?')
_PLACEHOLDER_PATTERN = re.compile(r"[A-Z]+|\ba[+,]b\b")


@dataclass(frozen=True)
class MessageRenderer:
    """`options_class` has the options of the page's own form.

    On the page of the job `job_id`, a remedy that needs a new job links to "Change and run again".
    """

    options_class: type[Options] = Options
    job_id: str | None = None

    def __call__(self, source: Notice | StimlabError) -> Markup:
        parts = split_message(source.message, source.remedies)
        for remedy in source.remedies:
            if remedy not in parts:
                parts += [" ", remedy]
        html_parts: list[Markup] = []
        previous_names: list[str] = []
        for part in parts:
            if isinstance(part, str):
                html_parts += self._render_text(part)
            else:
                html_parts.append(self._render_remedy(part, list(part.options) == previous_names))
                previous_names = list(part.options)
        return Markup().join(html_parts)

    def _render_remedy(self, remedy: Remedy, is_alternative: bool) -> Markup:
        """An alternative to the previous remedy sets the same options, and omits a single label."""
        values = format_option_values(remedy.options)
        label = "; ".join(map(self._describe_option, values, values.values(), strict=True))
        if is_alternative and len(values) == 1:
            ((name, value),) = values.items()
            label = self._describe_option(name, value, has_label=False)
        if values.keys() <= self.options_class.model_fields.keys():
            button = Markup(
                '<button type="button" class="remedy" data-set-options="{}">{}</button>'
            )
            return button.format(json.dumps(values), label)
        if self.job_id and values.keys() <= JobOptions.model_fields.keys():
            url = url_for("pages.show_job_form", job=self.job_id, changes=json.dumps(values))
            return Markup('<a class="button remedy" href="{}">{}</a>').format(url, label)
        return _render_reference(label, next(iter(values)))

    def _render_text(self, text: str) -> Iterator[Markup]:
        """Replace each mention of an option that is not a remedy with the label of its field."""
        end = 0
        for match in _MENTION_PATTERN.finditer(text):
            if spec := self._find_spec(match["name"]):
                yield escape(text[end : match.start()])
                yield self._render_mention(spec, match["value"] or "")
                end = match.end()
        yield escape(text[end:])

    def _render_mention(self, spec: OptionSpec, value: str) -> Markup:
        is_literal = value and not _PLACEHOLDER_PATTERN.fullmatch(value)
        label = self._describe_option(spec.name, value) if is_literal else spec.label
        if spec.name in self.options_class.model_fields:
            return Markup('<a href="#option-{0}" data-focus-option="{0}">{1}</a>').format(
                spec.name, label
            )
        return _render_reference(label, spec.name)

    def _describe_option(self, name: str, value: str, has_label: bool = True) -> str:
        spec = self._find_spec(name)
        assert spec, f'a remedy names the undeclared option "{name}"'
        value_label = spec.format_value(value) or spec.default_label
        return f"{spec.label}: {value_label}" if has_label else value_label

    def _find_spec(self, name: str | None) -> OptionSpec | None:
        for options_class in (self.options_class, JobOptions, Drawing, Download):
            if name in options_class.model_fields:
                return get_option_specs(options_class)[name]
        return None


def _render_reference(label: str, option_name: str) -> Markup:
    """Name an option whose field is on another page."""
    is_on_report_tab = option_name in Analysis.model_fields.keys() - JobOptions.model_fields.keys()
    suffix = " (on the Report tab)" if is_on_report_tab else ""
    return Markup("<b>{}</b>{}").format(label, suffix)
