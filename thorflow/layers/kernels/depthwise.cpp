// Depthwise convolution of size 3, 5 or 7 at stride 1, in float32. Channels are a multiple of 16.
// The work is cut into planes: one vector of channels of one image, with its border of zeros.
#include "simd.h"

namespace {

constexpr int TILE = LANES == 16 ? 7 : 4;  // columns at a time, as many as the registers allow

template <int Size>
struct Planes {
  static constexpr long MARGIN = Size / 2, TAPS = Size * Size;
  long height, width, channels, count, padded_width;

  explicit Planes(const int64_t* shape)
      : height(shape[1]), width(shape[2]), channels(shape[3]), count(shape[0] * channels / LANES),
        padded_width(round_up(width, TILE) + 2 * MARGIN) {}

  long channel(long plane) const { return plane * LANES % channels; }
  long origin(long plane) const { return plane * LANES / channels * height * width * channels + channel(plane); }

  Vector* blank(Use use) const {
    const long numbers = (height + 2 * MARGIN) * padded_width * LANES;
    float* memory = scratch(use, numbers);
    std::fill_n(memory, numbers, 0.f);
    return reinterpret_cast<Vector*>(memory);
  }

  void read(const float* tensor, long plane, Vector* to) const {
    const float* from = tensor + origin(plane);
    for (long row = 0; row < height; ++row)
      for (long column = 0; column < width; ++column, from += channels) {
        __builtin_prefetch(from + 16 * channels);
        to[(row + MARGIN) * padded_width + MARGIN + column] = load(from);
      }
  }

  // A row of all channels for each tap. The input's gradient has them in reverse.
  const float* by_tap(const float* weights, bool reverse) const {
    float* taps = scratch(WEIGHTS, TAPS * channels);
    for (long c = 0; c < channels; ++c)
      for (long tap = 0; tap < TAPS; ++tap) taps[tap * channels + c] = weights[c * TAPS + (reverse ? TAPS - 1 - tap : tap)];
    return taps;
  }

  void convolve(const Vector* x, const float* taps, Vector bias, long plane, float* tensor) const {
    float* y = tensor + origin(plane);
    Vector weights[TAPS];
    for (long tap = 0; tap < TAPS; ++tap) weights[tap] = load(taps + tap * channels + channel(plane));
    for (long row = 0; row < height; ++row)
      for (long column = 0; column < width; column += TILE) {
        Vector sums[TILE];
        UNROLL for (int j = 0; j < TILE; ++j) {
          sums[j] = bias;
          __builtin_prefetch(y + ((row + 1) * width + column + j) * channels, 1);
        }
        for (long i = 0; i < Size; ++i) {
          const Vector* inputs = x + (row + i) * padded_width + column;
          UNROLL for (int k = 0; k < Size; ++k) {
            UNROLL for (int j = 0; j < TILE; ++j) sums[j] += weights[i * Size + k] * inputs[j + k];
          }
        }
        UNROLL for (int j = 0; j < TILE; ++j)
          if (column + j < width) store(y + (row * width + column + j) * channels, sums[j]);
      }
  }

  // `sums` has a row for each tap, and one for the bias.
  void add_gradients(const Vector* x, const Vector* dy, float* sums) const {
    for (long i = 0; i < Size; ++i) {
      Vector products[Size] = {}, total{};
      for (long row = 0; row < height; ++row)
        for (long column = 0; column < width; column += TILE) {
          const Vector *inputs = x + (row + i) * padded_width + column;
          const Vector *gradients = dy + (row + MARGIN) * padded_width + MARGIN + column;
          UNROLL for (int j = 0; j < TILE; ++j) {
            UNROLL for (int k = 0; k < Size; ++k) products[k] += gradients[j] * inputs[j + k];
            total += gradients[j];
          }
        }
      auto add = [&](long tap, Vector value) { store(sums + tap * channels, load(sums + tap * channels) + value); };
      UNROLL for (int k = 0; k < Size; ++k) add(i * Size + k, products[k]);
      if (!i) add(TAPS, total);
    }
  }
};

template <int Size>
void forward(const int64_t* shape, float** tensors) {
  const Planes<Size> planes(shape);
  const float* taps = planes.by_tap(tensors[1], false);
#pragma omp parallel
  {
    Vector* x = planes.blank(INPUT);
    const Share share(planes.count);
    for (long plane = share.begin; plane < share.end; ++plane) {
      planes.read(tensors[0], plane, x);
      planes.convolve(x, taps, load(tensors[2] + planes.channel(plane)), plane, tensors[3]);
    }
  }
}

template <int Size>
void backward(const int64_t* shape, float** tensors) {
  const Planes<Size> planes(shape);
  const long channels = planes.channels, count = planes.TAPS;
  const float* taps = planes.by_tap(tensors[1], true);
  const float* sums = sum_over_threads((count + 1) * channels, [&](float* own) {
    Vector *x = planes.blank(INPUT), *dy = planes.blank(GRADIENT);
    const Share share(planes.count);
    for (long plane = share.begin; plane < share.end; ++plane) {
      planes.read(tensors[0], plane, x);
      planes.read(tensors[3], plane, dy);
      planes.convolve(dy, taps, Vector{}, plane, tensors[4]);
      planes.add_gradients(x, dy, own + planes.channel(plane));
    }
  });
  for (long c = 0; c < channels; ++c)
    for (long tap = 0; tap < count; ++tap) tensors[5][c * count + tap] = sums[tap * channels + c];
  std::copy_n(sums + count * channels, channels, tensors[6]);
}

}  // namespace

#define OF_SIZE(name) (shapes[1][2] == 3 ? name<3> : shapes[1][2] == 5 ? name<5> : name<7>)

// (x, weights, bias) → y
KERNEL(Depthwise) {
  OF_SIZE(forward)(shapes[0], reinterpret_cast<float**>(tensors));
  return 0;
}

// (x, weights, bias, dy) → (dx, dweights, dbias)
KERNEL(DepthwiseGradient) {
  OF_SIZE(backward)(shapes[0], reinterpret_cast<float**>(tensors));
  return 0;
}
