// Convolution and its gradients. The third input holds the size, the stride and a bfloat16 flag.
#include "direct.h"
#include "winograd.h"

// (x, weights, settings) → y
KERNEL(Convolve) {
  const Window window(shapes[0], INTS(2));
  const long filters = shapes[1][0];
  if (winograd::pays(window, filters, INTS(2)[2]))
    winograd::convolve(winograd::Tiles(window), window.channels, filters, FLOATS(0), FLOATS(1), false, FLOATS(3));
  else
    (INTS(2)[2] ? direct_forward<true> : direct_forward<false>)(window, filters, FLOATS(0), FLOATS(1), FLOATS(3));
  return 0;
}

// (dy, weights, settings, x) → dx
KERNEL(ConvolveInputGradient) {
  const Window window(shapes[3], INTS(2));
  const long filters = shapes[1][0];
  if (winograd::pays(window, filters, INTS(2)[2]))
    winograd::convolve(winograd::Tiles(window), filters, window.channels, FLOATS(0), FLOATS(1), true, FLOATS(4));
  else
    (INTS(2)[2] ? direct_input_gradient<true> : direct_input_gradient<false>)(window, filters, FLOATS(0),
                                                                              FLOATS(1), FLOATS(4));
  return 0;
}

// (dy, weights, settings, x) → dweights
KERNEL(ConvolveWeightGradient) {
  const Window window(shapes[3], INTS(2));
  const long filters = shapes[1][0];
  if (winograd::pays(window, filters, INTS(2)[2]))
    winograd::weight_gradient(winograd::Tiles(window), window.channels, filters, FLOATS(3), FLOATS(0), FLOATS(4));
  else
    (INTS(2)[2] ? direct_weight_gradient<true> : direct_weight_gradient<false>)(window, filters, FLOATS(3),
                                                                                FLOATS(0), FLOATS(4));
  return 0;
}

extern "C" int HasBfloat16() {
#ifdef __AVX512BF16__
  return 1;
#else
  return 0;
#endif
}
