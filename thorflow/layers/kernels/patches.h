// The geometry of a sliding window over channels-last images.
#pragma once

#include "matmul.h"

struct Window {
  long images, height, width, channels, size, stride, out_height, out_width;

  // `settings` holds the window's size and stride. Padding is half the size.
  Window(const int64_t* shape, const int32_t* settings)
      : images(shape[0]), height(shape[1]), width(shape[2]), channels(shape[3]), size(settings[0]),
        stride(settings[1]), out_height((height - 1) / stride + 1), out_width((width - 1) / stride + 1) {}

  long positions() const { return out_height * out_width; }
  long pixels() const { return images * positions(); }
  long taps() const { return size * size; }
  long depth() const { return taps() * channels; }
  bool pointwise() const { return size == 1 && stride == 1; }

  // Calls `visit(offset in the patch, offset in the images, length)` for each row of a patch,
  // without its padding. A patch is ordered (row, column, channel).
  template <class Visit>
  INLINE void for_each_run(long pixel, Visit visit) const {
    const long image = pixel / positions(), position = pixel % positions();
    const long top = position / out_width * stride - size / 2, left = position % out_width * stride - size / 2;
    const long first = std::max(0L, -left), last = std::min(size, width - left);
    for (long row = std::max(0L, -top); row < std::min(size, height - top); ++row)
      visit((row * size + first) * channels, ((image * height + top + row) * width + left + first) * channels,
            (last - first) * channels);
  }

  // The patches of `count` output pixels, one to a row.
  Matrix patches(const float* x, long first, long count) const {
    if (pointwise()) return {x + first * channels, channels, 1};
    float* rows = scratch(INPUT, count * depth());
    if (size > 1) std::fill_n(rows, count * depth(), 0.f);
    for (long i = 0; i < count; ++i)
      for_each_run(first + i, [&](long in_patch, long in_image, long length) {
        std::copy_n(x + in_image, length, rows + i * depth() + in_patch);
      });
    return {rows, depth(), 1};
  }
};

template <class Rows, class Columns>
INLINE void transpose_sized(const float* __restrict from, Rows rows, Columns columns, float* __restrict to) {
  if (rows < columns)
    for (long column = 0; column < columns; ++column)
      for (long row = 0; row < rows; ++row) to[column * rows + row] = from[row * columns + column];
  else
    for (long row = 0; row < rows; ++row)
      for (long column = 0; column < columns; ++column) to[column * rows + row] = from[row * columns + column];
}

// One side is nearly always a 3×3 window's taps, and the compiler unrolls a constant.
inline void transpose(const float* from, long rows, long columns, float* to) {
  constexpr std::integral_constant<long, 9> NINE;
  if (rows == NINE)
    transpose_sized(from, NINE, columns, to);
  else if (columns == NINE)
    transpose_sized(from, rows, NINE, to);
  else
    transpose_sized(from, rows, columns, to);
}
