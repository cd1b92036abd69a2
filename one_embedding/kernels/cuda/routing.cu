// Which rank a key goes to. The CPU's kernels describe the rules, and both back ends give the same owners.
#include "common.cuh"

__device__ inline u64 rotate(u64 bits, int by) { return (bits << by) | (bits >> (64 - by)); }

// XXH64 of eight bytes, with the seed 1.
__device__ inline u64 xxh64_of_word(u64 word) {
  const u64 p1 = 0x9E3779B185EBCA87ull, p2 = 0xC2B2AE3D27D4EB4Full, p3 = 0x165667B19E3779F9ull;
  const u64 p4 = 0x85EBCA77C2B2AE63ull, p5 = 0x27D4EB2F165667C5ull;
  u64 total = rotate((1 + p5 + 8) ^ (rotate(word * p2, 31) * p1), 27) * p1 + p4;
  total = (total ^ (total >> 33)) * p2;
  total = (total ^ (total >> 29)) * p3;
  return total ^ (total >> 32);
}

extern "C" __global__ void shard_owners(const i64* keys, const i64* count, i64 mask, i64 ranks, unsigned short* owners,
                                        i64 size) {
  FOR_EACH(i, size) owners[i] = i < *count ? xxh64_of_word(keys[i] & mask) % (u64)ranks : ranks;
}

extern "C" __global__ void counter_owners(const i64* keys, const i64* count, i64 lines, i64 ranks,
                                          unsigned short* owners, i64 size) {
  FOR_EACH(i, size) {
    owners[i] = i < *count ? (i64)(mix((u64)keys[i] + 0x9E3779B97F4A7C15ull) & (lines - 1)) * ranks / lines : ranks;
  }
}
