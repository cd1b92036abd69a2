// From a batch of ids to its distinct keys, in order of first appearance, and back to the positions of each.
//
// Layout:    position i belongs to table `table_ids[i % period]`. `padding` is null, or holds the padding id. A
//            position with that id, or with a negative table, has no key.
// Requires:  blocks have THREADS threads.
// Invariant: an entry of `seen` holds a position's complement, so that zero is free. It is taken by one
//            compare-and-swap, and then moves only to earlier positions of the same key. So the keys' numbers do not
//            depend on the order of the threads. The order of a key's positions does.
// Ordering:  no block waits for another.
#include "common.cuh"

const u32 NONE = 0xFFFFFFFFu;
const int THREADS = 256, GROUP = 16, ITEMS = 4;
const int CHUNK = 1024;  // THREADS * ITEMS, and `_CHUNK` in tables.py

// A tally has a number of keys in its low half and the number of their positions above, so one sum serves both.
__device__ inline int keys_in(i64 tally) { return (int)(u32)tally; }
__device__ inline int positions_in(i64 tally) { return (int)(tally >> 32); }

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
// Unless they are null, `lengths` counts each entry's positions, and `ranks` gives each position its place among them.
extern "C" __global__ void find_firsts(const i64* ids, i64 size, const i64* table_ids, i64 period, const i64* padding,
                                       i64 per_table, u32* seen, i64 capacity, u32* entry_of, u32* lengths,
                                       u32* ranks) {
  const Batch batch = {ids, table_ids, padding, (u32)period, per_table != 0};
  FOR_EACH(i, size) {
    if (batch.is_padding(i) || (period > 0 && batch.table(i) < 0)) {
      entry_of[i] = NONE;
      continue;
    }
    const i64 key = batch.key(i);
    for (i64 place = scale_down(mix(key), capacity);; place = following(place, capacity)) {
      u32 first = ~current(&seen[place]);  // most ids repeat a key, and need no atomic here
      if (first == NONE) first = ~atomicCAS(&seen[place], 0u, ~(u32)i);
      if (first == NONE || batch.key(first) == key) {
        if (first != NONE && i < first) atomicMax(&seen[place], ~(u32)i);
        entry_of[i] = (u32)place;
        if (lengths) ranks[i] = atomicAdd(&lengths[place], 1u);
        break;
      }
    }
  }
}

// Returns the sum of `own` over the block's earlier threads, and sets `total` to that over all. Every thread calls it.
__device__ inline i64 sum_before(i64 own, i64& total) {
  __shared__ i64 of_thread[THREADS], of_group[THREADS / GROUP];
  const int thread = threadIdx.x;
  of_thread[thread] = own;
  __syncthreads();
  i64 before = 0;
  for (int other = thread - thread % GROUP; other < thread; ++other) before += of_thread[other];
  if (thread % GROUP == GROUP - 1) of_group[thread / GROUP] = before + own;
  __syncthreads();
  total = 0;
  for (int group = 0; group < THREADS / GROUP; ++group) {
    const i64 more = of_group[group];
    if (group < thread / GROUP) before += more;
    total += more;
  }
  return before;
}

// Turns each position's entry into its key's first position. The keys that appear before a first position `i` are then
// tallied by `before_chunk[i / CHUNK] + within_chunk[i]`. `blocks_done` starts at zero.
// `lengths` and `starts` may both be null.
extern "C" __global__ void tally_firsts(const u32* seen, const u32* lengths, i64 size, u32* entry_of, i64* within_chunk,
                                        i64* before_chunk, u32* blocks_done, i64* count, int* starts) {
  const i64 chunks = (size + CHUNK - 1) / CHUNK;
  i64 total;
  for (i64 chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
    const i64 begin = chunk * CHUNK + threadIdx.x * ITEMS;
    i64 tallies[ITEMS] = {}, own = 0;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const i64 i = begin + item;
      const u32 entry = i < size ? entry_of[i] : NONE;
      if (entry == NONE) continue;
      const u32 first = entry_of[i] = ~seen[entry];
      if (first == i) own += tallies[item] = 1 + (lengths ? (i64)lengths[entry] << 32 : 0);
    }
    i64 before = sum_before(own, total);
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      if (tallies[item]) within_chunk[begin + item] = before;
      before += tallies[item];
    }
    if (threadIdx.x == 0) before_chunk[chunk] = total;
  }

  // The block that ends last turns the chunks' totals into running sums. The fences let it see them all.
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(blocks_done, 1u) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  i64 so_far = 0;
  for (i64 begin = 0; begin < chunks; begin += THREADS) {
    const i64 chunk = begin + threadIdx.x;
    const i64 before = sum_before(chunk < chunks ? current(&before_chunk[chunk]) : 0, total);
    if (chunk < chunks) before_chunk[chunk] = so_far + before;
    so_far += total;
  }
  if (threadIdx.x == 0) {
    *count = keys_in(so_far);
    if (starts) starts[keys_in(so_far)] = positions_in(so_far);
  }
}

// `ranks`, `starts` and `positions` are all null, or none is.
extern "C" __global__ void number_keys(const i64* ids, i64 size, const i64* table_ids, i64 period, const i64* padding,
                                       i64 per_table, const u32* first_of, const i64* within_chunk,
                                       const i64* before_chunk, i64* keys, int* inverse, const u32* ranks, int* starts,
                                       int* positions) {
  const Batch batch = {ids, table_ids, padding, (u32)period, per_table != 0};
  FOR_EACH(i, size) {
    const u32 first = first_of[i];
    if (first == NONE) {
      inverse[i] = -1;
      continue;
    }
    const i64 before = before_chunk[first / CHUNK] + within_chunk[first];
    const int number = inverse[i] = keys_in(before);
    if (first == i) keys[number] = batch.key(i);
    if (first == i && starts) starts[number] = positions_in(before);
    if (positions) positions[positions_in(before) + ranks[i]] = (int)i;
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
