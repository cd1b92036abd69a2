// The optimizers' rules on dense parameters.
#include "rules.cuh"

// `state` is `(fields, size)`.
extern "C" __global__ void update_dense(const double* settings, const i64* step, const real* gradient, real* weights,
                                        real* state, i64 size) {
  if (thread_number() >= size / WIDE) return;
  const Coefficients c = coefficients(settings, *step, 0);
  FOR_EACH(i, size / WIDE) apply_rule(c, load(gradient + i * WIDE), weights + i * WIDE, state + i * WIDE, size);
}
