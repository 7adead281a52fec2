"""Suggestions as a table. This needs no job."""

from stimlab.service.notices import Notice
from stimlab.service.revision.csv_writer import encode_spreadsheet_csv
from stimlab.service.revision.suggestion_schemas import Suggestion, Suggestions

REVIEW_NOTE = (
    "These words are suggestions for you to review. A language model ranks them, and some will be "
    "ungrammatical or unsuitable."
)
SUGGESTION_COLUMNS = ["item", "condition", "target", *Suggestion.model_fields]


def list_suggestion_rows(suggestions: Suggestions) -> list[list[object]]:
    """Return a row of SUGGESTION_COLUMNS for each suggestion."""
    return [
        [item.item, suggestions.condition, item.target, *suggestion.model_dump().values()]
        for item in suggestions.items
        for suggestion in item.suggestions
    ]


def write_suggestions_csv(suggestions: Suggestions, verbatim: bool) -> bytes:
    rows = list_suggestion_rows(suggestions)
    return encode_spreadsheet_csv([SUGGESTION_COLUMNS, *rows], verbatim)


def list_suggestion_notices(suggestions: Suggestions) -> list[Notice]:
    """Return the warnings, and the reason of each item that has no row in the table."""
    return suggestions.warnings + [
        Notice(
            code="no_suggestion",
            message=f"Item {item.item} has no suggestion. {item.reason}",
            rows=[item.row],
            remedies=item.remedies,
        )
        for item in suggestions.items
        if item.reason
    ]
