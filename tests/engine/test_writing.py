"""Results are written without the zarr library, which is the oracle here."""

import numpy as np
import pytest
import zarr

from daskdeconv.paths import locate
from daskdeconv.store import arrays, writing
from daskdeconv.store.variables import Variable


@pytest.mark.parametrize("dtype", ["str", "bool", "int8", "uint8", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 7)])
def test_zarr_reads_the_array_that_it_would_have_written(tmp_path, dtype, shape):
    numbers = np.arange(int(np.prod(shape))).reshape(shape)
    variable = Variable("v", ("a", "b")[: len(shape)], dtype, "a né")
    values = variable.cast(np.char.add("é", numbers.astype(str)) if dtype == "str" else numbers)
    chunks, place = (*shape[:-1], 4) if shape else (), locate(tmp_path / "ours.zarr")
    writing.start_group(place, {"first": 1})
    writing.start_array(place, variable, shape, chunks)
    if shape:
        for number, start in enumerate(range(0, shape[-1], 4)):
            writing.write_rows(place / "v", values[..., start : start + 4], len(shape) - 1, number, 4)
    else:
        writing.write_chunk(place / "v", values, [])
    writing.seal(place, {"last": 2})

    ours = zarr.open_group(tmp_path / "ours.zarr", mode="r", use_consolidated=True)
    assert dict(ours.attrs) == {"first": 1, "last": 2, "members": ["v"]}
    np.testing.assert_array_equal(arrays.read(ours["v"]), values)
    group = arrays.create_group(locate(tmp_path / "theirs.zarr"))
    theirs = arrays.create_array(group, "v", shape, chunks, dtype, variable.dims, variable.attrs)
    np.testing.assert_equal(ours["v"].metadata.to_dict(), theirs.metadata.to_dict())
