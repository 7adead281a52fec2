import json

import pytest

from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.options.revision import ListOptions
from stimlab.service.revision.lists import build_list_files
from stimlab.service.settings import Settings


@pytest.fixture(scope="session")
def build_files():
    """Return a function that builds the lists' files, and returns them with their summary."""
    settings = Settings()

    def build_files(content, fillers=None, reading=None, **options):
        stimuli = UploadedFile("stimuli.csv", content.encode(), reading or {})
        filler_file = fillers and UploadedFile("fillers.csv", fillers.encode(), {})
        options = ListOptions.from_values({"format": "jspsych", **options})
        files = build_list_files(stimuli, filler_file, options, settings)
        return files, json.loads(files.pop("summary.json"))

    return build_files


@pytest.fixture(scope="session")
def build_lists(build_files):
    """Return a function that returns each list's trials, and the warnings by code."""

    def build_lists(*arguments, **options):
        files, summary = build_files(*arguments, **options)
        warnings = {warning["code"]: warning["message"] for warning in summary["warnings"]}
        return list(map(json.loads, files.values())), warnings

    return build_lists
