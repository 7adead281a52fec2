"""Lists, selection and comparison give the same result through every interface."""

import io
import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sql

from stimlab import Client
from stimlab.errors import NotFoundError, StimlabError
from stimlab.service.db.schema import uploads
from tests.service.revision.materials import (
    encode_rows,
    make_fillers,
    make_items,
    make_pool_rows,
    parse_csv,
)

pytestmark = pytest.mark.usefixtures("use_tiny_ensemble")


def read_directory(path):
    return {file.name: file.read_bytes() for file in Path(path).iterdir()}


def test_lists_need_no_worker_and_agree_across_interfaces(run_cli, live_server):
    Path("items.csv").write_text(make_items(6, "ab"))
    Path("fillers.csv").write_text(make_fillers(5))
    arguments = ["lists", "items.csv", "--format", "psychopy", "--fillers", "fillers.csv"]
    output = run_cli(*arguments, "--min-gap", 1, "-o", "local")
    run_cli(*arguments, "--min-gap", 1, "-o", "remote", "--server", live_server.url)
    with Client(live_server.url) as client:
        job = client.submit("items.csv")
        summary = job.save_lists("python", "fillers.csv", format="psychopy", min_gap=1)
        assert job.refresh().status == "queued"

    assert "Each of the 2 lists has 6 items and 5 fillers" in output.err
    assert summary["condition_counts"] == [{"a": 3, "b": 3}] * 2
    assert read_directory("local").keys() == {"list_1.csv", "list_2.csv", "summary.json"}
    assert read_directory("local") == read_directory("remote") == read_directory("python")


def test_lists_replace_only_earlier_lists(run_cli):
    Path("three.csv").write_text(make_items(6, "abc"))
    Path("lists.csv").write_text(make_items(6, "ab"))
    for seed in (1, 2):
        run_cli("lists", "three.csv", "--format", "psychopy", "--seed", seed, "-o", "out")
    expected = read_directory("out")
    output = run_cli("lists", "lists.csv", "--format", "psychopy", "-o", "out", status=1)
    assert "list_3.csv" in output.err
    assert read_directory("out") == expected
    for name in ("lists.csv", "three.csv"):
        run_cli("lists", name, "--format", "pcibex", "-o", ".", status=1)
    assert len(parse_csv(Path("lists.csv").read_bytes())) == 12


def test_fillers_may_be_a_sheet_of_the_stimulus_file(run_cli):
    with pd.ExcelWriter("study.xlsx", engine="xlsxwriter") as writer:
        for name, content in [("items", make_items(2, "ab")), ("fillers", make_fillers(3))]:
            pd.read_csv(io.StringIO(content)).to_excel(writer, sheet_name=name, index=False)
    sheets = ["--sheet", "items", "--filler-sheet", "fillers"]
    run_cli("lists", "study.xlsx", *sheets, "--format", "jspsych", "-o", "out")
    assert len(json.loads(Path("out/list_2.json").read_text())) == 5


def test_lists_follow_the_saved_design(shared_api):
    rows = [[item, kind, f"Text {item} {kind}."] for item in "12" for kind in "xy"]
    job_id = shared_api.submit(encode_rows([["story", "kind", "sentence"], *rows]))
    path = f"/jobs/{job_id}/lists.zip?format=pcibex"
    assert shared_api.request("GET", path).status_code == 422
    shared_api.request("PUT", f"/jobs/{job_id}/design", json={"item": "story", "factors": "kind"})
    archive = zipfile.ZipFile(io.BytesIO(shared_api.request("GET", path).data))
    assert [row["group"] for row in parse_csv(archive.read("lists.csv"))] == list("1122")
    response = shared_api.request("POST", path, data={"fillers": "fillers.csv"})
    assert "send the file itself" in response.json["detail"]


def test_job_without_its_file_gets_a_message(live_server):
    with Client(live_server.url) as client:
        job = client.submit(pd.read_csv(io.StringIO(make_items(2, "ab"))))
        with pytest.raises(StimlabError, match="format='pcibex'"):
            job.save_lists("out")
        with live_server.backend.database.write() as connection:
            connection.execute(sql.delete(uploads))
        with pytest.raises(NotFoundError, match="Submit it again"):
            job.save_lists("out", format="pcibex")


@pytest.mark.filterwarnings("ignore::stimlab.errors.StimlabWarning")
def test_selection_and_comparison_agree_across_interfaces(run_cli, live_server):
    Path("pool.csv").write_text(encode_rows(make_pool_rows(8, "ab")))
    arguments = ["select", "pool.csv", "--count", 4, "--exclude", "none", "--time-limit", 60]
    local = run_cli(*arguments)
    server = ["--server", live_server.start_worker()]
    run_cli(*arguments, *server, "-o", "best.csv")
    with Client(live_server.url) as client:
        (pool_job,) = client.jobs()
        frame = pool_job.select_items(4, exclude="none", time_limit=60)
        comparison = client.submit("best.csv").compare_with(pool_job)

    assert "This is the optimum" in local.err
    assert frame.attrs["optimal"]
    assert parse_csv(local.out.encode()) == frame.to_dict("records")
    assert parse_csv(Path("best.csv").read_bytes()) == frame.to_dict("records")
    assert comparison["summary"][0] == "Stimuli: 8 removed."
    assert (
        json.loads(run_cli("compare", pool_job.id, "best.csv", *server, "--json").out) == comparison
    )
    assert run_cli("compare", pool_job.id, "best.csv", *server).out.startswith(
        "Stimuli: 8 removed."
    )
