// THOR's factors.
#include "convolution.h"

template <class Number>
void patch_moments(const Window& window, const Source& x, long images, const int64_t* shape, float* means) {
  constexpr long PIXELS = 192;
  const long blocks = shape[0], width = shape[1], wide = row_stride<float>(width);
  const long depth = window.depth(), stride = row_stride<Number>(depth + 32), pixels = images * window.positions();
  const long channels = window.channels, taps = window.taps();
  // One block can be put in order at the end, which is cheaper than ordering every patch.
  const bool orders_patches = taps > 1 && blocks > 1;
  const float* sums = sum_over_threads(blocks * width * wide, [&](float* own) {
    const Share share(pixels);
    Number *patches = scratch<Number>(INPUT, PIXELS * stride), *patch = scratch<Number>(OUTPUT, depth);
    Ahead ahead;
    for (long first = share.begin; first < share.end; first += PIXELS) {
      const long count = std::min(PIXELS, share.end - first);
      ahead.clear();
      x.expect(window.reach(first + count, std::min(PIXELS, share.end - first - count)), ahead);
      Direct<Number>::gather_patches(window, x, first, count, patches, stride);
      for (Number* row = patches; orders_patches && row < patches + count * stride; row += stride) {
        convert(row, depth, patch);
        window.for_each_tap([=](long in_patch, long in_filter) {
#pragma GCC unroll 8
          for (long channel = 0; channel < channels; ++channel) row[in_filter + channel * taps] = patch[in_patch + channel];
        });
      }
      for (long start = 0; start < depth; start += width) {
        const long used = std::min(width, depth - start);
        const Panels block = Products<Number>::pack(patches + start, stride, count, used, RIGHT);
        Products<Number>::multiply_transposed(block, used, block, used, {own + start * wide, wide, true}, ahead);
      }
    }
  });
  std::vector<long> places(width);
  for (long i = 0; i < width; ++i) places[i] = orders_patches ? i : i % taps * channels + i / taps;
#pragma omp parallel for schedule(static)
  for (long row = 0; row < blocks * width; ++row) {
    const long start = row / width * width, i = places[row - start];
    const long used = row < depth ? std::min(width, depth - start) : 0;
    const float *block = sums + start * wide, share = 1.f / pixels;
    float* to = means + row * width;
    for (long j = 0; j < used; ++j) to[j] = share * block[std::max(i, places[j]) * wide + std::min(i, places[j])];
    std::fill(to + used, to + width, 0.f);
  }
}

template void patch_moments<float>(const Window&, const Source&, long, const int64_t*, float*);
template void patch_moments<Bfloat16>(const Window&, const Source&, long, const int64_t*, float*);

// (x, size, stride and the number of images to use) → the blocks
KERNEL(PatchMoments) {
  const Window window(shapes[0], INTS(1)[0], INTS(1)[1]);
  patch_moments<float>(window, Stored(FLOATS(0), window.channels), INTS(1)[2], shapes[2], FLOATS(2));
  return 0;
}
