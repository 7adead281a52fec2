"""The style of all plots. Series differ in marker and line style, for printing in grayscale."""

import io
import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from stimlab.service.measures.registry import Measure
from stimlab.service.report.correlations import WORD_REGION
from stimlab.service.report.regions import WHOLE_STIMULUS

# The Okabe-Ito palette, whose colors stay distinct under every type of color blindness.
BLUE = "#0072B2"
VERMILION = "#D55E00"
SKY_BLUE = "#56B4E9"
_COLORS = [BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", SKY_BLUE, "#000000"]
_MARKERS = ["o", "s", "D", "^", "v", "P"]
_LINE_STYLES = ["-", "--", ":", "-."]
MAX_PANELS = 6
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in the user's text is literal
    "svg.fonttype": "none",  # keeps labels editable
    "svg.hashsalt": "stimlab",  # makes the SVG reproducible
}
# matplotlib's rcParams are global to the process. Each plot computes its values before it takes
# this lock, and draws a bounded number of artists, so that a large job does not delay the others.
_RC_LOCK = threading.Lock()
_NON_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@contextmanager
def use_plot_style() -> Iterator[Figure]:
    """Yield a new figure, which must be drawn inside the `with` block."""
    with _RC_LOCK, matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        yield Figure(figsize=(7.5, 3.6))


def render_figure(figure: Figure, image_format: str) -> bytes:
    buffer = io.BytesIO()
    metadata = {"Date": None} if image_format == "svg" else {}
    with use_plot_style():  # savefig creates the ticks and the layout
        figure.savefig(buffer, format=image_format, dpi=300, metadata=metadata)
    if image_format == "svg":  # matplotlib copies a label's control characters into the XML
        return _NON_XML_CHARACTER.sub(" ", buffer.getvalue().decode()).encode()
    return buffer.getvalue()


def cycle_line_styles() -> Iterator[dict[str, Any]]:
    for color, marker, line_style in zip(cycle(_COLORS), cycle(_MARKERS), cycle(_LINE_STYLES)):
        yield {"color": color, "marker": marker, "markersize": 4.5, "ls": line_style, "lw": 1.2}


def get_grid_shape(panel_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns."""
    column_count = min(panel_count, 2)
    return math.ceil(panel_count / column_count), column_count


def format_axis_label(measure: Measure, region: str = WHOLE_STIMULUS) -> str:
    label = measure.name.replace("_", " ")
    if region not in (WHOLE_STIMULUS, WORD_REGION):
        label += f" at {region[:20]}"
    if measure.spec.unit:
        label += f" ({measure.spec.unit})"
    return label
