// Single-threaded matrix products. With `Half`, operands are rounded to bfloat16 and held in
// pairs along the inner dimension, one pair to a 32-bit word; sums stay in float32.
#pragma once

#include "bfloat16.h"

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int TILE_ROWS = 12;  // 32 vector registers
#else
constexpr int TILE_ROWS = 6;
#endif
constexpr long PANEL = 2 * LANES;
constexpr long BLOCK_ROWS = 96;
constexpr long BLOCK_DEPTH = 4096 / PANEL;  // a panel this deep fills half of a 32 KB cache

template <bool Half>
constexpr long BLOCK_NUMBERS = Half ? 2 * BLOCK_DEPTH : BLOCK_DEPTH;
constexpr long HALF_STRIDE = BLOCK_DEPTH + 16;  // the spare cache line spreads rows over the cache's sets

// One of its strides is 1.
struct Matrix {
  const float* data;
  long row_stride, column_stride;
  float at(long row, long column) const { return data[row * row_stride + column * column_stride]; }
  Matrix from(long row, long column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// A right-hand operand, read `PANEL` columns at a time.
struct Panels {
  const float* data;
  long row_stride, panel_stride;
  static Panels unpacked(const float* data, long row_stride) { return {data, row_stride, PANEL}; }
};

template <bool Half>
INLINE long words(long depth) {
  return Half ? ceil_div(depth, 2) : depth;
}

// Word `word` of the first `count` columns of a matrix whose `depth` rows are contiguous.
template <bool Half>
INLINE void copy_words(Matrix matrix, long depth, long word, long count, float* __restrict to) {
  if (Half) {
    const float* even = matrix.from(2 * word, 0).data;
    pair_across(even, 2 * word + 1 < depth ? even + matrix.row_stride : nullptr, count, to);
  } else {
    for (long j = 0; j < count; ++j) to[j] = matrix.data[word * matrix.row_stride + j];
  }
}

template <bool Half>
INLINE Vector multiply_add(Vector sum, float left, Vector right) {
  if (!Half) return sum + left * right;
  uint32_t pair;
  std::memcpy(&pair, &left, 4);
  return add_pair_products(sum, VectorBits{} + pair, (VectorBits)right);
}

template <bool Half>
INLINE long packed_size(long depth, long columns) {
  return words<Half>(depth) * ceil_div(columns, PANEL) * PANEL;
}

template <bool Half>
Panels packed_panels(const float* data, long depth) {
  return {data, PANEL, words<Half>(depth) * PANEL};
}

template <bool Half>
Panels pack(Matrix matrix, long depth, long columns, float* __restrict to) {
  const Panels panels = packed_panels<Half>(to, depth);
  const long length = words<Half>(depth), whole = columns / PANEL * PANEL;
  if (whole < columns) std::fill_n(to + whole * length, length * PANEL, 0.f);
  if (matrix.column_stride == 1) {
    constexpr long RUN = 4;  // few rows at a time, so that the processor sees them as streams
    for (long start = 0; start < length; start += RUN)
      for (long first = 0; first < columns; first += PANEL)
        for (long word = start; word < std::min(length, start + RUN); ++word) {
          float* row = to + first * length + word * PANEL;
          if (first < whole)
            copy_words<Half>(matrix.from(0, first), depth, word, PANEL, row);
          else
            copy_words<Half>(matrix.from(0, first), depth, word, columns - first, row);
        }
    return panels;
  }
  for (long first = 0; first < columns; first += PANEL)
    for (long k = 0; k < depth; k += BLOCK_NUMBERS<Half>) {
      const long count = std::min(BLOCK_NUMBERS<Half>, depth - k);
      float* part = to + first * length + words<Half>(k) * PANEL;
      for (long j = 0; j < std::min(PANEL, columns - first); ++j) {
        float paired[BLOCK_DEPTH];
        const float* column = matrix.from(k, first + j).data;
        if (Half) pair_along(column, count, paired), column = paired;
        for (long word = 0; word < words<Half>(count); ++word) part[word * PANEL + j] = column[word];
      }
    }
  return panels;
}

// A tile of `Rows` by `width` sums, held in registers.
template <bool Half, int Rows, int Vectors>
INLINE void multiply_tile(long depth, long width, Matrix left, const float* right, long right_stride,
                          float* out, long out_stride, bool add) {
  Vector sums[Rows][Vectors] = {};
  const float* column = left.data;
#pragma GCC unroll 2
  for (long k = 0; k < depth; ++k, column += left.column_stride, right += right_stride) {
    Vector row[Vectors];
    UNROLL for (int j = 0; j < Vectors; ++j) row[j] = load(right + j * LANES);
    UNROLL for (int i = 0; i < Rows; ++i) {
      UNROLL for (int j = 0; j < Vectors; ++j)
        sums[i][j] = multiply_add<Half>(sums[i][j], column[i * left.row_stride], row[j]);
    }
  }
  if (width == Vectors * LANES) {
    UNROLL for (int i = 0; i < Rows; ++i, out += out_stride) {
      UNROLL for (int j = 0; j < Vectors; ++j)
        store(out + j * LANES, add ? sums[i][j] + load(out + j * LANES) : sums[i][j]);
    }
    return;
  }
  float spilled[Rows][Vectors * LANES];
  UNROLL for (int i = 0; i < Rows; ++i) {
    UNROLL for (int j = 0; j < Vectors; ++j) store(spilled[i] + j * LANES, sums[i][j]);
  }
  for (int i = 0; i < Rows; ++i, out += out_stride)
    for (long j = 0; j < width; ++j) out[j] = add ? out[j] + spilled[i][j] : spilled[i][j];
}

template <bool Half, int Rows, int Vectors, long RowStride = 0>
void multiply_panel(long rows, long depth, long width, Matrix left, const float* right,
                    long right_stride, float* out, long out_stride, bool add) {
  if (RowStride) left.row_stride = RowStride;
  long row = 0;
  for (; row + Rows <= rows; row += Rows)
    multiply_tile<Half, Rows, Vectors>(depth, width, left.from(row, 0), right, right_stride,
                                       out + row * out_stride, out_stride, add);
  if constexpr (Rows > 1)
    if (row < rows)
      multiply_panel<Half, (Rows > 4 ? 4 : Rows / 2), Vectors, RowStride>(
          rows - row, depth, width, left.from(row, 0), right, right_stride, out + row * out_stride,
          out_stride, add);
}

// With a constant stride, one register addresses all the rows of the left operand.
template <bool Half, int Vectors>
auto panel_for(long row_stride) {
  if (row_stride == 1) return multiply_panel<Half, TILE_ROWS, Vectors, 1>;
  if constexpr (Half) {
    return multiply_panel<Half, TILE_ROWS, Vectors, HALF_STRIDE>;
  } else {
    if (row_stride == 16) return multiply_panel<Half, TILE_ROWS, Vectors, 16>;
    if (row_stride == 32) return multiply_panel<Half, TILE_ROWS, Vectors, 32>;
    if (row_stride == 64) return multiply_panel<Half, TILE_ROWS, Vectors, 64>;
    return multiply_panel<Half, TILE_ROWS, Vectors, 0>;
  }
}

// out = left · right, or out += with `add`, for operands that already lie in the cache as words.
template <bool Half = false>
void multiply_block(long rows, long columns, long depth, Matrix left, Panels right, float* out,
                    long out_stride, bool add) {
  for (long first = 0; first < columns; first += PANEL, right.data += right.panel_stride) {
    const long width = std::min(PANEL, columns - first);
    auto panel = width > LANES ? panel_for<Half, 2>(left.row_stride) : panel_for<Half, 1>(left.row_stride);
    panel(rows, depth, width, left, right.data, right.row_stride, out + first, out_stride, add);
  }
}

// A block of the left operand as words. Float32 rows are used where they lie.
template <bool Half>
Matrix gather_block(Matrix left, long rows, long depth) {
  if (!Half && left.column_stride == 1) return left;
  float* __restrict to = scratch(LEFT, rows * HALF_STRIDE);
  if (left.column_stride == 1) {
    for (long i = 0; i < rows; ++i) pair_along(left.from(i, 0).data, depth, to + i * HALF_STRIDE);
    return {to, HALF_STRIDE, 1};
  }
  for (long word = 0; word < words<Half>(depth); ++word)
    copy_words<Half>(left.transposed(), depth, word, rows, to + word * rows);
  return {to, 1, rows};
}

// The same product at any size; `right` comes from `pack`.
template <bool Half = false>
void multiply(long rows, long columns, long depth, Matrix left, Panels right, float* out,
              long out_stride, bool add) {
  for (long row = 0; row < rows; row += BLOCK_ROWS)
    for (long k = 0; k < depth; k += BLOCK_NUMBERS<Half>) {
      const long height = std::min(BLOCK_ROWS, rows - row), length = std::min(BLOCK_NUMBERS<Half>, depth - k);
      const Panels part{right.data + words<Half>(k) * right.row_stride, right.row_stride, right.panel_stride};
      multiply_block<Half>(height, columns, words<Half>(length),
                           gather_block<Half>(left.from(row, k), height, length), part,
                           out + row * out_stride, out_stride, add || k > 0);
    }
}
