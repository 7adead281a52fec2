"""The Stimuli tab: each item's words, effect and flags."""

import math

from stimlab.errors import StimlabError, UnavailableError
from stimlab.service.options import Analysis, Selection
from stimlab.service.report.schemas import FLAG_HEADINGS
from stimlab.service.web.context import open_report, open_results
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.ensemble_choices import list_surprisal_parts
from stimlab.service.web.pages.forms import get_submitted_values
from stimlab.service.web.pages.item_listing import ANY_FLAG, ItemListing, ListingQuery
from stimlab.service.web.pages.renderer import render_template
from stimlab.service.web.pages.stimulus_display import read_scored_words

_ITEMS_PER_PAGE = 40


@pages.get("/jobs/<job_id>/stimuli")
def show_stimuli(job_id: str) -> str:
    query = ListingQuery.from_values(get_submitted_values(ListingQuery))
    builder = None
    try:
        builder = open_report(job_id, Analysis())
        reader = builder.reader
    except UnavailableError:
        raise
    except StimlabError:  # the Report tab shows the error, with its remedies
        reader = open_results(job_id, Selection())
    parts = list_surprisal_parts(reader)
    if not parts:
        raise StimlabError("The selected models give no surprisal, so the words have no values.")
    ensemble = query.ensemble if query.ensemble in parts else next(iter(parts))
    if builder:
        listing = ItemListing.from_design(builder, ensemble, query.comparison)
    else:
        listing = ItemListing.from_reader(reader)
    items = listing.select_items(query)
    page_count = max(1, math.ceil(len(items) / _ITEMS_PER_PAGE))
    page_number = min(max(1, query.page), page_count)
    page_items = items[(page_number - 1) * _ITEMS_PER_PAGE : page_number * _ITEMS_PER_PAGE]
    indices = [stimulus.stimulus_index for item in page_items for stimulus in item.stimuli]
    return render_template(
        "stimuli.html",
        job=reader.job,
        query=query,
        listing=listing,
        has_design=builder is not None,
        ensembles=list(parts),
        any_flag=ANY_FLAG,
        flag_headings=FLAG_HEADINGS,
        match_count=len(items),
        items=page_items,
        words_by_stimulus=read_scored_words(parts[ensemble], indices),
        page_number=page_number,
        page_count=page_count,
    )
