"""The route that replaces some of a job's targets, and scores the revised file."""

from flask import Response, url_for

from stimlab.service.jobs.status import Job, get_job
from stimlab.service.options import Analysis
from stimlab.service.revision.replacement_request import ReplacementRequest
from stimlab.service.web.api.parameters import JobPath
from stimlab.service.web.api.views import api
from stimlab.service.web.context import get_backend, get_user_id, open_report
from stimlab.service.web.replacement import revise_job_file, submit_revision
from stimlab.service.web.responses import make_json_response


@api.post("/jobs/<job_id>/revisions", responses={202: Job})
def create_revision(path: JobPath, query: Analysis, body: ReplacementRequest) -> Response:
    """Replace targets, and score the revised file as a new job with the same options and design."""
    builder = open_report(path.job_id, query)
    revision = revise_job_file(builder, body.resolve_words(builder.design))
    job = get_job(get_backend(), submit_revision(path.job_id, revision), get_user_id())
    return make_json_response(job, 202, {"Location": url_for(".show_job", job_id=job.id)})
