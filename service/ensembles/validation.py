"""How well the known ensembles predict people, as `benchmarks/validation.py` measured it."""

from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter, computed_field

from stimlab.models.manifest import Manifest

# Its keys are sources, as a card lists them, or hashes.
_FIGURES_PATH = Path(__file__).with_name("validation.json")


class Validation(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    cloze_r: float
    """The correlation with the cloze surprisal of people's most frequent word, in 600 contexts."""
    cloze_top_ten: float
    """The share of those contexts in which that word is among the ensemble's top ten."""
    cloze_pairs: float
    """The share of high-cloze words that are less surprising than a matched, unexpected word."""
    reading_ms_per_bit: float
    """The slope of self-paced reading time on surprisal, in Natural Stories."""
    reading_gain: float
    """The cross-validated gain there over length and frequency, in nats for each 1,000 words."""
    garden_path_bits: float
    """The mean cost at the disambiguating word of the SAP benchmark's 72 garden-path items."""
    garden_path_r: float
    """The correlation of that cost with people's slowdown at the next word."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        return (
            f"Against people, it orders {self.cloze_pairs:.1%} of high-cloze pairs correctly, and "
            f"has their word in its top ten for {self.cloze_top_ten:.0%} of contexts. Its r is "
            f"{self.cloze_r:.2f} with cloze surprisal and {self.garden_path_r:.2f} with "
            f"garden-path slowdowns. It predicts reading times with a gain of "
            f"{self.reading_gain:.0f} nats per 1,000 words."
        )


def find_source_validation(source: str) -> Validation | None:
    return _load_figures().get(source)


def find_validation(manifest: Manifest) -> Validation | None:
    """A transformer's hash depends on the library's version, so its source identifies it."""
    match manifest.card.get("sources"):
        case [str(source)] if source in _load_figures():
            return find_source_validation(source)
    return _load_figures().get(manifest.hash)


@cache
def _load_figures() -> dict[str, Validation]:
    return TypeAdapter(dict[str, Validation]).validate_json(_FIGURES_PATH.read_bytes())
