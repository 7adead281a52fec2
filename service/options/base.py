"""The base class of every set of options, and the options that several stages share."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from stimlab.errors import StimlabError

# These may be given with the job, or with its report.
ItemOption = Annotated[
    str,
    Field(
        title="Item columns",
        description="The column (or a+b) that pairs the versions of an item.",
        json_schema_extra={"x-columns": "joined"},
    ),
]
PredictOption = Annotated[
    str,
    Field(
        title="Predictions to test",
        description="Formulas, with commas between: (target;%odd%) > (target;%usual%).",
        examples=["(target;%odd%) > (target;%usual%)"],
    ),
]


class Options(BaseModel):
    # Completes "Give it when you ...", for an option that was given at the wrong stage.
    stage: ClassVar[str] = ""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Forms send the fields that were left empty, which means the default."""
        blank_names = [name for name in cls.model_fields if values.get(name) in ("", None)]
        return {name: value for name, value in values.items() if name not in blank_names}

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(to_form_values(values))
        except ValidationError as error:
            raise StimlabError(describe_validation_error(error)) from None

    def get_explicit_values(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def to_form_values(values: Mapping[str, Any]) -> dict[str, str]:
    """Convert Python values to those that a form would send. A list is joined with commas."""
    return {
        name: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for name, value in values.items()
        if value is not None
    }


def describe_validation_error(error: ValidationError) -> str:
    """Describe the first invalid option."""
    details = error.errors()[0]
    name = str(details["loc"][0])
    if details["type"] == "missing":
        return f"The request has no {name}. Send it as multipart/form-data: curl -F {name}=@..."
    if details["type"] != "extra_forbidden":
        return f"{name}={details['input']} is not valid. {details['msg']}."
    stages = _find_option_stages(Options)
    if name in stages:
        return f'"{name}" is not an option here. Give it when you {stages[name]}.'
    matches = get_close_matches(name, stages, n=1)
    remedy = f'Did you mean "{matches[0]}"?' if matches else "/docs lists the options."
    return f'There is no option "{name}". {remedy}'


def _find_option_stages(options_class: type[Options]) -> dict[str, str]:
    """Return the first stage that takes each option of `options_class` and its subclasses."""
    stage = options_class.stage
    stages = dict.fromkeys(options_class.model_fields, stage) if stage else {}
    for subclass in options_class.__subclasses__():
        stages = _find_option_stages(subclass) | stages
    return stages
