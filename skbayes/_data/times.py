"""Dates as days since 1970-01-01 UTC, and durations as days."""

import datetime
from typing import Any

import numpy as np
import pandas as pd


def get_time_kind(value: Any) -> str | None:
    if isinstance(value, datetime.date | np.datetime64 | pd.Period):
        return "date"
    return "duration" if isinstance(value, datetime.timedelta | np.timedelta64) else None


def to_time_array(values: list[Any], kind: str) -> np.ndarray:
    """Python objects of one time kind as a datetime64 or timedelta64 array."""
    if kind == "duration":
        return pd.to_timedelta(values).to_numpy()
    values = [value.start_time if isinstance(value, pd.Period) else value for value in values]
    return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()


def to_days(values: Any) -> tuple[np.ndarray, str]:
    """An array of dates, periods or durations as float64 days, and its time kind."""
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.to_timestamp()
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        values = values.tz_convert(None)
    values = np.asarray(values)
    code = values.dtype.kind
    if np.datetime_data(values.dtype)[0] in ("Y", "M"):
        values = values.astype(f"{code}8[s]")
    # Splitting off whole days makes the rounding independent of the resolution.
    whole_days = values.astype(f"{code}8[D]")
    days = whole_days.astype(np.int64) + (values - whole_days) / np.timedelta64(1, "D")
    return days, "date" if code == "M" else "duration"
