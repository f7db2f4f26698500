"""The numbers of a column: its decimal mark, and the codes that stand for missing values."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

import numpy as np

from eofx.errors import Advice, InputError, argument
from eofx.io.tables.cells import Cell, is_blank, is_number

_ALWAYS_MISSING = (-99.9, -99.99, 99.99, -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999)
_SOMETIMES_MISSING = (-9.9, -9.99, 9.99, -99, 99, 99.9, 999, 999.9, 999.99, 9999, 9999.9, 99999)
_HUGE = 9e19  # just below 1e20, which single precision does not hold exactly
_THOUSANDS_MARK = {".": ",", ",": "."}
_PLAIN = re.compile(r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def parse_numbers(
    cells: Sequence[Cell],
    decimal: str | None,
    delimiter: str,
    missing: Sequence[float | str] | None,
) -> np.ndarray:
    """The values of the cells, with NaN for blanks and for the words among `missing`."""
    if decimal == "." or (decimal is None and delimiter != ";"):
        plain = _plain_numbers(cells, missing or ())
        if plain is not None:
            return plain

    filled: dict[str, Cell] = {}  # each spelling, where it first stands
    for cell in cells:
        filled.setdefault(cell.text, cell)
    for text, cell in list(filled.items()):
        if is_blank(text) or text in (missing or ()):
            del filled[text]
        elif not is_number(text):
            raise cell.error(
                "is not a number. Correct it or, if it is missing, write NaN or pass ",
                Advice(f"missing={text!r}", f"--missing {shlex.quote(text)}"),
                ".",
            )
    decimal = decimal or _decimal_mark(list(filled.values()), delimiter)
    thousands = _THOUSANDS_MARK[decimal]
    whole_part = rf"\d*|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+"
    well_formed = re.compile(rf"[-+]?({whole_part})(\{decimal}\d*)?(e.*)?")

    numbers = {}
    for cell in filled.values():
        text = cell.text.lower().replace(" ", "").replace("d", "e")
        if not well_formed.fullmatch(text):
            raise cell.error(f"does not have {decimal!r} as its decimal mark. Use one throughout.")
        numbers[cell.text] = float(text.replace(thousands, "").replace(decimal, "."))
    return np.array([numbers.get(cell.text, np.nan) for cell in cells])


def _plain_numbers(cells: Sequence[Cell], missing: Sequence[float | str]) -> np.ndarray | None:
    """Most files write numbers as Python does, which is quick to read. None for other files."""
    numbers = []
    for _, text in cells:
        if text in missing:
            numbers.append(np.nan)
        elif _PLAIN.fullmatch(text):
            numbers.append(float(text))
        elif is_blank(text):
            numbers.append(np.nan)
        else:
            return None
    return np.array(numbers)


def _decimal_mark(cells: Sequence[Cell], delimiter: str) -> str:
    """The mark that the numbers themselves prove. 1.234 and 1,234 prove nothing."""
    proven = []
    ambiguous = []
    for cell in cells:
        marks = re.findall("[.,]", cell.text)
        if len(set(marks)) == 2:  # 1,234.5
            return marks[-1]
        if len(marks) > 1:  # 1,234,567
            return _THOUSANDS_MARK[marks[0]]
        if _EITHER_MARK.fullmatch(cell.text):
            ambiguous.append(cell)
        else:
            proven += marks

    # Only files with semicolons, from countries of the decimal comma, may mean 1234 by 1.234.
    if not proven and delimiter != ";":
        proven.append(".")
    for cell in ambiguous:
        # Beside 0,5 a lone 1.234 is as likely a slip as a thousand times larger.
        if not proven or proven[0] not in cell.text:
            raise cell.error(
                "may have a decimal or a thousands mark. Use one decimal mark throughout, and "
                "name it: ",
                argument("decimal", "."),
                " or ",
                argument("decimal", ","),
            )
    return proven[0] if proven else "."


def is_always_missing(values: np.ndarray) -> np.ndarray:
    return _is_among(values, _ALWAYS_MISSING) | (np.abs(values) > _HUGE)


def screened(
    values: np.ndarray,
    cells: Sequence[Cell],
    given: Sequence[float | str] | None,
    declared: Sequence[float],
) -> np.ndarray:
    """One series without its codes. If neither user nor file names any, a doubt is an error."""
    values = without_codes(values, [*(given or ()), *declared])
    if given is None and not declared:
        _check_no_doubtful_code(values, cells)
    return values


def without_codes(values: np.ndarray, codes: Sequence[float | str]) -> np.ndarray:
    """NaN for these codes, for the usual ones, and for runs of nines far outside the data."""
    numeric = [code for code in codes if not isinstance(code, str)]
    values = np.where(is_always_missing(values) | _is_among(values, numeric), np.nan, values)
    nines, others = _nines_and_others(values)
    if not others.size:
        return np.where(nines, np.nan, values)
    # 999.9 can be a pressure and -9.9 an extreme, so these are judged by the other values.
    size = np.abs(values)
    far_outside = nines & (size >= 99) & (size > 2 * np.abs(others).max())
    return np.where(far_outside, np.nan, values)


def check_codes_agree(written: np.ndarray, kept: np.ndarray, cells: Sequence[Cell]) -> None:
    """Refuse a number that passes for data in one series of a file, and is a code in another."""
    removed = np.unique(written[np.isnan(kept)])
    doubtful = np.flatnonzero(np.isin(kept, removed))
    if doubtful.size:
        raise _may_be_code(cells[doubtful[0]], kept[doubtful[0]])


def _check_no_doubtful_code(values: np.ndarray, cells: Sequence[Cell]) -> None:
    """Refuse a run of nines that lies outside the other values, but not far outside."""
    nines, others = _nines_and_others(values)
    if not others.size:
        return
    margin = np.ptp(others) / 4
    outside = (values < others.min() - margin) | (values > others.max() + margin)
    doubtful = np.flatnonzero(nines & outside)
    if doubtful.size:
        raise _may_be_code(cells[doubtful[0]], values[doubtful[0]])


def _may_be_code(cell: Cell, value: float) -> InputError:
    return cell.error(
        "may be a missing-value code. Pass ",
        argument("missing", float(value)),
        " if it is, or ",
        Advice("missing=[]", "--missing none"),
        " if it is a value.",
    )


def _nines_and_others(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the values are runs of nines, and the valid values that are not."""
    nines = _is_among(values, _SOMETIMES_MISSING)
    return nines, values[~nines & ~np.isnan(values)]


def _is_among(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """To single precision, in which many files keep their codes."""
    return np.isclose(values[..., None], np.array(codes), rtol=1e-7, atol=0).any(axis=-1)
