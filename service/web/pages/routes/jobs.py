"""The list of jobs, and a job's progress."""

from flask import request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.utils import redirect

from stimlab.service.db.schema import UNFINISHED_STATUSES
from stimlab.service.jobs import status
from stimlab.service.options import Selection
from stimlab.service.web.context import get_backend, get_user_id, open_results
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.ensemble_choices import has_report
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.renderer import render_template

_JOBS_PER_PAGE = 50


@pages.get("/jobs")
def list_jobs() -> str:
    cursor = request.args.get("after", "")
    job_list = status.list_jobs(get_backend(), get_user_id(), _JOBS_PER_PAGE, cursor)
    return render_template("jobs.html", job_list=job_list, cursor=cursor)


@pages.get("/jobs/<job_id>")
def show_job(job_id: str) -> ResponseReturnValue:
    """Show an unfinished job's progress, or redirect to the most useful tab of a finished one."""
    job = status.get_job(get_backend(), job_id, get_user_id())
    if job.status != "done":
        return _render_progress(job)
    reader = open_results(job_id, Selection())
    if not has_report(reader):
        endpoint = ".show_downloads"
    elif len(reader.metadata.columns.names) == 1:  # sentences alone have no conditions to compare
        endpoint = ".show_stimuli"
    else:
        endpoint = ".show_report"
    return redirect(url_for(endpoint, job_id=job_id))


@pages.get("/jobs/<job_id>/progress")
def show_progress(job_id: str) -> ResponseReturnValue:
    """The status 204 tells scripts/polling.js that the job has ended."""
    job = status.get_job(get_backend(), job_id, get_user_id())
    return _render_progress(job) if job.status in UNFINISHED_STATUSES else ("", 204)


def _render_progress(job: status.Job) -> str:
    return render_template("progress.html", job=job, render_message=MessageRenderer(job_id=job.id))
