// The admission counters, which the CPU's kernels describe. Both back ends give the same bytes.
#include "common.cuh"

__device__ inline i64 counter(i64 size, i64 key, int which) {
  const u64 bits = mix((u64)key + 0x9E3779B97F4A7C15ull);
  return 64 * (i64)(bits & (u64)(size / 64 - 1)) + 21 * which + (i64)((bits >> (56 - 8 * which) & 255) * 21 >> 8);
}

// There is no atomic on bytes, so a counter rises by a compare-and-swap on its word.
__device__ inline void count_key(i64 key, u32 times, u32 limit, u32* words, i64 size) {
  for (int which = 0; which < 3; ++which) {
    const i64 at = counter(size, key, which);
    const int shift = at % 4 * 8;
    for (u32 seen = current(&words[at / 4]); (seen >> shift & 255) < limit;) {
      const u32 room = limit - (seen >> shift & 255);
      const u32 before = atomicCAS(&words[at / 4], seen, seen + ((times < room ? times : room) << shift));
      if (before == seen) break;
      seen = before;
    }
  }
}

extern "C" __global__ void admission_count(const i64* keys, const int* inverse, i64 positions, i64 limit, u32* words,
                                           i64 size) {
  FOR_EACH(i, positions) {
    if (inverse[i] >= 0) count_key(keys[inverse[i]], 1, limit, words, size);
  }
}

extern "C" __global__ void admission_add(const i64* keys, const u8* times, i64 count, i64 limit, u32* words, i64 size) {
  FOR_EACH(i, count) count_key(keys[i], times[i], limit, words, size);
}

extern "C" __global__ void admission_check(const i64* keys, const i64* count, i64 limit, const u8* counters, i64 size,
                                           bool* admitted) {
  FOR_EACH(i, *count) {
    bool enough = true;
    for (int which = 0; which < 3; ++which) enough &= counters[counter(size, keys[i], which)] >= limit;
    admitted[i] = enough;
  }
}
