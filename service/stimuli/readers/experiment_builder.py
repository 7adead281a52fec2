"""Read a data source (.dat) of SR Research's Experiment Builder.

It is tab-delimited, with `$` before the names of string columns and a row of types below the
header. Each string is enclosed in quotes, and a quote inside it is not escaped.
"""

import re
from itertools import islice

from stimlab.service.stimuli.readers.decoding import iter_lines
from stimlab.service.stimuli.readers.text import strip_enclosing_quotes
from stimlab.service.stimuli.source import MAX_CELLS, Grid, Source

_TYPE_ROW = re.compile(r"(?i)(?:(?:string|number|list|color|point)\w*(?:\t|$))+")


def is_data_source(file_name: str, sample: str) -> bool:
    header, _, remainder = sample.partition("\n")
    has_signature = file_name.lower().endswith(".dat") or "\t$" in f"\t{header}"
    return has_signature and _TYPE_ROW.fullmatch(remainder.partition("\n")[0].strip()) is not None


def read_data_source(source: Source, text: str, max_rows: int) -> Grid:
    if text.count("\t") > MAX_CELLS:
        raise source.build_size_error(f"the file has more than {MAX_CELLS:,} cells")
    lines = iter_lines(text)
    names = map(strip_enclosing_quotes, next(lines).strip().split("\t"))
    header = [name.removeprefix("$") for name in names]
    next(lines)  # the types
    grid = Grid(source, [], [], header=header)
    data_lines = ((number, line) for number, line in enumerate(lines, 3) if line.strip())
    for line_number, line in islice(data_lines, max_rows + 1):
        cells = line.rstrip().split("\t")
        is_unclosed = cells[-1].startswith('"') and cells[-1].count('"') == 1
        if len(cells) > len(header) or is_unclosed:
            raise source.build_error(
                "a string contains a tab or a line break. Replace it with a space.", line_number
            )
        grid.rows.append(list(map(strip_enclosing_quotes, cells)))
        grid.line_numbers.append(line_number)
    return grid
