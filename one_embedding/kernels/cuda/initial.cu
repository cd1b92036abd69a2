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

// Writes the weights, and then `state`, of each key whose `found` is negative. `tables` and `targets` may be null.
extern "C" __global__ void initial_values(const i64* keys, const i64* count, const u8* tables, const i64* found,
                                          i64 seed, const double* initializers, i64 num_tables, const i64* bounds,
                                          i64 parts, const float* state, i64 state_size, const i64* targets,
                                          float* out, i64 width, i64 shift) {
  FOR_EACH_ROW(i, *count, shift) {
    if (found[i] >= 0) continue;
    float* row = out + (targets ? targets[i] : i) * width;
    const u64 stream = mix((u64)keys[i] ^ mix((u64)seed + GOLDEN_RATIO));
    const i64 table = tables && tables[i] < num_tables ? tables[i] : 0, dim = bounds[parts];
    i64 part = 0;
    FOR_EACH_COLUMN(column, dim, shift) {
      while (column >= bounds[part + 1]) ++part;
      row[column] = draw(stream, column, initializers + (table * parts + part) * INITIALIZER_SIZE);
    }
    FOR_EACH_COLUMN(column, state_size, shift) row[dim + column] = state[column];
  }
}
