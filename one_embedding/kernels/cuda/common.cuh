// What all kernels share. Blocks are one-dimensional, and every loop strides over the grid, so any grid size is right.
// Two macros choose a file's variant: REAL, the number type, and WIDE, the numbers that a thread moves at once.
#ifndef ONE_EMBEDDING_COMMON
#define ONE_EMBEDDING_COMMON

#include "codes.cuh"

#ifndef REAL
#define REAL float
#endif
#ifndef WIDE
#define WIDE 1
#endif

typedef REAL real;
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned char u8;

// Four floats make one 16-byte load. The launcher asks for that only where widths and addresses allow it.
struct alignas(sizeof(real) * WIDE) Pack {
  real at[WIDE];
};

__device__ inline Pack load(const real* from) { return *reinterpret_cast<const Pack*>(from); }
__device__ inline void store(real* to, Pack value) { *reinterpret_cast<Pack*>(to) = value; }

__device__ inline void add(Pack& total, Pack more) {
  for (int i = 0; i < WIDE; ++i) total.at[i] += more.at[i];
}

__device__ inline i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return (i64)gridDim.x * blockDim.x; }

#define FOR_EACH(i, n) for (i64 i = thread_number(), i##_end = (n); i < i##_end; i += thread_count())

// A team of 2**shift neighbouring threads takes a row, and its members take the row's packs in turn.
#define FOR_EACH_ROW(i, n, shift) \
  for (i64 i = thread_number() >> (shift), i##_end = (n); i < i##_end; i += thread_count() >> (shift))
#define FOR_EACH_COLUMN(c, width, shift) \
  for (i64 c = (threadIdx.x & ((1 << (shift)) - 1)) * WIDE; c < (width); c += WIDE << (shift))

// Reads a value that other threads of this launch change.
template <typename T>
__device__ inline T current(const T* address) {
  return *const_cast<const volatile T*>(address);
}

__device__ inline i64 fetch_add(i64* total, i64 more) { return (i64)atomicAdd(reinterpret_cast<u64*>(total), (u64)more); }

__device__ inline bool replace(i64* address, i64 expected, i64 wanted) {
  return atomicCAS(reinterpret_cast<u64*>(address), (u64)expected, (u64)wanted) == (u64)expected;
}

// SplitMix64's finaliser, as on the CPU.
__device__ inline u64 mix(u64 bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  return bits ^ (bits >> 31);
}

__device__ inline i64 scale_down(u64 fraction, i64 size) { return (i64)__umul64hi(fraction, (u64)size); }
__device__ inline i64 following(i64 place, i64 size) { return place + 1 < size ? place + 1 : 0; }

#endif
