// Dropout on its own. A linear layer applies it in `add_bias`.
#include "dropout.cuh"

// Requires: `size` is a multiple of WIDE.
// Ensures:  the result depends on the key and on flat positions only, so the same call masks a gradient.
extern "C" __global__ void dropout(const real* x, i64 size, i64 key, const i64* key_at, i64 threshold, real* out) {
  key = key_of(key, key_at);
  const real scale = scale_of_kept(threshold);
  FOR_EACH(i, size / WIDE) store(out + i * WIDE, dropped(load(x + i * WIDE), i * WIDE, key, threshold, scale));
}
