"""Numbers as people write them, with decimal commas or separated thousands."""

import re
from itertools import chain

import numpy as np

from daskdeconv.errors import InputError

MISSING = {"", "na", "nan", "n/a", "#n/a", "null", "none", "-", "."}
_NUMBER = re.compile(
    r"[-+\u2212]?(\d{1,3}([.,'\u2019\s]\d{2,3})+([.,]\d*)?|\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
    r"|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_OTHER = {".": ",", ",": "."}
_STYLES = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other}'\u2019\s]\d{{2,3}})*[{other}'\u2019\s]\d{{3}}|\d*)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER.items()
}


def is_number(cell: str) -> bool:
    return cell.isdecimal() or bool(_NUMBER.fullmatch(cell.strip()))


def unmistakable(number: str) -> str:
    """A number known to have a decimal point, written so that the point cannot pass for thousands."""
    return number + "0" if _EITHER.fullmatch(number) else number


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


class NumberReader:
    """Reads a file's numbers. The first cells that show its decimal mark settle it for the rest."""

    def __init__(self, name: str, separator: str | None) -> None:
        self.name, self.separator = name, separator
        self.mark: str | None = None

    def read(self, rows: list[list[str]]) -> tuple[np.ndarray, tuple[int, int] | None]:
        """The values, NaN where missing, and the place of the first cell that is not a number."""
        shape = (len(rows), len(rows[0]))
        text = "\t".join(map("\t".join, rows))
        if self.mark is None and ("." in text or "," in text):
            self._find_mark(list(chain.from_iterable(rows)))
        if "_" not in text and _OTHER[self.mark or "."] not in text:
            cells = text.replace(",", ".").split("\t") if self.mark == "," else chain.from_iterable(rows)
            try:
                if text.count("\t") == shape[0] * shape[1] - 1:
                    return np.fromiter(map(float, cells), np.float64).reshape(shape), None
            except ValueError:
                pass
        values = np.full(shape, np.nan)
        for row, column in np.ndindex(shape):
            try:
                values[row, column] = self.parse(rows[row][column])
            except ValueError:
                return values, (row, column)
        return values, None

    def parse(self, cell: str) -> float:
        cell, mark = cell.strip().replace("\u2212", "-"), self.mark or "."
        if is_missing(cell):
            return np.nan
        if _STYLES[mark].fullmatch(cell):
            return float(re.sub(rf"[{_OTHER[mark]}'\u2019\s]", "", cell).replace(",", "."))
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return float(cell)
        raise ValueError(cell)

    def _find_mark(self, cells: list[str]) -> None:
        marked = [cell.strip() for cell in cells if ("." in cell or "," in cell) and is_number(cell)]
        for cell in marked:
            if not _EITHER.fullmatch(cell):
                self.mark = next((mark for mark, style in _STYLES.items() if style.fullmatch(cell)), None)
                if self.mark:
                    return
        if not marked:
            return
        # Every such cell could be thousands. A writer of three decimals would give whole numbers them too.
        whole = any(cell.strip().isdecimal() and cell.strip("0 ") for cell in cells)
        suspect = self.separator in (";", None) or len(marked) > 9 or any(cell[-1] == "0" for cell in marked)
        if not any("," in cell for cell in marked) and not (whole and suspect):
            self.mark = "."
        elif not whole and self.separator == ";" and not any("." in cell for cell in marked):
            self.mark = ","
        else:
            raise InputError(
                f"{self.name}: {marked[0]!r} could have a decimal mark or a thousands separator; "
                "save the table without thousands separators, as CSV with decimal points"
            )
