// Dot products of every pair of a sample's features. One block takes one sample at a time.
//
// The n features come as `head`, which is `(batch, split, dim)`, and `tail`, which is `(batch, n - split, dim)`. The
// pairs (i, j) with j < i + diagonal lie in row order from column `offset` of a `(batch, width)` array. A sample that
// fits is staged in shared memory, with rows padded against bank conflicts.
#include "common.cuh"

const int STAGED = 4096;

struct Sample {
  const real *head, *tail;
  int split, stride;

  __device__ const real* feature(i64 i) const { return i < split ? head + i * stride : tail + (i - split) * stride; }
};

// Returns where the block reads a sample. All threads call it together.
__device__ inline Sample stage(const real* head, const real* tail, i64 sample, int split, int n, int dim,
                               real* shared) {
  const Sample stored = {head + sample * split * dim, tail + sample * (n - split) * dim, split, dim};
  const int stride = dim | 1;
  if ((i64)n * stride > STAGED) return stored;
  __syncthreads();  // the last sample is still being read
  for (int at = threadIdx.x; at < n * dim; at += blockDim.x) {
    shared[at / dim * stride + at % dim] = stored.feature(at / dim)[at % dim];
  }
  __syncthreads();
  return {shared, shared + split * stride, split, stride};
}

__device__ inline i64 first_pair(i64 i, i64 diagonal) { return i * (i - 1) / 2 + i * diagonal; }

// Ensures: all of `out` is written: `prefix`, which is `(batch, offset)`, then the pairs, then zeros.
extern "C" __global__ void dot_interaction(const real* head, const real* tail, i64 batch, i64 split, i64 n, i64 dim,
                                           i64 diagonal, i64 offset, i64 width, const real* prefix, real* out) {
  __shared__ real shared[STAGED];
  const i64 pairs = first_pair(n, diagonal);
  for (i64 sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    const Sample x = stage(head, tail, sample, split, n, dim, shared);
    real* row = out + sample * width;
    for (i64 at = threadIdx.x; at < offset; at += blockDim.x) row[at] = prefix[sample * offset + at];
    for (i64 at = offset + pairs + threadIdx.x; at < width; at += blockDim.x) row[at] = 0;
    i64 i = 0;
    for (i64 pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
      while (first_pair(i + 1, diagonal) <= pair) ++i;
      const real *left = x.feature(i), *right = x.feature(pair - first_pair(i, diagonal));
      real total = 0;
      for (int d = 0; d < dim; ++d) total += left[d] * right[d];
      row[offset + pair] = total;
    }
  }
}

extern "C" __global__ void dot_interaction_backward(const real* head, const real* tail, i64 batch, i64 split, i64 n,
                                                    i64 dim, i64 diagonal, i64 offset, i64 width, const real* gradient,
                                                    real* to_head, real* to_tail) {
  __shared__ real shared[STAGED];
  for (i64 sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    const Sample x = stage(head, tail, sample, split, n, dim, shared);
    const real* pairs = gradient + sample * width + offset;
    for (i64 at = threadIdx.x; at < n * dim; at += blockDim.x) {
      const i64 i = at / dim, d = at % dim;
      real total = diagonal ? 2 * pairs[first_pair(i, 1) + i] * x.feature(i)[d] : 0;
      for (i64 j = 0; j < i; ++j) total += pairs[first_pair(i, diagonal) + j] * x.feature(j)[d];
      for (i64 j = i + 1; j < n; ++j) total += pairs[first_pair(j, diagonal) + i] * x.feature(j)[d];
      if (i < split) {
        to_head[sample * split * dim + at] = total;
      } else {
        to_tail[(sample * (n - split) - split) * dim + at] = total;
      }
    }
  }
}
