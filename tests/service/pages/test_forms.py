"""The derivation of fields from options, and of buttons from messages."""

import re

import pytest
from flask import Flask
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup
from pydantic import Field

from stimlab.errors import Remedy, StimlabError
from stimlab.service.options import Analysis, Download, JobOptions
from stimlab.service.web.pages.forms import OptionsForm
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.option_specs import get_option_specs
from stimlab.service.web.pages.views import pages

COLUMNS = ["frame", "Cloze, mean", "+animate", "Expected word", "x"]


def test_new_option_gets_a_control_from_its_declaration():
    class ExtendedOptions(JobOptions):
        sampling_temperature: float = Field(1.5, ge=0.5, le=2, description="Scales the logits.")
        use_cache: bool = True
        weights: str = Field("", title="Weight columns", json_schema_extra={"x-columns": "list"})

    fields = OptionsForm(ExtendedOptions, {"weights": "X"}, COLUMNS).build_fields()
    number = fields["sampling_temperature"].spec
    assert (number.label, number.description) == ("Sampling temperature", "Scales the logits.")
    assert (number.kind, number.default_label) == ("number", "1.5")
    assert number.attributes == {"min": 0.5, "max": 2, "step": "any"}
    assert fields["use_cache"].default_label == "Yes"
    assert fields["use_cache"].spec.value_labels == {"false": "No"}
    assert fields["weights"].spec.label == "Weight columns"
    assert fields["weights"].choices == COLUMNS
    assert fields["weights"].rows[0].names == ["x", ""]


@pytest.mark.parametrize("options_class", [JobOptions, Analysis, Download])
def test_every_option_has_help_without_syntax(options_class):
    for spec in get_option_specs(options_class).values():
        assert spec.description, spec.name
        assert not re.search(r"\w=|\ba[+,]b\b", spec.description)


@given(st.lists(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=3), min_size=1, max_size=3))
def test_text_menus_show_the_columns_that_were_chosen(versions):
    text = ",".join(map("+".join, versions))
    rows = OptionsForm(JobOptions, {"text": text}, COLUMNS).build_fields()["text"].rows
    assert [row.names[:-1] for row in rows[:-1]] == versions


def test_message_shows_remedies_as_buttons_and_leaves_quoted_text_alone():
    remedy = Remedy({"text": "<a>,b"})
    error = StimlabError(f'"item=<b>" is wrong. Use {remedy}, or set sheet=NAME.', remedy)
    html = MessageRenderer(JobOptions)(error)
    assert html.striptags() == '"item=<b>" is wrong. Use Text to score: <a> vs. b, or set Sheet.'
    assert Markup('data-set-options="{}"').format('{"text": "<a>,b"}') in html
    assert 'data-focus-option="sheet"' in html


def test_remedy_that_needs_a_new_job_links_to_its_form():
    app = Flask(__name__)
    app.register_blueprint(pages)
    remedy = Remedy({"header": False})
    with app.test_request_context():
        html = MessageRenderer(Analysis, "a1")(StimlabError(f"Set {remedy}.", remedy))
    assert 'href="/?job=a1&amp;changes=%7B%22header%22:+%22false%22%7D"' in html
