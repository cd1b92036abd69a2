// Dot products of every pair of a sample's features. One block takes one sample at a time.
//
// `features` is `(batch, n, dim)`. The pairs (i, j) with j < i + diagonal lie in row order from column `offset` of a
// `(batch, width)` array. A sample that fits is staged in shared memory, with rows padded against bank conflicts.
#include "common.cuh"

const int STAGED = 4096;

// Returns where the block reads this sample, and sets the distance between its rows. All threads call it together.
__device__ inline const real* stage(const real* sample, int n, int dim, real* shared, int& stride) {
  stride = dim;
  if ((i64)n * (dim | 1) > STAGED) return sample;
  stride = dim | 1;
  __syncthreads();  // the last sample is still being read
  for (int at = threadIdx.x; at < n * dim; at += blockDim.x) shared[at / dim * stride + at % dim] = sample[at];
  __syncthreads();
  return shared;
}

__device__ inline i64 first_pair(i64 i, i64 diagonal) { return i * (i - 1) / 2 + i * diagonal; }

extern "C" __global__ void dot_interaction(const real* features, i64 batch, i64 n, i64 dim, i64 diagonal, i64 offset,
                                           i64 width, real* out) {
  __shared__ real shared[STAGED];
  for (i64 sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    int stride;
    const real* x = stage(features + sample * n * dim, n, dim, shared, stride);
    i64 i = 0;
    for (i64 pair = threadIdx.x; pair < first_pair(n, diagonal); pair += blockDim.x) {
      while (first_pair(i + 1, diagonal) <= pair) ++i;
      const real *left = x + i * stride, *right = x + (pair - first_pair(i, diagonal)) * stride;
      real total = 0;
      for (int d = 0; d < dim; ++d) total += left[d] * right[d];
      out[sample * width + offset + pair] = total;
    }
  }
}

extern "C" __global__ void dot_interaction_backward(const real* features, i64 batch, i64 n, i64 dim, i64 diagonal,
                                                    i64 offset, i64 width, const real* gradient, real* out) {
  __shared__ real shared[STAGED];
  for (i64 sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    int stride;
    const real* x = stage(features + sample * n * dim, n, dim, shared, stride);
    const real* pairs = gradient + sample * width + offset;
    for (i64 at = threadIdx.x; at < n * dim; at += blockDim.x) {
      const i64 i = at / dim, d = at % dim;
      real total = diagonal ? 2 * pairs[first_pair(i, 1) + i] * x[i * stride + d] : 0;
      for (i64 j = 0; j < i; ++j) total += pairs[first_pair(i, diagonal) + j] * x[j * stride + d];
      for (i64 j = i + 1; j < n; ++j) total += pairs[first_pair(j, diagonal) + i] * x[j * stride + d];
      out[sample * n * dim + at] = total;
    }
  }
}
