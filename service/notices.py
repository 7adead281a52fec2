"""The warnings of a job or a file check, and helpers that format values for messages."""

from collections.abc import Callable, Iterable
from typing import Self

from pydantic import BaseModel

from stimlab.errors import Remedy, format_message

_MAX_NOTICE_ROWS = 1000
_MAX_TEXT_LENGTH = 60
_MAX_SCANNED_LENGTH = 200  # bounds the cost of collapsing whitespace in a very long cell
_ELLIPSIS = "..."


class Notice(BaseModel):
    code: str
    message: str
    rows: list[int] = []
    remedies: list[Remedy] = []  # `message` mentions each as `str(remedy)`

    @classmethod
    def from_rows(
        cls, code: str, rows: Iterable[int], message: str, *remedies: Remedy
    ) -> list[Self]:
        """Return one notice whose message starts with `rows`, or none if `rows` is empty."""
        unique_rows = sorted(set(rows))
        if not unique_rows:
            return []
        noun = "Row" if len(unique_rows) == 1 else "Rows"
        message = f"{noun} {format_list(unique_rows)}: {message}"
        listed_rows = unique_rows[:_MAX_NOTICE_ROWS]
        return [cls(code=code, message=message, rows=listed_rows, remedies=list(remedies))]

    def format_message(self, format_remedy: Callable[[Remedy], str]) -> str:
        return format_message(self.message, self.remedies, format_remedy)


def format_list(values: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` values and count the rest: "1, 2, 3, 4, 5 and 12 more"."""
    texts = [truncate_text(str(value)) for value in values]
    joined = ", ".join(texts[:max_count])
    omitted_count = len(texts) - max_count
    return f"{joined} and {omitted_count:,} more" if omitted_count > 0 else joined


def truncate_text(text: str) -> str:
    """Collapse whitespace and shorten `text`, so that a one-line message can quote it."""
    text = " ".join(text[:_MAX_SCANNED_LENGTH].split())
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    return text[: _MAX_TEXT_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
