// The geometry of a sliding window over channels-last images. Pixels are numbered through a batch.
#pragma once

#include "simd.h"

struct Span {
  long begin, end;
  long count() const { return end - begin; }
};

struct Window {
  long images, height, width, channels, size, stride, padding, out_height, out_width;
  Span rows, columns;  // the taps in use

  // An odd size is padded by half. An even one, which cuts an image into patches, is not.
  Window(const int64_t* shape, long size, long stride)
      : images(shape[0]), height(shape[1]), width(shape[2]), channels(shape[3]), size(size), stride(stride),
        padding(size % 2 * (size / 2)), out_height((height + 2 * padding - size) / stride + 1),
        out_width((width + 2 * padding - size) / stride + 1), rows{0, size}, columns{0, size} {}

  // Without the taps that see only padding, as eight of nine do on an image of one pixel.
  Window trimmed() const {
    Window window = *this;
    window.rows = {std::max(0L, padding - (out_height - 1) * stride), std::min(size, height + padding)};
    window.columns = {std::max(0L, padding - (out_width - 1) * stride), std::min(size, width + padding)};
    return window;
  }

  long positions() const { return out_height * out_width; }
  long pixels() const { return images * positions(); }
  long input_pixels() const { return images * height * width; }
  long taps() const { return rows.count() * columns.count(); }
  long depth() const { return taps() * channels; }
  bool pointwise() const { return taps() == 1 && stride == 1; }
  long top(long out_row) const { return out_row * stride - padding + rows.begin; }
  long left(long out_column) const { return out_column * stride - padding + columns.begin; }

  // The input pixels that some output pixels see, in whole rows.
  Span reach(long first, long count) const {
    if (pointwise() || count <= 0) return {first, first + count};
    const long upper = first / out_width, lower = (first + count - 1) / out_width;
    return {(upper / out_height * height + std::max(0L, top(upper % out_height))) * width,
            (lower / out_height * height + std::min(height, top(lower % out_height) + rows.count())) * width};
  }

  struct Place {
    long image, top, left;
  };

  // Calls `visit(pixel - first, place of its first tap)`.
  template <class Visit>
  INLINE void for_each_place(long first, long count, Visit visit) const {
    long image = first / positions(), row = first % positions() / out_width, column = first % out_width;
    for (long i = 0; i < count; ++i) {
      visit(i, Place{image, top(row), left(column)});
      if (++column < out_width) continue;
      column = 0;
      if (++row == out_height) row = 0, ++image;
    }
  }

  long pixel_at(Place place) const { return (place.image * height + place.top) * width + place.left; }

  bool is_inside(Place place) const {
    return place.top >= 0 && place.left >= 0 && place.top + rows.count() <= height &&
           place.left + columns.count() <= width;
  }

  // Calls `visit(offset in the patch, offset in the images, length)` for each row of a patch,
  // without its padding. A patch is ordered (row, column, channel).
  template <class Visit>
  INLINE void for_each_run(Place place, Visit visit) const {
    const long first = std::max(0L, -place.left), last = std::min(columns.count(), width - place.left);
    for (long row = std::max(0L, -place.top); row < std::min(rows.count(), height - place.top); ++row)
      visit((row * columns.count() + first) * channels, (pixel_at(place) + row * width + first) * channels,
            (last - first) * channels);
  }

  template <class Visit>
  INLINE void for_each_run(long pixel, Visit visit) const {
    for_each_place(pixel, 1, [&](long, Place place) { for_each_run(place, visit); });
  }

  // Calls `visit(offset in a patch, offset in a filter)` for each tap's first channel. A filter is
  // ordered (channel, row, column).
  template <class Visit>
  INLINE void for_each_tap(Visit visit) const {
    long offset = 0;
    for (long row = rows.begin; row < rows.end; ++row)
      for (long column = columns.begin; column < columns.end; ++column, offset += channels)
        visit(offset, row * size + column);
  }
};
