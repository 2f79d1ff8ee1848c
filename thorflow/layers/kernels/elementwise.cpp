// Activations, and the sum of a shortcut and a scaled branch.
#include "activations.h"
#include "channel_loops.h"

namespace {

// As `Curve` in operators.py.
enum Curve { RELU, GELU, TANH_GELU };

// out = compute(a, b), for tensors of any length.
template <class Compute>
void map(long count, const float* a, const float* b, float* out, Compute compute) {
  const long whole = count / LANES * LANES;
#pragma omp parallel for schedule(static)
  for (long at = 0; at < whole; at += LANES) store(out + at, compute(load(a + at), load(b + at)));
  for (long at = whole; at < count; ++at) out[at] = compute(Vector{} + a[at], Vector{} + b[at])[0];
}

}  // namespace

// (x, curve) → y
KERNEL(Activate) {
  auto apply = [&](auto compute) { map(ELEMENTS(0), FLOATS(0), FLOATS(0), FLOATS(2), compute); };
  if (*INTS(1) == RELU) apply([](Vector x, Vector) { return relu(x); });
  if (*INTS(1) == GELU) apply([](Vector x, Vector) { return gelu(x).value; });
  if (*INTS(1) == TANH_GELU) apply([](Vector x, Vector) { return tanh_gelu(x).value; });
  return 0;
}

// (x, curve, dy) → dx. For ReLU, y will do in place of x.
KERNEL(ActivateGradient) {
  auto apply = [&](auto compute) { map(ELEMENTS(0), FLOATS(0), FLOATS(2), FLOATS(3), compute); };
  if (*INTS(1) == RELU) apply([](Vector x, Vector dy) { return x > 0 ? dy : Vector{}; });
  if (*INTS(1) == GELU) apply([](Vector x, Vector dy) { return gelu(x).slope * dy; });
  if (*INTS(1) == TANH_GELU) apply([](Vector x, Vector dy) { return tanh_gelu(x).slope * dy; });
  return 0;
}

// (shortcut, branch, gamma) → shortcut + gamma · branch
KERNEL(ScaledSum) {
  const long channels = ELEMENTS(2);
  const float *shortcut = FLOATS(0), *branch = FLOATS(1), *gamma = FLOATS(2);
  float* y = FLOATS(3);
  for_each_vector(ELEMENTS(0) / channels, channels, [=](long at, long channel) {
    store(y + at, load(shortcut + at) + load(gamma + channel) * load(branch + at));
  });
  return 0;
}

// (branch, gamma, dy) → (dbranch, dgamma)
KERNEL(ScaledSumGradient) {
  const long channels = ELEMENTS(1);
  const float *branch = FLOATS(0), *gamma = FLOATS(1), *dy = FLOATS(2);
  float* dbranch = FLOATS(3);
  const float* sums = sum_by_channel(ELEMENTS(0) / channels, channels, [=](long at, long channel, Vector& sum, Vector&) {
    store(dbranch + at, load(dy + at) * load(gamma + channel));
    sum += load(dy + at) * load(branch + at);
  });
  std::copy_n(sums, channels, FLOATS(4));
  return 0;
}
