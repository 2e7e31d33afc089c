"""Numbers as spreadsheets format them, in any locale."""

import re
import unicodedata
from decimal import Decimal

from phd_demo.errors import InputError

_MINUS_SIGN_TRANSLATION = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_GROUPED_INTEGER_PATTERN = re.compile(
    r"-?[1-9]\d{0,2}(([ '\u2019]\d{3})+|(\.\d{3}){2,}|(,\d{3}){2,})"
)
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_PERCENTAGE_PATTERN = re.compile(r"(\d+(?:\.\d+)?) ?%")


def normalize_number_text(text: str) -> str:
    """Replace typographic minus signs, no-break spaces and full-width digits with ASCII."""
    return unicodedata.normalize("NFKC", text).translate(_MINUS_SIGN_TRANSLATION).strip()


def normalize_number(name: str, text: str, maximum: float) -> str:
    """Return `text` with a decimal point and no thousands separator. Other text is unchanged.

    Raises InputError for a value such as 1.200 if 1200 is also within `maximum`. A percentage is
    converted only where `maximum` is 1.
    """
    text = normalize_number_text(text)
    integer_text = re.sub(r"[^-\d]", "", text)
    if _GROUPED_INTEGER_PATTERN.fullmatch(text):
        return integer_text
    decimal_text = text.replace(",", ".")
    if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text) and abs(int(integer_text)) <= maximum:
        raise InputError(
            f"{text} in {name} is ambiguous, as it can mean {integer_text} or "
            f"{float(decimal_text):g}; write it without a thousands separator or three decimals.",
            parameters=[name],
        )
    if maximum == 1 and (match := _PERCENTAGE_PATTERN.fullmatch(decimal_text)):
        return str(Decimal(match[1]) / 100)
    return decimal_text if re.fullmatch(r"[-+]?\d*,\d+", text) else text
