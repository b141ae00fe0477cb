"""Names as text, and what a name says about the thing it labels."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np

ENSEMBL = re.compile(r"(ENS[A-Z]*G\d{6,})(\.\d+)?", re.IGNORECASE)
_GENE = re.compile(
    ENSEMBL.pattern + r"|gene[-_ ]?\d+|\d+(_[a-z])?_at|rp[ls]\d+[a-z]?|mt-\w+|slc\d+a\d+|zn?fp?\d+|col\d+a\d"
    r"|(tmem|krt|cxcl|ccl|abc[a-g]|adam|ndufa)\d+|\w+rik|actb|gapdh|b2m|ptprc|epcam|vim|tp53|cd3[deg]|ms4a1",
    re.IGNORECASE,
)
_BARCODE = re.compile(r".*[ACGT]{10}.*|s_\d+um_\d+_\d+-\d|(spot|cell|bin|bead)[-_ ]?\d+|\d+x\d+")
_GENE_WORDS = {"gene", "genes", "geneid", "genename", "genesymbol", "symbol", "ensembl", "hgnc", "hugo"}
_GENE_WORDS |= {"feature", "features", "probe", "probeset", "entrez", "entrezid", "marker", "markers"}
_ROW_WORDS = {"cell", "cells", "barcode", "barcodes", "spot", "spots", "sample", "samples", "fov", "bead"}
_ROW_WORDS |= {"celltype", "spotid", "cellid", "entityid", "sampleid", "type", "cluster", "patient"}
_OTHER_WORDS = {"", "id", "ids", "name", "names", "index", "row", "rownames", "ref", "label", "stable"}
_OTHER_WORDS |= {"external", "mgi"}
_PUNCTUATION = str.maketrans(dict.fromkeys("._ /:+()", "-"))
_SUMMARY = re.compile(
    r"__[a-z][a-zA-Z_]+|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand |sub)?total|sum):?"
)


def as_text(values: Iterable[object]) -> np.ndarray:
    """Labels of any type as an object array of str. Missing ones become empty."""
    array = values if isinstance(values, np.ndarray) else np.array(list(values), dtype=object)
    items = array.tolist()
    if (kinds := set(map(type, items))) != {str}:
        items = list(map(bytes.decode if kinds == {bytes} else cell_text, items))
    return np.array(items, dtype=object)


def cell_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else repr(float(value)).removesuffix(".0")
    return "" if value is None else str(value)


def examples(names: Iterable[object], count: int = 5) -> str:
    """The first few names, for a message."""
    first = [repr(str(name)[:60]) for name in islice(names, count + 1)]
    return ", ".join(first[:count]) + (", ..." if len(first) > count else "")


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def heading_key(heading: str) -> str:
    """A column heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", heading.lower())


def _words(heading: str) -> set[str]:
    # Any other word marks a name, such as gene_a, and not a heading.
    words = set(re.split(r"[\W_]+", heading.lower().strip("#_ ")))
    if words in ({"x"}, {"unnamed", "0"}):  # what R and pandas call a column with no heading
        return {""}
    return words if words <= _GENE_WORDS | _ROW_WORDS | _OTHER_WORDS else set()


def heads_genes(heading: str) -> bool:
    return bool(_words(heading) & _GENE_WORDS)


def heads_spots(heading: str) -> bool:
    return bool(_words(heading) & _ROW_WORDS)


def is_heading(text: str) -> bool:
    """Whether a row's first cell is the heading of a column of names, and not a name."""
    return bool(_words(text))


def is_summary(name: str) -> bool:
    """Totals, the unassigned reads of HTSeq and STAR, and GENCODE's second copies of X and Y genes."""
    return name.endswith("_PAR_Y") or (name[:1] in "_NGgSsTt" and bool(_SUMMARY.fullmatch(name)))


def find_names(wanted: Iterable[str], known: Iterable[str]) -> np.ndarray:
    """The place in `known` of each wanted name, or -1. This one rule joins genes, cells, spots and samples.

    A name that is not there as it stands is sought in the spellings of other programs, if only one fits.
    """
    wanted, places = list(wanted), {name: place for place, name in enumerate(known) if name}
    found = np.array([places.get(name, -1) for name in wanted], np.int64)
    if (found < 0).any() and (unmatched := places.keys() - set(wanted)):
        absent = np.flatnonzero(found < 0)
        ours, theirs = _by_loose_key({wanted[row] for row in absent}), _by_loose_key(unmatched)
        respelled = {name: places[theirs[key]] for key, name in ours.items() if name and theirs.get(key)}
        found[absent] = [respelled.get(wanted[row], -1) for row in absent]
    return found


def _by_loose_key(names: Iterable[str]) -> dict[str, str]:
    """R turns punctuation into dots and puts X before a digit, and some tools drop a barcode's -1."""
    found: dict[str, str] = {}
    for name in names:
        key = name.lower().translate(_PUNCTUATION)
        if key[:1] == "x" and key[1:2].isdigit():
            key = key[1:]
        if key.endswith("-1") and len(key) > 11 and not key[-12:-2].strip("acgt"):
            key = key[:-2]
        found[key] = "" if key in found else name
    return found


def spread(names: np.ndarray, count: int = 5000) -> np.ndarray:
    return names[:: max(1, len(names) // count)]


def gene_likeness(names: np.ndarray) -> float:
    """Positive if the names look like genes, negative if like spots, and zero if neither."""
    sample = spread(names)
    hits = sum(bool(_GENE.fullmatch(name)) - bool(_BARCODE.fullmatch(name)) for name in sample)
    # One name alone shows nothing.
    return (hits - int(np.sign(hits))) / max(1, len(sample))
