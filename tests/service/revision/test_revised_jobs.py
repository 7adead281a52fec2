"""Replacing targets over HTTP and from Python."""

from pathlib import Path

import pandas as pd
import pytest

from stimlab import Client

FILE = "frame;a;b\r\nHe saw the;dog.;cat.\r\nShe saw the;boy.;girl.\r\n"
TEXT = "frame+a,frame+b"


def post_revision(api, job_id, *replacements):
    api.job(job_id)
    return api.request("POST", f"/jobs/{job_id}/revisions", json={"replacements": replacements})


@pytest.mark.usefixtures("use_tiny_ensemble")
def test_the_new_job_has_the_revised_file_and_the_old_options_and_design(live_server):
    Path("items.csv").write_bytes(FILE.encode())
    with Client(live_server.start_worker()) as client:
        job = client.submit("items.csv", text=TEXT)
        job.save_design(length_tolerance=2)
        picks = pd.DataFrame([{"item": 2, "condition": "b", "word": "man", "rank": 1}])
        revised = job.replace_targets(picks)
        revised.save_file("revised.csv")
        assert Path("revised.csv").read_bytes() == FILE.replace("girl", "man").encode()
        assert revised.get_design() == {"length_tolerance": 2}
        changes = revised.compare_with(job)["stimuli"]
        assert [change["new"]["text"] for change in changes] == ["She saw the man."]


def test_repeats_of_a_stimulus_change_together(shared_api):
    content = "item,condition,sentence\n1,a,A *dog* ran.\n1,b,A *cat* ran.\n1,a,A *dog* ran.\n"
    job_id = shared_api.submit(content)
    response = post_revision(shared_api, job_id, {"item": 1, "condition": "a", "word": "boy"})
    assert response.status_code == 202
    revised_file = shared_api.request("GET", f"/jobs/{response.json['id']}/file")
    assert revised_file.text == content.replace("dog", "boy")


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([{"item": "9", "word": "x"}], 'no item "9"'),
        ([{"item": "1", "word": "x"}], "has 2 stimuli"),
        ([{"item": "1", "condition": "c", "word": "x"}], "has 0 stimuli"),
        ([{"item": "1", "condition": "a", "word": word} for word in "xy"], "two replacements"),
        ([{"item": "1", "condition": "a"}], "replacements.0.word is not valid"),
        ([{"item": "1", "condition": "a", "word": "=x"}], "as a formula"),
        ([], "at least 1 item"),
    ],
)
def test_invalid_replacements_are_refused(shared_api, replacements, expected):
    response = post_revision(shared_api, shared_api.submit(FILE, text=TEXT), *replacements)
    assert response.status_code == 422
    assert expected in response.json["detail"]
