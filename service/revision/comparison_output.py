"""A comparison's contrasts and flags, as the terminal and the pages show them."""

from stimlab.service.report.formatting import format_number, format_p_equation
from stimlab.service.report.schemas import Flag
from stimlab.service.revision.schemas import ContrastChange, ContrastVersion, VersionComparison

CONTRAST_HEADINGS = ["Contrast", "Version", "Items", "Estimate", "95% CI", "Test"]


def format_contrast_tables(comparison: VersionComparison) -> dict[str, list[list[str]]]:
    """Return each measure's rows for CONTRAST_HEADINGS, by title. A contrast has two rows."""
    tables: dict[str, list[list[str]]] = {}
    for contrast in comparison.contrasts:
        title = f"{contrast.measure} at {contrast.region}"
        rows = tables.setdefault(
            f"{title} ({contrast.ensemble})" if contrast.ensemble else title, []
        )
        rows.append([_format_label(contrast), "old", *_format_cells(contrast.old)])
        rows.append(["", "new", *_format_cells(contrast.new)])
    return tables


def group_flags(comparison: VersionComparison) -> dict[str, list[Flag]]:
    """Return the non-empty groups of flags, by heading."""
    groups = {
        "New flags": comparison.new_flags,
        "Resolved flags": comparison.resolved_flags,
        "Flags of removed items": comparison.removed_flags,
        "Remaining flags": comparison.remaining_flags,
    }
    return {heading: flags for heading, flags in groups.items() if flags}


def _format_label(contrast: ContrastChange) -> str:
    label = f"{contrast.a} − {contrast.b}"
    return f"{contrast.factor}: {label}" if contrast.factor else label


def _format_cells(version: ContrastVersion | None) -> list[str]:
    if version is None:
        return ["0", "", "", ""]
    interval = ""
    if version.ci_low is not None:
        interval = f"{format_number(version.ci_low)} to {format_number(version.ci_high)}"
    test = "" if version.p_holm is None else f"Holm {format_p_equation(version.p_holm)}"
    if version.equivalent is not None:
        test = "equivalent" if version.equivalent else "not equivalent"
    return [f"{version.n_items:,}", format_number(version.estimate), interval, test]
