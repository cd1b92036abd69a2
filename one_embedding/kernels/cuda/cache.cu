// A cache's bookkeeping, which the CPU's kernels of the same names describe.
//
// Requires:  a batch's keys are distinct, and so its slots are. All launches on one cache are on one stream.
// Ordering:  threads fill lists and turn the hand together, so the order of a list, and which cold rows go, vary
//            between runs. That changes no value. The host never waits.
#include "common.cuh"

// The numbers of `kernels/tallies.py`. A test keeps the two equal.
enum { KEYS = 0, ABSENT = 1, RECALLED = 2, VICTIMS = 3, EVICTED = 4, CHANGED_VICTIMS = 5, PLACED = 6, NEW_ROWS = 7 };
enum { CLEAN = 0, CHANGED = 1, VACANT = 2 };
enum { NOT_RECALLED = NEW_ROWS + 1, VISITED, FOUND, ACTED };  // a tally's scratch

extern "C" __global__ void cache_probe(const i64* keys, const i64* count, const i64* sources, i64* slots, i64 warm,
                                       u8* heat, int* pins, i64* clock, i64* places, i64* absent, i64* tally) {
  FOR_EACH(i, *count) {
    const i64 slot = slots[i];
    if (sources && sources[i] < 0) {
      slots[i] = -1;
    } else if (slot < 0) {
      const i64 at = fetch_add(&tally[ABSENT], 1);
      places[at] = i;
      absent[at] = keys[i];
    } else {
      ++pins[slot];
      if (!warm) continue;
      const u8 before = heat[slot];
      if (before == HOT - 1) fetch_add(&clock[HOT_ROWS], 1);
      if (before < HOTTEST) heat[slot] = before + 1;
    }
  }
  if (thread_number() == 0) tally[KEYS] = *count;
}

extern "C" __global__ void cache_unpin(const i64* slots, const i64* tally, int* pins) {
  FOR_EACH(i, tally[KEYS]) {
    if (slots[i] >= 0) --pins[slots[i]];
  }
}

// Two keys may write one digest at once. Either may win. `ordered` fills from both ends.
extern "C" __global__ void cache_remember(const i64* keys, const i64* places, i64 salt, unsigned short* history,
                                          i64 capacity, i64* ordered, i64* tally) {
  const i64 size = tally[ABSENT];
  FOR_EACH(i, size) {
    const u64 bits = mix(keys[places[i]]);
    unsigned short* entry = history + scale_down(bits, capacity);
    const unsigned short digest = (unsigned short)(bits | 1), seen = current(entry);
    if (seen == digest) {
      ordered[fetch_add(&tally[RECALLED], 1)] = places[i];
    } else {
      ordered[size - 1 - fetch_add(&tally[NOT_RECALLED], 1)] = places[i];
    }
    if (seen == 0 || mix(bits + salt) & 1) *entry = digest;
  }
}

// Each thread draws the next slot from one counter, so a slot is visited once at most. `cache_rest` follows.
extern "C" __global__ void cache_sweep(const i64* slot_keys, u8* heat, i64 size, const u8* states, const int* pins,
                                       i64 unused, i64 most_hot, i64* clock, i64* victims, i64 room, i64* evicted_keys,
                                       i64* changed, i64* changed_keys, i64* tally) {
  const i64 wanted = tally[ABSENT] - unused < room ? tally[ABSENT] - unused : room;
  if (thread_number() >= wanted) return;
  i64 acted = 0;
  while (current(&tally[FOUND]) < wanted) {
    const i64 distance = fetch_add(&tally[VISITED], 1);
    if (distance >= size) break;
    const i64 slot = (clock[HAND] + distance) % size;
    if (pins[slot] > 0) continue;
    if (heat[slot] < HOT) {
      const i64 at = fetch_add(&tally[FOUND], 1);
      if (at >= wanted) break;
      victims[at] = slot;
      fetch_add(&tally[VICTIMS], 1);
      if (states[slot] != VACANT) evicted_keys[fetch_add(&tally[EVICTED], 1)] = slot_keys[slot];
      if (states[slot] == CHANGED) {
        const i64 written = fetch_add(&tally[CHANGED_VICTIMS], 1);
        changed[written] = slot;
        changed_keys[written] = slot_keys[slot];
      }
    } else if (current(&clock[HOT_ROWS]) > most_hot) {
      if (--heat[slot] < HOT) fetch_add(&clock[HOT_ROWS], -1);
    } else {
      continue;
    }
    acted = distance + 1;
  }
  if (acted) atomicMax(reinterpret_cast<u64*>(&tally[ACTED]), (u64)acted);
}

extern "C" __global__ void cache_rest(i64 size, i64* clock, const i64* tally) {
  if (thread_number() == 0 && size > 0) clock[HAND] = (clock[HAND] + tally[ACTED]) % size;
}

extern "C" __global__ void cache_install(const i64* keys, const i64* places, i64 used, i64 unused, const i64* victims,
                                         i64 first_heat, i64* slot_keys, u8* heat, u8* states, int* pins, i64* clock,
                                         i64* slots, i64* new_keys, i64* new_slots, i64* tally, i64 size) {
  FOR_EACH(i, size) {
    const i64 slot = i < unused ? used + i : victims[i - unused];
    const i64 warmth = first_heat + (i < tally[RECALLED]);
    slot_keys[slot] = new_keys[i] = keys[places[i]];
    slots[places[i]] = new_slots[i] = slot;
    heat[slot] = (u8)warmth;
    if (warmth >= HOT) fetch_add(&clock[HOT_ROWS], 1);
    states[slot] = CLEAN;
    ++pins[slot];
  }
  if (thread_number() == 0) tally[PLACED] = size;
}

extern "C" __global__ void cache_mark(const i64* slots, i64 size, u8* states) {
  FOR_EACH(i, size) {
    if (slots[i] >= 0) states[slots[i]] = CHANGED;
  }
}

extern "C" __global__ void cache_count_new(const i64* found, const i64* sources, i64 size, i64* tally) {
  FOR_EACH(i, size) {
    if (found[i] < 0 && sources[i] >= 0) fetch_add(&tally[NEW_ROWS], 1);
  }
}

// A team takes a row, and its first member also the row's usage and number. The targets are distinct.
extern "C" __global__ void cache_copy(const real* source, const u32* source_usage, const i64* source_rows, real* target,
                                      u32* target_usage, const i64* target_rows, const i64* count, i64* numbers,
                                      i64 width, i64 shift) {
  const bool is_first = (threadIdx.x & ((1 << shift) - 1)) == 0;
  FOR_EACH_ROW(i, *count, shift) {
    const i64 from = source_rows[i], to = target_rows ? target_rows[i] : i;
    if (to < 0) continue;
    if (numbers && is_first) numbers[to] = from < 0 ? -1 : to;
    if (from < 0) continue;
    FOR_EACH_COLUMN(column, width, shift) store(target + to * width + column, load(source + from * width + column));
    if (is_first) {
      target_usage[2 * to] = source_usage[2 * from];
      target_usage[2 * to + 1] = source_usage[2 * from + 1];
    }
  }
}
