"""Read a SyntaxGym suite as a grid: one row per item and condition, one column per region."""

import re
from dataclasses import replace

from pydantic import BaseModel, Field, ValidationError

from stimlab.service.stimuli.source import MAX_CELLS, Grid, Source

_OBJECT_START = re.compile(r'\s*\{\s*"')
_SUITE_KEY = re.compile(r'"(?:region_meta|region_number)"\s*:|"predictions"\s*:\s*\[\s*[\]{]')


class _Region(BaseModel):
    region_number: int = Field(ge=1, le=1000)
    content: str = Field(pattern=r"^[^\x00]*$")


class _Condition(BaseModel):
    condition_name: str
    regions: list[_Region] = Field(min_length=1)


class _Item(BaseModel):
    item_number: int | str
    conditions: list[_Condition] = Field(min_length=1)


class _Prediction(BaseModel):
    formula: str


class _Meta(BaseModel):
    metric: str = Field(default="sum", pattern="^sum$")


class _Suite(BaseModel):
    meta: _Meta = _Meta()
    predictions: list[_Prediction] = []
    items: list[_Item] = Field(min_length=1)


def is_suite(text: str) -> bool:
    """Return whether `text` is a JSON object with a key that is specific to suites."""
    return _OBJECT_START.match(text) is not None and _SUITE_KEY.search(text) is not None


def read_suite(source: Source, text: str) -> Grid:
    source = replace(source, format="suite", line_unit="row")
    try:
        suite = _Suite.model_validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the text"
        raise source.build_error(
            f"the file is not a SyntaxGym suite. In {location}: {first_error['msg']}."
        ) from None
    stimuli = [(item, condition) for item in suite.items for condition in item.conditions]
    region_numbers = sorted(
        {region.region_number for _, condition in stimuli for region in condition.regions}
    )
    if len(stimuli) * len(region_numbers) > MAX_CELLS:
        raise source.build_size_error(f"the suite has more than {MAX_CELLS:,} regions")
    header = ["item", "condition", *map(str, region_numbers)]
    rows = []
    for item, condition in stimuli:
        contents = {region.region_number: region.content.strip() for region in condition.regions}
        if len(contents) < len(condition.regions):
            raise source.build_error(
                f"item {item.item_number} has two regions with the same region_number. "
                "Renumber one of them."
            )
        cells = (contents.get(number, "") for number in region_numbers)
        rows.append([str(item.item_number), condition.condition_name, *cells])
    formulas = tuple(prediction.formula for prediction in suite.predictions)
    options = {"text": "+".join(header[2:]), "marks": "none"}
    return Grid(source, rows, list(range(1, len(rows) + 1)), formulas, header, options)
