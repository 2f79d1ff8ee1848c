// Pooling of channels-last tensors whose channels are a multiple of 16.
#include "window.h"

// (x, size and stride) → y
KERNEL(MaxPool) {
  const Window window(shapes[0], INTS(1)[0], INTS(1)[1]);
  const long channels = window.channels;
  const float* x = FLOATS(0);
#pragma omp parallel for schedule(static)
  for (long pixel = 0; pixel < window.pixels(); ++pixel) {
    float* y = FLOATS(2) + pixel * channels;
    std::fill_n(y, channels, -INFINITY);
    window.for_each_run(pixel, [=](long, long start, long length) {
      for (long at = start; at < start + length; at += channels)
        for (long c = 0; c < channels; c += LANES) {
          const Vector value = load(x + at + c), best = load(y + c);
          store(y + c, (value > best) | (value != value) ? value : best);
        }
    });
  }
  return 0;
}

// (x, size and stride, y, dy) → dx. Of equal maxima, the first gets the gradient.
KERNEL(MaxPoolGradient) {
  const Window window(shapes[0], INTS(1)[0], INTS(1)[1]);
  const long channels = window.channels, image_size = ELEMENTS(0) / window.images;
  const float* x = FLOATS(0);
  float* dx = FLOATS(4);
#pragma omp parallel for schedule(static)
  for (long image = 0; image < window.images; ++image) {
    std::fill_n(dx + image * image_size, image_size, 0.f);
    float* unclaimed = scratch(INPUT, channels);
    for (long pixel = image * window.positions(); pixel < (image + 1) * window.positions(); ++pixel) {
      const float* y = FLOATS(2) + pixel * channels;
      std::copy_n(FLOATS(3) + pixel * channels, channels, unclaimed);
      window.for_each_run(pixel, [=](long, long start, long length) {
        for (long at = start; at < start + length; at += channels)
          for (long c = 0; c < channels; c += LANES) {
            const auto is_maximum = load(x + at + c) == load(y + c);
            store(dx + at + c, load(dx + at + c) + (is_maximum ? load(unclaimed + c) : Vector{}));
            store(unclaimed + c, is_maximum ? Vector{} : load(unclaimed + c));
          }
      });
    }
  }
  return 0;
}

// x → the mean of each image and channel
KERNEL(MeanPool) {
  const long positions = shapes[0][1] * shapes[0][2], channels = shapes[0][3];
#pragma omp parallel for schedule(static)
  for (long image = 0; image < shapes[0][0]; ++image)
    for (long c = 0; c < channels; c += LANES) {
      Vector sum{};
      for (long at = image * positions; at < (image + 1) * positions; ++at) sum += load(FLOATS(0) + at * channels + c);
      store(FLOATS(1) + image * channels + c, sum / float(positions));
    }
  return 0;
}

// (x, dy) → dx
KERNEL(MeanPoolGradient) {
  const long positions = shapes[0][1] * shapes[0][2], channels = shapes[0][3];
#pragma omp parallel for schedule(static)
  for (long image = 0; image < shapes[0][0]; ++image)
    for (long c = 0; c < channels; c += LANES) {
      const Vector share = load(FLOATS(1) + image * channels + c) / float(positions);
      for (long at = image * positions; at < (image + 1) * positions; ++at) store(FLOATS(2) + at * channels + c, share);
    }
  return 0;
}
