// Layers with a bias: a linear layer or a convolution, and the two linear layers around a GELU.
// Settings are a size, a stride and whether to multiply in bfloat16.
#include "activations.h"
#include "channel_loops.h"
#include "norm_streams.h"

namespace {

template <class Number>
struct Biased : Stored<Number> {
  const float* bias;

  Biased(Number* y, long channels, const float* bias) : Stored<Number>(y, channels), bias(bias) {}

  void write(long first, long count, const float* from, long stride) override {
    const long channels = this->channels;
    const float* added = bias;
    Number* to = this->data + first * channels;
    for (long i = 0; i < count; ++i, to += channels, from += stride)
      for (long c = 0; c < channels; c += LANES) store(to + c, load(from + c) + load(added + c));
  }
};

// GELU(z), which is never stored.
template <class Number>
struct GeluOf : Stored<Number> {
  using Stored<Number>::Stored;

  template <class To>
  INLINE void compute(long first, long count, To* to, long stride) const {
    const long channels = this->channels;
    const Number* from = this->data + first * channels;
    for (long i = 0; i < count; ++i, to += stride, from += channels)
      for (long c = 0; c < channels; c += LANES) store(to + c, gelu(load(from + c)).value);
  }
  void read(long first, long count, float* to, long stride) const override { compute(first, count, to, stride); }
  void read(long first, long count, Bfloat16* to, long stride) const override { compute(first, count, to, stride); }
};

// Takes the gradient of GELU(z), stores that of z, and sums it for the bias.
template <class Number>
struct ThroughGelu : Stored<Number> {
  const Number* z;
  ChannelSums sums;

  ThroughGelu(Number* dz, long channels, const Number* z) : Stored<Number>(dz, channels), z(z), sums(channels) {}

  void write(long first, long count, const float* from, long stride) override {
    const long channels = this->channels;
    float* totals = sums.rows_for(count);
    Number* to = this->data + first * channels;
    const Number* own_z = z + first * channels;
    for (long i = 0; i < count; ++i, to += channels, own_z += channels, from += stride)
      for (long c = 0; c < channels; c += LANES) {
        const Vector gradient = load(from + c) * gelu(load(own_z + c)).slope;
        store(to + c, gradient);
        store(totals + c, load(totals + c) + gradient);
      }
  }
};

void sum_rows(const float* dy, long rows, long channels, float* dbias) {
  auto add = [=](long at, long, Vector& sum, Vector&) { sum += load(dy + at); };
  std::copy_n(sum_by_channel(rows, channels, add), channels, dbias);
}

// The tensors begin with x, and the weights and bias of each layer.
template <class Number>
struct Mlp {
  float** tensors;
  Convolution first, second;
  long channels, hidden, outputs;

  Mlp(void** all, int64_t** shapes)
      : tensors(reinterpret_cast<float**>(all)), first{Window(shapes[0], 1, 1), shapes[1][0], tensors[1]},
        second{first.window, shapes[3][0], tensors[3]}, channels(shapes[0][3]), hidden(first.filters),
        outputs(second.filters) {
    second.window.channels = hidden;
  }

  void forward(float* y, void* kept) const {
    Number* z = static_cast<Number*>(kept);
    Biased<Number> into_z(z, hidden, tensors[2]);
    Biased<float> into_y(y, outputs, tensors[4]);
    convolve<Number>(first, Stored(tensors[0], channels), into_z);
    convolve<Number>(second, GeluOf<Number>(z, hidden), into_y);
  }

  void backward(void* kept, float* dy, float** gradients) const {
    Number* z = static_cast<Number*>(kept);
    const long rows = first.window.pixels();
    ThroughGelu<Number> dz(scratch<Number>(ACTIVATIONS, rows * hidden), hidden, z);
    Stored dx(gradients[0], channels);
    convolve_backward<Number>(second, GeluOf<Number>(z, hidden), Stored(dy, outputs), &dz, gradients[3]);
    convolve_backward<Number>(first, Stored(tensors[0], channels), dz, &dx, gradients[1]);
    for (long c = 0; c < hidden; ++c) gradients[2][c] = dz.sums.total(0, c);
    sum_rows(dy, rows, outputs, gradients[4]);
  }
};

}  // namespace

#define LAYER Convolution{Window(shapes[0], INTS(3)[0], INTS(3)[1]), shapes[1][0], FLOATS(1)}

// (x, weights, bias, settings) → y
KERNEL(Linear) {
  Biased y(FLOATS(4), shapes[1][0], FLOATS(2));
  IN_PRECISION(INTS(3)[2], convolve)(LAYER, Stored(FLOATS(0), shapes[0][3]), y);
  return 0;
}

// (x, weights, bias, settings, dy) → (dx, dweights, dbias)
KERNEL(LinearGradient) {
  const long channels = shapes[0][3], outputs = shapes[1][0];
  Stored dx(FLOATS(5), channels);
  IN_PRECISION(INTS(3)[2], convolve_backward)(LAYER, Stored(FLOATS(0), channels), Stored(FLOATS(4), outputs), &dx, FLOATS(6));
  sum_rows(FLOATS(4), ELEMENTS(4) / outputs, outputs, FLOATS(7));
  return 0;
}

// (x, weights, bias, weights, bias, settings) → (y, the first layer's outputs in the products' type)
KERNEL(Perceptron) {
  if (INTS(5)[2])
    Mlp<Bfloat16>(tensors, shapes).forward(FLOATS(6), tensors[7]);
  else
    Mlp<float>(tensors, shapes).forward(FLOATS(6), tensors[7]);
  return 0;
}

// (those inputs, the first layer's outputs, dy) → the gradients of the first five
KERNEL(PerceptronGradient) {
  float** gradients = reinterpret_cast<float**>(tensors) + 8;
  if (INTS(5)[2])
    Mlp<Bfloat16>(tensors, shapes).backward(tensors[6], FLOATS(7), gradients);
  else
    Mlp<float>(tensors, shapes).backward(tensors[6], FLOATS(7), gradients);
  return 0;
}
