"""The Select, Compare and Lists tabs, in a browser."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from stimlab import Client
from tests.service.revision.materials import encode_rows, make_fillers, make_pool_rows, parse_csv


@pytest.fixture
def submit_rows(live_server, tmp_path):
    with Client(live_server.start_worker()) as client:

        def submit_rows(rows):
            (tmp_path / "pool.csv").write_text(encode_rows(rows))
            return client.submit(tmp_path / "pool.csv").wait()

        yield submit_rows


def open_tab(page, name):
    """Wait for the tab's scripts, without which a field does nothing."""
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.path()


def test_revising_tabs(page, submit_rows):
    rows = make_pool_rows(6, ["a", "<i>b"])
    submit_rows(rows)
    rows[1][2] = "He saw the *boy* there."
    job = submit_rows(rows)
    job.save_design(length_tolerance=0.5)
    page.goto(f"/jobs/{job.id}/downloads")
    result = page.locator("#result")

    open_tab(page, "Compare")
    expect(result).to_contain_text("Stimuli: 1 changed.")
    expect(result).to_contain_text("a − <i>b")

    open_tab(page, "Select")
    expect(page.get_by_label("Length tolerance")).to_have_value("0.5")
    page.get_by_label("Items to select").fill("6")
    result.get_by_role("button", name="Leave out items flagged as: none").click()
    expect(result).to_contain_text("Selected 6 of 6 items.")
    page.get_by_label("Items to select").fill("2")
    expect(result).to_contain_text("Selected 2 of 6 items.")
    assert len(parse_csv(download_file(page, "Download the selection").read_bytes())) == 4

    open_tab(page, "Lists")
    page.get_by_label("Experiment software").select_option(label="jsPsych")
    fillers = {"name": "fillers.csv", "mimeType": "text/csv", "buffer": make_fillers(3).encode()}
    page.get_by_label("Fillers", exact=True).set_input_files(fillers)
    expect(result).to_contain_text("6 items and 3 fillers")
    with zipfile.ZipFile(download_file(page, "Download the lists")) as archive:
        assert len(json.loads(archive.read("list_2.json"))) == 9
    page.get_by_role("button", name="Remove it").click()
    expect(result).to_contain_text("6 items and 0 fillers")
