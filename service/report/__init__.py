"""Statistical analysis of a finished job: effects, item diagnostics, plots and the HTML report."""
