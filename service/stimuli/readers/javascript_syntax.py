"""The literals and calls of a JavaScript file.

A few megabytes of brackets cost tree-sitter gigabytes or minutes, so it runs in a subprocess.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from stimlab.service.stimuli.readers.isolation import ParserError, run_parser
from stimlab.service.stimuli.source import Source

type Value = Expression | str | bool | None  # a number is its source text

_MAX_EXPANSION_FACTOR = 4  # of the file size limit. Each use of a variable copies its string


@dataclass(frozen=True, slots=True)
class Expression:
    """An array, an object, a call, or other code, whose value only execution would give."""

    kind: Literal["array", "object", "call", "code", "error"]
    line: int
    name: str  # the callee, or the variable or property to which an array or object is assigned
    values: list[Value]  # elements, property values, arguments, or the expressions inside code
    keys: Sequence[str] = ()  # of an object

    @property
    def properties(self) -> dict[str, Value]:
        return dict(zip(self.keys, self.values, strict=False))


def parse_script(source: Source, text: str, max_file_bytes: int) -> Expression:
    data = text.encode()
    size_error = source.build_size_error("the script is too large or too deeply nested to parse")
    try:
        output = run_parser("javascript_process.py", data, (), max_file_bytes)
    except MemoryError, TimeoutError:
        raise size_error from None
    except ParserError as error:
        raise source.build_error(
            "the JavaScript parser failed on the file. Save its items as CSV or XLSX."
        ) from error
    if len(output) > _MAX_EXPANSION_FACTOR * max_file_bytes:
        raise size_error
    root: Expression = json.loads(output, object_hook=lambda fields: Expression(**fields))
    if root.kind == "error":
        language = "JSON" if source.format == "json" else "JavaScript"
        raise source.build_error(
            f"the {language} has a syntax error at or just before this line. Look for a missing "
            "comma, quote or bracket.",
            min(root.line, text.count("\n") + 1),
        )
    return root


def get_expression(value: Value, kind: str) -> Expression | None:
    """Return `value` if it is an expression of `kind`."""
    return value if isinstance(value, Expression) and value.kind == kind else None


def iter_expressions(root: Value) -> Iterator[Expression]:
    """Yield `root` and every expression in it, in source order."""
    stack = [root]
    while stack:
        value = stack.pop()
        if isinstance(value, Expression):
            yield value
            stack += reversed(value.values)
