"""Select the items of a pool whose conditions are best matched."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stimlab.errors import Remedy, StimlabError, TooLargeError
from stimlab.models.sequences import Floats
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options.revision import NONE_KEYWORD, SelectionOptions
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.formatting import format_count
from stimlab.service.report.schemas import FLAG_HEADINGS
from stimlab.service.revision.items import GroupedItems, ItemGroup
from stimlab.service.revision.match_variables import MatchVariable, read_match_variables
from stimlab.service.revision.schemas import Balance, ConditionMeans, ExcludedItem, ItemSelection
from stimlab.service.revision.subset_optimizer import Subset, SubsetProblem, optimize_subset
from stimlab.service.stimuli.reader import StimulusFile

_MAX_PROBLEM_VALUES = 1_000_000  # items x conditions x variables


def select_items(
    builder: ReportBuilder, file: StimulusFile, options: SelectionOptions
) -> ItemSelection:
    """`file` is the one that the job of `builder` scored."""
    design = builder.design
    items = GroupedItems.from_design(design, options.filler_conditions)
    condition_count = sum(len(group.conditions) for group in items.groups)
    if condition_count < 2:
        raise StimlabError(
            f'Selection matches conditions, but "{truncate_text(items.groups[0].conditions[0])}" '
            "is the only one. Add another, or name the design's columns with factors=COLUMN."
        )
    variables = read_match_variables(builder, options.match)
    if len(design.item_names) * condition_count * len(variables) > _MAX_PROBLEM_VALUES:
        raise TooLargeError(
            f"The pool has more than {_MAX_PROBLEM_VALUES:,} values to match (items × conditions "
            "× variables). Use fewer items or variables."
        )
    reasons = _find_exclusions(builder, items, variables, options.exclude)
    pool = [_filter_items(group, group.versions.keys() - reasons.keys()) for group in items.groups]
    _check_count(pool, reasons, options)

    problem = _build_problem(pool, variables, options.count // len(pool))
    subset = optimize_subset(problem, options.time_limit, options.seed)
    pool_items = np.array([item for group in pool for item in group.versions])
    selected_items = set(pool_items[subset.is_selected].tolist())
    selected = [_filter_items(group, selected_items) for group in pool]
    balance = [
        Balance(
            variable=variable.name,
            tolerance=variable.tolerance,
            before=_compute_means(items.groups, variable.values),
            after=_compute_means(selected, variable.values),
        )
        for variable in variables
    ]
    stimulus_indices = set(items.fillers).union(
        *(indices for group in selected for indices in group.versions.values())
    )
    row_indices = {
        row_index
        for stimulus, index in zip(file.stimuli, design.canonical_indices.tolist(), strict=True)
        if index in stimulus_indices
        for row_index in stimulus.row_indices
    }
    return ItemSelection(
        summary=list(_summarize_selection(options, pool, reasons, items, balance, subset)),
        items=[design.item_names[item] for item in sorted(selected_items)],
        excluded=[
            ExcludedItem(item=design.item_names[item], reason=reason)
            for item, reason in sorted(reasons.items())
        ],
        balance=balance,
        imbalance=subset.imbalance,
        optimal=subset.is_optimal,
        columns=file.table.columns,
        rows=[file.table.rows[index] for index in sorted(row_indices)],
        warnings=[*builder.reader.job.warnings, *_diagnose_balance(balance, pool, variables)],
    )


def _filter_items(group: ItemGroup, items: set[int]) -> ItemGroup:
    versions = {item: indices for item, indices in group.versions.items() if item in items}
    return group._replace(versions=versions)


def _get_group_values(group: ItemGroup, values: Floats) -> Floats:
    """Return (conditions, items) from (stimuli,)."""
    indices = np.array(list(group.versions.values()), int).reshape(-1, len(group.conditions))
    return values[indices.T]


def _find_exclusions(
    builder: ReportBuilder, items: GroupedItems, variables: list[MatchVariable], option: str
) -> dict[int, str]:
    """Return, by item index, the first reason for which an item cannot be selected."""
    codes = [] if option == NONE_KEYWORD else [code.strip() for code in option.split(",")]
    if unknown_codes := [code for code in codes if code not in FLAG_HEADINGS]:
        raise StimlabError(
            f'exclude= names "{truncate_text(unknown_codes[0])}", but the flags are '
            f"{', '.join(FLAG_HEADINGS)}. Use these names, or {NONE_KEYWORD}."
        )
    reasons = dict.fromkeys(items.missing_conditions, "missing a version")
    item_by_row = {
        (builder.design.item_names[item], builder.observations.stimuli[index].row): item
        for group in items.groups
        for item, indices in group.versions.items()
        for index in indices
    }
    for flag in builder.find_flags() if codes else []:
        item = item_by_row.get((flag.item, flag.rows[0]))
        if flag.code in codes and item is not None:
            reasons.setdefault(item, f"flagged as {flag.code}")
    for variable in variables:
        for group in items.groups:
            is_missing = np.isnan(_get_group_values(group, variable.values)).any(0)
            for item in np.array(list(group.versions), int)[is_missing].tolist():
                reasons.setdefault(item, f"missing a value of {variable.name}")
    return reasons


def _describe_exclusions(reasons: dict[int, str]) -> str:
    counts = Counter(reasons.values()).most_common()
    return f"Left out: {', '.join(f'{count:,} {reason}' for reason, count in counts)}."


def _check_count(pool: list[ItemGroup], reasons: dict[int, str], options: SelectionOptions) -> None:
    smallest = min(pool, key=lambda group: len(group.versions))
    max_count = len(smallest.versions) * len(pool)
    if options.count > max_count:
        message = f"{options.count:,} items cannot be selected, because "
        if len(pool) == 1:
            message += f"the pool has {max_count:,}."
        else:
            message += (
                f"each of {len(pool)} groups of items supplies an equal share, and "
                f"{format_list(smallest.conditions)} has {len(smallest.versions):,}."
            )
        remedies = [Remedy({"count": max_count})] if max_count else []
        if any(reason.startswith("flagged") for reason in reasons.values()):
            remedies.append(Remedy({"exclude": NONE_KEYWORD}))
        if any(reason.endswith("of log_frequency") for reason in reasons.values()):
            remedies.append(Remedy({"match": "length"}))
        if reasons:
            message += f" {_describe_exclusions(reasons)}"
        alternatives = "".join(f", or set {remedy}" for remedy in remedies)
        raise StimlabError(f"{message} Add items{alternatives}.", *remedies)
    if options.count % len(pool):
        remedy = Remedy({"count": max(options.count // len(pool), 1) * len(pool)})
        raise StimlabError(
            f"{options.count:,} items cannot be divided equally between {len(pool)} groups of "
            f"items that have different conditions. Use a multiple of {len(pool)}, as in {remedy}.",
            remedy,
        )


def _build_problem(
    pool: list[ItemGroup], variables: list[MatchVariable], count_per_group: int
) -> SubsetProblem:
    group_indices = np.repeat(np.arange(len(pool)), [len(group.versions) for group in pool])
    blocks = []
    for group_index, group in enumerate(pool):
        block = np.zeros((len(group.conditions), len(variables), len(group_indices)))
        for index, variable in enumerate(variables):
            # The same shift in every condition changes no difference, and keeps the values small.
            origin = _get_group_values(pool[0], variable.values).mean(0 if len(pool) == 1 else None)
            values = _get_group_values(group, variable.values) - origin
            block[:, index, group_indices == group_index] = values / variable.tolerance
        blocks.append(block)
    return SubsetProblem(np.concatenate(blocks), group_indices, count_per_group)


def _compute_means(groups: list[ItemGroup], values: Floats) -> ConditionMeans:
    """Average over the items that have a value in each of their conditions."""
    means: dict[str, float] = {}
    for group in groups:
        group_values = _get_group_values(group, values)
        complete_values = group_values[:, ~np.isnan(group_values).any(0)]
        means.update(zip(group.conditions, complete_values.mean(1).tolist(), strict=True))
    return ConditionMeans(means=means, difference=max(means.values()) - min(means.values()))


def _summarize_selection(
    options: SelectionOptions,
    pool: list[ItemGroup],
    reasons: dict[int, str],
    items: GroupedItems,
    balance: list[Balance],
    subset: Subset,
) -> Iterator[str]:
    pool_size = sum(len(group.versions) for group in pool) + len(reasons)
    sentences = [f"Selected {options.count:,} of {format_count(pool_size, 'item')}."]
    if reasons:
        sentences.append(_describe_exclusions(reasons))
    if items.fillers:
        sentences.append(f"The file keeps its {format_count(len(items.fillers), 'filler')}.")
    yield " ".join(sentences)
    before = max(entry.before.difference / entry.tolerance for entry in balance)
    yield (
        f"The largest difference between condition means is {subset.imbalance:.3f} tolerances, "
        f"and {before:.3f} in the whole pool."
    )
    if subset.is_optimal:
        yield "This is the optimum: it was proved that no other selection is better."
    else:
        yield "This is the best selection that was found. It was not proved to be the optimum."


def _diagnose_balance(
    balance: list[Balance], pool: list[ItemGroup], variables: list[MatchVariable]
) -> Iterator[Notice]:
    if names := [entry.variable for entry in balance if entry.after.difference > entry.tolerance]:
        message = (
            f"The selected items' conditions differ by more than the tolerance in "
            f"{format_list(names)}. Select fewer items, or add items to the pool."
        )
        yield Notice(code="not_matched", message=message)
    names = [
        variable.name
        for variable in variables
        if len(pool) == 1 and not np.ptp(_get_group_values(pool[0], variable.values), axis=0).any()
    ]
    if names:
        message = (
            f"The versions of each item have the same {format_list(names)}, so that had no "
            "effect on the selection."
        )
        yield Notice(code="constant_variable", message=message)
