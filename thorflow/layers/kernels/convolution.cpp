// One convolution and its gradients, on float32 tensors. The third input holds the size, the stride
// and whether to multiply in bfloat16.
#include "convolution.h"

#define LAYER(x) Convolution{Window(shapes[x], INTS(2)[0], INTS(2)[1]), shapes[1][0], FLOATS(1)}
#define STORED(index) Stored(FLOATS(index), shapes[index][3])

// (x, weights, settings) → y
KERNEL(Convolve) {
  auto y = STORED(3);
  IN_PRECISION(INTS(2)[2], convolve)(LAYER(0), STORED(0), y);
  return 0;
}

// (dy, weights, settings, x) → dx
KERNEL(ConvolveInputGradient) {
  auto dx = STORED(4);
  IN_PRECISION(INTS(2)[2], convolve_backward)(LAYER(3), STORED(3), STORED(0), &dx, nullptr);
  return 0;
}

// (dy, weights, settings, x) → dweights
KERNEL(ConvolveWeightGradient) {
  IN_PRECISION(INTS(2)[2], convolve_backward)(LAYER(3), STORED(3), STORED(0), nullptr, FLOATS(4));
  return 0;
}

EXPORTED int HasBfloat16() { return HARDWARE_BFLOAT16; }
