// Any convolution, as products of patches and weights. Weights are (out, in, row, column).
#pragma once

#include "patches.h"

// Packs the weights as (patch × filters), or the reverse, with patches in the window's order.
template <bool Half>
Panels pack_weights(const Window& window, const float* weights, long filters, bool filters_first) {
  const long patch = window.depth();
  const long depth = filters_first ? filters : patch, columns = filters_first ? patch : filters;
  float* packed = scratch(WEIGHTS, packed_size<Half>(depth, columns));
  float* reordered = window.size > 1 ? scratch(SUMS, filters * patch) : nullptr;
#pragma omp parallel
  {
    if (reordered) {
#pragma omp for schedule(static)
      for (long filter = 0; filter < filters; ++filter)
        transpose(weights + filter * patch, window.channels, window.taps(), reordered + filter * patch);
    }
    const Matrix by_filter{reordered ? reordered : weights, patch, 1};
    const Matrix matrix = filters_first ? by_filter : by_filter.transposed();
    const Share share(ceil_div(columns, PANEL));
    const long first = share.begin * PANEL, last = std::min(columns, share.end * PANEL);
    pack<Half>(matrix.from(0, first), depth, last - first, packed + first * words<Half>(depth));
  }
  return packed_panels<Half>(packed, depth);
}

// A row's result does not depend on its thread, so a thread on a busy core can take fewer blocks.
template <class Visit>
void for_each_block(long rows, Visit visit) {
  const long threads = omp_get_max_threads(), blocks = ceil_div(rows, BLOCK_ROWS * threads) * threads;
  const long height = ceil_div(rows, blocks * TILE_ROWS) * TILE_ROWS;
#pragma omp parallel for schedule(dynamic)
  for (long first = 0; first < rows; first += height) visit(first, std::min(height, rows - first));
}

template <bool Half>
void direct_forward(const Window& window, long filters, const float* x, const float* weights, float* y) {
  const Panels packed = pack_weights<Half>(window, weights, filters, false);
  for_each_block(window.pixels(), [&](long first, long count) {
    multiply<Half>(count, filters, window.depth(), window.patches(x, first, count), packed, y + first * filters,
                   filters, false);
  });
}

template <bool Half>
void direct_input_gradient(const Window& window, long filters, const float* dy, const float* weights, float* dx) {
  const Panels packed = pack_weights<Half>(window, weights, filters, true);
  const long depth = window.depth(), image_size = window.height * window.width * window.channels;
  if (window.pointwise())
    return for_each_block(window.pixels(), [&](long first, long count) {
      multiply<Half>(count, depth, filters, {dy + first * filters, filters, 1}, packed, dx + first * depth, depth, false);
    });
#pragma omp parallel
  {
    const Share share(window.images);  // patches overlap, so an image belongs to one thread
    float* rows = scratch(OUTPUT, BLOCK_ROWS * depth);
    const long end = share.end * window.positions();
    long cleared = share.begin;
    for (long first = share.begin * window.positions(); first < end; first += BLOCK_ROWS) {
      const long count = std::min(BLOCK_ROWS, end - first);
      for (; cleared * window.positions() < first + count; ++cleared)
        std::fill_n(dx + cleared * image_size, image_size, 0.f);
      multiply<Half>(count, depth, filters, {dy + first * filters, filters, 1}, packed, rows, depth, false);
      for (long i = 0; i < count; ++i)
        window.for_each_run(first + i, [&](long in_patch, long in_image, long length) {
          const float* __restrict from = rows + i * depth + in_patch;
          for (long j = 0; j < length; ++j) dx[in_image + j] += from[j];
        });
    }
  }
}

template <bool Half>
void direct_weight_gradient(const Window& window, long filters, const float* x, const float* dy, float* dw) {
  const long depth = window.depth();
  auto accumulate = [&](long begin, long end, long first_filter, long last_filter, float* sums) {
    for (long first = begin; first < end; first += BLOCK_NUMBERS<Half>) {
      const long count = std::min(BLOCK_NUMBERS<Half>, end - first);
      const Panels patches = pack<Half>(window.patches(x, first, count), count, depth,
                                        scratch(RIGHT, packed_size<Half>(count, depth)));
      multiply<Half>(last_filter - first_filter, depth, count, {dy + first * filters + first_filter, 1, filters},
                     patches, sums + first_filter * depth, depth, first > begin);
    }
  };
  float* sums;
  if (window.pixels() > filters * omp_get_max_threads()) {
    sums = sum_over_threads(filters * depth, [&](float* own) {
      const Share share(window.pixels());
      accumulate(share.begin, share.end, 0, filters, own);
    });
  } else {  // few pixels: a copy of the gradient for each thread would cost more than it saves
    sums = window.size == 1 ? dw : scratch(SUMS, filters * depth);
#pragma omp parallel
    {
      const Share share(filters);
      accumulate(0, window.pixels(), share.begin, share.end, sums);
    }
  }
  if (sums == dw) return;
#pragma omp parallel for schedule(static)
  for (long filter = 0; filter < filters; ++filter)
    transpose(sums + filter * depth, window.taps(), window.channels, dw + filter * depth);
}
