// From a batch of ids to its distinct keys, in order of first appearance, and back to the positions of each.
//
// Layout:    position i belongs to table `table_ids[i % period]`. `padding` is null, or holds the padding id. A
//            position with that id, or with a negative table, has no key.
// Invariant: an entry of `seen` goes from NONE to a position by one compare-and-swap. From then on it only falls, to
//            earlier positions of the same key, so the result does not depend on the order of the threads.
#include "common.cuh"

const u32 NONE = 0xFFFFFFFFu;

struct Batch {
  const i64 *ids, *table_ids, *padding;
  u32 period;
  bool per_table;

  __device__ i64 table(i64 i) const { return table_ids[(u32)i % period]; }
  __device__ bool is_padding(i64 i) const { return padding && ids[i] == *padding; }
  __device__ i64 key(i64 i) const { return per_table ? (i64)((u64)ids[i] | (u64)table(i) << TABLE_SHIFT) : ids[i]; }
};

// `fault` starts as zeros, and ends as the kind and the value of any one fault.
extern "C" __global__ void check_ids(const i64* ids, i64 size, const i64* table_ids, i64 period, const i64* padding,
                                     i64 per_table, i64 num_tables, i64* fault) {
  const Batch batch = {ids, table_ids, padding, (u32)period, per_table != 0};
  FOR_EACH(i, period) {
    if ((table_ids[i] < 0 || table_ids[i] >= num_tables) && replace(fault, 0, BAD_TABLE)) fault[1] = table_ids[i];
  }
  FOR_EACH(i, per_table ? size : 0) {
    if (ids[i] >> TABLE_SHIFT != 0 && !batch.is_padding(i) && replace(fault, 0, BAD_ID)) fault[1] = ids[i];
  }
}

// Leaves each key's first position in `seen`, which has more entries than there are ids, and each position's entry.
extern "C" __global__ void find_firsts(const i64* ids, i64 size, const i64* table_ids, i64 period, const i64* padding,
                                       i64 per_table, u32* seen, i64 capacity, u32* entry_of) {
  const Batch batch = {ids, table_ids, padding, (u32)period, per_table != 0};
  FOR_EACH(i, size) {
    entry_of[i] = NONE;
    if (batch.is_padding(i) || (period > 0 && batch.table(i) < 0)) continue;
    const i64 key = batch.key(i);
    for (i64 place = scale_down(mix(key), capacity);; place = following(place, capacity)) {
      u32 first = current(&seen[place]);  // most ids repeat a key, and need no atomic at all
      if (first == NONE) first = atomicCAS(&seen[place], NONE, (u32)i);
      if (first == NONE || batch.key(first) == key) {
        if (first != NONE && i < first) atomicMin(&seen[place], (u32)i);
        entry_of[i] = (u32)place;
        break;
      }
    }
  }
}

// Turns each position's entry into its key's first position, and marks the positions that are one.
extern "C" __global__ void mark_firsts(const u32* seen, i64 size, u32* entry_of, int* is_first) {
  FOR_EACH(i, size) {
    const u32 first = entry_of[i] = entry_of[i] == NONE ? NONE : seen[entry_of[i]];
    is_first[i] = first == i;
  }
}

// `firsts_so_far` is the running sum of the marks.
extern "C" __global__ void number_keys(const i64* ids, i64 size, const i64* table_ids, i64 period, const i64* padding,
                                       i64 per_table, const u32* first_of, const int* firsts_so_far, i64* keys,
                                       i64* count, int* inverse) {
  const Batch batch = {ids, table_ids, padding, (u32)period, per_table != 0};
  FOR_EACH(i, size) {
    const int number = inverse[i] = first_of[i] == NONE ? -1 : firsts_so_far[first_of[i]] - 1;
    if (first_of[i] == i) keys[number] = batch.key(i);
    if (i == size - 1) *count = firsts_so_far[i];
  }
}

// `lowest` starts at its largest value.
extern "C" __global__ void lowest_tables(const int* inverse, i64 size, const i64* table_ids, i64 period, u32* lowest) {
  FOR_EACH(i, size) {
    const u32 table = (u32)table_ids[(u32)i % (u32)period];
    if (inverse[i] >= 0 && table < current(&lowest[inverse[i]])) atomicMin(&lowest[inverse[i]], table);
  }
}

// Counts key k's positions in `counts[k + 1]`, and gives each position its place among them, in any order.
extern "C" __global__ void rank_positions(const int* inverse, i64 size, int* counts, int* ranks) {
  FOR_EACH(i, size) {
    if (inverse[i] >= 0) ranks[i] = atomicAdd(&counts[inverse[i] + 1], 1);
  }
}

extern "C" __global__ void place_positions(const int* inverse, i64 size, const int* starts, const int* ranks,
                                           int* positions) {
  FOR_EACH(i, size) {
    if (inverse[i] >= 0) positions[starts[inverse[i]] + ranks[i]] = (int)i;
  }
}
