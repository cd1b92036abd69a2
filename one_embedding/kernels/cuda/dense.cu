// The optimizers' rules on dense parameters, up to 32 of them in one launch.
#include "rules.cuh"
#include "tickets.cuh"

// The columns of `plan`, which has a row for each parameter.
enum { FIRST_CHUNK, SIZE, SETTINGS_AT, PLAN_WIDTH };

#define SLOT(k) case k: gradient = g##k, weights = w##k, state = s##k; break;

// Parameter k has the gradient gk, the weights wk and the state sk, which is `(fields, size)`. Addresses are arguments,
// since a table of them would have to be sent again whenever a gradient moved. A block takes a chunk at a time.
// Requires: no two parameters share weights. Each one's chunks follow those of the one before.
// Ensures:  with a `ticket`, one is added to `*step` once every block has read it.
extern "C" __global__ void update_parameters(
    const double* settings, i64* step, int* ticket, const i64* plan, i64 parameters, i64 chunks, i64 chunk_size,
    const real* g0, real* w0, real* s0, const real* g1, real* w1, real* s1,
    const real* g2, real* w2, real* s2, const real* g3, real* w3, real* s3,
    const real* g4, real* w4, real* s4, const real* g5, real* w5, real* s5,
    const real* g6, real* w6, real* s6, const real* g7, real* w7, real* s7,
    const real* g8, real* w8, real* s8, const real* g9, real* w9, real* s9,
    const real* g10, real* w10, real* s10, const real* g11, real* w11, real* s11,
    const real* g12, real* w12, real* s12, const real* g13, real* w13, real* s13,
    const real* g14, real* w14, real* s14, const real* g15, real* w15, real* s15,
    const real* g16, real* w16, real* s16, const real* g17, real* w17, real* s17,
    const real* g18, real* w18, real* s18, const real* g19, real* w19, real* s19,
    const real* g20, real* w20, real* s20, const real* g21, real* w21, real* s21,
    const real* g22, real* w22, real* s22, const real* g23, real* w23, real* s23,
    const real* g24, real* w24, real* s24, const real* g25, real* w25, real* s25,
    const real* g26, real* w26, real* s26, const real* g27, real* w27, real* s27,
    const real* g28, real* w28, real* s28, const real* g29, real* w29, real* s29,
    const real* g30, real* w30, real* s30, const real* g31, real* w31, real* s31) {
  Coefficients c = {};
  i64 settings_at = -1;
  for (i64 chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
    int slot = 0;  // the last one that begins at or before this chunk, which passes over empty parameters
    for (int jump = 16; jump; jump /= 2) {
      if (slot + jump < parameters && plan[(slot + jump) * PLAN_WIDTH + FIRST_CHUNK] <= chunk) slot += jump;
    }
    const real* gradient = nullptr;
    real *weights = nullptr, *state = nullptr;
    switch (slot) {
      SLOT(0) SLOT(1) SLOT(2) SLOT(3) SLOT(4) SLOT(5) SLOT(6) SLOT(7)
      SLOT(8) SLOT(9) SLOT(10) SLOT(11) SLOT(12) SLOT(13) SLOT(14) SLOT(15)
      SLOT(16) SLOT(17) SLOT(18) SLOT(19) SLOT(20) SLOT(21) SLOT(22) SLOT(23)
      SLOT(24) SLOT(25) SLOT(26) SLOT(27) SLOT(28) SLOT(29) SLOT(30) SLOT(31)
    }
    const i64* own = plan + slot * PLAN_WIDTH;
    if (own[SETTINGS_AT] != settings_at) {
      settings_at = own[SETTINGS_AT];
      c = coefficients(settings + settings_at, *step, 0);
    }
    const i64 size = own[SIZE], first = (chunk - own[FIRST_CHUNK]) * chunk_size;
    for (i64 at = first + threadIdx.x * WIDE; at < first + chunk_size && at < size; at += blockDim.x * WIDE) {
      apply_rule(c, load(gradient + at), weights + at, state + at, size);
    }
  }
  if (ticket && arrives_last(ticket, gridDim.x) && threadIdx.x == 0) ++*step;
}
