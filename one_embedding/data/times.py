"""Instants, from timestamps, dates, ISO text and epoch numbers."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ISO = (
    r"^(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"
    r"(?:[T ](?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d)(?::(?P<zone_second>\d\d))?)?)?)?$"
)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MOST_SECONDS = 1e11  # as seconds this is the year 5138, and as milliseconds 1973
_HOUR, _DAY = 3600, 86400
_THURSDAY = 3  # the epoch's weekday, where Monday is 0


class Instants(NamedTuple):
    seconds: np.ndarray  # since the epoch, rounded down
    nanoseconds: np.ndarray
    offsets: np.ndarray  # of each one's own clock from UTC, in seconds
    valid: np.ndarray

    def hours_and_weekdays(self, zone: str | None) -> tuple[np.ndarray, np.ndarray]:
        """With no zone, each is read on its own clock."""
        clock = self.seconds + self.offsets if zone is None else _clock(self.seconds, zone)
        return clock % _DAY // _HOUR, (clock // _DAY + _THURSDAY) % 7


def _clock(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    if zone in (None, "UTC"):
        return seconds
    return pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone))).cast(pa.int64()).to_numpy()


def is_instant(column: Any) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def of_timestamps(column: Any) -> Instants:
    """A date is its midnight, and a time with no zone is in UTC."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    per_second = _TICKS_PER_SECOND[column.type.unit]
    seconds, ticks = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), per_second)
    offsets = _clock(seconds, column.type.tz) - seconds
    return Instants(seconds, ticks * (10**9 // per_second), offsets, np.asarray(column.is_valid()))


def of_texts(texts: Any) -> Instants:
    """Arrow's own cast takes only columns that all have a zone or all lack one, and fails on any other text."""
    parts = pc.extract_regex(texts, _ISO)

    def part(name: str, digits: int = 1) -> np.ndarray:
        return pc.ascii_rpad(parts.field(name).fill_null(""), digits, "0").cast(pa.int64()).to_numpy()

    month, hour, minute, second = map(part, ("month", "hour", "minute", "second"))
    months = ((part("year") - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (part("day") - 1).astype("m8[D]")
    valid = np.asarray(parts.is_valid()) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    valid &= (hour < 24) & (minute < 60) & (second < 60)
    signs = np.where(np.asarray(pc.equal(parts.field("sign"), "-").fill_null(False)), -1, 1)
    offsets = signs * (part("zone_hour") * _HOUR + part("zone_minute") * 60 + part("zone_second"))
    seconds = days.astype(np.int64) * _DAY + hour * _HOUR + minute * 60 + second - offsets
    return Instants(seconds, part("fraction", 9), offsets, valid)


def of_numbers(numbers: np.ndarray) -> Instants:
    """Each one's size tells seconds from milliseconds, microseconds and nanoseconds. Only whole seconds are kept."""
    valid = np.abs(numbers) < _MOST_SECONDS * 10**9
    numbers = np.where(valid, numbers, 0)
    thousands = np.searchsorted(_MOST_SECONDS * 1000.0 ** np.arange(3), np.abs(numbers), "right")
    zeros = np.zeros(len(numbers), np.int64)
    return Instants((numbers // 1000.0**thousands).astype(np.int64), zeros, zeros, valid)


def zone_of(offsets: np.ndarray) -> str | None:
    """Name the zone of times with these offsets, or return None if they differ."""
    if len(offsets) and np.ptp(offsets):
        return None
    minutes = int(offsets[0]) // 60 if len(offsets) else 0
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if minutes else "UTC"
