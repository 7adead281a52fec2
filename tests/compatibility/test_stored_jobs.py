"""A revision 1 database opens, its unfinished jobs finish, and its downloads are unchanged."""

import base64
import csv
import io
import json
import re
from codecs import BOM_UTF8
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql
from python_calamine import CalamineWorkbook

import stimlab
from tests.compatibility.application import connect_to_database, create_database, start_server
from tests.compatibility.snapshots import (
    DATA_DIRECTORY,
    SCENARIOS,
    assert_matches_snapshot,
    remove_text_fields,
)

USER_TOKEN = "stimlab_compatibility-fixture"
PROSE_FIELDS = {"summary", "methods", "message"}
TOLERANCE = {"abs_tol": 1e-4, "rel_tol": 2e-6}  # rel_tol applies to values above 50
# Test statistics divide by small variances, which amplifies float32 differences between CPUs.
RESCORED_STATISTIC_TOLERANCE = {"abs_tol": 1e-3, "rel_tol": 1e-2}
STATISTIC_PATH = re.compile(r"/report/.*/(f|f1|f2|df|p|p1|p2|p_holm)/\d+")
FLOAT_COLUMN = re.compile("surprisal|entropy|similarity|probability|frequency")
TABLE_OPTIONS = {
    "stimulus": {},
    "stimulus_average": {"average": True},
    "region": {"level": "region", "covariates": True},
    "region_average": {"level": "region", "average": True, "unknown": "score"},
    "word": {"level": "word"},
    "word_average": {"level": "word", "average": True, "lags": 1},
    "token_average": {"level": "token", "average": True},
}
COMPLETABLE_JOBS = [
    (name, status)
    for name, scenario in SCENARIOS.items()
    for status in scenario["job_ids"]
    if status in ("done", "queued", "running")
]


def load_database(database_url, dialect):
    """Create the revision 1 schema from literal DDL, and insert the stored rows."""
    directory = DATA_DIRECTORY / "database"
    schema = (directory / f"schema.{dialect}.sql").read_text(encoding="utf-8")
    with connect_to_database(database_url) as connection:
        for statement in schema.split(";")[:-1]:
            connection.exec_driver_sql(statement)
        for line in (directory / "rows.jsonl").read_text(encoding="utf-8").splitlines():
            record = json.loads(line)
            row = {
                column: base64.b64decode(value["base64"]) if isinstance(value, dict) else value
                for column, value in record["row"].items()
            }
            columns = ", ".join(f'"{column}"' for column in row)
            placeholders = ", ".join(f":{column}" for column in row)
            insert = f"INSERT INTO {record['table']} ({columns}) VALUES ({placeholders})"
            connection.execute(sql.text(insert), row)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def deployment(request, tmp_path_factory):
    """A server on the stored database, and its jobs' states before the worker started."""
    dialect = request.param
    home_directory = tmp_path_factory.mktemp(dialect)
    database_url = create_database(dialect, home_directory, request)
    load_database(database_url, dialect)
    with (
        pytest.MonkeyPatch.context() as patch,
        start_server(home_directory, database_url) as server,
    ):
        patch.setenv("STIMLAB_TOKEN", USER_TOKEN)
        with stimlab.Client(server.url) as client:
            initial_states = [job.state for job in client.jobs()]
            server.start_worker()
            yield SimpleNamespace(dialect=dialect, client=client, initial_states=initial_states)


def get_stored_job(deployment, name, status):
    return deployment.client.job(SCENARIOS[name]["job_ids"][status])


def test_stored_job_states_match_snapshot(deployment):
    assert_matches_snapshot(
        "stored_job_states",
        remove_text_fields(deployment.initial_states, PROSE_FIELDS),
        updatable=deployment.dialect == "sqlite",
        allow_added_fields=True,
    )


def test_stored_user_requires_token(deployment):
    with (
        stimlab.Client(deployment.client.url, token="stimlab_unknown") as client,
        pytest.raises(stimlab.UnauthorisedError),
    ):
        client.jobs()


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_unsuccessful_job_is_not_restarted(deployment, status):
    job = get_stored_job(deployment, "baselines", status)
    assert job.status == status
    with pytest.raises(stimlab.JobFailedError):
        job.results()


def download_table(job, resource, **options):
    """Return the CSV's rows. Measures are parsed as floats, and other cells remain text."""
    content = b"".join(job.stream(resource, **options))
    header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig")))
    if header[-1] == "is_target":  # the snapshots are those of a version without it
        header, *rows = (row[:-1] for row in [header, *rows])
    float_indices = [index for index, column in enumerate(header) if FLOAT_COLUMN.search(column)]
    for row, index in product(rows, float_indices):
        if row[index]:
            row[index] = float(row[index])
    return {"byte_order_mark": content.startswith(BOM_UTF8), "header": header, "rows": rows}


def transpose_records(value):
    """Convert a list of dicts to a dict of lists, which halves the size of a report."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return value
    return {key: [record[key] for record in value] for key in value[0]}


def serialize_array(array):
    if array.dtype.kind != "f":
        return array.tolist()
    return np.where(np.isnan(array), None, array.astype(float)).tolist()


def round_floats(value):
    """Shorten the snapshots, to a tenth of the absolute tolerance."""
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 5))


def download_outputs(job, scenario):
    outputs = {
        name: download_table(job, "results.csv", **options)
        for name, options in TABLE_OPTIONS.items()
    }
    if scenario["job_options"].get("top_k"):
        outputs["continuations"] = download_table(job, "continuations.csv")
    if scenario["job_options"].get("vectors"):
        outputs["vectors"] = {key: serialize_array(array) for key, array in job.vectors().items()}
    report = remove_text_fields(job.report(**scenario["report_options"]), PROSE_FIELDS)
    outputs["report"] = {key: transpose_records(value) for key, value in report.items()}
    return round_floats(outputs)


@pytest.mark.parametrize(("name", "status"), COMPLETABLE_JOBS)
def test_stored_job_outputs_match_snapshot(deployment, name, status):
    """A job that is finished by the current code gives the outputs of the stored, finished one."""

    def get_tolerance(path):
        if status != "done" and STATISTIC_PATH.fullmatch(path):
            return RESCORED_STATISTIC_TOLERANCE
        return TOLERANCE

    def is_ignored(path):
        """These have changed on purpose since the snapshots' version: see CHANGELOG.md."""
        is_rescored = status != "done" and path.startswith(
            ("/continuations/rows", "/report/provenance/version")
        )
        return is_rescored or path.startswith(("/report/flags", "/report/contrasts/p_holm"))

    job = get_stored_job(deployment, name, status).wait(timeout=120, progress=False)
    assert_matches_snapshot(
        f"stored_job_outputs/{name}",
        download_outputs(job, SCENARIOS[name]),
        updatable=status == "done" and deployment.dialect == "sqlite",
        is_ignored=is_ignored,
        get_tolerance=get_tolerance,
        allow_added_fields=True,
    )


@pytest.mark.parametrize("file_format", ["parquet", "xlsx"])
def test_binary_table_formats_match_csv(deployment, file_format):
    job = get_stored_job(deployment, "all_layers", "done")
    csv_content = b"".join(job.stream("results.csv", level="word"))
    expected = pd.read_csv(io.BytesIO(csv_content))
    content = io.BytesIO(b"".join(job.stream(f"results.{file_format}", level="word")))
    if file_format == "parquet":
        actual = pd.read_parquet(content)
    else:
        workbook = CalamineWorkbook.from_filelike(content)
        header, *rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
        actual = pd.DataFrame(rows, columns=header)
    actual = pd.read_csv(io.StringIO(actual.to_csv(index=False)))  # infers the same dtypes
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)


def test_stored_job_renders_html_report(deployment):
    job = get_stored_job(deployment, "suite", "done")
    assert b"suite.json" in b"".join(job.stream("report.html"))
