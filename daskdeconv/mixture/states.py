"""States of a cell type: groups of its reference cells whose expression differs beyond noise.

A type that fills a slide is rarely uniform. Without states, its variation is fitted by other types.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.components import Components
from daskdeconv.mixture.kernels.fit import Rows

_MOST_CELLS = 300  # of a type, which is enough to find states of a few percent
_FEWEST_CELLS = 5  # in a state
_GENES = 1000  # the best measured; the rest add only noise
_LEAST_GAIN = 0.002  # no slide would use a weaker split
_MOST_SPLITS = 100
_PRIOR_COUNTS = 4.0  # that hold a state's expression of a gene at its parent's


class States(NamedTuple):
    """States come in pairs, 2i and 2i + 1, that split a type or an earlier state. Parents come first."""

    cell_type: np.ndarray
    parent: np.ndarray  # the state that was split, or -1 for the whole type
    gain: np.ndarray  # nats for each of the type's counts, and at most the parent's
    counts: np.ndarray  # (gene, state)


class _Split(NamedTuple):
    gain: float
    cell_type: int
    path: tuple[int, ...]  # the side taken at each earlier split
    sides: tuple[np.ndarray, np.ndarray]


def _centred(gram: np.ndarray) -> np.ndarray:
    means = gram.mean(0)  # of its rows too, as it is symmetric
    return gram - means - (means - means.mean())[:, None]


def _bisect(gram: np.ndarray) -> np.ndarray:
    """A mask of the cells on one side of the best cut across the first principal component."""
    gram = _centred(gram)
    scores = gram[np.argmax(np.diag(gram))]
    for _ in range(30):
        scores = gram @ scores
        scores /= (scores @ scores) ** 0.5 + 1e-30
    order, sizes = np.argsort(scores, kind="stable"), np.arange(1, len(scores))
    separation = np.cumsum(scores[order])[:-1] ** 2 / (sizes * sizes[::-1])
    separation[np.minimum(sizes, sizes[::-1]) < _FEWEST_CELLS] = -1
    return np.argsort(order) <= np.argmax(separation)


def _gain(gram: np.ndarray, side: np.ndarray) -> float:
    """Half the squared residual that a cut removes, less what any cut of such cells would."""
    gram = _centred(gram)
    between = sum(gram[np.ix_(part, part)].sum() / part.sum() for part in (side, ~side))
    chance = sum(np.diag(gram)[part].mean() for part in (side, ~side))
    return (between - chance) / 2


def _splits(cells: Rows, n_genes: int, cell_type: int) -> Iterator[_Split]:
    """Half of the genes propose each cut, and the other half say what it gains."""
    totals = row_tools.gene_totals(cells, n_genes)
    counts = row_tools.dense(cells, row_tools.largest(totals, _GENES))
    expected = np.outer(counts.sum(1), counts.sum(0) / counts.sum())
    residuals = row_tools.standardised(counts, expected)
    proposing, judging = (half @ half.T for half in (residuals[:, ::2], residuals[:, 1::2]))
    depth = max(counts[:, 1::2].sum(), 1)

    pending: list[tuple[np.ndarray, tuple[int, ...], float]] = [(np.arange(len(counts)), (), np.inf)]
    while pending:
        members, path, most = pending.pop()
        if len(members) < 2 * _FEWEST_CELLS + 2:
            continue
        among = np.ix_(members, members)
        gain = min(_gain(judging[among], _bisect(proposing[among])) / depth, most)
        if gain >= _LEAST_GAIN:
            side = _bisect(proposing[among] + judging[among])
            yield _Split(gain, cell_type, path, (members[side], members[~side]))
            pending += [(members[side], (*path, 0), gain), (members[~side], (*path, 1), gain)]


def cells_of_a_type(n_cells: np.ndarray, budget: int) -> int:
    """The most cells to sample of any one type, so that all types together keep within the budget."""
    quotas = np.arange(_MOST_CELLS + 1)
    return int(quotas[np.minimum(quotas[:, None], n_cells).sum(1) <= budget][-1])


def find_states(cells: Rows, types: np.ndarray, n_genes: int) -> States:
    """The states of each type, from a sample of labelled cells."""
    by_type = {int(k): row_tools.take(cells, types == k) for k in np.unique(types)}
    splits = [
        split
        for k, own in by_type.items()
        if row_tools.n_rows(own) > 2 * _FEWEST_CELLS and len(own[1])
        for split in _splits(own, n_genes, k)
    ]
    splits = sorted(splits, key=lambda split: (-split.gain, len(split.path)))[:_MOST_SPLITS]
    number: dict[tuple[int, ...], int] = {}
    counts = np.zeros((n_genes, 2 * len(splits)), np.float32)
    for split in splits:
        own = by_type[split.cell_type]
        for side, members in enumerate(split.sides):
            state = number[split.cell_type, *split.path, side] = len(number)
            chosen = np.isin(np.arange(row_tools.n_rows(own)), members)
            counts[:, state] = row_tools.gene_totals(own, n_genes, chosen)
    return States(
        np.repeat(np.array([split.cell_type for split in splits], np.int64), 2),
        np.repeat(
            np.array([number.get((split.cell_type, *split.path), -1) for split in splits], np.int64), 2
        ),
        np.repeat(np.array([split.gain for split in splits], np.float64), 2),
        counts,
    )


def split_types(profiles: np.ndarray, states: States, chosen: np.ndarray) -> Components:
    """The types' profiles, with the states in the mask `chosen` in place of their parents."""
    if not chosen.any():
        return Components.of_types(profiles)
    columns, owner = list(profiles.T), list(range(profiles.shape[1]))
    column_of: dict[int, int] = {}
    for first in np.flatnonzero(chosen)[::2]:
        place = column_of.get(states.parent[first], states.cell_type[first])
        parent, counts = columns[place][:, None], states.counts[:, first : first + 2]
        pair = parent * (counts + _PRIOR_COUNTS) / (parent * counts.sum(0) + _PRIOR_COUNTS)
        columns[place], second = row_tools.normalise(pair, axis=0).T
        column_of |= {first: place, first + 1: len(columns)}
        columns.append(second)
        owner.append(states.cell_type[first])
    return Components(
        np.stack(columns, axis=1, dtype=profiles.dtype),
        np.array(owner),
        profiles.shape[1],
        np.zeros(len(owner)),
    )
