"""How a code is written: whether a person might have typed it, and how an error names it."""

from __future__ import annotations

import math

from eofx.errors import Advice, InputError, argument

_LIMIT_OF_INTEGERS = 2**31 - 128  # as single precision may round it
ROUNDING = 2**-24  # of single precision
_NO_CODES = Advice("missing=[]", "--fill-value none")


def is_round(value: float) -> bool:
    """Whether a person might have typed it, as -999.9, or it may be the limit of a type."""
    n_digits = len(digits(value))
    if abs(value) >= _LIMIT_OF_INTEGERS or is_nines(value) or n_digits <= 3:
        return True
    return n_digits <= 5 and math.isclose(value, round(value, 2), rel_tol=ROUNDING)


def is_nines(value: float) -> bool:
    return set(digits(value)) == {"9"}


def digits(value: float) -> str:
    return f"{abs(value):.6e}".partition("e")[0].replace(".", "").rstrip("0")


def refusal(
    codes: list[float], declared: tuple[float, ...], sign: str = "far from its other values"
) -> InputError:
    spelled = [_spelled(code) for code in codes]
    all_codes = [_spelled(code) for code in declared] + spelled
    flags = " ".join(f"--fill-value={code}" for code in all_codes)
    naming = Advice(f"missing=[{', '.join(all_codes)}]", flags)
    # With every digit, because xarray compares exactly.
    masking = Advice(f", or mask the field first with .where(~field.isin({codes}))", "")
    return InputError(
        f"The field holds {' and '.join(spelled)}, {sign}, like a fill value "
        "that was not decoded. To make that a gap, pass ",
        naming,
        masking,
        ". If it is data, say that there are no codes with ",
        _NO_CODES,
        ".",
    )


def dilution_refusal(extreme: float) -> InputError:
    return InputError(
        f"Some cells jump far from the field's other values, to {extreme:.4g}, as if a fill value "
        "had gone into means, anomalies or an interpolation. No list of codes undoes that. "
        "Make the code a gap in the source, with ",
        Advice("source.where(source != code)", "cdo setctomiss,CODE"),
        ", and derive the field again, or leave those cells out with ",
        argument("mask"),
        ". If they are data, say that there are no codes with ",
        _NO_CODES,
        ".",
    )


def _spelled(code: float) -> str:
    """In the fewest digits that single precision tells apart."""
    for precision in range(6, 9):
        text = f"{code:.{precision}g}"
        if abs(float(text) - code) <= abs(code) * ROUNDING:
            return text
    return f"{code:.9g}"
