"""Each result's mean shares, for each of its slides and each level of the covariates."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray

from daskdeconv.compare.settings import CompareSettings
from daskdeconv.data.counts import Counts
from daskdeconv.data.genes import Genes
from daskdeconv.data.names import as_text, examples
from daskdeconv.errors import InputError
from daskdeconv.io.collection import SOURCE, paths_by_name
from daskdeconv.io.covariates import MOST_TERMS, Covariate, donor_heading, places_among
from daskdeconv.io.files import is_path, is_store
from daskdeconv.io.lists import read_keyed
from daskdeconv.io.open import open_counts
from daskdeconv.io.results import blocks, labels_of, load_result, values_of
from daskdeconv.io.settings import ReadSettings
from daskdeconv.jobs import job_of
from daskdeconv.paths import is_url, locate

SLIDE, REPLICATE, SPOTS = " slide", " replicate", " spots"  # no column of a user's starts with a space


class Groups(NamedTuple):
    """A row for each group. `labels` has the covariates, and its slide, replicate and number of spots."""

    labels: pd.DataFrame
    shares: pd.DataFrame
    replicate_key: str | None
    notes: list[str]


def named_results(results: object) -> dict[str, xarray.Dataset]:
    """From a dataset, a path, a folder or a glob; a list of those; or a mapping from names."""
    listed = list(results) if isinstance(results, list | tuple) else [results]
    named: list[tuple[str, object]] = []
    for number, each in enumerate(listed, 1):
        if isinstance(each, Mapping) and not isinstance(each, xarray.Dataset):
            named += each.items()
        elif is_path(each):
            named += paths_by_name([each] if is_store(locate(each)) else each).items()
        else:
            named.append((f"result {number}" * (len(listed) > 1), each))
    if len(dict(named)) < len(named):
        raise InputError("two results have the same file name; rename one, or pass a dict of names and paths")
    opened = {name: load_result(each) for name, each in named}  # type: ignore[arg-type]
    # A folder may also hold signatures, changes and earlier comparisons.
    kept = {
        name: each
        for name, each in opened.items()
        if (job := job_of(each.attrs["kind"])) and job.rows in ("spot", "sample")
    }
    if not kept:
        raise InputError(f"{examples(opened) or 'the results'}: none is of spots, bulk or tumor")
    return kept


class _Columns:
    """What is known of one result's rows: from the table, the result itself, or the counts that it fitted."""

    def __init__(
        self, name: str, result: xarray.Dataset, table: pd.DataFrame, alone: bool, stack: ExitStack
    ) -> None:
        self._name, self._result, self._table, self._stack = name, result, table, stack
        self.rows = "spot" if "spot" in result.dims else "sample"
        self._own = [str(key) for key, variable in result.variables.items() if variable.dims == (self.rows,)]
        parts = [key for key in (SOURCE, "slide", "sample") if key in self._own]
        self._parts = [self._in_result(key).labelled() for key in parts]
        prefix = "" if alone and parts else name
        slides = pd.Series(pd.Categorical.from_codes(np.zeros(result.sizes[self.rows], np.int8), [prefix]))
        for part in self._parts:
            codes, pairs = pd.MultiIndex.from_arrays([slides, part]).factorize()
            slides = pd.Series(
                pd.Categorical.from_codes(codes, [": ".join(filter(None, map(str, pair))) for pair in pairs])
            )
        self._whole, self.slides = pd.Series([name]), slides

    def donor_heading(self) -> str | None:
        return donor_heading([*self._table, *self._own]) or donor_heading(
            self._counts.annotations if self._counts else []
        )

    def __getitem__(self, key: str) -> pd.Series:
        if key in self._table:
            return Covariate.of(key, self._table[key]).at(self._table_rows).labelled()
        if key in self._own:
            return self._in_result(key).labelled()
        if (counts := self._counts) and key in counts.annotations:
            names = labels_of(self._result, self.rows)
            places = places_among(names, counts.row_names(slice(0, counts.n_rows)), counts.name)
            return Covariate.in_counts(key, counts).at(places).labelled()
        if key in ("slide", "sample"):
            return self.slides
        known = [*self._table, *(counts.annotations if counts else [])]
        among = f" among {examples(known, 20)}" if known else ""
        raise InputError(
            f"{self._name or 'the result'}: there is no column {key!r}{among}; "
            "give a table of each result's or sample's name and its columns with --covariates"
        )

    def _in_result(self, key: str) -> Covariate:
        return Covariate.of(key, pd.Series(values_of(self._result[key])))

    @cached_property
    def _table_rows(self) -> np.ndarray:
        def keys() -> Iterator[pd.Series]:
            yield from (self.slides, *self._parts[::-1], self._whole)
            yield pd.Series(labels_of(self._result, self.rows))

        for key in keys():
            codes, names = key.factorize()
            if (found := self._table.index.get_indexer(as_text(names))).max() >= 0:
                return np.broadcast_to(np.append(found, -1)[codes], len(self.slides))
        raise InputError(
            f"the covariates' first column ({examples(self._table.index)}) does not name "
            f"{examples(self.slides.cat.categories)} or any of its {self.rows}s"
        )

    @cached_property
    def _counts(self) -> Counts | None:
        """The spots' counts, if they are still on this machine where they were fitted."""
        attrs = self._result.attrs
        path = next(iter(attrs.get("input_files", [])), None)
        if self.rows != "spot" or not path or is_url(path) or not locate(path).exists():
            return None
        settings = ReadSettings.parse(
            **{
                key: attrs["settings"][key]
                for key in ReadSettings.model_fields.keys() & attrs["settings"].keys()
            }
        )
        try:
            return self._stack.enter_context(
                open_counts(path, settings, Genes(labels_of(self._result, "gene")))
            )
        except InputError:  # counts that were in memory leave only the reference's file on record
            return None


def _groups_of(
    name: str, result: xarray.Dataset, table: pd.DataFrame, alone: bool, settings: CompareSettings
) -> Groups:
    if settings.shares not in result:
        raise InputError(f"{name or 'the result'}: has no {settings.shares}")
    with ExitStack() as stack:
        columns = _Columns(name, result, table, alone, stack)
        key = settings.sample_key or columns.donor_heading()
        labels = pd.DataFrame({SLIDE: columns.slides, **{each: columns[each] for each in settings.by}})
        labels[REPLICATE] = columns[key] if key else columns.slides
    for each in settings.by:
        # Numbers that differ within a slide are those of its clusters or layers.
        if (most := labels.groupby(SLIDE, observed=True)[each].nunique().max()) > 5 * MOST_TERMS:
            raise InputError(
                f"{name or 'the result'}: {each!r} has {most:,} values on one slide; cut it into regions"
            )
        if most > 1 and labels[each].dtype.kind == "f":
            labels[each] = Covariate.of(each, labels[each]).as_levels().labelled()
    grouped = labels.groupby(list(labels), observed=True)
    group, found = grouped.ngroup().fillna(-1).to_numpy(int), grouped.size().index.to_frame(index=False)
    (types,) = set(result[settings.shares].dims) - {columns.rows}
    sums = np.zeros((len(found), result.sizes[types] + 1))
    for rows, block in blocks(result, [settings.shares], columns.rows):
        known = np.isfinite(block[settings.shares]).all(1) & (group[rows] >= 0)
        for column, values in enumerate([None, *block[settings.shares][known].T]):
            sums[:, column] += np.bincount(group[rows][known], values, len(found))
    kept, n_lacking = sums[:, 0] > 0, int((group < 0).sum())
    notes = []
    if n_lacking:
        lacked = " or ".join(repr(each) for each in labels if labels[each].isna().any())
        notes.append(
            f"{n_lacking:,} {columns.rows}s of {name or 'the result'} have no {lacked}, and were left out"
        )
    shares = pd.DataFrame(sums[kept, 1:] / sums[kept, :1], columns=labels_of(result, types))
    return Groups(found.assign(**{SPOTS: sums[:, 0]})[kept], shares, key, notes)


def find_groups(results: Mapping[str, xarray.Dataset], settings: CompareSettings) -> Groups:
    table = pd.DataFrame() if settings.covariates is None else read_keyed(settings.covariates)
    if isinstance(settings.covariates, dict) and list(table) == ["value"]:
        table.columns = settings.by[:1]
    labels, shares, keys, notes = zip(
        *(_groups_of(name, result, table, len(results) == 1, settings) for name, result in results.items()),
        strict=True,
    )
    for name, own in zip(results, shares, strict=True):
        if other := set(own) ^ set(shares[0]):
            raise InputError(
                f"{name} and {next(iter(results))} do not both have {examples(sorted(other))}; "
                "fit them with one reference"
            )
    joined = pd.concat(
        [own.astype(dict.fromkeys(own.select_dtypes("category"), object)) for own in labels],
        ignore_index=True,
    )
    if not len(joined):
        raise InputError("no spot or sample has both an estimate and all the covariates")
    return Groups(
        joined,
        pd.concat(shares, ignore_index=True),
        next(filter(None, keys), None),
        [note for own in notes for note in own],
    )
