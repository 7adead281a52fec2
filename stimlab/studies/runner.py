"""Select ensembles and score a study's stimuli."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from stimlab import Client, Job, StimlabError
from stimlab.models.families import FAMILIES
from stimlab.studies import materials

DEFAULT_ENSEMBLE = ""  # in a list of names, it stands for the configured default
WIKIPEDIA_NOTE = "The paper's figures are those of its 25 Wikipedia LSTMs."
_TRANSFORMER_REPOSITORIES = {
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
}
_MAX_LISTED_WORDS = 20


def resolve_ensembles(
    client: Client, ensemble_option: str | None, default_names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the ensembles to run, and a note on each transformer that is missing.

    Without the comma-separated `ensemble_option`, those of `default_names` that are installed run.
    """
    installed = {ensemble["name"]: ensemble for ensemble in client.ensembles()}
    default_name = next((name for name, ensemble in installed.items() if ensemble["default"]), "")
    requested_names = ensemble_option.split(",") if ensemble_option else default_names
    names = list(dict.fromkeys(name.strip() or default_name for name in requested_names))
    missing_names = [
        name for name in names if name in _TRANSFORMER_REPOSITORIES and name not in installed
    ]
    notes = [
        f"{name} is not installed. Add it with "
        f"`stimlab ensembles add {name} {_TRANSFORMER_REPOSITORIES[name]}`."
        for name in missing_names
    ]
    if missing_names and (ensemble_option or missing_names == names):
        raise StimlabError(" ".join(notes))
    names = [name for name in names if name not in missing_names]
    for name in names:
        if name not in installed:
            client.check(["A word."], ensemble=name)  # rejects a misspelt name before any scoring
    return names, notes


def get_architecture(client: Client, ensemble_name: str) -> dict[str, Any]:
    architectures = {ensemble["name"]: ensemble["architecture"] for ensemble in client.ensembles()}
    return dict(architectures[ensemble_name])


def score_stimuli(
    client: Client,
    table: pd.DataFrame,
    ensemble: str | None,
    *,
    requires_autoregressive: bool = False,
    requires_report: bool = True,
    min_item_count: int = materials.MIN_ITEM_COUNT,
    **options: Any,
) -> tuple[Job, list[str]]:
    """Return the finished job, and a note that counts the excluded items, if there are any.

    As in the paper, an item is excluded if any of its rows has an unknown word. A study of
    next-word prediction sets `requires_autoregressive`.
    """
    for installed in client.ensembles():
        if installed["name"] == ensemble or (not ensemble and installed["default"]):
            _validate_family(installed, requires_autoregressive, requires_report)
    check = client.check(table, ensemble=ensemble, **options)
    name = check["ensemble"]

    unknown_words = check["unknown_words"]
    row_numbers = {row for entry in unknown_words for row in entry["rows"]}
    has_unknown_word = pd.Series(range(1, len(table) + 1), table.index).isin(row_numbers)
    word_list = ", ".join(entry["word"] for entry in unknown_words[:_MAX_LISTED_WORDS])
    if len(unknown_words) > _MAX_LISTED_WORDS:
        word_list += ", ..."
    table, notes = materials.exclude_items(
        table, has_unknown_word, f"words unknown to {name} ({word_list})", min_item_count
    )
    return client.submit(table, ensemble=name, **options).wait(), notes


def _validate_family(
    ensemble: dict[str, Any], requires_autoregressive: bool, requires_report: bool
) -> None:
    # The architecture of a recurrent ensemble has no "family" field.
    family_name = ensemble["architecture"].get("family", "recurrent")
    family = FAMILIES[family_name]
    if requires_report and not family.has_output_layer:
        raise StimlabError(
            f'Ensemble "{ensemble["name"]}" has no output layer, so only `stimlab study layers` '
            "accepts it. Run that study, or give --ensemble an LSTM or a transformer."
        )
    if requires_autoregressive and not family.is_autoregressive:
        raise StimlabError(
            f'Ensemble "{ensemble["name"]}" is {family_name}: it also reads the following words, '
            "so it has no entropy or surprisal of the next word. Give --ensemble an LSTM or a "
            "causal transformer, such as GPT-2."
        )


def get_target_scores(job: Job, ensemble_name: str) -> pd.DataFrame:
    return job.results(level="region").query("region == 'target'").assign(ensemble=ensemble_name)


def describe_ensemble(job: Job) -> str:
    provenance = job.state["provenance"]
    model_count = len(provenance["models"])
    noun = "model" if model_count == 1 else "models"
    return f"{provenance['ensemble']} ({model_count} {noun})"
