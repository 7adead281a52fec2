"""stimlab.score and stimlab.Client."""

import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pandas as pd
import pytest

import stimlab
from stimlab.service import accounts
from tests.servers import find_free_port

FRAME = pd.DataFrame(
    {
        "item": ["007", "007", None, "8", "8"],
        "condition": ["=a", "b", None, "=a", "b"],
        "list": [1, 2, None, 1, 2],
        "sentence": ["The *man*, is old.", 'The *king* said "no".', None, "A *game*", "A *song*"],
    }
)
pytestmark = [
    pytest.mark.filterwarnings("ignore::stimlab.StimlabWarning"),
    pytest.mark.usefixtures("use_tiny_ensemble"),
]


@pytest.fixture
def client(live_server):
    with stimlab.Client(live_server.url + "/") as client:
        yield client


def test_importing_stimlab_loads_no_library():
    script = "import sys, stimlab; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "httpx"} & set(modules)


@pytest.mark.parametrize("name", ["check", "report", "score", "vectors", "Client", "Job"])
def test_public_annotations_can_be_evaluated(name):
    """Editors and R's reticulate evaluate them, so no name may be imported for typing only."""
    member = getattr(stimlab, name)
    functions = [member]
    if inspect.isclass(member):
        functions = [getattr(member, attribute) for attribute in vars(member)]
    for function in filter(inspect.isroutine, functions):
        assert inspect.signature(function).parameters
        assert "return" in typing.get_type_hints(function)


def test_the_stimuli_type_alias_can_be_evaluated():
    alias = typing.get_type_hints(stimlab.score)["stimuli"]
    assert pd.DataFrame in typing.get_args(alias.__value__)


def test_a_dataframe_keeps_its_rows_and_its_text():
    with pytest.warns(stimlab.StimlabWarning, match="Row 3: the text is empty"):
        table = stimlab.score(FRAME, average=True)
    assert table.row.tolist() == [1, 2, 3, 4, 5]
    assert list(table)[1:6] == [*FRAME, "n_models"]
    assert table.iloc[0, 1:4].tolist() == ["007", "=a", "1"]
    assert table.entropy.isna().tolist() == [False, False, True, False, False]
    assert table.attrs["provenance"]["ensemble"] == "tiny"


def test_a_path_a_list_and_a_server_give_the_same_numbers(live_server, client):
    sentences = ["Well, the man ran.", "Text"]
    options = {"level": "word", "model": ["model-1"]}
    Path("in.txt").write_text("\n".join(["sentence", *sentences]))
    live_server.start_worker()
    expected = stimlab.score("in.txt", **options)
    assert expected.word.tolist() == ["Well,", "the", "man", "ran.", "Text"]
    pd.testing.assert_frame_equal(stimlab.score(sentences, **options), expected)
    pd.testing.assert_frame_equal(client.score(pd.Series(sentences), **options), expected)
    assert client.check(FRAME) == stimlab.check(FRAME)
    assert client.submit(FRAME).report()["contrasts"] == stimlab.report(FRAME)["contrasts"] != []


def test_a_job_is_awaited_saved_listed_and_deleted(live_server, client):
    job = client.submit(FRAME.set_index("item"), spillover=1)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.05)
    live_server.start_worker()
    assert job.wait().status == "done"
    job.save("out.csv", level="region")
    job.save_plot("items", "items.png", measure="entropy")
    assert "spillover1" in Path("out.csv").read_text()
    assert Path("items.png").read_bytes()[1:4] == b"PNG"
    assert [listed_job.id for listed_job in client.jobs()] == [client.job(job.id).id]
    job.delete()
    with pytest.raises(stimlab.NotFoundError):
        job.save("deleted.csv")
    assert not list(Path().glob("*deleted*"))


def test_errors_are_raised_with_their_specific_classes(live_server, client, monkeypatch):
    job = client.submit(FRAME)
    job.cancel()
    with pytest.raises(stimlab.JobFailedError, match="cancelled"):
        job.results()
    for score in stimlab.score, client.score:
        with pytest.raises(stimlab.StimlabError, match='Did you mean "level"'):
            score(FRAME, levl="word")
        with pytest.raises(stimlab.TooLargeError):
            score(["the " * 20_001])
    with (
        stimlab.Client(f"http://127.0.0.1:{find_free_port()}") as unreachable_client,
        pytest.raises(stimlab.UnavailableError),
    ):
        unreachable_client.jobs()
    monkeypatch.setenv("STIMLAB_TOKEN", accounts.add_user(live_server.backend.database, "ana"))
    with pytest.raises(stimlab.UnauthorisedError):
        client.jobs()
    with stimlab.Client(live_server.url) as authenticated_client:
        assert authenticated_client.jobs() == []
