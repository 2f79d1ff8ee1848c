// 3×3 convolution at stride 1 by Winograd's F(4×4, 3×3), with a quarter of the multiplications:
// Y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A for each 4×4 tile of the output, at the points 0, ±1, ±2 and ∞.
// Always float32: the transforms would magnify bfloat16's rounding.
#pragma once

#include "patches.h"

namespace winograd {

constexpr long POINTS = 36;

struct Input {  // Bᵀ
  static constexpr int FROM = 6, TO = 6;
  static INLINE void apply(const Vector* d, Vector* r) {
    const Vector a = d[4] - 4.f * d[2], b = d[3] - 4.f * d[1], c = d[4] - d[2], e = d[3] - d[1];
    r[0] = 4.f * d[0] + (d[4] - 5.f * d[2]);
    r[1] = a + b;
    r[2] = a - b;
    r[3] = c + 2.f * e;
    r[4] = c - 2.f * e;
    r[5] = 4.f * d[1] + (d[5] - 5.f * d[3]);
  }
};

struct Output {  // Aᵀ
  static constexpr int FROM = 6, TO = 4;
  static INLINE void apply(const Vector* m, Vector* r) {
    const Vector a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    r[0] = m[0] + a + c;
    r[1] = b + 2.f * e;
    r[2] = a + 4.f * c;
    r[3] = b + 8.f * e + m[5];
  }
};

struct OutputGradient {  // A
  static constexpr int FROM = 4, TO = 6;
  static INLINE void apply(const Vector* y, Vector* r) {
    const Vector a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4.f * y[2], e = y[1] + 4.f * y[3];
    r[0] = y[0];
    r[1] = a + b;
    r[2] = a - b;
    r[3] = c + 2.f * e;
    r[4] = c - 2.f * e;
    r[5] = y[3];
  }
};

struct Weight {  // G
  static constexpr int FROM = 3, TO = 6;
  static INLINE void apply(const Vector* w, Vector* r) {
    const Vector a = w[0] + w[2], b = w[0] + 4.f * w[2];
    r[0] = w[0] * (1.f / 4);
    r[1] = (a + w[1]) * (-1.f / 6);
    r[2] = (a - w[1]) * (-1.f / 6);
    r[3] = (b + 2.f * w[1]) * (1.f / 24);
    r[4] = (b - 2.f * w[1]) * (1.f / 24);
    r[5] = w[2];
  }
};

struct WeightGradient {  // Gᵀ
  static constexpr int FROM = 6, TO = 3;
  static INLINE void apply(const Vector* u, Vector* r) {
    const Vector a = (u[1] + u[2]) * (-1.f / 6), b = u[3] + u[4];
    r[0] = u[0] * (1.f / 4) + a + b * (1.f / 24);
    r[1] = (u[2] - u[1]) * (1.f / 6) + (u[3] - u[4]) * (1.f / 12);
    r[2] = a + b * (1.f / 6) + u[5];
  }
};

// Applies a transform to the columns, then the rows, of a square of vectors.
template <class Transform, class Read, class Write>
INLINE void transform(Read read, Write write) {
  constexpr int FROM = Transform::FROM, TO = Transform::TO;
  Vector half[TO][FROM], in[FROM], out[TO];
  UNROLL for (int j = 0; j < FROM; ++j) {
    UNROLL for (int i = 0; i < FROM; ++i) in[i] = read(i, j);
    Transform::apply(in, out);
    UNROLL for (int i = 0; i < TO; ++i) half[i][j] = out[i];
  }
  UNROLL for (int i = 0; i < TO; ++i) {
    Transform::apply(half[i], out);
    UNROLL for (int j = 0; j < TO; ++j) write(i, j, out[j]);
  }
}

// Keeps the compiler from carrying 36 addresses from one tile to the next, in memory.
template <class Pointer>
INLINE Pointer opaque(Pointer pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Wide layers take more tiles at a time, because their weights don't stay in the cache.
constexpr long block_tiles(long channels) { return channels <= 64 ? 24 : 48; }

// The spare cache line keeps a block's 36 matrices from falling into one cache set.
constexpr long block_stride(long channels) { return block_tiles(channels) * channels + 16; }

// A block of tiles in the transformed domain: 36 matrices of (tiles × channels).
struct Block {
  long channels;
  float* data;
  Block(Use use, long channels) : channels(channels), data(scratch(use, POINTS * block_stride(channels))) {}
  float* point(long index) const { return data + index * block_stride(channels); }

  // Narrow layers spend most of their time in the transforms, so they get constant strides.
  template <long Channels = 16, class Run>
  void with_strides(Run run) const {
    if constexpr (Channels > 64)
      run(channels, block_stride(channels));
    else if (channels == Channels)
      run(std::integral_constant<long, Channels>(), std::integral_constant<long, block_stride(Channels)>());
    else
      with_strides<2 * Channels>(run);
  }
};

// Fetches a stretch of memory a little at each point, while the products keep the processor busy.
struct Ahead {
  const float* next;
  long lines;
  INLINE void fetch() {
    for (long line = 0; line < lines; ++line, next += 16) __builtin_prefetch(next, 0, 2);
  }
};

struct Tiles {
  long height, width, across, per_image, count;
  explicit Tiles(const Window& window)
      : height(window.height), width(window.width), across(ceil_div(width, 4)),
        per_image(across * ceil_div(height, 4)), count(window.images * per_image) {}

  // The rows of pixels that tiles from `first` on reach and earlier tiles do not.
  Ahead ahead(const float* images, long channels, long first, long tiles, long margin) const {
    auto offset = [&](long tile) {
      const long strip = ceil_div(std::min(tile, count), across), down = per_image / across;
      return (strip / down * height + strip % down * 4 + margin) * width * channels;
    };
    return {images + offset(first), ceil_div(offset(first + tiles) - offset(first), 16 * POINTS)};
  }

  // Calls `visit(tile in the block, offset of the corner pixel, inside)`, where `inside(i, j)` says
  // whether a pixel of the square lies in the image. Whole squares get code without that test.
  template <int Size, class Visit>
  INLINE void for_each(long first, long tiles, Visit visit) const {
    constexpr long MARGIN = (Size - 4) / 2;
    long image = first / per_image, top = first % per_image / across * 4, left = first % across * 4;
    for (long tile = 0; tile < tiles; ++tile) {
      const long y = top - MARGIN, x = left - MARGIN, corner = (image * height + y) * width + x;
      if (y >= 0 && x >= 0 && y + Size <= height && x + Size <= width)
        visit(tile, corner, [](int, int) { return true; });
      else
        visit(tile, corner, [=, rows = size_t(height), columns = size_t(width)](int i, int j) {
          return size_t(y + i) < rows && size_t(x + j) < columns;
        });
      if ((left += 4) < width) continue;
      left = 0;
      if ((top += 4) >= height) top = 0, ++image;
    }
  }

  template <class Transform>
  void read(const float* images, long first, long tiles, const Block block) const {
    block.with_strides([&](auto channels, auto stride) {
      const long row = width * channels;
      for_each<Transform::FROM>(first, tiles, [=](long tile, long corner, auto inside) {
        for (long channel = 0; channel < channels; channel += LANES) {
          const float* from = opaque(images + corner * channels + channel);
          float* to = opaque(block.data + tile * channels + channel);
          transform<Transform>(
              [&](int i, int j) { return inside(i, j) ? load(from + i * row + j * channels) : Vector{}; },
              [&](int i, int j, Vector value) { store(to + (i * 6 + j) * stride, value); });
        }
      });
    });
  }

  void write(const Block block, long first, long tiles, float* images) const {
    block.with_strides([&](auto channels, auto stride) {
      const long row = width * channels;
      for_each<4>(first, tiles, [=](long tile, long corner, auto inside) {
        for (long channel = 0; channel < channels; channel += LANES) {
          const float* from = opaque(block.data + tile * channels + channel);
          float* to = opaque(images + corner * channels + channel);
          transform<Output>([&](int i, int j) { return load(from + (i * 6 + j) * stride); },
                            [&](int i, int j, Vector value) {
                              if (inside(i, j)) store(to + i * row + j * channels, value);
                            });
        }
      });
    });
  }
};

// Transforming the weights has to be paid for by enough tiles, and by more to beat bfloat16.
inline bool pays(const Window& window, long filters, bool half) {
  return window.size == 3 && window.stride == 1 && window.channels % LANES == 0 && filters % LANES == 0 &&
         window.height >= 4 && window.width >= 4 && Tiles(window).count * (half ? 1 : 4) >= filters;
}

// With `reverse`, this is the gradient of the input: filters and channels swap, and taps turn round.
inline void convolve(const Tiles& tiles, long inputs, long outputs, const float* x, const float* weights,
                     bool reverse, float* y) {
  const long stride = packed_size<false>(inputs, outputs) + 16, step = block_tiles(std::min(inputs, outputs));
  const long input_stride = reverse ? outputs * 9 : 9, output_stride = reverse ? 9 : inputs * 9;
  float* packed = scratch(WEIGHTS, POINTS * stride);
#pragma omp parallel
  {
#pragma omp for schedule(static)
    for (long output = 0; output < outputs; output += LANES)
      for (long input = 0; input < inputs; ++input) {
        const float* from = weights + input * input_stride + output * output_stride;
        float taps[9][LANES];
        for (int lane = 0; lane < LANES; ++lane)
          for (int tap = 0; tap < 9; ++tap) taps[reverse ? 8 - tap : tap][lane] = from[lane * output_stride + tap];
        float* to = packed + (output / PANEL * inputs + input) * PANEL + output % PANEL;
        transform<Weight>([&](int i, int j) { return load(taps[i * 3 + j]); },
                          [&](int i, int j, Vector value) { store(to + (i * 6 + j) * stride, value); });
      }
    const Block in(INPUT, inputs), out(OUTPUT, outputs);
    const Share share(tiles.count);
    for (long first = share.begin; first < share.end; first += step) {
      const long count = std::min(step, share.end - first);
      tiles.read<Input>(x, first, count, in);
      Ahead next_x = tiles.ahead(x, inputs, first + step, step, 1), this_y = tiles.ahead(y, outputs, first, step, 0);
      for (long point = 0; point < POINTS; ++point) {
        next_x.fetch(), this_y.fetch();
        multiply_block(count, outputs, inputs, {in.point(point), inputs, 1},
                       packed_panels<false>(packed + point * stride, inputs), out.point(point), outputs, false);
      }
      tiles.write(out, first, count, y);
    }
  }
}

inline void weight_gradient(const Tiles& tiles, long inputs, long outputs, const float* x, const float* dy,
                            float* dw) {
  const long stride = inputs * outputs + 16, step = block_tiles(std::min(inputs, outputs));
  const float* sums = sum_over_threads(POINTS * stride, [&](float* own) {
    const Block in(INPUT, inputs), out(OUTPUT, outputs);
    const Share share(tiles.count);
    for (long first = share.begin; first < share.end; first += step) {
      const long count = std::min(step, share.end - first);
      tiles.read<Input>(x, first, count, in);
      tiles.read<OutputGradient>(dy, first, count, out);
      Ahead next_x = tiles.ahead(x, inputs, first + step, step, 1);
      Ahead next_dy = tiles.ahead(dy, outputs, first + step, step, 0);
      for (long point = 0; point < POINTS; ++point) {
        next_x.fetch(), next_dy.fetch();
        multiply_block(inputs, outputs, count, {in.point(point), 1, inputs},
                       Panels::unpacked(out.point(point), outputs), own + point * stride, outputs, true);
      }
    }
  });
#pragma omp parallel for schedule(static)
  for (long input = 0; input < inputs; ++input)
    for (long output = 0; output < outputs; output += LANES) {
      const float* from = sums + input * outputs + output;
      transform<WeightGradient>([&](int i, int j) { return load(from + (i * 6 + j) * stride); },
                                [&](int i, int j, Vector value) {
                                  for (int lane = 0; lane < LANES; ++lane)
                                    dw[((output + lane) * inputs + input) * 9 + i * 3 + j] = value[lane];
                                });
    }
}

}  // namespace winograd
