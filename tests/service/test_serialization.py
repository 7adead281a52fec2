"""Bulk inserts and stored results, compared with what plain SQL reads."""

import math
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sql

from stimlab.service.db import serialization
from stimlab.service.db.bulk_insert import Rows, insert_rows
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.db.schema import job_metadata, results, stimuli

SAMPLES = sql.Table(
    "samples",
    sql.MetaData(),
    sql.Column("id", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("total", sql.BigInteger),
    sql.Column("score", sql.Double),
    sql.Column("label", sql.Text),
    sql.Column("content", sql.LargeBinary),
)


@pytest.mark.parametrize("row_count", [0, 1, 7, 1024, 12_345])
def test_insert_stores_every_value_and_nan_as_null(api_without_worker, row_count):
    scores = [0.1, math.nan, None, -math.inf]
    labels = ["", None, "NULL", "café {'a',\\\"b\"} %s ?", "😀"]
    contents = [b"", None, bytearray(b"\x00\xff")]
    rows = [
        (index, -(2**40) * index, scores[index % 4], labels[index % 5], contents[index % 3])
        for index in range(row_count)
    ]
    with api_without_worker.backend.database.write() as connection:
        SAMPLES.create(connection)
        insert_rows(connection, Rows(SAMPLES, SAMPLES.c.keys(), iter(rows)))
        actual = connection.execute(SAMPLES.select().order_by(SAMPLES.c.id)).all()
    expected = [tuple(None if value is math.nan else value for value in row) for row in rows]
    assert actual == expected


def test_each_model_has_its_own_values_whatever_the_order_of_names(api_without_worker):
    job_id = api_without_worker.submit(
        "sentence\nThe man saw the dog.\nThe king ran.\nThe girl saw the boy run.\n"
    )
    models = ["m-10", "b", "M-9", "m-2", "A"]
    with api_without_worker.backend.database.write() as connection:
        metadata = JobMetadata.read(connection, job_id)
        model_info = metadata.model_info.model_copy(update={"models": models})
        metadata = replace(metadata, model_info=model_info)
        batch = serialization.read_stimulus_batch(
            connection, metadata, stimuli.c.job_id == job_id, False
        )
        tokens = batch.token_arrays.tokens
        values = np.random.default_rng(0).random((len(tokens.tokens), 5, 2), np.float32)
        named_values = {"surprisal": values[..., 0], "entropy": values[..., 1]}
        rows = serialization.build_result_rows(job_id, models, batch, named_values)
        row_values = list(rows.values)
        insert_rows(connection, rows._replace(values=row_values))

        keys = [row[:3] for row in row_values]
        assert keys == sorted(keys)
        by_stimulus = np.split(values, np.cumsum(tokens.lengths)[:-1])
        actual = connection.execute(results.select()).all()
        assert len(actual) == 15
        for row in actual:
            expected = by_stimulus[row.stimulus][:, models.index(row.model)]
            assert row.per_token == expected.tobytes()
        np.testing.assert_equal(
            serialization.read_token_values(connection, job_id, batch, models), named_values
        )
        subset = serialization.read_token_values(connection, job_id, batch, ["m-10", "M-9"])
        assert np.array_equal(subset["entropy"], values[:, [0, 2], 1])

        connection.execute(results.delete().filter_by(stimulus=1, model="b"))
        assert serialization.read_token_values(connection, job_id, batch, models) is None


def test_a_job_from_a_newer_version_is_refused_by_name(api):
    job_id = api.submit("sentence\nThe man.")
    api.job(job_id)
    newer_content = sql.func.replace(job_metadata.c.content, '"version":', '"version":1')
    with api.backend.database.write() as connection:
        connection.execute(job_metadata.update().values(content=newer_content))
    response = api.download(job_id)
    assert (response.status_code, "needs a newer stimlab" in response.text) == (409, True)


@pytest.mark.parametrize("group", ["story", "all"])
def test_words_that_are_sorted_by_order_return_in_the_files_order(shared_api, group):
    texts = (
        {"a": "The man is old.", "b": "It was a game."} if group == "story" else {"a": "It is old."}
    )
    rows = sorted(
        (word, story, zone)
        for story, text in texts.items()
        for zone, word in enumerate(text.split(), 1)
    )
    content = "word,story,zone\n" + "".join(
        f"{word},{story},{zone}\n" for word, story, zone in rows
    )
    actual = shared_api.score(content, "word", group=group, order="zone")
    assert actual.row.tolist() == list(range(1, len(rows) + 1))
    assert list(zip(actual.word, actual.story, map(int, actual.zone), strict=True)) == rows
    expected = shared_api.score("sentence\n" + "\n".join(texts.values()), "word").surprisal
    in_text_order = actual.sort_values(["story", "zone"]).surprisal
    assert in_text_order.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
