// What CUDA gives a kernel, for the host's compiler. Each thread of a block is a fiber of `runtime.cpp`.
#include <cmath>
#include <cstddef>
#include <type_traits>
#include <utility>

using std::copysign, std::exp, std::fabs, std::fmax, std::fmin, std::log, std::log1p, std::pow, std::sqrt;

#define __device__
#define __shared__ static  // one block runs at a time

struct Index {
  unsigned x;
};
extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
void emulated_barrier();
float emulated_shuffle(unsigned mask, float value, unsigned lane);
void emulated_access(const volatile void* address, std::size_t size);
}

inline void __syncthreads() { emulated_barrier(); }
inline void __threadfence() {}
inline float __shfl_xor_sync(unsigned mask, float value, int lanes) {
  return emulated_shuffle(mask, value, threadIdx.x % 32 ^ lanes);
}

// Threads may switch before an atomic, but not inside one.
template <typename T, typename Change>
__attribute__((no_sanitize("thread"), noinline)) T atomically(T* address, T a, T b, Change) {
  emulated_access(address, sizeof(T));
  const T old = *address;
  *address = Change::value == 0 ? old + a : Change::value == 1 ? (old == a ? b : old) : (Change::value == 2) == (a < old) ? a : old;
  return old;
}
#define ATOMIC(name, T, kind) \
  inline T name(T* address, T a, T b = 0) { return atomically(address, a, b, std::integral_constant<int, kind>()); }
#define ATOMICS(T) ATOMIC(atomicAdd, T, 0) ATOMIC(atomicCAS, T, 1) ATOMIC(atomicMin, T, 2) ATOMIC(atomicMax, T, 3)
ATOMICS(int) ATOMICS(unsigned) ATOMICS(unsigned long long)

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// Every argument travels as one 64-bit word.
template <typename... Parameters, std::size_t... I>
__attribute__((no_sanitize("thread"))) void call_with(void (*kernel)(Parameters...), const long long* words,
                                                      std::index_sequence<I...>) {
  kernel((Parameters)words[I]...);
}
template <typename... Parameters>
__attribute__((no_sanitize("thread"))) void call(void (*kernel)(Parameters...), const long long* words) {
  call_with(kernel, words, std::index_sequence_for<Parameters...>());
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
