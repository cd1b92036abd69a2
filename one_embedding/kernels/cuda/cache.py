"""Launchers for the kernels of a cache."""

from ..arrays import Array
from .launch import Variant, kernel, or_null

__all__ = [
    "cache_copy",
    "cache_count_new",
    "cache_install",
    "cache_mark",
    "cache_probe",
    "cache_remember",
    "cache_unpin",
    "cache_victims",
]


def cache_probe(
    keys: Array, count: Array, sources: Array, slots: Array, warm: bool, heat: Array, pins: Array, clock: Array,
    places: Array, absent: Array, tally: Array,
) -> None:  # fmt: skip
    kernel("cache.cu", "cache_probe")(
        len(keys), keys, count, or_null(sources), slots, warm, heat, pins, clock, places, absent, tally
    )


def cache_unpin(slots: Array, tally: Array, pins: Array) -> None:
    kernel("cache.cu", "cache_unpin")(len(slots), slots, tally, pins)


def cache_remember(keys: Array, places: Array, salt: int, history: Array, ordered: Array, tally: Array) -> None:
    kernel("cache.cu", "cache_remember")(len(ordered), keys, places, salt, history, len(history), ordered, tally)


def cache_victims(
    slot_keys: Array, heat: Array, states: Array, pins: Array, unused: int, most_hot: int, clock: Array,
    victims: Array, evicted_keys: Array, changed: Array, changed_keys: Array, tally: Array,
) -> None:  # fmt: skip
    kernel("cache.cu", "cache_sweep")(
        len(victims), slot_keys, heat, len(heat), states, pins, unused, most_hot, clock,
        victims, len(victims), evicted_keys, changed, changed_keys, tally,
    )  # fmt: skip
    kernel("cache.cu", "cache_rest")(1, len(heat), clock, tally)


def cache_install(
    keys: Array, places: Array, used: int, unused: int, victims: Array, first_heat: int, slot_keys: Array, heat: Array,
    states: Array, pins: Array, clock: Array, slots: Array, new_keys: Array, new_slots: Array, tally: Array,
) -> None:  # fmt: skip
    kernel("cache.cu", "cache_install")(
        len(new_keys), keys, places, used, unused, victims, first_heat, slot_keys, heat, states, pins, clock,
        slots, new_keys, new_slots, tally, len(new_keys),
    )  # fmt: skip


def cache_mark(slots: Array, states: Array) -> None:
    kernel("cache.cu", "cache_mark")(len(slots), slots, len(slots), states)


def cache_count_new(found: Array, sources: Array, tally: Array) -> None:
    kernel("cache.cu", "cache_count_new")(len(sources), found, sources, len(sources), tally)


def cache_copy(
    source: tuple[Array, Array], source_rows: Array, target: tuple[Array, Array], target_rows: Array | None,
    count: Array, numbers: Array | None = None,
) -> None:  # fmt: skip
    variant, width = Variant.of(source[0], target[0]), target[0].shape[1]
    shift = variant.team(width)
    kernel("cache.cu", "cache_copy", variant)(
        len(source_rows) << shift, *source, source_rows, *target, target_rows, count, numbers, width, shift
    )
