"""The options of a bundle, which holds both the result tables and the report."""

from stimlab.service.options.base import Options
from stimlab.service.options.output import Analysis, Download


class Bundling(Download, Analysis):
    """A bundle has a table for every level, so `level` has no effect on it."""

    stage = ""  # messages about a misplaced option name the stages of the base classes

    def extract_options[Subset: Options](self, options_class: type[Subset]) -> Subset:
        values = self.model_dump(include=set(options_class.model_fields), exclude_defaults=True)
        return options_class.model_validate(values)
