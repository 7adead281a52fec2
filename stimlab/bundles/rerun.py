"""Score a bundle's file again, in this process, and compare every value."""

import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stimlab.bundles.archive import Archive, open_archive
from stimlab.bundles.comparison import Comparison
from stimlab.errors import ConflictError, NotFoundError
from stimlab.local import run_job
from stimlab.models.store import Store
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.notices import truncate_text
from stimlab.service.options import JobOptions
from stimlab.service.options.bundling import Bundling
from stimlab.service.report import bundle
from stimlab.service.report.bundle import BundleManifest
from stimlab.service.results.reader import ResultReader
from stimlab.service.settings import Settings
from stimlab.service.stimuli.preparation import prepare_job_input

# A stored member may be this much larger than the rerun's. That bounds time and memory.
_MAX_SIZE_RATIO = 2
_SIZE_MARGIN_BYTES = 1_000_000
_SHOWN_HASH_LENGTH = 12


def rerun(
    path: str | os.PathLike[str], *, device: str | None = None, progress: bool = True
) -> dict[str, Any]:
    """Score a bundle's file again, and compare the results with the bundle's.

    Returns `agrees`, `n_values`, `n_differences`, the first `differences`, the `changed_files` of
    the bundle, and the `changed_versions` between its run and this one.
    """
    settings = Settings.load(device)
    with (
        open_archive(Path(path).expanduser(), str(path)) as stored,
        tempfile.TemporaryFile() as file,
    ):
        manifest = stored.read_manifest()
        content = stored.read_member(manifest.file_path, settings.max_file_bytes)
        job_options, options = _read_options(manifest, settings.store)
        job_input = prepare_job_input(
            manifest.file_name, io.BytesIO(content), job_options, settings
        )
        upload = UploadedFile(manifest.file_name, content, manifest.job_options)
        with run_job(job_input, options, settings, progress) as reader:
            file.writelines(bundle.write_bundle(reader, upload, options))
        with open_archive(file, "The rerun") as new:
            comparison = _compare_members(stored, new, reader, options)
            changed_files = list(_find_changed_files(stored, new, manifest))
            changed_versions = list(_describe_changed_versions(manifest, new.read_manifest()))
    return {
        "agrees": not (comparison.difference_count or changed_files),
        "n_values": comparison.value_count,
        "n_differences": comparison.difference_count,
        "differences": comparison.differences,
        "changed_files": changed_files,
        "changed_versions": changed_versions,
    }


def _read_options(manifest: BundleManifest, store: Store) -> tuple[JobOptions, Bundling]:
    """Return the options, with the names that the bundle's ensembles have in `store`."""
    provenance = manifest.provenance
    local_names = {
        part.ensemble: _find_ensemble(store, part.ensemble, part.ensemble_hash)
        for part in provenance.ensembles or [provenance]
    }
    job_values = manifest.job_options | {"ensemble": list(local_names.values())}
    options = Bundling.from_values(manifest.output_options)
    if len(local_names) > 1:  # `model` may name ensembles
        models = (local_names.get(name.strip(), name) for name in options.model.split(","))
        options = options.model_copy(update={"model": ",".join(models)})
    return JobOptions.from_values(job_values), options


def _find_ensemble(store: Store, name: str, ensemble_hash: str) -> str:
    hashes = {ensemble.name: ensemble.manifest.hash for ensemble in store.list_readable()}
    for local_name in [name, *hashes]:
        if hashes.get(local_name) == ensemble_hash:
            return local_name
    remedy = (
        "Have the bundle's author run `stimlab ensembles export NAME FILE.zip`, and install that "
        "with `stimlab ensembles import NAME FILE.zip`."
    )
    expected_hash = ensemble_hash[:_SHOWN_HASH_LENGTH]
    if name in hashes:
        raise ConflictError(
            f'The ensemble "{name}" has the hash {hashes[name][:_SHOWN_HASH_LENGTH]} here, and '
            f"{expected_hash} in the bundle: its weights, vocabulary or settings differ. {remedy}"
        )
    raise NotFoundError(
        f'The bundle needs the ensemble "{truncate_text(name)}" (hash {expected_hash}), which is '
        f"not installed. {remedy} One from the catalog needs only `stimlab ensembles add NAME`."
    )


def _get_size_limit(new: Archive, path: str) -> int:
    return _MAX_SIZE_RATIO * new.sizes.get(path, 0) + _SIZE_MARGIN_BYTES


def _compare_members(
    stored: Archive, new: Archive, reader: ResultReader, options: Bundling
) -> Comparison:
    comparison = Comparison()
    metadata = reader.metadata
    exact_columns = {*metadata.columns.names, "word", "token", "region", "region_text", "target"}
    ignored_columns = {"ensemble"} if reader.ensemble_readers else set()  # it may be renamed
    table_paths = bundle.list_table_options(metadata, options)
    for path in [*table_paths, bundle.VECTORS_PATH, bundle.REPORT_PATH]:
        if path not in new.sizes or path not in stored.sizes:
            if path in new.sizes or path in stored.sizes:
                owner = "rerun" if path in new.sizes else "bundle"
                comparison.add_difference(f"{path}: only the {owner} has it.")
            continue
        max_bytes = _get_size_limit(new, path)
        with (
            stored.open_member(path, max_bytes) as stored_file,
            new.open_member(path, max_bytes) as new_file,
        ):
            if path == bundle.VECTORS_PATH:
                comparison.compare_arrays(path, stored_file, new_file)
            elif path == bundle.REPORT_PATH:
                comparison.compare_reports(path, stored_file, new_file)
            else:
                comparison.compare_tables(
                    path, stored_file, new_file, exact_columns, ignored_columns
                )
    return comparison


def _find_changed_files(stored: Archive, new: Archive, manifest: BundleManifest) -> Iterator[str]:
    """Yield the members that the rerun also has, and that have changed since they were written."""
    for path in sorted(new.sizes.keys() & manifest.sha256.keys()):
        is_intact = (
            path in stored.sizes
            and stored.compute_sha256(path, _get_size_limit(new, path)) == manifest.sha256[path]
        )
        if not is_intact:
            yield path


def _describe_changed_versions(stored: BundleManifest, new: BundleManifest) -> Iterator[str]:
    stored_versions = _list_versions(stored)
    for name, version in _list_versions(new).items():
        if (stored_version := stored_versions.get(name) or "unknown") != version:
            yield f"{name}: {truncate_text(stored_version)} in the bundle, and {version} here"


def _list_versions(manifest: BundleManifest) -> dict[str, str | None]:
    provenance = manifest.provenance
    scoring_versions = {"stimlab": provenance.version, **manifest.scoring_versions}
    return {
        "stimlab, for tokenizing": provenance.submitted_version or provenance.version,
        **{f"{name}, for scoring": version for name, version in scoring_versions.items()},
        **{
            f"{name}, for analysis": version for name, version in manifest.analysis_versions.items()
        },
        "device": provenance.device,
        "engine": provenance.engine,
    }
