"""Shares as people write them: `0.001` or `0.1%`."""

from decimal import Decimal, InvalidOperation

from jaxpriv.errors import InputError, require


def parse_share(value: str | float) -> float:
    """Returns a number strictly between 0 and 1.

    >>> parse_share("0.1%"), parse_share(0.001)
    (0.001, 0.001)
    """
    text = str(value).strip()
    try:
        share = float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except InvalidOperation:
        raise InputError(f"'{text}' is not a share. Write it as 0.01 or as 1%.") from None
    require(0 < share < 1, f"'{text}' is not between 0 and 1. Write one per cent as 0.01 or as 1%.")
    return share


def points(share: float) -> str:
    """Formats a share, or a difference of shares, in percentage points and without a unit.

    >>> points(0.1234), points(-0.0001)
    ('12.3', '0')
    """
    return f"{round(100 * share, 1) + 0.0:g}"  # Adding 0.0 turns -0 into 0.


def percent(share: float) -> str:
    """Formats a share with its unit, to three significant digits."""
    return f"{float(f'{100 * share:.3g}'):g}%"
