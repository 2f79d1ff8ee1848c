// Any convolution, as products of patches and weights.
#include "convolution.h"

namespace {

constexpr long FORWARD_PIXELS = 96, BACKWARD_PIXELS = 192;

// Equal pieces of at most about `most`, so that the last is not a sliver.
long piece_of(long count, long most) { return count ? round_up(ceil_div(count, ceil_div(count, most)), 8) : 1; }

template <class Number>
long patch_stride(const Window& window) {
  return row_stride<Number>(window.depth() + (window.channels % 32 && window.taps() > 1 ? 32 : 0));
}

// A filter in a patch's order, with zeros up to a whole vector.
template <class Number>
void read_filter(const Convolution& layer, long filter, Number* to) {
  const Window& window = layer.window;
  const long area = window.size * window.size, channels = window.channels, depth = window.depth();
  const float* from = layer.weights + filter * channels * area;
  if (area > 1) {
    float* ordered = scratch(ROWS, depth);
    window.for_each_tap([=](long in_patch, long in_filter) {
#pragma GCC unroll 8
      for (long channel = 0; channel < channels; ++channel) ordered[in_patch + channel] = from[in_filter + channel * area];
    });
    from = ordered;
  }
  convert(from, depth, to);
  std::fill(to + depth, to + round_up(depth, LANES), Number{});
}

void write_filter(const Window& window, const float* ordered, float* to) {
  const long area = window.size * window.size, channels = window.channels;
  if (area == 1) return convert(ordered, channels, to);
  if (window.taps() < area) std::fill_n(to, channels * area, 0.f);
  window.for_each_tap([=](long in_patch, long in_filter) {
#pragma GCC unroll 8
    for (long channel = 0; channel < channels; ++channel) to[in_filter + channel * area] = ordered[in_patch + channel];
  });
}

// (patch × filters)
template <class Number>
Panels pack_for_forward(const Convolution& layer) {
  const long depth = words<Number>(layer.window.depth()), stride = row_stride<Number>(layer.window.depth());
  const Panels panels{scratch(WEIGHTS, Panels::size(depth, layer.filters)), depth};
#pragma omp parallel for schedule(static)
  for (long first = 0; first < layer.filters; first += LANES) {
    Number* filters = scratch<Number>(INPUT, LANES * stride);
    for (long lane = 0; lane < LANES; ++lane) read_filter(layer, first + lane, filters + lane * stride);
    Products<Number>::pack_transposed(filters, stride, panels, first);
  }
  return panels;
}

// (filters × patch)
template <class Number>
Panels pack_for_backward(const Convolution& layer) {
  const long depth = layer.window.depth(), stride = row_stride<Number>(depth), count = words<Number>(layer.filters);
  const Panels panels{scratch(WEIGHTS, Panels::size(count, depth)), count};
  constexpr long RUN = 16;
#pragma omp parallel for schedule(static)
  for (long first = 0; first < layer.filters; first += RUN) {
    Number* filters = scratch<Number>(INPUT, RUN * stride);
    for (long i = 0; i < RUN; ++i) read_filter(layer, first + i, filters + i * stride);
    for (long column = 0; column < depth; column += LANES) {
      float* to = panels.at(first / PER_WORD<Number>, column);
      for (long i = 0; i < RUN; i += PER_WORD<Number>, to += PANEL)
        store(to, load_words(filters + i * stride + column, filters + (i + 1) * stride + column));
    }
  }
  return panels;
}

// Adds the gradients of patches to those of the images that start at pixel `origin`.
void scatter_patches(const Window window, long first, long count, const float* patches, long stride, long origin,
                     float* images) {
  window.for_each_place(first, count, [&](long i, Window::Place place) {
    window.for_each_run(place, [&](long in_patch, long in_images, long length) {
      const float* from = patches + i * stride + in_patch;
      float* to = images + in_images - origin * window.channels;
      long j = 0;
      for (; j + LANES <= length; j += LANES) store(to + j, load(to + j) + load(from + j));
      for (; j < length; ++j) to[j] += from[j];
    });
  });
}

// One thread's part of a backward pass.
template <class Number>
struct Backward {
  const Convolution& layer;
  const Source &x, &dy;
  Panels weights;

  // `sums` gets a row in a patch's order for each of `filters`. With `dx`, and unless the window is
  // pointwise, the pixels must be whole images.
  void run(Span pixels, Sink* dx, Span filters, float* sums) const {
    const Window& window = layer.window;
    const long depth = window.depth(), wide = row_stride<float>(depth), area = window.height * window.width;
    const long dy_stride = row_stride<Number>(layer.filters), x_stride = patch_stride<Number>(window);
    const bool scatters = dx && !window.pointwise();
    const long group =
        scatters ? std::max(1L, BACKWARD_PIXELS / window.positions()) * window.positions() : pixels.count();
    Number* gradients = scratch<Number>(GRADIENT, BACKWARD_PIXELS * dy_stride);
    Number* patches = sums ? scratch<Number>(INPUT, BACKWARD_PIXELS * x_stride) : nullptr;
    float* of_patches = dx ? scratch(OUTPUT, BACKWARD_PIXELS * wide) : nullptr;
    if (sums && !pixels.count()) std::fill_n(sums, filters.count() * wide, 0.f);
    Ahead ahead;
    for (long start = pixels.begin; start < pixels.end; start += group) {
      const long end = std::min(pixels.end, start + group), step = piece_of(end - start, BACKWARD_PIXELS);
      const Span inputs{start / window.positions() * area, end / window.positions() * area};
      float* images = scatters ? scratch(IMAGE, inputs.count() * window.channels) : nullptr;
      if (scatters) std::fill_n(images, inputs.count() * window.channels, 0.f);
      for (long first = start; first < end; first += step) {
        const long count = std::min(step, end - first), next = std::min(step, pixels.end - first - count);
        ahead.clear();
        if (dx) dx->expect(window.reach(first, count), ahead);
        dy.expect({first + count, first + count + next}, ahead);
        dy.read(first, count, gradients, dy_stride);
        if (sums) {
          x.expect(window.reach(first + count, next), ahead);
          Direct<Number>::gather_patches(window, x, first, count, patches, x_stride);
          Products<Number>::multiply_transposed(
              Products<Number>::pack(gradients + filters.begin, dy_stride, count, filters.count(), LEFT),
              filters.count(), Products<Number>::pack(patches, x_stride, count, depth, RIGHT), depth,
              {sums, wide, first > pixels.begin}, ahead);
        }
        if (!dx) continue;
        Products<Number>::multiply(Rows::of(gradients, dy_stride), count, weights, depth, {of_patches, wide}, ahead);
        if (scatters)
          scatter_patches(window, first, count, of_patches, wide, inputs.begin, images);
        else
          dx->write(first, count, of_patches, wide);
      }
      if (scatters) dx->write(inputs.begin, inputs.count(), images, window.channels);
    }
  }
};

}  // namespace

template <class Number>
void Direct<Number>::gather_patches(const Window& shared, const Source& x, long first, long count, Number* to,
                                    long stride) {
  const Window window = shared;  // a copy, which no store can change
  const long channels = window.channels, depth = window.depth();
  if (window.pointwise()) {
    x.read(first, count, to, stride);
  } else if (window.taps() == 1) {
    window.for_each_place(first, count,
                          [&](long i, Window::Place place) { x.read(window.pixel_at(place), 1, to + i * stride, stride); });
  } else {
    const Span seen = window.reach(first, count);
    Number* staged = scratch<Number>(ROWS, seen.count() * channels);
    x.read(seen.begin, seen.count(), staged, channels);
    const Number* images = staged - seen.begin * channels;
    // Short rows are copied in whole pieces. Each row then overwrites the last one's excess.
    constexpr long PIECE = 32 / sizeof(Number);
    const long run = window.columns.count() * channels, rows = window.rows.count(), down = window.width * channels;
    window.for_each_place(first, count, [&](long i, Window::Place place) {
      Number* patch = to + i * stride;
      if (window.is_inside(place)) {
        const Number* from = images + window.pixel_at(place) * channels;
        for (long row = 0; row < rows; ++row, from += down, patch += run)
          for (long j = 0; j < run; j += PIECE) std::memcpy(patch + j, from + j, 32);
      } else {
        std::memset(patch, 0, depth * sizeof(Number));
        window.for_each_run(place, [&](long in_patch, long in_images, long length) {
          std::memcpy(patch + in_patch, images + in_images, length * sizeof(Number));
        });
      }
    });
  }
  if (depth % PER_WORD<Number>)
    for (long i = 0; i < count; ++i) to[i * stride + depth] = Number{};
}

template <class Number>
void Direct<Number>::forward(const Convolution& whole, const Source& x, Sink& y) {
  const Convolution layer{whole.window.trimmed(), whole.filters, whole.weights};
  const Window& window = layer.window;
  const Panels weights = pack_for_forward<Number>(layer);
  const long x_stride = patch_stride<Number>(window), y_stride = row_stride<float>(layer.filters);
#pragma omp parallel
  {
    const Share share(window.pixels());
    const long step = piece_of(share.end - share.begin, FORWARD_PIXELS);
    Number* patches = scratch<Number>(INPUT, FORWARD_PIXELS * x_stride);
    float* results = scratch(OUTPUT, FORWARD_PIXELS * y_stride);
    Ahead ahead;
    for (long first = share.begin; first < share.end; first += step) {
      const long count = std::min(step, share.end - first);
      ahead.clear();
      y.expect({first, first + count}, ahead);
      x.expect(window.reach(first + count, std::min(step, share.end - first - count)), ahead);
      gather_patches(window, x, first, count, patches, x_stride);
      Products<Number>::multiply(Rows::of(patches, x_stride), count, weights, layer.filters, {results, y_stride}, ahead);
      y.write(first, count, results, y_stride);
    }
  }
}

template <class Number>
void Direct<Number>::backward(const Convolution& whole, const Source& x, const Source& dy, Sink* dx, float* dweights) {
  const Convolution layer{whole.window.trimmed(), whole.filters, whole.weights};
  const Window& window = layer.window;
  const Backward<Number> pass{layer, x, dy, dx ? pack_for_backward<Number>(layer) : Panels{}};
  const long threads = omp_get_max_threads(), wide = row_stride<float>(window.depth());
  // With few pixels, a copy of the gradient for each thread would cost more than it saves.
  const bool by_filters = threads > 1 && window.pixels() <= layer.filters * threads;
  const long copy = layer.filters * wide;
  float* sums = dweights ? scratch(SUMS, by_filters ? copy : threads * copy) : nullptr;
#pragma omp parallel
  {
    // Patches overlap, so an image's gradient belongs to one thread.
    const long granule = dx && !window.pointwise() ? window.positions() : 1;
    const Share share(window.pixels() / granule), filters(layer.filters / LANES);
    const Span pixels{share.begin * granule, share.end * granule}, own{filters.begin * LANES, filters.end * LANES};
    if (sums && !by_filters) {
      pass.run(pixels, dx, {0, layer.filters}, sums + omp_get_thread_num() * copy);
#pragma omp barrier
    } else {
      if (dx) pass.run(pixels, dx, {}, nullptr);
      if (sums && own.count()) pass.run({0, window.pixels()}, nullptr, own, sums + own.begin * wide);
    }
    for (long filter = own.begin; sums && filter < own.end; ++filter) {
      float* row = sums + filter * wide;
      for (long thread = 1; !by_filters && thread < omp_get_num_threads(); ++thread)
        for (long i = 0; i < window.depth(); i += LANES) store(row + i, load(row + i) + load(row + thread * copy + i));
      write_filter(window, row, dweights + filter * window.channels * window.size * window.size);
    }
  }
}

template struct Direct<float>;
template struct Direct<Bfloat16>;
