// A linear layer's bias, ReLU and dropout, and the log loss. The products themselves are cuBLAS's.
// Every sum here is taken in an order that the shapes fix, so it has the same bits on every run.
#include "dropout.cuh"
#include "tickets.cuh"

const int MOST_THREADS = 256;  // in a block

// A `threshold` of zero drops nothing.
extern "C" __global__ void add_bias(real* out, i64 rows, i64 width, const real* bias, i64 relu, i64 key,
                                    const i64* key_at, i64 threshold, i64 shift) {
  key = key_of(key, key_at);
  const real scale = scale_of_kept(threshold);
  FOR_EACH_ROW(row, rows, shift) {
    FOR_EACH_COLUMN(column, width, shift) {
      const i64 at = row * width + column;
      Pack value = load(out + at);
      add(value, load(bias + column));
      for (int i = 0; i < WIDE; ++i) value.at[i] = relu && value.at[i] < 0 ? 0 : value.at[i];  // NaN stays
      store(out + at, threshold ? dropped(value, at, key, threshold, scale) : value);
    }
  }
}

// Adds up a block's teams of 2**shift threads, member by member. Only the first team gets the totals.
// All threads call it together.
static __device__ Pack sum_of_teams(Pack own, int shift) {
  __shared__ Pack parts[MOST_THREADS];
  __syncthreads();  // the last sum may still be being read
  parts[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x >> shift == 0) {
    for (int other = threadIdx.x + (1 << shift); other < blockDim.x; other += 1 << shift) add(own, parts[other]);
  }
  return own;
}

// Takes a gradient back through dropout and the ReLU, and sums it over rows. A block takes a strip of 2**shift packs in
// one slab of rows, and the block that ends a strip adds up its slabs.
// Requires: `slab_sums` is `(slabs, width)`. With several slabs, there is a ticket for each strip.
//           `masked` is null if there was no ReLU, and then there was no dropout.
// Ensures:  `masked` is zero where `output` is not positive, which covers all that dropout zeroed.
extern "C" __global__ void through_bias(const real* __restrict__ gradient, const real* __restrict__ output, i64 rows,
                                        i64 width, i64 threshold, i64 shift, i64 slabs, real* __restrict__ masked,
                                        real* slab_sums, int* tickets, real* bias_gradient) {
  const int team = threadIdx.x >> shift, teams = blockDim.x >> shift, member = threadIdx.x - (team << shift);
  const i64 strips = (width / WIDE + (1 << shift) - 1) >> shift;
  const real scale = scale_of_kept(threshold);
  for (i64 task = blockIdx.x; task < strips * slabs; task += gridDim.x) {
    const i64 slab = task / strips, strip = task % strips, column = ((strip << shift) + member) * WIDE;
    const bool inside = column < width;
    Pack total = {};
    for (i64 row = slab * teams + team; inside && row < rows; row += slabs * teams) {
      Pack value = load(gradient + row * width + column);
      if (masked) {
        const Pack activation = load(output + row * width + column);
        for (int i = 0; i < WIDE; ++i) value.at[i] = activation.at[i] > 0 ? value.at[i] * scale : 0;
        store(masked + row * width + column, value);
      }
      add(total, value);
    }
    total = sum_of_teams(total, shift);
    if (slabs > 1) {
      if (inside && team == 0) store(slab_sums + slab * width + column, total);
      if (!arrives_last(tickets + strip, slabs)) continue;
      total = {};
      for (i64 other = team; inside && other < slabs; other += teams) {
        for (int i = 0; i < WIDE; ++i) total.at[i] += current(slab_sums + other * width + column + i);
      }
      total = sum_of_teams(total, shift);
    }
    if (inside && team == 0) store(bias_gradient + column, total);
  }
}

// Returns a logit's loss, and sets that loss's derivative. exp() only sees values <= 0, so it cannot overflow.
__device__ inline real loss_of(real x, real target, real* slope) {
  const real small = exp(-fabs(x));
  *slope = (x > 0 ? 1 : small) / (1 + small) - target;
  return (x > 0 ? x : 0) - x * target + log1p(small);
}

extern "C" __global__ void log_loss(const real* logits, const real* targets, i64 size, real* losses, real* slopes) {
  FOR_EACH(i, size) losses[i] = loss_of(logits[i], targets[i], slopes + i);
}

// Requires: `block_sums` has a place for each block.
extern "C" __global__ void mean_log_loss(const real* logits, const real* targets, i64 size, real* slopes,
                                         real* block_sums, int* ticket, real* mean) {
  Pack total = {};  // only its first value is used
  FOR_EACH(i, size) total.at[0] += loss_of(logits[i], targets[i], slopes + i);
  total = sum_of_teams(total, 0);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = total.at[0];
  if (!arrives_last(ticket, gridDim.x)) return;
  total = {};
  for (int block = threadIdx.x; block < gridDim.x; block += blockDim.x) total.at[0] += current(block_sums + block);
  total = sum_of_teams(total, 0);
  if (threadIdx.x == 0) *mean = total.at[0] / size;
}

extern "C" __global__ void mean_log_loss_backward(const real* gradient, const real* slopes, i64 size, real* out) {
  const real share = *gradient / size;
  FOR_EACH(i, size) out[i] = share * slopes[i];
}
