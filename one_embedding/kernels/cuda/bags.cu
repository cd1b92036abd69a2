// Sums over bags of rows. One team takes one bag. The caller has checked `offsets`, or made them all zero.
#include "common.cuh"

__device__ inline Pack scaled(Pack value, real scale) {
  for (int i = 0; i < WIDE; ++i) value.at[i] *= scale;
  return value;
}

extern "C" __global__ void pool_bags(const real* rows, const i64* offsets, i64 bags, const real* scales, real* out,
                                     i64 dim, i64 shift) {
  FOR_EACH_ROW(bag, bags, shift) {
    FOR_EACH_COLUMN(column, dim, shift) {
      Pack total = {};
      for (i64 i = offsets[bag]; i < offsets[bag + 1]; ++i) add(total, scaled(load(rows + i * dim + column), scales[i]));
      store(out + bag * dim + column, total);
    }
  }
}

extern "C" __global__ void spread_bags(const real* gradient, const i64* offsets, i64 bags, const real* scales,
                                       real* out, i64 dim, i64 shift) {
  FOR_EACH_ROW(bag, bags, shift) {
    FOR_EACH_COLUMN(column, dim, shift) {
      const Pack value = load(gradient + bag * dim + column);
      for (i64 i = offsets[bag]; i < offsets[bag + 1]; ++i) store(out + i * dim + column, scaled(value, scales[i]));
    }
  }
}
