import io
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from wordfreq import zipf_frequency

from stimlab.service.revision.subset_optimizer import (
    Subset,
    SubsetProblem,
    improve_subset,
    optimize_subset,
)
from tests.service.revision.materials import encode_rows, make_pool_rows, parse_csv

POOL_ROWS = make_pool_rows(11, "abc")
POOL = pd.read_csv(io.StringIO(encode_rows(POOL_ROWS))).assign(
    length=lambda frame: frame.word.str.len(),
    log_frequency=lambda frame: [zipf_frequency(word, "en") for word in frame.word],
)


def submit_rows(api, rows, **options):
    job_id = api.submit(encode_rows(rows), **options)
    assert api.job(job_id)["status"] == "done"

    def request_resource(resource="selection", **query):
        return api.request("GET", f"/jobs/{job_id}/{resource}", query_string=query)

    return request_resource


@pytest.fixture(scope="module")
def request_pool(shared_api):
    return submit_rows(shared_api, POOL_ROWS)


def find_min_imbalance(values, groups, count):
    """Try every subset. `values` is (conditions, variables, items)."""
    subsets = product(*(combinations(group, count) for group in groups))
    sums = np.array([values[:, :, np.concatenate(subset)].sum(2) for subset in subsets])
    return (sums.max(1) - sums.min(1)).max(1).min() / count


@pytest.mark.parametrize("seed", range(12))
def test_optimizer_finds_the_optimum_of_brute_force(seed):
    random = np.random.default_rng(seed)
    group_count = 1 + seed % 2
    group_indices = np.arange(12) % group_count
    values = random.normal(size=(2 + seed % 3, 1 + seed % 4, 12))
    if group_count == 2:
        values *= np.equal.outer(np.arange(len(values)) % 2, group_indices)[:, None]
    groups = [np.flatnonzero(group_indices == group) for group in range(group_count)]
    count = int(random.integers(2, 6))
    problem = SubsetProblem(values, group_indices, count)
    expected = find_min_imbalance(values, groups, count)

    first_items = np.arange(12) < count * group_count
    start = Subset(first_items, problem.compute_imbalance(first_items), False)
    for subset in (optimize_subset(problem, 60, seed), improve_subset(problem, start, 60)):
        assert subset.is_optimal
        assert subset.imbalance == approx(expected, abs=1e-4)
        assert [subset.is_selected[group].sum() for group in groups] == [count] * group_count
        selected = [np.flatnonzero(subset.is_selected)]
        assert find_min_imbalance(values, selected, count * group_count) * group_count == approx(
            subset.imbalance
        )


def test_time_limit_gives_a_valid_subset_that_is_not_called_optimal():
    values = np.random.default_rng(0).normal(size=(4, 3, 200))
    problem = SubsetProblem(values, np.zeros(200, int), 40)
    subset = optimize_subset(problem, 1e-9, 0)
    for result in (subset, improve_subset(problem, subset, 0.05)):
        assert not result.is_optimal
        assert result.is_selected.sum() == 40


@pytest.mark.parametrize(
    ("match", "tolerances"),
    [
        ("", {"length": 1, "log_frequency": 0.25}),
        ("length:0.1,rating", {"length": 0.1, "rating": POOL.rating.std() / 4}),
    ],
)
def test_selection_is_the_optimum_and_reports_its_balance(request_pool, match, tolerances):
    selection = request_pool(count=5, match=match, exclude="none", time_limit=60).json
    values = np.stack(
        [
            POOL.pivot(index="condition", columns="item", values=name) / tolerance
            for name, tolerance in tolerances.items()
        ],
        axis=1,
    )
    assert selection["optimal"]
    assert selection["imbalance"] == approx(find_min_imbalance(values, [range(11)], 5), abs=1e-4)
    assert [entry["variable"] for entry in selection["balance"]] == list(tolerances)
    selected = POOL[POOL["item"].astype(str).isin(selection["items"])]
    assert len(selected) == 15
    for entry, (stage, frame) in product(
        selection["balance"], [("before", POOL), ("after", selected)]
    ):
        means = frame.groupby("condition")[entry["variable"]].mean()
        assert entry[stage]["means"] == approx(means.to_dict())
        assert entry[stage]["difference"] == approx(means.max() - means.min())
    assert selection["rows"] == [row for row in POOL_ROWS if row[0] in selection["items"]]


def test_measure_is_matched_as_the_report_averages_it(request_pool):
    selection = request_pool(count=4, match="entropy@target", exclude="none").json
    expected = {
        mean["condition"]: mean["mean"]
        for mean in request_pool("report").json["means"]
        if (mean["measure"], mean["region"]) == ("entropy", "target")
    }
    assert selection["balance"][0]["before"]["means"] == approx(expected)


def test_flagged_items_are_left_out(request_pool):
    options = {"frequency_tolerance": 0.4, "length_tolerance": 1}
    flags = request_pool("report", **options).json["flags"]
    expected = {flag["item"] for flag in flags if flag["code"] in ("reversed", "unmatched")}
    assert 0 < len(expected) < 11
    selection = request_pool(count=11 - len(expected), **options).json
    assert {entry["item"] for entry in selection["excluded"]} == expected
    assert expected.isdisjoint(selection["items"])
    problem = request_pool(count=11, **options).json
    assert [remedy["options"] for remedy in problem["remedies"]] == [
        {"count": 11 - len(expected)},
        {"exclude": "none"},
    ]


def test_fillers_are_kept_and_incomplete_items_are_left_out(shared_api):
    rows = make_pool_rows(4, "ab")
    rows[1][2] = "He saw the *xqzzyqx* there."
    filler = ["f", "filler", "=A café opened.", "", ""]
    request = submit_rows(shared_api, [*rows[:-1], filler])
    selection = request(count=2, exclude="none").json
    assert selection["excluded"] == [
        {"item": "1", "reason": "missing a value of log_frequency"},
        {"item": "4", "reason": "missing a version"},
    ]
    assert selection["rows"] == [*rows[3:7], filler]
    for verbatim, prefix in [(False, "'"), (True, "")]:
        content = request("selection.csv", count=2, exclude="none", verbatim=verbatim).data
        assert parse_csv(content)[-1]["sentence"] == f"{prefix}=A café opened."


def test_wide_file_keeps_its_layout(shared_api):
    rows = [["context", "a", "b", "length"], *[["He saw the", "dog", "cat", "9"]] * 2]
    rows.insert(2, ["She saw the", "sea", "mountain", "8"])
    request = submit_rows(shared_api, rows, text="context+a,context+b")
    selection = request(count=2, exclude="none", match="length").json
    assert [selection["columns"], *selection["rows"]] == [rows[0], rows[1], rows[3]]


def test_between_item_conditions_get_equal_shares(shared_api):
    words = {"a": ["sea", "house", "teacher"], "b": ["mountain", "river", "garden"]}
    rows = [[word, name, f"He saw the *{word}*."] for name in words for word in words[name]]
    request = submit_rows(shared_api, [["item", "condition", "sentence"], *rows])
    assert request(count=2, match="length").json["items"] == ["house", "river"]
    assert "cannot be divided equally" in request(count=3, match="length").json["detail"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"count": ""}, "Give the number of items"),
        ({"count": 12, "exclude": "none"}, "the pool has 11"),
        ({"match": "cloze"}, 'match= names "cloze"'),
        ({"match": "sentence"}, "is not a number"),
        ({"match": "rating:0"}, 'the tolerance "0"'),
        ({"match": "entropy@end"}, "not a valid MEASURE@REGION"),
        ({"exclude": "ugly"}, 'exclude= names "ugly"'),
        ({"time_limit": 1000}, "time_limit=1000"),
    ],
)
def test_invalid_options_get_a_message(request_pool, options, expected):
    response = request_pool(**{"count": 3, **options})
    assert response.status_code == 422
    assert expected in response.json["detail"]
