// Batch norm and ReLU as streams, folded into the convolutions on either side. Here z is a
// convolution's output, and g the gradient of what batch norm makes of it, before ReLU.
// Channels are a multiple of 16.
#pragma once

#include "convolution.h"

// Calls `visit(some pixels, channel)`. What belongs to a channel then stays in registers for some
// pixels, and memory is still walked nearly in order.
template <class Visit>
INLINE void for_each_group(long count, long channels, Visit visit) {
  const long group = channels <= 64 ? 32 : 8;
  for (long first = 0; first < count; first += group)
    for (long channel = 0; channel < channels; channel += LANES)
      visit(Span{first, std::min(count, first + group)}, channel);
}

// Two sums for each channel. Each thread adds up short runs in float32, and those in float64.
class ChannelSums {
 public:
  explicit ChannelSums(long channels) : channels(channels), threads(omp_get_max_threads()) {}

  // The calling thread's row of first sums, followed by its row of second ones.
  float* rows_for(long pixels) {
    Own& own = threads[omp_get_thread_num()];
    if (own.recent.empty()) {
      own.recent.resize(2 * channels + 16);
      own.earlier.resize(2 * channels);
    }
    if ((own.pixels += pixels) > 4096) {
      for (long i = 0; i < 2 * channels; ++i) own.earlier[i] += std::exchange(own.recent[i], 0.f);
      own.pixels = pixels;
    }
    return own.recent.data();
  }

  double total(long row, long channel) const {
    double sum = 0;
    for (const Own& own : threads)
      if (!own.recent.empty()) sum += own.earlier[row * channels + channel] + own.recent[row * channels + channel];
    return sum;
  }

 private:
  struct alignas(64) Own {
    std::vector<float> recent;
    std::vector<double> earlier;
    long pixels = 0;
  };
  long channels;
  std::vector<Own> threads;
};

// Batch norm as scale · z + offset, with what its gradient needs. A row for each.
struct Affine {
  static constexpr long ROWS = 4;
  float *scale, *offset, *mean, *inverse_deviation;

  Affine(float* data = nullptr, long channels = 0)
      : scale(data), offset(scale + channels), mean(offset + channels), inverse_deviation(mean + channels) {}
};

// Stores z, and sums z and z².
template <class Number>
struct Measuring : Stored<Number> {
  ChannelSums sums;

  Measuring(Number* z, long channels) : Stored<Number>(z, channels), sums(channels) {}

  void write(long first, long count, const float* from, long stride) override {
    const long channels = this->channels;
    Number* z = this->data + first * channels;
    float* rows = sums.rows_for(count);
    for_each_group(count, channels, [=](Span pixels, long channel) {
      Vector sum{}, squares{};
      for (long i = pixels.begin; i < pixels.end; ++i) {
        const Vector value = load(from + i * stride + channel);
        store(z + i * channels + channel, value);
        sum += value;
        squares += value * value;
      }
      store(rows + channel, load(rows + channel) + sum);
      store(rows + channels + channel, load(rows + channels + channel) + squares);
    });
  }
};

// ReLU(scale · z + offset), which is never stored.
template <class Number>
struct Activated : Source {
  const Number* z;
  long channels;
  Affine affine;

  Activated(const Number* z, long channels, Affine affine) : z(z), channels(channels), affine(affine) {}

  template <class To>
  INLINE void compute(long first, long count, To* to, long stride) const {
    for_each_group(count, channels, [=, from = z + first * channels, step = channels](Span pixels, long channel) {
      const Vector scale = load(affine.scale + channel), offset = load(affine.offset + channel);
      for (long i = pixels.begin; i < pixels.end; ++i)
        store(to + i * stride + channel, relu(load(from + i * step + channel) * scale + offset));
    });
  }
  void read(long first, long count, float* to, long stride) const override { compute(first, count, to, stride); }
  void read(long first, long count, Bfloat16* to, long stride) const override { compute(first, count, to, stride); }
  void expect(Span pixels, Ahead& ahead) const override {
    ahead.add(z + pixels.begin * channels, pixels.count() * channels);
  }
};

// The gradient of z, as scale · g + slope · z + level. It is never stored either.
template <class Number>
struct NormGradient : Source {
  const Number *g, *z;
  long channels;
  const float *scales, *slopes, *levels;

  NormGradient(const Number* g, const Number* z, long channels, const float* scales, const float* slopes,
               const float* levels)
      : g(g), z(z), channels(channels), scales(scales), slopes(slopes), levels(levels) {}

  template <class To>
  INLINE void compute(long first, long count, To* to, long stride) const {
    const Number *own_g = g + first * channels, *own_z = z + first * channels;
    for_each_group(count, channels, [=, step = channels](Span pixels, long channel) {
      const Vector scale = load(scales + channel), slope = load(slopes + channel), level = load(levels + channel);
      for (long i = pixels.begin; i < pixels.end; ++i) {
        const long at = i * step + channel;
        store(to + i * stride + channel, load(own_g + at) * scale + (load(own_z + at) * slope + level));
      }
    });
  }
  void read(long first, long count, float* to, long stride) const override { compute(first, count, to, stride); }
  void read(long first, long count, Bfloat16* to, long stride) const override { compute(first, count, to, stride); }
  void expect(Span pixels, Ahead& ahead) const override {
    ahead.add(g + pixels.begin * channels, pixels.count() * channels);
    ahead.add(z + pixels.begin * channels, pixels.count() * channels);
  }
};

// Takes the gradient of an activation, and stores it as `g`. With `adds`, that holds the gradient from
// a shortcut already. With `z`, the gradient also passes ReLU, and g and g · (z − mean) are summed.
// ReLU's result is `y` if that was stored.
template <class Number>
struct Receiving : Sink {
  Number* g;
  long channels;
  bool adds;
  const Number *z, *y;
  Affine affine;
  ChannelSums sums;

  Receiving(Number* g, long channels, bool adds, const Number* z = nullptr, const Number* y = nullptr,
            Affine affine = {})
      : g(g), channels(channels), adds(adds), z(z), y(y), affine(affine), sums(channels) {}

  void write(long first, long count, const float* from, long stride) override {
    if (!z && !adds) return convert_rows(from, stride, count, channels, g + first * channels, channels);
    if (!z) return add(first, count, from, stride);
    if (!y) return pass_relu<false, false>(first, count, from, stride);
    adds ? pass_relu<true, true>(first, count, from, stride) : pass_relu<true, false>(first, count, from, stride);
  }

  // The convolution has just read `y`, or else `z`, as its input.
  void expect(Span pixels, Ahead& ahead) const override {
    ahead.add(g + pixels.begin * channels, pixels.count() * channels);
    if (y) ahead.add(z + pixels.begin * channels, pixels.count() * channels);
  }

 private:
  void add(long first, long count, const float* from, long stride) {
    Number* to = g + first * channels;
    for (long i = 0; i < count; ++i, to += channels, from += stride)
      for (long channel = 0; channel < channels; channel += LANES) store(to + channel, load(to + channel) + load(from + channel));
  }

  template <bool HasY, bool Adds>
  INLINE void pass_relu(long first, long count, const float* from, long stride) {
    float* rows = sums.rows_for(count);
    const long step = channels;
    Number* to = g + first * step;
    const Number *own_z = z + first * step, *own_y = HasY ? y + first * step : nullptr;
    for_each_group(count, step, [=](Span pixels, long channel) {
      const Vector scale = load(affine.scale + channel), offset = load(affine.offset + channel);
      const Vector mean = load(affine.mean + channel);
      Vector sum{}, products{};
      for (long i = pixels.begin; i < pixels.end; ++i) {
        const long at = i * step + channel;
        const Vector value = load(own_z + at), activation = HasY ? load(own_y + at) : value * scale + offset;
        Vector gradient = load(from + i * stride + channel);
        if (Adds) gradient += load(to + at);
        gradient = activation > 0 ? gradient : Vector{};
        store(to + at, gradient);
        sum += gradient;
        products += gradient * (value - mean);
      }
      store(rows + channel, load(rows + channel) + sum);
      store(rows + step + channel, load(rows + step + channel) + products);
    });
  }
};
