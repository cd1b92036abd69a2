// A hash table from every int64 to a non-negative int64, by linear probing. One thread takes one key.
//
// Layout:    an entry is a key and its value plus one, read with one 16-byte load. A value of FREE ends a probe, and
//            one of ERASED does not. No key is reserved.
// Requires:  a call's keys are distinct, and the caller leaves room for those that it inserts.
// Invariant: a launch either looks for keys or inserts absent ones, never both. So an insertion takes its entry by one
//            compare-and-swap on the value, and may write the key afterwards.
// Ordering:  which entry and which slot a key gets varies between runs. The host never waits.
#include "common.cuh"

enum { FREE = 0, ERASED = -1 };

struct alignas(16) Entry {
  i64 key, value;
};

// Returns the key's value or -1, and sets `place` if it is there.
__device__ inline i64 find(const Entry* entries, i64 capacity, i64 key, i64& place) {
  place = scale_down(mix(key), capacity);
  for (i64 probes = 0; probes < capacity; ++probes, place = following(place, capacity)) {
    const Entry entry = entries[place];
    if (entry.value == FREE) break;
    if (entry.value != ERASED && entry.key == key) return entry.value - 1;
  }
  return -1;
}

__device__ inline void insert(Entry* entries, i64 capacity, i64 key, i64 value) {
  i64 place = scale_down(mix(key), capacity);
  for (i64 probes = 0; probes < capacity; ++probes, place = following(place, capacity)) {
    const i64 seen = current(&entries[place].value);
    if (seen <= FREE && replace(&entries[place].value, seen, value + 1)) {
      entries[place].key = key;
      return;
    }
  }
}

extern "C" __global__ void index_find(const Entry* entries, i64 capacity, const i64* keys, const i64* count, i64* values) {
  i64 place;
  FOR_EACH(i, *count) values[i] = find(entries, capacity, keys[i], place);
}

// Gives each key that was not `found` the next slot, and notes it in `slot_keys`.
extern "C" __global__ void index_claim(Entry* entries, i64 capacity, i64* size, i64* slot_keys, const i64* keys,
                                       const i64* count, const i64* found, i64* slots) {
  FOR_EACH(i, *count) {
    i64 slot = found[i];
    if (slot < 0) {
      slot = fetch_add(size, 1);
      slot_keys[slot] = keys[i];
      insert(entries, capacity, keys[i], slot);
    }
    slots[i] = slot;
  }
}

// Changes the keys that are there: to `values`, or with none to erased. Reports every key's previous value.
extern "C" __global__ void index_change(Entry* entries, i64 capacity, const i64* keys, const i64* count,
                                        const i64* values, i64* previous) {
  FOR_EACH(i, *count) {
    i64 place;
    const i64 value = previous[i] = find(entries, capacity, keys[i], place);
    if (value >= 0) entries[place].value = values ? values[i] + 1 : (i64)ERASED;
  }
}

extern "C" __global__ void index_insert(Entry* entries, i64 capacity, const i64* keys, const i64* count,
                                        const i64* values, const i64* previous) {
  FOR_EACH(i, *count) {
    if (previous[i] < 0) insert(entries, capacity, keys[i], values[i]);
  }
}

// Lists the keys and values among `size` entries. `count` starts at zero.
extern "C" __global__ void index_scan(const Entry* entries, i64 size, i64* keys, i64* values, i64* count) {
  FOR_EACH(i, size) {
    const Entry entry = entries[i];
    if (entry.value > FREE) {
      const i64 at = fetch_add(count, 1);
      keys[at] = entry.key;
      values[at] = entry.value - 1;
    }
  }
}

// Adds the number of keys, and every thread's number of those found, to `tally`. Each block adds up its own first.
__device__ inline void add_to_tally(i64 keys, u32 found, i64* tally) {
  __shared__ u32 in_block;
  if (threadIdx.x == 0) in_block = 0;
  __syncthreads();
  if (found) atomicAdd(&in_block, found);
  __syncthreads();
  if (threadIdx.x == 0 && in_block) fetch_add(&tally[1], in_block);
  if (thread_number() == 0) tally[0] += keys;
}

extern "C" __global__ void count_found(const i64* slots, const i64* count, i64* tally) {
  u32 found = 0;
  FOR_EACH(i, *count) found += slots[i] >= 0;
  add_to_tally(*count, found, tally);
}

// `index_find` and `count_found` in one launch.
extern "C" __global__ void index_locate(const Entry* entries, i64 capacity, const i64* keys, const i64* count,
                                        i64* values, i64* tally) {
  i64 place;
  u32 found = 0;
  FOR_EACH(i, *count) {
    const i64 value = values[i] = find(entries, capacity, keys[i], place);
    found += value >= 0;
  }
  add_to_tally(*count, found, tally);
}
