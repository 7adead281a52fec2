"""Each fixture takes the arguments of `read`, and returns one aspect of its result."""

from itertools import islice

import pytest

from stimlab.errors import StimlabError
from stimlab.models.tokenizers.text import join_words


@pytest.fixture
def read_texts(read):
    """Return the text of each stimulus, as it would be scored."""

    def read_texts(*args, **options):
        return [join_words(stimulus.words) for stimulus in read(*args, **options).file.stimuli]

    return read_texts


@pytest.fixture
def read_regions(read):
    """Return a dictionary from region name to text for each stimulus."""

    def get_region_texts(stimulus):
        assert sum(size for _, size in stimulus.regions) == len(stimulus.words)
        words = iter(stimulus.words)
        return {name: join_words(islice(words, size)) for name, size in stimulus.regions}

    def read_regions(*args, **options):
        return list(map(get_region_texts, read(*args, **options).file.stimuli))

    return read_regions


@pytest.fixture
def read_notices(read):
    """Return the notices by code."""

    def read_notices(*args, **options):
        return {notice.code: notice for notice in read(*args, **options).notices}

    return read_notices


@pytest.fixture
def read_error(read):
    """Assert that reading fails with a one-line message, and return the message."""

    def read_error(*args, **options):
        with pytest.raises(StimlabError) as exception_info:
            read(*args, **options)
        message = str(exception_info.value)
        assert "\n" not in message
        return message

    return read_error
