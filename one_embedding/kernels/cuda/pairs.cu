// Attention's arithmetic on sequences that lie end to end, with no padding. Values are `(positions, heads, dim)`.
// Position i's pair with the one `distance` before it is row `offsets[i] + distance` of a `(pairs, heads)` array.
#include "common.cuh"

const int TEAM = 8;  // threads that share one position's pairs in one head

extern "C" __global__ void pair_dots(const real* later, const real* earlier, const i64* offsets, i64 positions,
                                     i64 heads, i64 dim, real* out) {
  FOR_EACH(at, positions * heads * TEAM) {
    const i64 vector = at / TEAM, i = vector / heads, head = vector % heads;
    for (i64 distance = at % TEAM; distance < offsets[i + 1] - offsets[i]; distance += TEAM) {
      const real *left = later + vector * dim, *right = earlier + (vector - distance * heads) * dim;
      real total = 0;
      for (i64 d = 0; d < dim; ++d) total += left[d] * right[d];
      out[(offsets[i] + distance) * heads + head] = total;
    }
  }
}

extern "C" __global__ void pair_sums(const real* weights, const real* x, const i64* offsets, i64 positions, i64 heads,
                                     i64 dim, i64 of_later, real* out) {
  FOR_EACH(at, positions * heads * dim) {
    const i64 own = at / (heads * dim), head = at / dim % heads, step = of_later ? heads * dim : -heads * dim;
    real total = 0;
    for (i64 distance = 0; distance < (of_later ? positions - own : own + 1); ++distance) {
      const i64 later = of_later ? own + distance : own;
      if (distance >= offsets[later + 1] - offsets[later]) break;
      total += weights[(offsets[later] + distance) * heads + head] * x[at + distance * step];
    }
    out[at] = total;
  }
}

extern "C" __global__ void pair_softmax(const real* scores, const i64* offsets, i64 positions, i64 heads, real* out) {
  FOR_EACH(at, positions * heads) {
    const i64 first = offsets[at / heads] * heads + at % heads, end = offsets[at / heads + 1] * heads;
    real highest = scores[first], total = 0;
    for (i64 pair = first; pair < end; pair += heads) highest = scores[pair] > highest ? scores[pair] : highest;
    for (i64 pair = first; pair < end; pair += heads) total += out[pair] = exp(scores[pair] - highest);
    for (i64 pair = first; pair < end; pair += heads) out[pair] /= total;
  }
}
