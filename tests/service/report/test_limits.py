"""The limits on a report's size, and the validation of its options before scoring."""

import io

import pytest

from stimlab.errors import StimlabError
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.options import Analysis, JobOptions
from stimlab.service.report.plan import validate_analysis
from stimlab.service.stimuli.preparation import prepare_job_input
from tests.service.report.stimuli import make_factorial_table


@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [
        ("_MAX_CONTRAST_COUNT", 100, {"regions": "target"}),
        ("_MAX_COMPARED_VALUE_COUNT", 5000, {"regions": "target"}),
        ("_MAX_VALUE_COUNT", 300, {"model": "model-0"}),
    ],
)
def test_report_over_limit_is_refused_with_remedy_that_works(
    factorial_job, monkeypatch, limit, value, expected
):
    monkeypatch.setattr(f"stimlab.service.report.cost.{limit}", value)
    response = factorial_job.request("report")
    assert response.status_code == 413
    assert response.json["remedies"] == [{"options": expected}]
    assert factorial_job.request("report", **expected).status_code == 200


def test_selected_regions_keep_focus_and_predictions(factorial_job):
    predict = "(before;%big red%) = (before;%big blue%)"
    expected = factorial_job.get_report(predict=predict)
    report = factorial_job.get_report(regions="after", predict=predict)
    assert {row["region"] for row in report["means"]} == {"target", "after"}
    assert report["accuracy"] == 1
    assert report["summary"][0] == expected["summary"][0]


@pytest.mark.parametrize(
    "options",
    [
        {"factors": "sise"},
        {"factors": "size"},
        {"item": "itme"},
        {"correlate": "ratnig"},
        {"correlate": "color"},
        {"correlate": "entropy@verb"},
        {"predict": "(target;%big%) > 0"},
        {"predict": "(verb;%big red%) > 0"},
        {"regions": "verb"},
        {"model": "model-9"},
        {"correlate": "rating,entropy@after", "predict": "(3;%big red%) > (*;%big blue%)"},
    ],
    ids=str,
)
def test_validation_before_scoring_gives_error_of_report(factorial_job, options):
    upload = io.BytesIO(make_factorial_table().to_csv(index=False).encode())
    settings = factorial_job.api.backend.settings
    job_input = prepare_job_input("stimuli.csv", upload, JobOptions(), settings)
    message = None
    try:
        validate_analysis(job_input, JobMetadata.from_job_input(job_input), Analysis(**options))
    except StimlabError as error:
        message = error.message
    assert message == factorial_job.get_report(**options).get("detail")
    assert (message is None) == (len(options) == 2)
