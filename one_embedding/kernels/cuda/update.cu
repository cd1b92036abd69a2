// Optimizer steps, and the sums of each key's gradients.
//
// Key k's gradient is the sum of `gradients[positions[starts[k]:starts[k + 1]]]`. A hot key's run is split: `positions`
// is cut into tiles, and each tile that lies inside one run is summed beforehand by a team of its own. One team then
// adds a run's loose ends and tiles in order, so the bits depend only on the order of `positions`.
#include "rules.cuh"

const int TILE = 64;  // `_TILE` in update.py

struct Runs {
  const real *gradients, *tiles;
  const int *starts, *positions;
  i64 dim;

  __device__ void add_positions(Pack& total, int first, int end, i64 column) const {
#pragma unroll 4
    for (int i = first; i < end; ++i) add(total, load(gradients + positions[i] * dim + column));
  }

  __device__ Pack sum(i64 key, i64 column) const {
    if (!starts) return load(gradients + key * dim + column);  // already summed
    const int first = starts[key], end = starts[key + 1];
    const int first_tile = (first + TILE - 1) / TILE, end_tile = end / TILE;
    Pack total = {};
    add_positions(total, first, first_tile < end_tile ? first_tile * TILE : end, column);
    if (first_tile < end_tile) {
#pragma unroll 4
      for (int tile = first_tile; tile < end_tile; ++tile) add(total, load(tiles + tile * dim + column));
      add_positions(total, end_tile * TILE, end, column);
    }
    return total;
  }
};

extern "C" __global__ void sum_tiles(const real* gradients, real* tiles, const int* starts, const int* positions,
                                     i64 dim, const i64* count, i64 shift) {
  const Runs runs = {gradients, tiles, starts, positions, dim};
  FOR_EACH_ROW(tile, starts[*count] / TILE, shift) {
    const int first = (int)tile * TILE;
    i64 key = 0, beyond = *count;
    while (beyond - key > 1) {
      const i64 middle = (key + beyond) / 2;
      (starts[middle] <= first ? key : beyond) = middle;
    }
    if (starts[key + 1] < first + TILE) continue;
    FOR_EACH_COLUMN(column, dim, shift) {
      Pack total = {};
      runs.add_positions(total, first, first + TILE, column);
      store(tiles + tile * dim + column, total);
    }
  }
}

extern "C" __global__ void reduce_gradients(const real* gradients, const real* tiles, const int* starts,
                                            const int* positions, i64 dim, const i64* count, i64 shift, real* out) {
  const Runs runs = {gradients, tiles, starts, positions, dim};
  FOR_EACH_ROW(key, *count, shift) {
    FOR_EACH_COLUMN(column, dim, shift) store(out + key * dim + column, runs.sum(key, column));
  }
}

__device__ inline void stamp(u32* usage, i64 step) {
  usage[LAST_STEP] = (u32)step;
  usage[UPDATE_COUNT] += usage[UPDATE_COUNT] != 0xFFFFFFFFu;
}

// Under SmartDecayAdam a whole team reads a row's last step, so `stamp_rows` writes it in a later launch.
extern "C" __global__ void update_rows(const real* gradients, const real* tiles, const int* starts,
                                       const int* positions, i64 dim, const i64* count, i64 shift,
                                       const double* settings, i64 step, const i64* slots, real* values,
                                       i64 width, u32* usage, bool* diverged) {
  const Runs runs = {gradients, tiles, starts, positions, dim};
  Coefficients c = coefficients(settings, step, 0);
  bool finite = true;
  FOR_EACH_ROW(key, *count, shift) {
    const i64 slot = slots[key];
    if (slot < 0) continue;
    if (RULE == SMART_DECAY_ADAM) {
      const i64 idle = step - 1 - usage[2 * slot + LAST_STEP];
      c = coefficients(settings, step, idle > 0 ? idle : 0);
    }
    FOR_EACH_COLUMN(column, dim, shift) {
      real* weights = values + slot * width + column;
      finite &= apply_rule(c, runs.sum(key, column), weights, weights + dim, dim);
      if (RULE != SMART_DECAY_ADAM && column == 0) stamp(usage + 2 * slot, step);
    }
  }
  if (!finite) *diverged = true;
}

extern "C" __global__ void stamp_rows(const i64* count, i64 step, const i64* slots, u32* usage) {
  FOR_EACH(key, *count) {
    if (slots[key] >= 0) stamp(usage + 2 * slots[key], step);
  }
}

// Gives every member of a team the sum of their values, with the same bits. The whole team calls it.
__device__ inline float team_sum(float value, i64 shift) {
  const u32 size = 1u << shift, members = 0xFFFFFFFFu >> (32 - size) << (threadIdx.x % 32 & ~(size - 1));
  for (int apart = size / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(members, value, apart);
  return value;
}

const int KEPT = 4;  // the gradients that a thread keeps between its two passes. Those of wider rows are summed twice.

// Row-wise Adagrad, whose state is `row[dim]`. WIDE is 1 and RULE is SGD. Only `dim` decides a row's order of sums.
extern "C" __global__ void update_row_wise(const real* gradients, const real* tiles, const int* starts,
                                           const int* positions, i64 dim, const i64* count, i64 shift,
                                           const double* settings, i64 step, const i64* slots, real* values, i64 width,
                                           u32* usage, bool* diverged) {
  const Runs runs = {gradients, tiles, starts, positions, dim};
  const Coefficients c = coefficients(settings, step, 0);
  const int size = 1 << shift, member = threadIdx.x & (size - 1);
  real probe = 0;
  FOR_EACH_ROW(key, *count, shift) {
    const i64 slot = slots[key];
    if (slot < 0) continue;
    real* row = values + slot * width;
    const auto gradient = [&](int column) {
      return runs.sum(key, column).at[0] * c.gradient_scale + row[column] * c.weight_decay;
    };
    real kept[KEPT], squares = 0;
#pragma unroll
    for (int i = 0; i < KEPT; ++i) {
      kept[i] = member + i * size < dim ? gradient(member + i * size) : 0;
      squares += kept[i] * kept[i];
    }
    for (int column = member + KEPT * size; column < dim; column += size) {
      const real g = gradient(column);
      squares += g * g;
    }
    squares = team_sum(squares, shift);

    real state = 0;  // only the first member touches it, and passes it on
    if (member == 0) {
      state = row[dim] += squares / dim;
      stamp(usage + 2 * slot, step);
    }
    const real divisor = sqrt(team_sum(state, shift)) + c.epsilon;
    const auto move = [&](int column, real g) { probe += (row[column] -= c.rate * quotient(g, divisor)) * 0; };
#pragma unroll
    for (int i = 0; i < KEPT; ++i) {
      if (member + i * size < dim) move(member + i * size, kept[i]);
    }
    for (int column = member + KEPT * size; column < dim; column += size) move(column, gradient(column));
    probe += state * 0;
  }
  if (probe != 0) *diverged = true;
}
