// Batch norm fused with the shortcut's sum and ReLU, on channels-last tensors whose channels are a
// multiple of 16. Flags: whether to apply ReLU, whether to add the shortcut, and epsilon.
#include "channel_loops.h"

namespace {

constexpr float MOMENTUM = 0.9f;

// `affine` holds a row each of the mean, the scale, the offset and 1/σ.
INLINE Vector normalized(Vector x, const float* affine, long channels) {
  return (x - load(affine)) * load(affine + channels) + load(affine + 2 * channels);
}

void set_affine(float* affine, long channels, float mean, float variance, float gamma, float beta) {
  const float inverse_deviation = 1 / std::sqrt(variance);
  affine[0] = mean;
  affine[channels] = gamma * inverse_deviation;
  affine[2 * channels] = beta;
  affine[3 * channels] = inverse_deviation;
}

void apply(long rows, long channels, const float* x, const float* affine, const float* shortcut,
           const float* flags, float* y) {
  const bool activates = flags[0], add = flags[1];
  for_each_vector(rows, channels, [=](long at, long channel) {
    Vector value = normalized(load(x + at), affine + channel, channels);
    if (add) value += load(shortcut + at);
    store(y + at, activates ? relu(value) : value);
  });
}

}  // namespace

// (x, gamma, beta, moving mean, moving variance, shortcut, flags) → y
KERNEL(NormalizeInference) {
  const long channels = shapes[0][3];
  float* affine = scratch(WEIGHTS, 4 * channels);
  for (long c = 0; c < channels; ++c)
    set_affine(affine + c, channels, FLOATS(3)[c], FLOATS(4)[c] + FLOATS(6)[2], FLOATS(1)[c], FLOATS(2)[c]);
  apply(ELEMENTS(0) / channels, channels, FLOATS(0), affine, FLOATS(5), FLOATS(6), FLOATS(7));
  return 0;
}

// The same inputs → (y, affine, new moving mean, new moving variance)
KERNEL(Normalize) {
  const long channels = shapes[0][3], rows = ELEMENTS(0) / channels;
  const float* x = FLOATS(0);
  // Moments about the first row, so that a large mean does not cancel the variance.
  const float* sums = sum_by_channel(rows, channels, [=](long at, long channel, Vector& a, Vector& b) {
    const Vector value = load(x + at) - load(x + channel);
    a += value;
    b += value * value;
  });
  for (long c = 0; c < channels; ++c) {
    const float offset = sums[c] / rows, mean = x[c] + offset;
    const float variance = std::max(sums[channels + c] / rows - offset * offset, 0.f);
    set_affine(FLOATS(8) + c, channels, mean, variance + FLOATS(6)[2], FLOATS(1)[c], FLOATS(2)[c]);
    FLOATS(9)[c] = MOMENTUM * FLOATS(3)[c] + (1 - MOMENTUM) * mean;
    FLOATS(10)[c] = MOMENTUM * FLOATS(4)[c] + (1 - MOMENTUM) * variance * rows / std::max(rows - 1, 1L);
  }
  apply(rows, channels, x, FLOATS(8), FLOATS(5), FLOATS(6), FLOATS(7));
  return 0;
}

// (dy, x, y, affine, shortcut, flags) → (dx, dgamma, dbeta, dshortcut)
KERNEL(NormalizeGradient) {
  const long channels = shapes[0][3], rows = ELEMENTS(0) / channels;
  const float *dy = FLOATS(0), *x = FLOATS(1), *y = FLOATS(2), *affine = FLOATS(3);
  float *dx = FLOATS(6), *dgamma = FLOATS(7), *dbeta = FLOATS(8), *dshortcut = FLOATS(9);
  const bool relu = FLOATS(5)[0], add = FLOATS(5)[1];
  // Without a shortcut, the sign of y follows from x, which saves reading y.
  auto through_relu = [=](long at, long channel) {
    if (!relu) return load(dy + at);
    return (add ? load(y + at) : normalized(load(x + at), affine + channel, channels)) > 0 ? load(dy + at) : Vector{};
  };
  const float* sums = sum_by_channel(rows, channels, [=](long at, long channel, Vector& a, Vector& b) {
    const Vector gradient = through_relu(at, channel);
    if (add) store(dshortcut + at, gradient);
    a += gradient;
    b += gradient * (load(x + at) - load(affine + channel));
  });
  if (!add) std::fill_n(dshortcut, ELEMENTS(9), 0.f);
  float *level = scratch(WEIGHTS, 2 * channels), *slope = level + channels;
  for (long c = 0; c < channels; ++c) {
    dbeta[c] = sums[c];
    dgamma[c] = sums[channels + c] * affine[3 * channels + c];
    level[c] = dbeta[c] / rows;
    slope[c] = dgamma[c] * affine[3 * channels + c] / rows;
  }
  for_each_vector(rows, channels, [=](long at, long channel) {
    const Vector gradient = add ? load(dshortcut + at) : through_relu(at, channel);
    const Vector fitted = load(level + channel) + load(slope + channel) * (load(x + at) - load(affine + channel));
    store(dx + at, (gradient - fitted) * load(affine + channels + channel));
  });
  return 0;
}
