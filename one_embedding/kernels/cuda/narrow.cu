// Rows whose weights have 16 bits, which the CPU's kernels describe. Both back ends give the same bits.
#include "common.cuh"

const u32 SMALLEST_NORMAL = 0x38800000u, BIAS = 0x38000000u;

__device__ inline float from_half(u32 half) {
  const u32 size = half & 0x7FFF;
  const u32 bits = size < 0x400 ? __float_as_uint((float)size / 16777216.0f) : (size << 13) + BIAS;
  return __uint_as_float(bits | (half & 0x8000) << 16);
}

__device__ inline u32 to_half(u32 bits, u32 noise) {
  const u32 size = bits & 0x7FFFFFFF, sign = bits >> 16 & 0x8000;
  if (size >= SMALLEST_NORMAL) return sign | (size + noise - BIAS) >> 13;
  return sign | (u32)(__uint_as_float(size) * 16777216.0f + (float)noise / 8192.0f);
}

extern "C" __global__ void unpack_rows(const float* values, i64 width, const i64* slots, i64 size, i64 dim, i64 is_bfloat16,
                                       float* out, i64 out_width, i64 shift) {
  FOR_EACH_ROW(k, size, shift) {
    if (slots[k] < 0) continue;
    const float* row = values + slots[k] * width;
    FOR_EACH_COLUMN(i, out_width, shift) {
      if (i < dim) {
        const u32 half = reinterpret_cast<const unsigned short*>(row)[i];
        out[k * out_width + i] = is_bfloat16 ? __uint_as_float(half << 16) : from_half(half);
      } else {
        out[k * out_width + i] = row[(dim + 1) / 2 + i - dim];
      }
    }
  }
}

extern "C" __global__ void pack_rows(const float* rows, i64 width, const i64* keys, const i64* slots, i64 size, i64 dim,
                                     i64 is_bfloat16, i64 salt, float* out, i64 out_width, bool* overflow, i64 shift) {
  FOR_EACH_ROW(k, size, shift) {
    if (slots[k] < 0) continue;
    const u32 first = (u32)mix(mix((u64)keys[k]) + (u64)salt * 0x9E3779B97F4A7C15ull);
    unsigned short* halves = reinterpret_cast<unsigned short*>(out + k * out_width);
    FOR_EACH_COLUMN(i, width, shift) {
      if (i >= dim) {
        out[k * out_width + (dim + 1) / 2 + i - dim] = rows[k * width + i];
        continue;
      }
      u32 noise = first + (u32)i * 0x9E3779B9u;
      noise = (noise ^ noise >> 16) * 0x7FEB352Du;
      noise = (noise ^ noise >> 15) * 0x846CA68Bu;
      const u32 bits = __float_as_uint(rows[k * width + i]);
      if ((bits & 0x7FFFFFFF) > (is_bfloat16 ? 0x7F7F0000u : 0x477FE000u)) *overflow = true;
      halves[i] = is_bfloat16 ? (bits + (noise >> 16)) >> 16 : to_half(bits, noise >> 19);
      if (i == dim - 1 && dim % 2) halves[dim] = 0;
    }
  }
}
