"""Davis & Altmann's premise: a context with two knights makes "the knight killed by" likelier."""

from itertools import product
from pathlib import Path

import pandas as pd

from stimlab import Client, StimlabError
from stimlab.studies import materials, plots, runner
from stimlab.studies.findings import TARGET_SURPRISAL, Report, build_results, select_finding
from stimlab.studies.outcome import Result, StudyOutcome

_FACTORS = {"referents": ["one", "two"], "clause": ["reduced", "unreduced"]}
_ORIGINAL_FILE_NAMES = {"one": "1NP", "two": "2NP", "reduced": "Reduced", "unreduced": "Unreduced"}
_SENTENCE_PATTERN = r"(?P<before>.+[.!?] [^.!?]+?) (?P<target>[\w-]+ by) [^.!?]+[.!?]?"
_MISMATCH_MESSAGE = (
    'is not a context followed by a sentence like "The spy caught by the guard escaped."'
)
_PAPER_CONTRAST = dict.fromkeys(["estimate", "ci_low", "ci_high", "p", "n_items"])  # unreported
_PAPER_NOTE = (
    "Surprisal is in bits, at the verb and by. The paper gives no figures: it was lower after two "
    "referents than after one, but not for models trained on shuffled sentences."
)


def run_study(ensemble: str | None, stimuli_path: Path | None, device: str | None) -> StudyOutcome:
    if stimuli_path:
        table = _read_stimuli(stimuli_path.expanduser())
    else:
        table = build_model_written_stimuli()
    # Text after the target does not affect its surprisal. It is removed, so that an unknown word
    # in it does not exclude the item.
    parts = materials.parse_sentences(table, _SENTENCE_PATTERN, _MISMATCH_MESSAGE)
    table["sentence"] = parts.before + " *" + parts.target + "*"
    factors = dict(_FACTORS)
    if set(table.clause.str.lower()) == {"reduced"}:
        factors["clause"] = ["reduced"]
    table, notes = materials.select_complete_items(table, factors)

    results = []
    reports = {}
    score_tables = []
    with Client.local(device) as client:
        names, _ = runner.resolve_ensembles(client, ensemble, [runner.DEFAULT_ENSEMBLE])
        for name in names:
            job, unknown_word_notes = runner.score_stimuli(
                client, table, name, requires_autoregressive=True
            )
            reports[name] = job.report(factors=list(factors))
            results += _summarize_report(reports[name], name, factors["clause"])
            score_tables.append(runner.get_target_scores(job, name))
            notes += unknown_word_notes
    return StudyOutcome(
        title="Davis & Altmann: a relative clause after one referent or two",
        results=results,
        files={
            "means.svg": plots.plot_condition_means(reports, factors, **TARGET_SURPRISAL),
            "scores.csv": pd.concat(score_tables),
        },
        notes=[*materials.get_source_notes(stimuli_path), *notes, _PAPER_NOTE],
    )


def _summarize_report(report: Report, name: str, clauses: list[str]) -> list[Result]:
    results = []
    for clause in clauses:
        for referents in _FACTORS["referents"]:
            condition = f"{referents}:{clause}"
            mean = select_finding(report["means"], **TARGET_SURPRISAL, condition=condition)
            results += build_results(f"{name}, {clause}, after {referents}", mean, mean=None)
        contrast = select_finding(
            report["contrasts"], **TARGET_SURPRISAL, a=f"one:{clause}", b=f"two:{clause}"
        )
        results += build_results(f"{name}, {clause}, one - two", contrast, **_PAPER_CONTRAST)
    if len(clauses) > 1:
        anova = select_finding(
            report["anova"], **TARGET_SURPRISAL, effect="referents:clause", test="F2"
        )
        results += build_results(f"{name}, referents x clause, by items", anova, f=None, p=None)
    return results


def _read_stimuli(path: Path) -> pd.DataFrame:
    if path.is_dir():
        return _read_original_items(path)
    table = materials.read_stimuli(path, ["item", "referents", "sentence"])
    return table if "clause" in table else table.assign(clause="reduced")


def _read_original_items(directory: Path) -> pd.DataFrame:
    if (directory / "Referential").is_dir():
        directory /= "Referential"
    file_list = ", ".join(_ORIGINAL_FILE_NAMES.values())
    for file_name in _ORIGINAL_FILE_NAMES.values():
        if not (directory / file_name).is_file():
            raise StimlabError(
                f"{directory} is not the directory of the original items: it has no {file_name}. "
                f"Give --stimuli the directory that contains {file_list}."
            )
    lines_by_level = {}
    for level, file_name in _ORIGINAL_FILE_NAMES.items():
        table = Client.read(directory / file_name, header=False, delimiter="none")
        lines_by_level[level] = table.iloc[:, 0].str.strip()
    line_counts = [len(lines) for lines in lines_by_level.values()]
    if len(set(line_counts)) > 1:
        raise StimlabError(
            f"{directory}: {file_list} must each have one line per item, but they have "
            f"{', '.join(map(str, line_counts))} lines."
        )
    return _cross_contexts_and_clauses(pd.DataFrame(lines_by_level))


def build_model_written_stimuli() -> pd.DataFrame:
    templates = {
        "one": "A {noun} and a {other} {scene} The {agent} {verb} the {noun} but not the {other}.",
        "two": "Two {plural} {scene} The {agent} {verb} one of the {plural} but not the other.",
        "reduced": "The {noun} {verb} by the {agent} {ending}",
        "unreduced": "The {noun} who was {verb} by the {agent} {ending}",
    }
    items = materials.read_model_written("referents.csv")
    texts_by_level = {
        level: [template.format(**item) for item in items] for level, template in templates.items()
    }
    return _cross_contexts_and_clauses(pd.DataFrame(texts_by_level))


def _cross_contexts_and_clauses(items: pd.DataFrame) -> pd.DataFrame:
    """Return four rows per item: each of its contexts, followed by each of its sentences."""
    rows = [
        (str(item_number), referents, clause, f"{item[referents]} {item[clause]}")
        for item_number, item in enumerate(items.to_dict("records"), 1)
        for referents, clause in product(*_FACTORS.values())
    ]
    return pd.DataFrame(rows, columns=["item", *_FACTORS, "sentence"])
