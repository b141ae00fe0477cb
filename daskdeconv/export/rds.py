"""A result as an R data frame, with the spots or samples as row names, ready for AddMetaData or colData."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import rdata
import xarray as xr
from rdata.conversion import to_r
from rdata.parser import RObject

from daskdeconv.data.names import examples, repeated
from daskdeconv.errors import InputError
from daskdeconv.export.tables import flat_tables

# AddMetaData silently replaces a column of the same name, and users have columns such as these.
_COMMON_HEADINGS = ("status", "call", "confidence", "slide", "source", "x", "y", "total_counts", "exposure")


def _factor(labels: pd.Categorical, converter: "to_r.Converter") -> RObject:
    """rdata alone gives a missing label the code 0, which R refuses as a malformed factor."""
    factor = to_r.categorical_constructor(labels, converter)
    factor.value = np.ma.masked_equal(factor.value.astype(np.int32), 0)
    return factor


def write_rds(dataset: xr.Dataset, path: Path, variable: str | None) -> None:
    frame = pa.concat_tables(flat_tables(dataset, variable)).to_pandas()
    names = frame.pop(frame.columns[0])
    if twice := repeated(names):
        raise InputError(f"R needs each row's name to be its own, and {examples(twice)} repeat; export a CSV")
    # R's only real numbers are doubles, and its only integers have 32 bits.
    kinds = {"f": "float64", "i": "int32", "u": "int32", "b": "bool"}
    frame = frame.astype(
        {heading: kinds.get(dtype.kind, "category") for heading, dtype in frame.dtypes.items()}
    )
    for heading in frame.select_dtypes("category"):
        frame[heading] = frame[heading].cat.set_categories(
            [level for level in frame[heading].cat.categories if level]
        )
    frame = frame.rename(columns={heading: f"deconv_{heading}" for heading in _COMMON_HEADINGS})
    constructors = {**to_r.DEFAULT_CLASS_MAP, pd.Categorical: _factor}
    frame = frame.set_axis(pd.Index(names, dtype=object, name=None))
    rdata.write_rds(path, frame, constructor_dict=constructors)
