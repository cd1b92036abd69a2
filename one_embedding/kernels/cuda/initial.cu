// Initial values, from seed, key and column alone: generator version 1, which the CPU's kernel matches but for rounding.
#include "common.cuh"

const u64 GOLDEN_RATIO = 0x9E3779B97F4A7C15ull;

__device__ inline double polynomial(double x, double a, double b, double c, double d, double e, double f) {
  return ((((a * x + b) * x + c) * x + d) * x + e) * x + f;
}

// Peter Acklam's rational approximation.
__device__ inline double normal_quantile(double p) {
  const double centred = p - 0.5;
  if (fabs(centred) <= 0.5 - 0.02425) {
    const double x = centred * centred;
    return centred *
           polynomial(x, -39.69683028665376, 220.9460984245205, -275.9285104469687, 138.3577518672690,
                      -30.66479806614716, 2.506628277459239) /
           polynomial(x, -54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972,
                      -13.28068155288572, 1.0);
  }
  const double x = sqrt(-2 * fmax(log(fmin(p, 1 - p)), -736.8272408909739));  // the logarithm of 1e-320
  return copysign(polynomial(x, -0.007784894002430293, -0.3223964580411365, -2.400758277161838, -2.549732539343734,
                             4.374664141464968, 2.938163982698783) /
                      polynomial(x, 0.0, 0.007784695709041462, 0.3224671290700398, 2.445134137142996,
                                 3.754408661907416, 1.0),
                  centred);
}

__device__ inline float draw(u64 stream, i64 column, const double* spec) {
  double value = ((double)(mix(stream + (u64)(column + 1) * GOLDEN_RATIO) >> 12) + 0.5) / 4503599627370496.0;
  if (spec[KIND] == NORMAL) value = normal_quantile(spec[P_START] + spec[P_WIDTH] * value);
  return (float)fmin(fmax(spec[OFFSET] + spec[SCALE] * value, spec[LOWEST]), spec[HIGHEST]);
}

// The initial weights of one key. Columns are asked for in rising order.
struct NewRow {
  u64 stream;
  const double* initializer;
  const i64* bound;  // the end of that initializer's columns

  __device__ float at(i64 column) {
    for (; column >= *bound; ++bound) initializer += INITIALIZER_SIZE;
    return draw(stream, column, initializer);
  }
};

struct Generator {
  const i64* keys;
  const u8* tables;  // may be null
  i64 seed;
  const double* initializers;
  i64 num_tables;
  const i64* bounds;
  i64 parts;

  __device__ NewRow row(i64 key) const {
    const i64 table = tables && tables[key] < num_tables ? tables[key] : 0;
    const u64 stream = mix((u64)keys[key] ^ mix((u64)seed + GOLDEN_RATIO));
    return {stream, initializers + table * parts * INITIALIZER_SIZE, bounds + 1};
  }
};

// Writes the weights, and then `state`, of each key whose `found` is negative. `targets` may be null. WIDE is 1.
extern "C" __global__ void initial_values(const i64* keys, const i64* count, const u8* tables, const i64* found,
                                          i64 seed, const double* initializers, i64 num_tables, const i64* bounds,
                                          i64 parts, const float* state, i64 state_size, const i64* targets,
                                          float* out, i64 width, i64 shift) {
  const Generator generator = {keys, tables, seed, initializers, num_tables, bounds, parts};
  FOR_EACH_ROW(i, *count, shift) {
    if (found[i] >= 0) continue;
    float* row = out + (targets ? targets[i] : i) * width;
    const i64 dim = bounds[parts];
    NewRow fresh = generator.row(i);
    FOR_EACH_COLUMN(column, dim, shift) row[column] = fresh.at(column);
    FOR_EACH_COLUMN(column, state_size, shift) row[dim + column] = state[column];
  }
}

// Gives each position its key's weights: from `values` if the key has a slot, else drawn anew; zeros for padding.
extern "C" __global__ void read_rows(const i64* keys, const u8* tables, const i64* __restrict__ slots, i64 seed,
                                     const double* initializers, i64 num_tables, const i64* bounds, i64 parts,
                                     const real* __restrict__ values, i64 width, const int* __restrict__ inverse,
                                     i64 size, real* __restrict__ out, i64 dim, i64 shift) {
  const Generator generator = {keys, tables, seed, initializers, num_tables, bounds, parts};
  FOR_EACH_ROW(i, size, shift) {
    const int key = inverse[i];
    const i64 slot = key < 0 ? -1 : slots[key];
    real* row = out + i * dim;
    if (key < 0 || slot >= 0) {
      FOR_EACH_COLUMN(column, dim, shift) store(row + column, key < 0 ? Pack{} : load(values + slot * width + column));
      continue;
    }
    // One number at a time, so that this rare path does not take the registers that the copies need for their warps.
    NewRow fresh = generator.row(key);
#pragma unroll 1
    for (int at = threadIdx.x & ((1 << shift) - 1); at < dim; at += 1 << shift) row[at] = fresh.at(at);
  }
}
