"""The options that say how to read a file."""

import re
from typing import Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from stimlab.service.options.base import ItemOption, Options

MarksOption = Literal["auto", "none", "target", "slash", "bar", "star", "underscore"]


class Reading(Options):
    """How to read the file. `x-columns` tells a form in what way an option names columns."""

    stage = "submit the file"

    text: str = Field(default="", title="Text to score", json_schema_extra={"x-columns": "texts"})
    """The column to score. a,b makes a stimulus of each column; a+b joins columns into one."""
    target: str = Field(
        default="", title="Target column", json_schema_extra={"x-columns": "per_text"}
    )
    """The column with the target's words, which fill a blank (___) or are found in the text."""
    target_position: str = Field(
        default="", title="Target position column", json_schema_extra={"x-columns": "per_text"}
    )
    """The column with the target's word number. Name one for each column in text=a,b if needed."""
    position_base: int | None = Field(default=None, ge=0, le=1, title="Positions count from")
    """Whether target_position counts from 0 or from 1 (the default)."""
    target_word: str = Field(default="", title="Target word", examples=["last", "difference"])
    """The target of every stimulus: last, a word number, or difference (between versions)."""
    spillover: int = Field(default=0, ge=0, le=20, title="Spillover words")
    """How many words after the target become the regions spillover1, spillover2, ..."""
    group: str = Field(
        default="",
        title="A word in each row: group by",
        examples=["all"],
        json_schema_extra={"x-columns": "joined"},
    )
    """The column that says which text a row's word is in, or all. a+b names several columns."""
    order: str = Field(
        default="", title="Word order column", json_schema_extra={"x-columns": "one"}
    )
    """With group: the column of numbers by which each text's words are sorted."""
    item: ItemOption = ""
    marks: MarksOption = Field(default="auto", title="Markup")
    """Which characters are markup: *target* alone, a mark between regions, or _ within them."""
    literal: bool = Field(default=False, title="Score unrecognized markup as text")
    """Keep brackets, braces, underscores and other unrecognized markup in the text."""
    sheet: str = ""
    """The workbook's sheet, by name or by number."""
    header: bool | None = Field(default=None, title="First row names the columns")
    """Whether the first row names the columns. By default this is detected."""
    delimiter: Literal["auto", "comma", "semicolon", "tab", "none"] = "auto"
    """What separates the columns of a text file."""
    encoding: str = Field(default="", examples=["utf-8", "utf-16", "cp1252", "mac-roman"])
    """The encoding of a text file, such as utf-8, cp1252 or mac-roman. By default, detected."""

    @field_validator("target_word")
    @classmethod
    def _validate_target_word(cls, value: str) -> str:
        if not re.fullmatch(r"last|difference|[1-9][0-9]{0,5}|", value):
            message = "It must be last, difference, or a word number that counts from 1"
            raise PydanticCustomError("target_word", message)
        return value
