"""Opening a reference: labelled cells, a table of types, or a saved signature or calibration."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from daskdeconv.data.counts import Counts
from daskdeconv.data.fingerprints import fingerprint_arrays
from daskdeconv.data.genes import Genes
from daskdeconv.data.table import Table
from daskdeconv.errors import InputError
from daskdeconv.io import open as readers
from daskdeconv.io.files import is_path
from daskdeconv.io.settings import ReferenceSettings
from daskdeconv.paths import Place, locate, public_name
from daskdeconv.spots.calibration import model
from daskdeconv.spots.calibration.model import Calibration
from daskdeconv.spots.reference import signature
from daskdeconv.spots.reference.signature import Signature
from daskdeconv.store.formats import check_format, read_root
from daskdeconv.store.stored import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray

_VARIABLES = {"signature": signature.VARIABLES, "calibration": model.VARIABLES}


@dataclass(frozen=True)
class Saved:
    """A signature or a calibration as an input, with what the other kinds of reference have."""

    name: str
    paths: list[Place]
    content: Signature | Calibration

    @property
    def genes(self) -> Genes:
        return self.content.genes

    def fingerprint(self) -> str:
        names = signature.VARIABLES if isinstance(self.content, Signature) else model.VARIABLES
        return fingerprint_arrays(np.atleast_1d(getattr(self.content, name)) for name in names)


Reference: TypeAlias = Counts | Table | Saved


def _declared_values(dataset: "xarray.Dataset", kind: str, name: str) -> dict[str, np.ndarray]:
    """A caller's Dataset may have been transposed, or have lost a dimension."""
    values = {}
    for variable in (*_VARIABLES[kind].values(), signature.TYPE_NUMBER):
        if variable.name in dataset.variables:
            if set(dataset[variable.name].dims) != set(variable.dims):
                raise InputError(f"{name}: its {variable.name!r} must have the dimensions {variable.dims}")
            values[variable.name] = dataset[variable.name].transpose(*variable.dims).values
    return values


def open_saved(source: object) -> Saved | None:
    """The signature or calibration that a path or a Dataset holds; None if it holds anything else."""
    root = read_root(locate(source)) if is_path(source) else {"attributes": getattr(source, "attrs", {})}
    if not root or (kind := root["attributes"].get("kind")) not in _VARIABLES:
        return None
    name, attrs = public_name(source), root["attributes"]
    check_format(attrs, name, FORMAT_VERSION)
    if is_path(source):
        from daskdeconv.store import arrays

        values = {key: arrays.read(array) for key, array in arrays.open_group(source).arrays()}
    else:
        values = _declared_values(cast("xarray.Dataset", source), kind, name)
    as_saved = np.arange(attrs["summary"]["cell types"])
    if not np.array_equal(values.get(signature.TYPE_NUMBER.name, as_saved), as_saved):
        if kind == "calibration":
            raise InputError(
                f"{name}: its cell types were selected or reordered; calibrate on the types you want"
            )
        values = {key: array for key, array in values.items() if key not in signature.STATE_NAMES}
    if missing := [key for key in _VARIABLES[kind] if key not in (*values, *signature.STATE_NAMES)]:
        raise InputError(f"{name}: the {kind} has no {missing[0]!r}; make it again")
    content = Signature.of(values, attrs["notes"]) if kind == "signature" else Calibration.of(values, attrs)
    return Saved(name, [locate(source)] if is_path(source) else [], content)


@contextmanager
def open_reference(
    source: object, settings: ReferenceSettings, like: Genes | None = None
) -> Iterator[Reference]:
    if saved := open_saved(source):
        settings.refuse_for_signature(saved.name)
        yield saved
    else:
        with readers.open_reference(source, settings, like) as reference:
            yield reference


def calibration_in(reference: Reference) -> Calibration | None:
    return (
        reference.content
        if isinstance(reference, Saved) and isinstance(reference.content, Calibration)
        else None
    )


def fingerprint(reference: Reference, labels: str) -> str:
    return reference.fingerprint(labels) if isinstance(reference, Counts) else reference.fingerprint()
