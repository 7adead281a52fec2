"""Compare values with the JSON files in tests/data/compatibility/snapshots.

With UPDATE_SNAPSHOTS=1, a snapshot that is missing or does not match is rewritten.
"""

import json
import math
import os
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "compatibility"
SCENARIOS = json.loads((DATA_DIRECTORY / "scenarios.json").read_text(encoding="utf-8"))
_MAX_LINE_LENGTH = 300
_MAX_REPORTED_DIFFERENCES = 30


def find_differences(actual, expected, path="", *, get_tolerance=None, allow_added_fields=False):
    """Yield a message for each difference between two JSON values.

    `get_tolerance(path)` returns `rel_tol` and `abs_tol` for the float at `path`, as a dict.
    """
    options = {"get_tolerance": get_tolerance, "allow_added_fields": allow_added_fields}
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in expected:
            if key in actual:
                yield from find_differences(actual[key], expected[key], f"{path}/{key}", **options)
            else:
                yield f"{path}/{key}: missing"
        if not allow_added_fields:
            yield from (f"{path}/{key}: added" for key in actual if key not in expected)
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(*pair, f"{path}/{index}", **options)
    elif get_tolerance and isinstance(actual, float) and isinstance(expected, float):
        tolerance = get_tolerance(path)
        if not math.isclose(actual, expected, **tolerance):
            yield f"{path}: expected {expected} within {tolerance}, got {actual}"
    elif type(actual) is not type(expected) or actual != expected:
        yield f"{path}: expected {expected!r:.500}, got {actual!r:.500}"


def assert_matches_snapshot(
    name, actual, *, updatable=True, is_ignored=lambda path: False, **options
):
    """Compare `actual` with the snapshot `name`. `options` are those of `find_differences`."""
    path = DATA_DIRECTORY / "snapshots" / f"{name}.json"
    actual = json.loads(json.dumps(actual, allow_nan=False))
    differences = ["the snapshot does not exist"]
    if path.exists():
        expected = json.loads(path.read_text(encoding="utf-8"))
        differences = [
            difference
            for difference in find_differences(actual, expected, **options)
            if not is_ignored(difference.partition(":")[0])
        ]
    if differences and updatable and os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_format_json(actual) + "\n", encoding="utf-8")
    elif differences:
        listing = "\n".join(differences[:_MAX_REPORTED_DIFFERENCES])
        raise AssertionError(
            f"{len(differences)} differences from snapshots/{name}.json:\n{listing}\n"
            "If the change is intended, run with UPDATE_SNAPSHOTS=1 and review the diff."
        )


def remove_text_fields(value, field_names):
    """Return `value` without the fields in `field_names` that hold a string or a list."""
    if isinstance(value, list):
        return [remove_text_fields(element, field_names) for element in value]
    if isinstance(value, dict):
        return {
            key: remove_text_fields(child, field_names)
            for key, child in value.items()
            if not (key in field_names and isinstance(child, str | list))
        }
    return value


def _format_json(value, indent=""):
    """Serialize `value` with each short container, such as a table row, on one line."""
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= _MAX_LINE_LENGTH or not isinstance(value, dict | list):
        return line
    child_indent = indent + "  "
    if isinstance(value, dict):
        entries = [
            f"{child_indent}{json.dumps(key)}: {_format_json(child, child_indent)}"
            for key, child in value.items()
        ]
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    if not any(isinstance(child, dict | list) for child in value):
        return line
    entries = [child_indent + _format_json(child, child_indent) for child in value]
    return "[\n" + ",\n".join(entries) + f"\n{indent}]"
