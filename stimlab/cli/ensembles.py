"""stimlab ensembles import, export, add, train, list, show and remove."""

from contextlib import closing
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from stimlab.cli.card import LanguageOption, build_card
from stimlab.cli.flags import CardTextOption
from stimlab.cli.train import train_from_corpus
from stimlab.errors import StimlabError
from stimlab.file_output import get_output_format, write_output
from stimlab.models.catalog import CatalogEntry, get_catalog_entry
from stimlab.models.manifest import Cell, Manifest
from stimlab.models.store import Ensemble, Store
from stimlab.models.tokenizers.word import Contractions, Decimals, Hyphens, Numbers, WordTokenizer
lazy from stimlab.cli.ensemble_listing import (
    print_card,
    print_catalog,
    print_installed,
    summarize_models,
)
lazy from stimlab.models.importers.catalog import install_entry
lazy from stimlab.models.importers.download import count_downloaded_bytes
lazy from stimlab.models.importers.elmo import HDF5_SUFFIXES, import_elmo
lazy from stimlab.models.importers.ensemble import import_ensemble
lazy from stimlab.models.importers.huggingface import add_transformers
lazy from stimlab.service.db.connection import Database
lazy from stimlab.service.ensembles import list_ensembles, remove_ensemble
lazy from stimlab.service.ensembles.archive import import_archive, write_archive
lazy from stimlab.service.ensembles.catalog import Catalog, Installer
lazy from stimlab.service.settings import Settings
lazy from stimlab.terminal import (
    create_progress_bars,
    exit_on_sigterm,
    print_message,
    strip_control_characters,
)

_TOKENIZER_PANEL_TITLE = "Tokenising (by default, inferred from the vocabulary)"
_EXAMPLE_SENTENCE = "Mary didn't buy 3.5 well-known books."

app = typer.Typer(no_args_is_help=True, help="The models that can be run.")
app.command("train")(train_from_corpus)


def _create_tokenizer_option(help_text: str) -> object:
    return Option(help=help_text, rich_help_panel=_TOKENIZER_PANEL_TITLE, show_default=False)


@app.command("import")
def import_checkpoints(
    name: Annotated[str, Argument(help="The name of the new ensemble.")],
    checkpoints: Annotated[
        list[Path],
        Argument(help="PyTorch or ELMo files, directories of them, or an exported .zip."),
    ],
    vocabulary_path: Annotated[
        Path | None, Option("--vocab", help="The models' vocabulary, with one word per line.")
    ] = None,
    options_path: Annotated[
        Path | None, Option("--options", help="ELMo's options.json, in place of --vocab.")
    ] = None,
    cell: Annotated[Cell | None, Option(help="Only for the state_dict of a plain RNN.")] = None,
    description: CardTextOption = None,
    licence: CardTextOption = None,
    language: LanguageOption = None,
    lowercase: Annotated[
        bool | None, _create_tokenizer_option("Whether text is lower-cased.")
    ] = None,
    contractions: Annotated[
        Contractions | None, _create_tokenizer_option("did n't, didn 't or didn't.")
    ] = None,
    hyphens: Annotated[Hyphens | None, _create_tokenizer_option("a @-@ b, a - b or a-b.")] = None,
    decimals: Annotated[Decimals | None, _create_tokenizer_option("3 @.@ 5 or 3.5.")] = None,
    numbers: Annotated[
        Numbers | None, _create_tokenizer_option("Which numbers are replaced with --num.")
    ] = None,
    eos: Annotated[str | None, _create_tokenizer_option("The token that ends a sentence.")] = None,
    unk: Annotated[str | None, _create_tokenizer_option("The token for unknown words.")] = None,
    num: Annotated[str | None, _create_tokenizer_option("The token for numbers.")] = None,
) -> None:
    """Import LSTM, GRU, plain RNN or ELMo checkpoints as an ensemble. No code in them is run."""
    tokenizer_overrides = _omit_unset(
        lowercase=lowercase,
        contractions=contractions,
        hyphens=hyphens,
        decimals=decimals,
        numbers=numbers,
        eos=eos,
        unk=unk,
        num=num,
    )
    card = build_card(description, licence, language)
    exit_on_sigterm()
    store = Settings.load().store
    unused_flags = tokenizer_overrides | _omit_unset(vocab=vocabulary_path, cell=cell)
    if checkpoints[0].suffix.lower() == ".zip" and not vocabulary_path:
        if unused_flags or options_path or len(checkpoints) > 1:
            raise StimlabError("An exported ensemble is complete. Give only its name and its file.")
        ensemble = import_archive(store, name, checkpoints[0], card)
        print(f'Imported "{name}": {_summarize_manifest(ensemble.manifest)}.')
        print(f"  hash  {ensemble.manifest.hash}")
        return
    if options_path:
        if flag := min(unused_flags.keys() - {"lowercase"}, default=None):
            raise StimlabError(
                f"--{flag} does not apply to ELMo, which --options imports. Omit one."
            )
        ensemble = import_elmo(store, name, checkpoints, options_path, bool(lowercase), card)
    elif vocabulary_path and checkpoints[0].suffix.lower() not in HDF5_SUFFIXES:
        ensemble = import_ensemble(
            store, name, checkpoints, vocabulary_path, tokenizer_overrides, card, cell
        )
    else:
        raise StimlabError(
            "Give PyTorch checkpoints their vocabulary with --vocab, or ELMo's HDF5 weights their "
            "options.json with --options."
        )

    manifest = ensemble.manifest
    tokenizer = ensemble.load_tokenizer()
    assert isinstance(tokenizer, WordTokenizer)
    tokenizer_fields = [f"{field}={value}" for field, value in asdict(manifest.tokenising).items()]
    separator = "" if options_path else " "  # ELMo's tokens are characters
    example_tokens = [
        token for word in _EXAMPLE_SENTENCE.split() for token in chain(*tokenizer.split(word))
    ]
    print(f'Imported "{name}": {_summarize_manifest(manifest)}.')
    print(strip_control_characters(f"  models      {', '.join(manifest.models)}"))
    print(f"  tokenising  {' '.join(tokenizer_fields)}")
    print(f"  example     {_EXAMPLE_SENTENCE}")
    print(f"  its tokens  {separator.join(example_tokens).strip()}")


@app.command("export")
def export_ensemble(
    name: str, path: Annotated[Path, Argument(help="The .zip file to write.")]
) -> None:
    """Write an ensemble to one file, which `import` reads with the same hash."""
    exit_on_sigterm()
    get_output_format(path, ["zip"])
    if not path.suffix:
        raise StimlabError(f"{path} has no extension. Use {path}.zip.")
    ensemble = Settings.load().store.get(name)
    write_output(write_archive(ensemble), path)
    print(f'Exported "{name}" to {path}. Its hash is {ensemble.manifest.hash}.')


@app.command("add")
def add_pretrained_models(
    name: Annotated[str, Argument(help="The name of the new ensemble.")],
    models: Annotated[
        list[str] | None,
        Argument(help="Directories, Hugging Face ids, or ID@REVISION. Omit them for the catalog."),
    ] = None,
    description: CardTextOption = None,
    licence: CardTextOption = None,
    language: LanguageOption = None,
) -> None:
    """Add an ensemble of the catalog, or any transformers. Afterwards they work offline."""
    exit_on_sigterm()
    card = build_card(description, licence, language)
    store = Settings.load().store
    if models:
        manifest = add_transformers(store, name, models, card).manifest
    else:
        manifest = _install_with_progress(store, get_catalog_entry(name), card).manifest
    print(f'Added "{name}": {_summarize_manifest(manifest)}.')
    print(strip_control_characters(f"  from {', '.join(manifest.card['sources'])}"))


@app.command("list")
def print_ensembles(
    as_json: Annotated[
        bool, Option("--json", help="Print the API's response, which includes the cards.")
    ] = False,
    available: Annotated[
        bool, Option("--available", help="List the catalog, which `add NAME` installs from.")
    ] = False,
) -> None:
    """List the ensembles."""
    settings = Settings.load()
    listing = (
        Catalog(can_install=True, ensembles=Installer(settings.store).list_entries())
        if available
        else list_ensembles(settings)
    )
    if as_json:
        print(listing.model_dump_json(indent=2))
    elif isinstance(listing, Catalog):
        print_catalog(listing)
    else:
        print_installed(listing, settings.store.list_names())


@app.command("show")
def show_ensemble(name: str) -> None:
    """Print an ensemble's card, and how well it predicts people."""
    print_card(Settings.load().store.get(name))


@app.command("remove")
def delete_ensemble(name: str) -> None:
    """Remove an ensemble. Finished jobs keep their results."""
    settings = Settings.load()
    with closing(Database.open(settings)) as database:
        remove_ensemble(settings, database, name)
    print(f'Removed "{name}".')


def _omit_unset(**flag_values: object) -> dict[str, object]:
    return {name: value for name, value in flag_values.items() if value is not None}


def _summarize_manifest(manifest: Manifest) -> str:
    return summarize_models(manifest.models, manifest.architecture)


def _install_with_progress(store: Store, entry: CatalogEntry, card: dict[str, Any]) -> Ensemble:
    store.check_name_available(entry.name)
    print_message(f"Downloading {entry.size / 1e6:,.0f} MB from {entry.base_url}")
    with create_progress_bars() as progress_bars:
        task_id = progress_bars.add_task(entry.name, total=entry.size, note="")

        def report_progress() -> None:
            progress_bars.update(task_id, completed=count_downloaded_bytes(store, entry))

        return install_entry(store, entry, card, report_progress)
