// Convolution between streams of pixels. What a stream does to its pixels, such as batch norm, it does
// a few at a time while they are in the cache, so that costs no pass over memory.
#pragma once

#include "products.h"
#include "window.h"

// All threads read at once. `stride` is from one pixel to the next in `to`.
struct Source {
  virtual void read(long first, long count, float* to, long stride) const = 0;
  virtual void read(long first, long count, Bfloat16* to, long stride) const = 0;
  virtual void expect(Span pixels, Ahead& ahead) const = 0;
};

// Each pixel is written once, by one thread.
struct Sink {
  virtual void write(long first, long count, const float* from, long stride) = 0;
  virtual void expect(Span pixels, Ahead& ahead) const = 0;
};

// A tensor as it lies in memory.
template <class Number>
struct Stored : Source, Sink {
  Number* data;
  long channels;

  Stored(Number* data, long channels) : data(data), channels(channels) {}
  void read(long first, long count, float* to, long stride) const override {
    convert_rows(data + first * channels, channels, count, channels, to, stride);
  }
  void read(long first, long count, Bfloat16* to, long stride) const override {
    convert_rows(data + first * channels, channels, count, channels, to, stride);
  }
  void write(long first, long count, const float* from, long stride) override {
    convert_rows(from, stride, count, channels, data + first * channels, channels);
  }
  void expect(Span pixels, Ahead& ahead) const override {
    ahead.add(data + pixels.begin * channels, pixels.count() * channels);
  }
};

struct Convolution {
  Window window;
  long filters;          // a multiple of 16
  const float* weights;  // (filter, channel, row, column)
};

// In `backward`, either of `dx` and `dweights` may be null.
template <class Number>
struct Direct {
  static void forward(const Convolution& layer, const Source& x, Sink& y);
  static void backward(const Convolution& layer, const Source& x, const Source& dy, Sink* dx, float* dweights);

  // One to a row, which must have room for a cache line more. An odd patch gets a zero at its end.
  static void gather_patches(const Window& window, const Source& x, long first, long count, Number* to, long stride);
};

template <class Number>
struct Winograd {
  static bool pays(const Convolution& layer);
  static void forward(const Convolution& layer, const Source& x, Sink& y);
  static void backward(const Convolution& layer, const Source& x, const Source& dy, Sink* dx, float* dweights);
};

// Both return false, with nothing done, unless oneDNN was chosen for such a layer and has a kernel for it.
template <class Number>
struct OneDnn {
  static bool forward(const Convolution& layer, const Source& x, Sink& y);
  static bool backward(const Convolution& layer, const Source& x, const Source& dy, Sink* dx, float* dweights);
};

template <class Number>
void convolve(const Convolution& layer, const Source& x, Sink& y) {
  if (OneDnn<Number>::forward(layer, x, y)) return;
  (Winograd<Number>::pays(layer) ? Winograd<Number>::forward : Direct<Number>::forward)(layer, x, y);
}

template <class Number>
void convolve_backward(const Convolution& layer, const Source& x, const Source& dy, Sink* dx, float* dweights) {
  if (OneDnn<Number>::backward(layer, x, dy, dx, dweights)) return;
  (Winograd<Number>::pays(layer) ? Winograd<Number>::backward : Direct<Number>::backward)(layer, x, dy, dx, dweights);
}

// The diagonal blocks of the mean of patch · patchᵀ over the first `images`, with a patch ordered as
// a filter is. `shape` is (blocks, width, width), and the last block is padded with zeros.
template <class Number>
void patch_moments(const Window& window, const Source& x, long images, const int64_t* shape, float* means);
