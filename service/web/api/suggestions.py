"""The routes that suggest replacement targets."""

from flask import Response

from stimlab.errors import ConflictError
from stimlab.service.jobs.status import get_job
from stimlab.service.options.suggestions import SuggestionOptions
from stimlab.service.revision.suggestion_output import write_suggestions_csv
from stimlab.service.revision.suggestion_schemas import Suggestions
from stimlab.service.web.api.parameters import JobPath
from stimlab.service.web.api.views import api, describe_file_response
from stimlab.service.web.context import get_backend, get_user_id
from stimlab.service.web.responses import make_download_response, make_json_response, name_download
from stimlab.service.web.suggestions import suggest_job_targets


@api.get("/jobs/<job_id>/suggestions", responses={200: Suggestions, 202: Suggestions})
def show_suggestions(path: JobPath, query: SuggestionOptions) -> Response:
    """Matched replacement targets. After a 202, wait for the response's `job`, and ask again."""
    suggestions = suggest_job_targets(path.job_id, query)
    return make_json_response(suggestions, 200 if suggestions.status == "done" else 202)


@api.get("/jobs/<job_id>/suggestions.csv", responses={200: describe_file_response("text/csv")})
def download_suggestions(path: JobPath, query: SuggestionOptions) -> Response:
    """A row for each suggestion. The status is 409 until the candidates are scored."""
    suggestions = suggest_job_targets(path.job_id, query)
    if suggestions.job and suggestions.status != "done":
        raise ConflictError(
            "The candidates are being scored. Ask for "
            f"/api/v1/jobs/{suggestions.job.id}?wait=60, then try again."
        )
    content = write_suggestions_csv(suggestions, query.verbatim)
    file_name = get_job(get_backend(), path.job_id, get_user_id()).file_name
    return make_download_response(content, "text/csv", name_download(file_name, "suggestions.csv"))
