"""The Revise tab: suggested replacements for one target, and the changes made so far.

The browser keeps the changes, and sends all of them with each request.
"""

import re
from typing import Annotated, Any

from flask import Response, abort, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import Field, TypeAdapter, ValidationError
from werkzeug.utils import redirect

from stimlab.errors import StimlabError, UnavailableError
from stimlab.service.jobs.status import get_job
from stimlab.service.options import Analysis
from stimlab.service.options.suggestions import SuggestionOptions
from stimlab.service.revision.replacement import Revision
from stimlab.service.revision.replacement_request import MAX_REPLACEMENTS, MAX_WORD_CHARACTERS
from stimlab.service.revision.suggestion_output import REVIEW_NOTE
from stimlab.service.web.context import get_backend, get_user_id, open_report
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.ensemble_choices import list_surprisal_parts
from stimlab.service.web.pages.forms import OptionsForm, get_submitted_values
from stimlab.service.web.pages.item_listing import ItemListing, ListedItem, ListedStimulus
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.option_specs import format_option_values
from stimlab.service.web.pages.renderer import render_template
from stimlab.service.web.pages.routes.jobs import show_job
from stimlab.service.web.pages.stimulus_display import read_scored_words
from stimlab.service.web.replacement import revise_job_file, submit_revision
from stimlab.service.web.responses import make_download_response
from stimlab.service.web.suggestions import suggest_job_targets

_MAX_MENU_ITEMS = 500
_ANOMALOUS_LABEL = re.compile("anomal|implaus|incongru", re.IGNORECASE)
_WORDS = TypeAdapter[dict[int, str]](
    Annotated[
        dict[int, Annotated[str, Field(max_length=MAX_WORD_CHARACTERS)]],
        Field(max_length=MAX_REPLACEMENTS),
    ]
)


@pages.route("/jobs/<job_id>/revise", methods=["GET", "POST"])
def show_replacements(job_id: str) -> ResponseReturnValue:
    """`stimulus` selects the item that has that stimulus. Only a POST queues the candidates."""
    try:
        builder = open_report(job_id, Analysis())
    except UnavailableError:
        raise
    except StimlabError:
        if request.method == "POST":
            raise
        return redirect(url_for(".show_report", job_id=job_id))  # it has the error's remedies
    parts = list_surprisal_parts(builder.reader)
    if not parts:
        raise StimlabError("The selected models give no surprisal, so they cannot rank words.")
    ensemble = request.values.get("model", "")
    ensemble = ensemble if ensemble in parts else next(iter(parts))
    listing = ItemListing.from_design(builder, ensemble, 0)
    item_index = _find_item_index(listing, request.values.get("stimulus", -1, type=int))
    item = listing.items[item_index]
    values = get_submitted_values(SuggestionOptions)
    values.pop("model", None)
    if len(parts) > 1:
        values["model"] = ensemble
    stimulus, reference = _select_versions(item, values)
    default_kind = "anomalous" if _ANOMALOUS_LABEL.search(stimulus.condition) else "plausible"
    kind = values.get("kind", default_kind)
    context: dict[str, Any] = {"suggestions": None, "suggested": None, "error": None}
    if request.method == "POST":
        selected_values = {
            "items": item.name,
            "condition": stimulus.condition,
            "match": reference.condition,
            "kind": kind,
        }
        context |= _request_suggestions(job_id, values | selected_values, stimulus)
    menu_start = max(0, item_index - _MAX_MENU_ITEMS // 2)
    saved_values = format_option_values(builder.options.get_explicit_values())
    indices = [each.stimulus_index for each in item.stimuli]
    return render_template(
        "replacements.html",
        job=builder.reader.job,
        is_fragment=request.method == "POST",
        listing=listing,
        item=item,
        menu_items=listing.items[menu_start : menu_start + _MAX_MENU_ITEMS],
        words_by_stimulus=read_scored_words(parts[ensemble], indices),
        stimulus=stimulus,
        reference=reference,
        kind=kind,
        ensembles=list(parts),
        values=values | {"stimulus": str(indices[0])},
        fields=OptionsForm(SuggestionOptions, saved_values | values).build_fields(),
        review_note=REVIEW_NOTE,
        max_word_characters=MAX_WORD_CHARACTERS,
        render_message=MessageRenderer(SuggestionOptions, job_id),
        **context,
    )


@pages.post("/jobs/<job_id>/revise/changes")
def show_changes(job_id: str) -> str:
    return render_template("changes.html", revision=_revise_file(job_id))


@pages.post("/jobs/<job_id>/revise/file")
def download_revised_file(job_id: str) -> Response:
    upload = _revise_file(job_id).upload
    return make_download_response(upload.content, "application/octet-stream", upload.name)


@pages.post("/jobs/<job_id>/revise/jobs")
def create_revised_job(job_id: str) -> ResponseReturnValue:
    new_job_id = submit_revision(job_id, _revise_file(job_id))
    return "", 201, {"Location": url_for(".show_revised_job", job_id=new_job_id, old_id=job_id)}


@pages.get("/jobs/<job_id>/revised-from/<old_id>")
def show_revised_job(job_id: str, old_id: str) -> ResponseReturnValue:
    """Show the job's progress, and then its comparison."""
    if get_job(get_backend(), job_id, get_user_id()).status != "done":
        return show_job(job_id)
    return redirect(url_for(".show_comparison", job_id=job_id, old=old_id))


def _revise_file(job_id: str) -> Revision:
    try:
        words = _WORDS.validate_json(request.form.get("words", ""))
    except ValidationError as error:
        abort(422, f"The changes are not valid. {error.errors()[0]['msg']}.")
    return revise_job_file(open_report(job_id, Analysis()), words)


def _find_item_index(listing: ItemListing, stimulus_index: int) -> int:
    """The default is the first item with a flag, or else the first item."""
    for index, item in enumerate(listing.items):
        if any(stimulus.stimulus_index == stimulus_index for stimulus in item.stimuli):
            return index
    return next((index for index, item in enumerate(listing.items) if item.flags), 0)


def _select_versions(
    item: ListedItem, values: dict[str, str]
) -> tuple[ListedStimulus, ListedStimulus]:
    """Return the version to revise (by default, the second) and the one to match (the first)."""
    versions = {stimulus.condition: stimulus for stimulus in sorted(item.stimuli)}
    first, *others = versions.values()
    stimulus = versions.get(values.get("condition", ""), others[0] if others else first)
    default_reference = others[0] if others and stimulus == first else first
    return stimulus, versions.get(values.get("match", ""), default_reference)


def _request_suggestions(
    job_id: str, values: dict[str, str], stimulus: ListedStimulus
) -> dict[str, Any]:
    if not values["items"]:
        return {"error": StimlabError("This row is in no item, so it has no suggestions.")}
    try:
        suggestions = suggest_job_targets(job_id, SuggestionOptions.from_values(values))
    except UnavailableError:  # the page offers to try again
        raise
    except StimlabError as error:
        return {"error": error}
    results = (each for each in suggestions.items if each.stimulus == stimulus.stimulus_index)
    suggested = next(results, None)
    if suggested and suggested.reason:
        return {"error": StimlabError(suggested.reason, *suggested.remedies)}
    return {"suggestions": suggestions, "suggested": suggested}
