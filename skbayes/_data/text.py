"""Telling a text column of labels from numbers or dates that a CSV reader left as text."""

import re
from collections import Counter
from collections.abc import Sequence

from skbayes._data.labels import fold_text, normalize_text, parse_number

# Up to this many distinct numbers may well be codes, as in "0", "1", "2", "3+".
MAX_CODE_COUNT = 20
# Fewer distinct numbers than this say nothing by not being repeated.
MIN_MEASUREMENT_COUNT = 5

_SYMBOL = r"(?:[-+(%'$¢-¥\u20a0-\u20c0\u2212\u2013]|(?:us|r|a|c)\$|usd|eur|gbp|chf|jpy|kr\.?)"
_DIGITS = (
    r"(?:\d{1,3}(?:[,. '\u2019]\d{3})+|\d{1,2}(?:,\d\d)+,\d{3}|\d+)(?:[.,]\d+)?(?:e[+-]?\d+)?"
    r"|[.,]\d+"
)
# A trailing plus sign marks a label, as in "3+".
_FORMATTED_NUMBER = re.compile(rf"(?:{_SYMBOL} ?)*(?:{_DIGITS})(?: ?(?!\+)(?:{_SYMBOL}|\)))*")
_NUMBER_WITH_UNIT = re.compile(rf"(?:{_SYMBOL} ?)*(?:{_DIGITS}) ?([^\d\s.,]\D{{0,11}}\d?)")
_PLACEHOLDER = re.compile(
    r"[-?.*_/\u2013\u2014]+|#.*[!?]|#?n[/.]?a\.?|nan|null|\\n|[+-]?inf(inity)?"
)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_YEAR = r"[12]\d{3}"
_TIME = r"\d\d?:\d\d.*"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_YEAR}[-/.][01]?\d[-/.]{_DAY}|{_DAY}/{_DAY}/\d\d"
    rf"|{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}|{_DAY}[-/. ]*{_MONTH}[-/, ]*(?:{_YEAR}|\d\d)"
    rf"|{_MONTH} {_DAY},? {_YEAR})(?:(?:t|,? ){_TIME})?"
)
# With few levels these are ordinary labels: seasons, shifts, version numbers.
_PARTIAL_DATE = re.compile(
    rf"{_YEAR}[-/](?:0?[1-9]|1[0-2])|[01]?\d[-/]{_YEAR}|{_YEAR}[- ]?(?:q[1-4]|w\d\d)"
    rf"|{_MONTH}[- ](?:{_YEAR}|\d\d)|{_DAY}[- ]{_MONTH}|[0-3]\d[-.][0-3]\d[-.]\d\d"
    rf"|(?:\d+ days?,? )?{_TIME}"
)
_LABEL_ADVICE = "If these are labels, give the column a categorical dtype"


def is_numeric_text(values: Sequence[str], name: str, is_repeated: bool) -> bool:
    """Whether the distinct `values` of a text column are clean numbers, and not labels.

    Raise if they are numbers or dates that need cleaning, or if they could be either.
    `is_repeated` says whether the values have the repeated rows that levels have.
    """
    _check_separator(values, name)
    texts = {fold_text(value): value for value in values}
    placeholders = [texts.pop(text) for text in list(texts) if _PLACEHOLDER.fullmatch(text)]
    _check_dates(texts, name)

    clean, formatted, other = [], [], []
    for text, value in texts.items():
        if parse_number(value) is not None:
            clean.append(value)
        elif _FORMATTED_NUMBER.fullmatch(text):
            formatted.append(value)
        else:
            other.append(value)
    number_count = len(clean) + len(formatted)
    is_measured = number_count > MAX_CODE_COUNT or (
        number_count >= MIN_MEASUREMENT_COUNT and not is_repeated
    )
    if other:
        if is_measured and number_count > len(other):
            raise _build_number_error(name, other[0])
        _check_units(other, name)
        return False
    if number_count and (placeholders or formatted):
        raise _build_number_error(name, (placeholders + formatted)[0])
    if not number_count or (is_repeated and not is_measured):
        return False
    if any(isinstance(parse_number(value), float) for value in clean):
        return True
    if is_measured:
        raise ValueError(
            f"Column {name!r} holds {number_count:,} distinct whole numbers as text, such as "
            f"{clean[0]!r}. If they are quantities, convert them with `pd.to_numeric`. "
            f"{_LABEL_ADVICE}, or name it in `group_features`."
        )
    return False


def merge_spellings(values: Sequence[str], name: str) -> list[str]:
    """One label for each set of values that differ only by Unicode form or outer whitespace.

    Raise if two differ by case or inner whitespace: "aB3" and "Ab3" may be distinct identifiers.
    """
    spellings: dict[str, str] = {}
    for value in sorted(values):
        text = normalize_text(value)
        if text not in spellings or value == text:
            spellings[text] = value
    folded: dict[str, str] = {}
    for value in spellings.values():
        if (first := folded.setdefault(fold_text(value), value)) != value:
            raise ValueError(
                f"Column {name!r} has the labels {first!r} and {value!r}, which differ only by "
                "case or spacing. If they are one level, use one spelling, as `.str.lower()` does "
                "for case. If they are distinct, give the column a categorical dtype."
            )
    return list(spellings.values())


def _check_separator(values: Sequence[str], name: str) -> None:
    """Raise if the column is whole lines of a file, which would make every row a level."""
    for separator in ";\t|":
        if separator in name and all(separator in value for value in values):
            raise ValueError(
                f"Column {name!r} looks like several columns in one, with cells such as "
                f"{values[0]!r}. Read the file with `sep={separator!r}`. {_LABEL_ADVICE}."
            )


def _check_dates(texts: dict[str, str], name: str) -> None:
    patterns = [_DATE, _PARTIAL_DATE] if len(texts) > MAX_CODE_COUNT else [_DATE]
    dates = [value for text, value in texts.items() if any(p.fullmatch(text) for p in patterns)]
    if 2 * len(dates) > len(texts):
        raise ValueError(
            f"Column {name!r} holds dates or times as text, such as {dates[0]!r}. Convert them "
            f"with `pd.to_datetime` and their `format`, or with `pd.to_timedelta`. {_LABEL_ADVICE}."
        )


def _check_units(values: list[str], name: str) -> None:
    """Raise if most values are numbers with one shared unit, as in "12.5 kg"."""
    matches = (_NUMBER_WITH_UNIT.fullmatch(fold_text(value)) for value in values)
    units = {value: match[1] for value, match in zip(values, matches, strict=True) if match}
    for unit, count in Counter(units.values()).most_common(1):
        if count > max(MAX_CODE_COUNT, len(values) / 2) and unit != "th":
            raise _build_number_error(name, next(v for v in units if units[v] == unit))


def _build_number_error(name: str, value: str) -> ValueError:
    return ValueError(
        f"Column {name!r} looks numeric, but holds text such as {value!r}. Convert it to numbers, "
        "with NaN for missing values: remove any symbols, or pass `na_values`, `thousands` or "
        f"`decimal` to `pd.read_csv`. {_LABEL_ADVICE}."
    )
