"""Read the items of a JavaScript file, without executing it. Each table in it is one sheet."""

import re
from collections import Counter
from dataclasses import replace

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import Reading
from stimlab.service.stimuli.readers.ibex import (
    IbexItem,
    build_ibex_grid,
    find_computed_lines,
    find_items,
)
from stimlab.service.stimuli.readers.javascript_arrays import build_array_grids
from stimlab.service.stimuli.readers.javascript_syntax import (
    Expression,
    iter_expressions,
    parse_script,
)
from stimlab.service.stimuli.readers.text import read_delimited_text
from stimlab.service.stimuli.source import Grid, Source

_EXTENSIONS = (".js", ".mjs", ".json")
# Each alternative matches the start of a line that prose or a table would not have.
_CODE_LINE = re.compile(
    r"""^[ \t]*+(?:(?:export )?(?:var|let|const) [\w$]+ *= *(?:[\[{]|\w+\()|PennController\.\w+\("""
    r"""|\[\[? ?["'][^"'\n]*["'](?:, ?["']?\w+["']?\])?, ?["']?\w+["']?, ?\{)""",
    re.MULTILINE,
)
_ARRAY_START = re.compile(r"""\s*\[\s*(?:\{\s*\w+\s*:|(?:\[\s*)?"[^"\n]*"\s*,\s*["\d])""")


def is_javascript(file_name: str, sample: str) -> bool:
    if file_name.lower().endswith(_EXTENSIONS):
        return True
    return bool(_ARRAY_START.match(sample) or _CODE_LINE.search(sample))


def read_javascript(
    source: Source, text: str, options: Reading, max_rows: int, max_file_bytes: int
) -> list[Grid]:
    try:
        root = parse_script(source, text, max_file_bytes)
        items = find_items(root, options.marks)
        grids = build_array_grids(source, root, options.marks, max_rows)
        computed_lines = find_computed_lines(root)
    except RecursionError:
        raise source.build_size_error("the file's values are nested too deeply") from None
    if ibex_grid := build_ibex_grid(replace(source, sheet="ibex"), items, options, max_rows):
        grids.insert(0, ibex_grid)
    calls = [expression for expression in iter_expressions(root) if expression.kind == "call"]
    inline_tables = _read_inline_tables(source, calls, max_rows)
    grids += inline_tables

    omission = _describe_external_tables(calls, inline_tables)
    if not omission and computed_lines and (ibex_grid or not grids):
        omission = (
            f"computes sentences on line {format_list(computed_lines)}, and is not executed. "
            "Write those sentences out in a table"
        )
    if not grids:
        raise _build_no_items_error(source, items, omission)
    if omission:
        message = f"Some items are not scored: the script {omission}."
        for grid in grids:
            grid.notices.append(Notice(code="computed_items", message=message))
    if len(grids) == 1:
        return [replace(grids[0], source=replace(grids[0].source, sheet=None))]
    return grids


def _read_inline_tables(source: Source, calls: list[Expression], max_rows: int) -> list[Grid]:
    """Read each `AddTable(name, text)` of PCIbex, whose text is comma- or tab-delimited."""
    grids = []
    for call in calls:
        match call.name, call.values:
            case "AddTable", [str(name), str(text)]:
                table_source = replace(source, sheet=truncate_text(name), line_unit="table line")
                table_text = text.strip("\n").encode(errors="replace").decode().replace("\0", "")
                grids.append(read_delimited_text(table_source, table_text, "auto", max_rows))
    return grids


def _describe_external_tables(calls: list[Expression], inline_tables: list[Grid]) -> str:
    """Describe the tables that the `Template` calls of PCIbex read from other files, if any."""
    inline_names = {grid.source.sheet for grid in inline_tables}
    table_calls = [call for call in calls if call.name in ("Template", "FeedItems", "GetTable")]
    names = {
        value: None
        for call in table_calls
        for value in call.values[:1]
        if isinstance(value, str) and value not in inline_names
    }
    if not names and (inline_tables or not table_calls):
        return ""
    return f"reads its items from {format_list(names) or 'a CSV file'}. Use that file"


def _build_no_items_error(source: Source, items: list[IbexItem], omission: str) -> StimlabError:
    if omission:
        return source.build_error(f"the script {omission}.")
    # An option that few items have holds instructions.
    item_counts = Counter(name for item in items for name in item.texts)
    if names := [name for name, count in item_counts.most_common(5) if 2 * count > len(items)]:
        remedies = [Remedy({"text": name}) for name in names]
        return source.build_error(
            "no Ibex item has a sentence (the option s). If another option holds the stimuli, "
            f"set {' or '.join(map(str, remedies))}.",
            remedies=remedies,
        )
    return source.build_error(
        "no sentences were found in Ibex items or in arrays, and a script is not executed. "
        'Copy the stimuli into a column "sentence" of a spreadsheet, and save that as CSV or XLSX.'
    )
