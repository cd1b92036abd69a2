// Letting the block that ends last finish a launch's work, which saves a second launch. No block waits for another.
#ifndef ONE_EMBEDDING_TICKETS
#define ONE_EMBEDDING_TICKETS

#include "common.cuh"

// Requires: all threads of a block call it together, `arrivals` times in all for this ticket, which starts at zero.
// Ensures:  true in the last block only. It may then read, with `current`, what the others wrote before their calls.
//           The ticket is zero again, for the next launch.
// Ordering: a fence after a barrier covers the whole block's accesses, as in CUDA's own barrier across a grid.
static __device__ bool arrives_last(int* ticket, i64 arrivals) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(ticket, 1) == arrivals - 1;
    if (is_last) {
      *ticket = 0;
      __threadfence();
    }
  }
  __syncthreads();
  return is_last;
}

#endif
