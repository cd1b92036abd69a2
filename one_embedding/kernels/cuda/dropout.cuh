// Dropout's masks, as `Mask` in kernels/masks.py defines them. The CPU computes the same ones.
#ifndef ONE_EMBEDDING_DROPOUT
#define ONE_EMBEDDING_DROPOUT

#include "common.cuh"

// A CUDA graph fixes its kernels' arguments, so there the key is read from memory.
__device__ inline i64 key_of(i64 key, const i64* key_at) { return key_at ? *key_at : key; }

__device__ inline real scale_of_kept(i64 threshold) {
  const i64 draws = 1ll << 53;
  if (threshold == 0) return 1;
  return threshold < draws ? (double)draws / (double)(draws - threshold) : 0;
}

// `first` is the flat position of the pack's first value. A dropped NaN stays one.
__device__ inline Pack dropped(Pack value, i64 first, i64 key, i64 threshold, real scale) {
  for (int i = 0; i < WIDE; ++i) {
    const i64 draw = mix((u64)key + (u64)(first + i) * 0x9E3779B97F4A7C15ull) >> 11;
    value.at[i] *= draw >= threshold ? scale : 0;
  }
  return value;
}

#endif
