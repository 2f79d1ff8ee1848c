// The optimizer's passes over all parameters, each as one operator.
#include "simd.h"

// (every left tensor, every right tensor) → the sum of their products
KERNEL(InnerProduct) {
  const int pairs = count / 2;
  *FLOATS(count - 1) = *sum_over_threads(1, [&](float* sum) {
    for (int pair = 0; pair < pairs; ++pair) {
      const float *left = FLOATS(pair), *right = FLOATS(pairs + pair);
      const Share share(ELEMENTS(pair));
      float part = 0;
#pragma omp simd reduction(+ : part)
      for (long i = share.begin; i < share.end; ++i) part += left[i] * right[i];
      *sum += part;
    }
  });
  return 0;
}

// (share, every direction, every weight) → every direction, at that share of its weight's length
KERNEL(Rescale) {
  const int layers = (count - 1) / 3;
#pragma omp parallel for schedule(dynamic)
  for (int layer = 1; layer <= layers; ++layer) {
    const float *direction = FLOATS(layer), *weight = FLOATS(layers + layer);
    float *out = FLOATS(2 * layers + layer), has = 0, wants = 0;
    const long size = ELEMENTS(layer);
#pragma omp simd reduction(+ : has, wants)
    for (long i = 0; i < size; ++i) {
      has += direction[i] * direction[i];
      wants += weight[i] * weight[i];
    }
    const float factor = has && wants ? *FLOATS(0) * std::sqrt(wants) / std::sqrt(has) : 1;
    for (long i = 0; i < size; ++i) out[i] = factor * direction[i];
  }
  return 0;
}

// (settings, decays then rate factors, every weight, every velocity, every direction) → whether it ran.
// Weights and velocities change in place. Settings: run, scale, rate, momentum, Nesterov.
KERNEL(Descend) {
  const int weights = (count - 3) / 3;
  const float *settings = FLOATS(0), scale = settings[1], momentum = settings[3];
  const bool nesterov = settings[4];
  *FLOATS(count - 1) = settings[0];
  if (!settings[0]) return 0;
#pragma omp parallel
  for (int index = 0; index < weights; ++index) {
    float *weight = FLOATS(2 + index), *velocity = FLOATS(2 + weights + index);
    const float *direction = FLOATS(2 + 2 * weights + index), decay = FLOATS(1)[index];
    const float rate = settings[2] * FLOATS(1)[weights + index];
    const Share share(ELEMENTS(2 + index));
#pragma omp simd
    for (long i = share.begin; i < share.end; ++i) {
      const float push = scale * direction[i] + decay * weight[i];
      velocity[i] = momentum * velocity[i] + push;
      weight[i] -= rate * (nesterov ? push + momentum * velocity[i] : velocity[i]);
    }
  }
  return 0;
}
