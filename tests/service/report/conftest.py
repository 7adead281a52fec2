import shutil

import numpy as np
import pandas as pd
import pytest

from stimlab.service.options import Analysis
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.results.reader import ResultReader
from tests.paths import ROOT
from tests.service.report.stimuli import make_factorial_table


class FinishedJob:
    """A job of the test API. Its downloads are the independent source for the report's values."""

    def __init__(self, api, content, **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        self.api = api
        self.id = api.submit(content, **options)
        assert api.job(self.id)["status"] == "done"

    def request(self, resource, **options):
        return self.api.request("GET", f"/jobs/{self.id}/{resource}", query_string=options)

    def get_report(self, **options):
        return self.request("report", **options).json

    def get_table(self, **options):
        return self.api.table(self.id, **options)

    def get_targets(self, **options):
        return self.get_table(level="region", **options).query("region == 'target'")

    def create_builder(self, **options):
        analysis = Analysis(**options)
        return ReportBuilder(ResultReader.open(self.api.backend, self.id, None, analysis), analysis)

    def build_report_with_effects(self, effects, **options):
        """Of two conditions, set item i's first target to `effects[i]` bits and its second to 0."""
        builder = self.create_builder(**options)
        values = builder.observations.get_values("target", "bare_surprisal")
        values[0::2] = np.array(effects)[:, None]
        values[1::2] = 0
        return builder.build_report().model_dump()


@pytest.fixture(scope="module")
def submit_job(shared_api):
    return lambda content, **options: FinishedJob(shared_api, content, **options)


@pytest.fixture(scope="module")
def factorial_job(submit_job):
    """Twelve items in a 2 x 2 design of size and color."""
    return submit_job(make_factorial_table())


@pytest.fixture(scope="module")
def two_condition_job(submit_job):
    """Twelve items in the conditions "big red" and "big blue"."""
    return submit_job(make_factorial_table().query("size == 'big'"))


@pytest.fixture(scope="module")
def transformer_ensembles(ensembles):
    names = ["causal", "masked"]
    for name in names:
        shutil.copytree(ROOT / "tests/data/compatibility/ensembles" / name, ensembles.root / name)
    yield
    for name in names:
        shutil.rmtree(ensembles.root / name)
