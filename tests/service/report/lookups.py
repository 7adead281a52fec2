"""Look up entries of a JSON report."""


def find_row(rows, measure="bare_surprisal", region="target", **fields):
    """Return the one row that has these field values."""
    criteria = {"measure": measure, "region": region, **fields}
    (match,) = (row for row in rows if criteria.items() <= row.items())
    return match


def get_interval(row):
    return row["ci_low"], row["ci_high"]


def get_flagged_items(report, code):
    return [flag["item"] for flag in report["flags"] if flag["code"] == code]
