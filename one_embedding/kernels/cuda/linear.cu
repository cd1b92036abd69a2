// A linear layer's bias and ReLU, and the log loss. The products themselves are cuBLAS's.
#include "common.cuh"

extern "C" __global__ void add_bias(real* out, i64 rows, i64 width, const real* bias, i64 relu, i64 shift) {
  FOR_EACH_ROW(row, rows, shift) {
    FOR_EACH_COLUMN(column, width, shift) {
      Pack value = load(out + row * width + column);
      add(value, load(bias + column));
      for (int i = 0; i < WIDE; ++i) value.at[i] = relu && value.at[i] < 0 ? 0 : value.at[i];  // NaN stays
      store(out + row * width + column, value);
    }
  }
}

// With `masked`, zeroes the gradient where the ReLU's output is zero. Sums it over each slab of rows, in order.
extern "C" __global__ void through_bias(const real* gradient, const real* output, i64 rows, i64 width, i64 slab_rows,
                                        real* masked, real* slab_sums) {
  const i64 packs = width / WIDE;
  FOR_EACH(task, (rows + slab_rows - 1) / slab_rows * packs) {
    const i64 slab = task / packs, column = task % packs * WIDE;
    Pack total = {};
    for (i64 row = slab * slab_rows; row < (slab + 1) * slab_rows && row < rows; ++row) {
      Pack value = load(gradient + row * width + column);
      if (masked) {
        const Pack activation = load(output + row * width + column);
        for (int i = 0; i < WIDE; ++i) value.at[i] = activation.at[i] > 0 ? value.at[i] : 0;
        store(masked + row * width + column, value);
      }
      add(total, value);
    }
    store(slab_sums + slab * width + column, total);
  }
}

// Sets each logit's loss, and that loss's derivative. exp() only sees values <= 0, so it cannot overflow.
extern "C" __global__ void log_loss(const real* logits, const real* targets, i64 size, real* losses, real* slopes) {
  FOR_EACH(i, size) {
    const real x = logits[i], small = exp(-fabs(x));
    losses[i] = (x > 0 ? x : 0) - x * targets[i] + log1p(small);
    slopes[i] = (x > 0 ? 1 : small) / (1 + small) - targets[i];
  }
}
