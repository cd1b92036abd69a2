// Runs a grid on the host. Kernels are compiled with -fsanitize=thread, and the hooks here see each of their loads and
// stores: they check its bounds, and now and then switch to another thread of the block.
#undef _FORTIFY_SOURCE  // it refuses a longjmp to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

struct Index {
  unsigned x;
};
extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

enum Outcome { FINE, OUT_OF_BOUNDS, MISALIGNED, DIVERGENT_BARRIER };
const int MAX_THREADS = 1024, STACK_BYTES = 32 << 10;

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler, fibers[MAX_THREADS];
enum { READY, AT_BARRIER, DONE } states[MAX_THREADS];
bool started[MAX_THREADS];
void (*entry)(const long long*);
const long long* arguments;
const uintptr_t* ranges;  // pairs of start and end that the kernel may touch
int range_count, outcome;
uint64_t random_state;
unsigned shuffles[MAX_THREADS];  // how many each thread of the block has begun
float offered[MAX_THREADS][2];

uint64_t next_random() {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return random_state >> 33;
}

// Sets whether denormal numbers count as zero, as operands and as results, and returns whether they did.
bool flush_denormals(bool wanted) {
#ifdef __aarch64__
  const unsigned bits = 1 << 24, before = __builtin_aarch64_get_fpcr();
  __builtin_aarch64_set_fpcr(wanted ? before | bits : before & ~bits);
#else
  const unsigned bits = 0x8040, before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(wanted ? before | bits : before & ~bits);
#endif
  return before & bits;
}

void yield() {
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

void fail(Outcome why) {
  outcome = why;
  _longjmp(scheduler, 1);
}

void fiber() {
  for (;;) {
    entry(arguments);
    states[threadIdx.x] = DONE;
    yield();
  }
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (started[thread]) _longjmp(fibers[thread], 1);
  started[thread] = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&context, fiber, 0);
  setcontext(&context);
}

void run_block() {
  const unsigned size = blockDim.x;
  unsigned ready[MAX_THREADS];
  for (unsigned thread = 0; thread < size; ++thread) shuffles[thread] = 0;
  for (;;) {
    unsigned count = size, waiting = 0;
    for (unsigned thread = 0; thread < size; ++thread) states[ready[thread] = thread] = READY;
    while (count && !outcome) {
      const unsigned pick = next_random() % count, thread = ready[pick];
      resume(thread);
      if (states[thread] != READY) ready[pick] = ready[--count];
      waiting += states[thread] == AT_BARRIER;
    }
    if (outcome || !waiting) return;
    if (waiting < size) outcome = DIVERGENT_BARRIER;
  }
}

}  // namespace

extern "C" {

void emulated_barrier() {
  states[threadIdx.x] = AT_BARRIER;
  yield();
}

// Waits for the lanes of `mask`, which must all have shuffled equally often. None can then be two shuffles ahead.
float emulated_shuffle(unsigned mask, float value, unsigned lane) {
  const unsigned own = threadIdx.x, warp = own & ~31u, turn = ++shuffles[own];
  if (!(mask >> own % 32 & 1) || !(mask >> lane & 1)) fail(DIVERGENT_BARRIER);
  offered[own][turn % 2] = value;
  for (unsigned other = warp; other < warp + 32; ++other) {
    while (mask >> other % 32 & 1 && shuffles[other] < turn) {
      if (states[other] != READY) fail(DIVERGENT_BARRIER);
      yield();
    }
  }
  return offered[warp + lane][turn % 2];
}

void emulated_access(const volatile void* address, size_t size) {
  const uintptr_t at = (uintptr_t)address;
  if (at - (uintptr_t)stacks < sizeof stacks) return;
  for (const Index* index : {&threadIdx, &blockIdx, &blockDim, &gridDim}) {
    if (address == index) return;
  }
  bool inside = false;
  for (int i = 0; i < range_count && !inside; ++i) inside = ranges[2 * i] <= at && at + size <= ranges[2 * i + 1];
  if (!inside) fail(OUT_OF_BOUNDS);
  if (next_random() % 4 == 0) yield();
}

int emulated_launch(void (*kernel)(const long long*), unsigned blocks, unsigned threads, const long long* words,
                    const uintptr_t* allowed, int allowed_count, uint64_t seed, int flushes) {
  const bool flushed_before = flush_denormals(flushes);
  entry = kernel, arguments = words, ranges = allowed, range_count = allowed_count, random_state = seed;
  outcome = FINE, gridDim.x = blocks, blockDim.x = threads;
  // Blocks come in any order: from a random one on, up or down.
  const unsigned first = next_random() % blocks, stride = next_random() % 2 ? 1 : blocks - 1;
  for (uint64_t i = 0; i < blocks && !outcome; ++i) {
    blockIdx.x = (first + i * stride) % blocks;
    run_block();
  }
  for (bool& flag : started) flag &= !outcome;  // abandoned fibers start afresh
  flush_denormals(flushed_before);
  return outcome;
}

#define HOOKS(size)                                                                \
  void __tsan_read##size(void* at) { emulated_access(at, size); }                  \
  void __tsan_write##size(void* at) { emulated_access(at, size); }                 \
  void __tsan_unaligned_read##size(void* at) { emulated_access(at, size); }        \
  void __tsan_unaligned_write##size(void* at) { emulated_access(at, size); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) { emulated_access(at, size); }
void __tsan_write_range(void* at, size_t size) { emulated_access(at, size); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __ubsan_handle_type_mismatch_v1(void*, void*) { fail(MISALIGNED); }
}
