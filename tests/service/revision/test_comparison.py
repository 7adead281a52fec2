import pytest
from pytest import approx

from tests.service.revision.materials import encode_rows

HEADER = ["item", "condition", "sentence"]
TARGETS = {
    "1": ("man", "hippopotamus"),
    "2": ("dog", "cat"),
    "3": ("sea", "encyclopedia"),
    "4": ("key", "refrigerator"),
    "5": ("boy", "girl"),
}


def make_rows(targets):
    return [
        [item, condition, f"He saw {item} times the *{word}* there."]
        for item, words in targets.items()
        for condition, word in zip("ab", words, strict=True)
    ]


@pytest.fixture(scope="module")
def submit_rows(shared_api):
    def submit_rows(rows, header=HEADER, **options):
        job_id = shared_api.submit(encode_rows([header, *rows]), **options)
        assert shared_api.job(job_id)["status"] == "done"
        return job_id

    return submit_rows


@pytest.fixture(scope="module")
def old_id(submit_rows):
    return submit_rows(make_rows(TARGETS))


@pytest.fixture
def get_json(shared_api):
    def get_json(job_id, resource, **query):
        return shared_api.request("GET", f"/jobs/{job_id}/{resource}", query_string=query).json

    return get_json


def list_changes(comparison):
    return [(entry["change"], entry["item"], entry["condition"]) for entry in comparison["stimuli"]]


def test_comparison_agrees_with_both_reports(submit_rows, old_id, get_json, shared_api):
    targets = TARGETS | {"1": ("man", "boy"), "2": ("dog", "caterpillars"), "6": ("car", "bed")}
    del targets["3"]
    new_id = submit_rows(make_rows(targets))
    comparison = get_json(new_id, "comparison", old=old_id, frequency_tolerance=10)

    assert list_changes(comparison) == [
        ("changed", "1", "b"),
        ("changed", "2", "b"),
        ("added", "6", "a"),
        ("added", "6", "b"),
        ("removed", "3", "a"),
        ("removed", "3", "b"),
    ]
    table = shared_api.table(new_id, level="region", average=True)
    expected = table.query("row == 2 and region == 'target'").bare_surprisal.item()
    assert comparison["stimuli"][0]["new"]["value"] == approx(expected)
    assert {
        group: [
            flag["item"] for flag in comparison[f"{group}_flags"] if flag["code"] == "unmatched"
        ]
        for group in ("resolved", "removed", "new", "remaining")
    } == {"resolved": ["1"], "removed": ["3"], "new": ["2"], "remaining": ["4"]}
    for version, job_id in [("old", old_id), ("new", new_id)]:
        report = get_json(job_id, "report", frequency_tolerance=10)
        effects = {
            effect["measure"]: effect
            for effect in report["contrasts"] + report["matching"]
            if effect["region"] == "target"
        }
        assert len(comparison["contrasts"]) == 3
        for contrast in comparison["contrasts"]:
            effect = effects[contrast["measure"]]
            assert contrast[version] == {name: effect.get(name) for name in contrast[version]}
    assert comparison["warnings"] == []


def test_reordered_rows_change_nothing(submit_rows, old_id, get_json):
    comparison = get_json(submit_rows(make_rows(TARGETS)[::-1]), "comparison", old=old_id)
    assert comparison["stimuli"] == comparison["new_flags"] == comparison["resolved_flags"] == []
    for contrast in comparison["contrasts"]:
        assert (contrast["a"], contrast["b"]) == ("b", "a")
        assert contrast["old"] == approx(contrast["new"], abs=1e-4)


def test_deleting_a_row_does_not_change_the_rows_after_it(submit_rows, get_json):
    rows = [
        ["The old man saw the", "dog", "cat"],
        ["A woman walked to her", "house", "car"],
        ["We sat down by a", "river", "table"],
        ["They all like this big", "garden", "window"],
    ]
    revised_rows = [rows[1], [rows[2][0], "river", "door"], [rows[3][0], "room", "city"]]
    options = {"header": ["context", "a", "b"], "text": "context+a,context+b"}
    old, new = (submit_rows(version, **options) for version in (rows, revised_rows))
    assert list_changes(get_json(new, "comparison", old=old)) == [
        ("changed", "2", "b"),
        ("changed", "3", "a"),
        ("changed", "3", "b"),
        ("removed", "1", "a"),
        ("removed", "1", "b"),
    ]


def test_moved_target_is_a_change(submit_rows, old_id, get_json):
    rows = make_rows(TARGETS)
    rows[0][2] = "He saw 1 times the man *there*."
    comparison = get_json(submit_rows(rows), "comparison", old=old_id)
    assert list_changes(comparison) == [("changed", "1", "a")]


def test_different_settings_are_reported(submit_rows, old_id, get_json, shared_api):
    new_id = submit_rows(make_rows(TARGETS))
    shared_api.request("PUT", f"/jobs/{new_id}/design", json={"model": "model-0", "min_effect": 1})
    (warning,) = get_json(new_id, "comparison", old=old_id)["warnings"]
    assert "ensemble, min_effect" in warning["message"]


@pytest.mark.parametrize(("query", "status"), [({}, 422), ({"old": "missing"}, 404)])
def test_old_job_must_exist(old_id, get_json, query, status):
    assert get_json(old_id, "comparison", **query)["status"] == status


def test_each_ensemble_is_compared_with_itself(submit_rows, get_json):
    old, new = (
        submit_rows(make_rows(TARGETS), ensemble=names)
        for names in ("tiny,starter", "starter,tiny")
    )
    comparison = get_json(new, "comparison", old=old, unknown="score")
    contrasts = comparison["contrasts"]
    assert [contrast["ensemble"] for contrast in contrasts] == ["starter", "tiny", None, None]
    for contrast in contrasts:
        assert contrast["old"] == approx(contrast["new"], abs=1e-3)
    assert comparison["new_flags"] == comparison["resolved_flags"] == comparison["warnings"] == []
    assert len(get_json(new, "selection", count=2, exclude="none")["items"]) == 2
