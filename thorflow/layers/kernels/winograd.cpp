// 3×3 convolution at stride 1, with a quarter of the multiplications. A strip is one row of tiles.
#include <optional>

#include "convolution.h"
#include "winograd_transforms.h"

using namespace winograd;

namespace {

// Steps through memory. It keeps the compiler from holding 36 addresses, in memory, for the next tile.
template <class Number>
struct Cursor {
  Number* at;
  long stride;
  INLINE Number* next() {
    Number* now = at;
    at += stride;
    asm("" : "+r"(at));
    return now;
  }
};

// Some tiles in the transformed domain: a matrix of (tiles × channels) for each point.
template <class Number>
struct Block {
  long channels, stride;
  Number* data;

  // The spare cache line keeps the 36 matrices from falling into one cache set.
  Block(Use use, long tiles, long channels)
      : channels(channels), stride(round_up(tiles * channels, 128 / sizeof(Number)) + 64 / sizeof(Number)),
        data(scratch<Number>(use, POINTS * stride)) {}
  Number* point(long index) const { return data + index * stride; }
};

struct Strips {
  long height, width, across, down, count;

  explicit Strips(const Window& window)
      : height(window.height), width(window.width), across(ceil_div(width, 4)), down(ceil_div(height, 4)),
        count(window.images * down) {}

  // Enough tiles to pay for reading the weights and their gradient, and few enough to stay in the cache.
  long in_a_block(long channels) const { return ceil_div(channels <= 64 ? 64 : 48, across); }
  long first_row(long strip) const { return strip / down * height + strip % down * 4; }
  Span pixels(long first, long last) const {
    return {first_row(std::min(first, count)) * width, first_row(std::min(last, count)) * width};
  }

  template <class Transform, class Number>
  __attribute__((noinline)) void read(const Source& source, Span strips, const Block<Number> block) const {
    constexpr long SIZE = Transform::FROM, MARGIN = (SIZE - 4) / 2;
    const long channels = block.channels, tiles = across;
    const long length = row_stride<float>((4 * tiles + 2 * MARGIN) * channels);
    float *memory = scratch(ROWS, (SIZE + 1) * length), *zeros = memory + SIZE * length;
    std::fill_n(zeros, length, 0.f);
    for (float* row = memory; row < zeros; row += length) {
      std::fill_n(row, MARGIN * channels, 0.f);
      std::fill(row + (MARGIN + width) * channels, row + length, 0.f);
    }
    Number* to = block.data;
    for (long strip = strips.begin; strip < strips.end; ++strip) {
      const long image = strip / down, top = strip % down * 4 - MARGIN;
      const long known = strip > strips.begin && strip % down ? 2 * MARGIN : 0;  // from the strip above
      const float* rows[SIZE];
      for (long i = 0; i < SIZE; ++i) {
        const long row = top + i;
        rows[i] = zeros;
        if (row < 0 || row >= height) continue;
        float* staged = memory + row % SIZE * length;
        if (i >= known) source.read((image * height + row) * width, width, staged + MARGIN * channels, channels);
        rows[i] = staged;
      }
      for (long tile = 0; tile < tiles; ++tile, to += channels)
        for (long channel = 0; channel < channels; channel += LANES) {
          Cursor<const float> in{nullptr, channels};
          Cursor<Number> out{to + channel, block.stride};
          transform<Transform>(
              [&](int i, int j) {
                if (!j) in.at = rows[i] + 4 * tile * channels + channel;
                return load(in.next());
              },
              [&](int, int, Vector value) { store(out.next(), value); });
        }
    }
  }

  __attribute__((noinline)) void write(const Block<float> block, Span strips, Sink& sink) const {
    const long channels = block.channels, tiles = across, length = 4 * tiles * channels;
    float* rows = scratch(ROWS, 4 * length);
    const float* from = block.data;
    for (long strip = strips.begin; strip < strips.end; ++strip) {
      for (long tile = 0; tile < tiles; ++tile, from += channels)
        for (long channel = 0; channel < channels; channel += LANES) {
          Cursor<const float> in{from + channel, block.stride};
          Cursor<float> out{nullptr, channels};
          transform<Output>([&](int, int) { return load(in.next()); },
                            [&](int i, int j, Vector value) {
                              if (!j) out.at = rows + i * length + 4 * tile * channels + channel;
                              store(out.next(), value);
                            });
        }
      const Span whole = pixels(strip, strip + 1);
      const long run = width == 4 * tiles ? whole.count() : width;
      for (long first = whole.begin, i = 0; first < whole.end; first += run, ++i)
        sink.write(first, run, rows + i * length, channels);
    }
  }
};

// A matrix of (inputs × outputs) for each point. With `reverse` they are those of the input's
// gradient: filters and channels swap, and the taps turn round.
template <class Number>
struct Weights {
  long depth, stride;
  float* data;

  Weights(const Convolution& layer, bool reverse) {
    const long channels = layer.window.channels;
    const long inputs = reverse ? layer.filters : channels, outputs = reverse ? channels : layer.filters;
    const long input_stride = reverse ? channels * 9 : 9, output_stride = reverse ? 9 : channels * 9;
    depth = words<Number>(inputs);
    stride = Panels::size(depth, outputs) + 16;
    data = scratch(WEIGHTS, POINTS * stride);
#pragma omp parallel for schedule(static) collapse(2)
    for (long output = 0; output < outputs; output += LANES)
      for (long word = 0; word < depth; ++word) {
        Number points[2][POINTS][LANES];
        for (long part = 0; part < PER_WORD<Number>; ++part) {
          const float* from = layer.weights + (word * PER_WORD<Number> + part) * input_stride + output * output_stride;
          float taps[9][LANES];
          for (int lane = 0; lane < LANES; ++lane) {
            UNROLL for (int tap = 0; tap < 9; ++tap) taps[tap][lane] = from[lane * output_stride + tap];
          }
          transform<Weight>([&](int i, int j) { return load(taps[reverse ? 8 - i * 3 - j : i * 3 + j]); },
                            [&](int i, int j, Vector value) { store(points[part][i * 6 + j], value); });
        }
        for (long index = 0; index < POINTS; ++index)
          store(point(index).at(word, output), load_words(points[0][index], points[1][index]));
      }
  }

  Panels point(long index) const { return {data + index * stride, depth}; }
};

// From each thread's 36 matrices of (filters × channels), which belong to the reversed weights.
void finish_weight_gradient(const Convolution& layer, const float* sums, long stride, long threads, float* dweights) {
  const long channels = layer.window.channels;
#pragma omp for schedule(static)
  for (long at = 0; at < layer.filters * channels; at += LANES) {
    Vector points[POINTS] = {};
    float taps[9][LANES];
    for (long thread = 0; thread < threads; ++thread)
      for (long index = 0; index < POINTS; ++index) points[index] += load(sums + (thread * POINTS + index) * stride + at);
    transform<WeightGradient>([&](int i, int j) { return points[i * 6 + j]; },
                              [&](int i, int j, Vector value) { store(taps[8 - i * 3 - j], value); });
    for (int lane = 0; lane < LANES; ++lane) {
      UNROLL for (int tap = 0; tap < 9; ++tap) dweights[(at + lane) * 9 + tap] = taps[tap][lane];
    }
  }
}

}  // namespace

// Transforming the weights has to be paid for by enough tiles, and by more where products are cheap.
template <class Number>
bool Winograd<Number>::pays(const Convolution& layer) {
  const Window& window = layer.window;
  const Strips strips(window);
  return window.size == 3 && window.stride == 1 && window.channels % 16 == 0 && window.height >= 4 &&
         window.width >= 4 && strips.count * strips.across * (PER_WORD<Number> == 2 ? 1 : 4) >= layer.filters;
}

template <class Number>
void Winograd<Number>::forward(const Convolution& layer, const Source& x, Sink& y) {
  const Strips strips(layer.window);
  const Weights<Number> weights(layer, false);
  const long channels = layer.window.channels, filters = layer.filters, step = strips.in_a_block(channels);
#pragma omp parallel
  {
    const Block<Number> in(INPUT, step * strips.across, channels);
    const Block<float> out(OUTPUT, step * strips.across, filters);
    const Share share(strips.count);
    Ahead ahead;
    for (long first = share.begin; first < share.end; first += step) {
      const Span some{first, std::min(first + step, share.end)};
      ahead.clear();
      y.expect(strips.pixels(some.begin, some.end), ahead);
      x.expect(strips.pixels(some.end, some.end + step), ahead);
      strips.read<Input>(x, some, in);
      for (long point = 0; point < POINTS; ++point)
        Products<Number>::multiply(Rows::of(in.point(point), channels), some.count() * strips.across,
                                   weights.point(point), filters, {out.point(point), filters}, ahead);
      strips.write(out, some, y);
    }
  }
}

// dx is a convolution of dy, and the weights' gradient is taken as that convolution's, with x in the
// place of its output's gradient. So both use the same transform of dy.
template <class Number>
void Winograd<Number>::backward(const Convolution& layer, const Source& x, const Source& dy, Sink* dx,
                                float* dweights) {
  const Strips strips(layer.window);
  const auto weights = dx ? std::make_optional<Weights<Number>>(layer, true) : std::nullopt;
  const long channels = layer.window.channels, filters = layer.filters, step = strips.in_a_block(channels);
  const long stride = filters * channels + 16;
  float* sums = dweights ? scratch(SUMS, omp_get_max_threads() * POINTS * stride) : nullptr;
#pragma omp parallel
  {
    const Block<Number> gradients(GRADIENT, step * strips.across, filters), in(INPUT, step * strips.across, channels);
    const Block<float> out(OUTPUT, step * strips.across, channels);
    const Share share(strips.count);
    float* own = sums ? sums + omp_get_thread_num() * POINTS * stride : nullptr;
    if (own && share.begin == share.end) std::fill_n(own, POINTS * stride, 0.f);
    Ahead ahead;
    for (long first = share.begin; first < share.end; first += step) {
      const Span some{first, std::min(first + step, share.end)}, next = strips.pixels(some.end, some.end + step);
      const long tiles = some.count() * strips.across;
      ahead.clear();
      if (dx) dx->expect(strips.pixels(some.begin, some.end), ahead);
      dy.expect(next, ahead);
      strips.read<Input>(dy, some, gradients);
      if (own) {
        x.expect(next, ahead);
        strips.read<OutputGradient>(x, some, in);
      }
      for (long point = 0; point < POINTS; ++point) {
        if (own)
          Products<Number>::multiply_transposed(
              Products<Number>::pack(gradients.point(point), filters, tiles, filters, LEFT), filters,
              Products<Number>::pack(in.point(point), channels, tiles, channels, RIGHT), channels,
              {own + point * stride, channels, first > share.begin}, ahead);
        if (dx)
          Products<Number>::multiply(Rows::of(gradients.point(point), filters), tiles, weights->point(point), channels,
                                     {out.point(point), channels}, ahead);
      }
      if (dx) strips.write(out, some, *dx);
    }
    if (sums) {
#pragma omp barrier
      finish_weight_gradient(layer, sums, stride, omp_get_num_threads(), dweights);
    }
  }
}

template struct Winograd<float>;
template struct Winograd<Bfloat16>;
