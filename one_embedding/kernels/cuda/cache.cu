// The cache's replacement policy, which the CPU's kernels describe. Here many threads turn the hand together, so which
// cold rows go varies between runs. That changes no value.
#include "common.cuh"

// `slots` are distinct or negative.
extern "C" __global__ void cache_touch(const i64* slots, i64 size, u8* heat, i64* clock) {
  FOR_EACH(i, size) {
    if (slots[i] < 0) continue;
    const u8 before = heat[slots[i]];
    if (before == HOT - 1) fetch_add(&clock[HOT_ROWS], 1);
    if (before < HOTTEST) heat[slots[i]] = before + 1;
  }
}

// Positions in `sweep`, which starts as zeros.
enum { VISITED, FOUND, ACTED };

// Each thread draws the next slot from one counter, so a slot is visited once at most.
extern "C" __global__ void cache_sweep(u8* heat, i64 size, const int* pins, i64 most_hot, i64* clock, i64* victims,
                                       i64 wanted, i64* sweep) {
  if (thread_number() >= wanted) return;
  i64 acted = 0;
  while (current(&sweep[FOUND]) < wanted) {
    const i64 distance = fetch_add(&sweep[VISITED], 1);
    if (distance >= size) break;
    const i64 slot = (clock[HAND] + distance) % size;
    if (pins[slot] > 0) continue;
    if (heat[slot] < HOT) {
      const i64 at = fetch_add(&sweep[FOUND], 1);
      if (at >= wanted) break;
      victims[at] = slot;
    } else if (current(&clock[HOT_ROWS]) > most_hot) {
      if (--heat[slot] < HOT) fetch_add(&clock[HOT_ROWS], -1);
    } else {
      continue;
    }
    acted = distance + 1;
  }
  if (acted) atomicMax(reinterpret_cast<u64*>(&sweep[ACTED]), (u64)acted);
}

extern "C" __global__ void cache_rest(i64 size, i64* clock, i64 wanted, const i64* sweep, i64* count) {
  if (thread_number() > 0) return;
  if (size > 0) clock[HAND] = (clock[HAND] + sweep[ACTED]) % size;
  *count = sweep[FOUND] < wanted ? sweep[FOUND] : wanted;
}

// Two keys may write one digest at once. Either may win.
extern "C" __global__ void cache_remember(const i64* keys, i64 size, i64 salt, unsigned short* history, i64 capacity,
                                          bool* recalled) {
  FOR_EACH(i, size) {
    const u64 bits = mix(keys[i]);
    unsigned short* place = history + scale_down(bits, capacity);
    const unsigned short digest = (unsigned short)(bits | 1), seen = current(place);
    recalled[i] = seen == digest;
    if (seen == 0 || mix(bits + salt) & 1) *place = digest;
  }
}
