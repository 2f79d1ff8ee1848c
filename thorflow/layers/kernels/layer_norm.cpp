// Layer norm over the last axis, which is a multiple of 16.
#include "simd.h"

namespace {

struct Row {
  const float* x;
  float mean, inverse_deviation;

  INLINE Row(const float* x, long channels, float epsilon) : x(x) {
    Vector sum{}, squares{};
    for (long c = 0; c < channels; c += LANES) sum += load(x + c);
    mean = sum_of_lanes(sum) / channels;
    for (long c = 0; c < channels; c += LANES) squares += (load(x + c) - mean) * (load(x + c) - mean);
    inverse_deviation = 1 / std::sqrt(sum_of_lanes(squares) / channels + epsilon);
  }
  INLINE Vector unit(long channel) const { return (load(x + channel) - mean) * inverse_deviation; }
};

}  // namespace

// (x, gamma, beta, epsilon) → y
KERNEL(LayerNormalize) {
  const long channels = ELEMENTS(1), numbers = ELEMENTS(0);
  const float *x = FLOATS(0), *gamma = FLOATS(1), *beta = FLOATS(2), epsilon = *FLOATS(3);
  float* y = FLOATS(4);
#pragma omp parallel for schedule(static)
  for (long at = 0; at < numbers; at += channels) {
    const Row row(x + at, channels, epsilon);
    for (long c = 0; c < channels; c += LANES) store(y + at + c, row.unit(c) * load(gamma + c) + load(beta + c));
  }
  return 0;
}

// (x, gamma, beta, epsilon, dy) → (dx, dgamma, dbeta)
KERNEL(LayerNormalizeGradient) {
  const long channels = ELEMENTS(1), rows = ELEMENTS(0) / channels;
  const float *x = FLOATS(0), *gamma = FLOATS(1), epsilon = *FLOATS(3), *dy = FLOATS(4);
  float* dx = FLOATS(5);
  const float* sums = sum_over_threads(2 * channels, [=](float* own) {
    const Share share(rows);
    for (long at = share.begin * channels; at < share.end * channels; at += channels) {
      const Row row(x + at, channels, epsilon);
      Vector levels{}, slopes{};
      for (long c = 0; c < channels; c += LANES) {
        const Vector gradient = load(dy + at + c), product = gradient * row.unit(c);
        levels += gradient * load(gamma + c);
        slopes += product * load(gamma + c);
        store(own + c, load(own + c) + product);
        store(own + channels + c, load(own + channels + c) + gradient);
      }
      const float level = sum_of_lanes(levels) / channels, slope = sum_of_lanes(slopes) / channels;
      for (long c = 0; c < channels; c += LANES)
        store(dx + at + c, (load(dy + at + c) * load(gamma + c) - level - slope * row.unit(c)) * row.inverse_deviation);
    }
  });
  std::copy_n(sums, channels, FLOATS(6));
  std::copy_n(sums + channels, channels, FLOATS(7));
  return 0;
}
