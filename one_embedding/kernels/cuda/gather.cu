// Copies of rows between tables and batches. All of a module's tables share one array, so one launch serves them all.
#include "common.cuh"

// Gives each position its key's weights: from `values` if the key has a slot, else from `fresh`; zeros for padding.
extern "C" __global__ void gather(const real* __restrict__ values, i64 width, const i64* __restrict__ slots,
                                  const real* __restrict__ fresh, const int* __restrict__ inverse, i64 size,
                                  real* __restrict__ out, i64 dim, i64 shift) {
  FOR_EACH_ROW(i, size, shift) {
    const int key = inverse[i];
    const i64 slot = key < 0 ? -1 : slots[key];
    const real* row = slot >= 0 ? values + slot * width : fresh + (key < 0 ? 0 : key * dim);
    FOR_EACH_COLUMN(column, dim, shift) store(out + i * dim + column, key < 0 ? Pack{} : load(row + column));
  }
}

// Sets `target[target_rows[i]] = source[source_rows[i]]` where neither is negative. The targets are distinct.
extern "C" __global__ void copy_rows(const real* source, const i64* source_rows, real* target, const i64* target_rows,
                                     i64 size, i64 width, i64 shift) {
  FOR_EACH_ROW(i, size, shift) {
    const i64 from = source_rows[i], to = target_rows[i];
    if (from < 0 || to < 0) continue;
    FOR_EACH_COLUMN(column, width, shift) store(target + to * width + column, load(source + from * width + column));
  }
}
