#include "residual.h"

namespace {

constexpr float MOMENTUM = 0.9f;

// Each holds a tensor for every unit.
struct Parameters {
  float **means, **variances, **weights, **gammas, **betas, **new_means, **new_variances;
  float epsilon;
};

template <class Number>
void run_unit(const Unit<Number>& unit, const Source& x, const Parameters& all, bool batch_statistics) {
  const int u = unit.index;
  const Convolution layer{unit.window, unit.filters, all.weights[u]};
  Measuring<Number> measuring(unit.z, unit.filters);
  Stored<Number> stored(unit.z, unit.filters);
  convolve<Number>(layer, x, batch_statistics ? measuring : stored);
  const long pixels = unit.window.pixels();
  for (long c = 0; c < unit.filters; ++c) {
    double mean = all.means[u][c], variance = all.variances[u][c];
    if (batch_statistics) {
      mean = measuring.sums.total(0, c) / pixels;
      variance = std::max(measuring.sums.total(1, c) / pixels - mean * mean, 0.);
      const double unbiased = variance * pixels / std::max(pixels - 1, 1L);
      all.new_means[u][c] = MOMENTUM * all.means[u][c] + (1 - MOMENTUM) * mean;
      all.new_variances[u][c] = MOMENTUM * all.variances[u][c] + (1 - MOMENTUM) * unbiased;
    }
    const float inverse_deviation = 1 / std::sqrt(variance + all.epsilon), scale = all.gammas[u][c] * inverse_deviation;
    unit.affine.scale[c] = scale;
    unit.affine.offset[c] = all.betas[u][c] - mean * scale;
    unit.affine.mean[c] = mean;
    unit.affine.inverse_deviation[c] = inverse_deviation;
  }
}

template <class Number>
void add_shortcut(const Block<Number>& block) {
  const Unit<Number>& last = block.last();
  const long channels = last.filters;
  const Affine own = last.affine, projected = block.projection ? block.projection->affine : Affine();
  const Number *z = last.z, *shortcut = block.projection ? block.projection->z : block.x;
  Number* y = block.y;
  in_pieces(last.window.pixels(), channels <= 64 ? 8 : 2, [=](long first, long count) {
    for (long c = 0; c < channels; c += LANES) {
      const Vector scale = load(own.scale + c), gain = projected.scale ? load(projected.scale + c) : Vector{} + 1;
      const Vector offset = load(own.offset + c) + (projected.scale ? load(projected.offset + c) : Vector{});
      for (long at = first * channels + c; at < (first + count) * channels; at += channels)
        store(y + at, relu(load(z + at) * scale + (load(shortcut + at) * gain + offset)));
    }
  });
}

// Of equal maxima, the first wins.
template <class Number>
void max_pool(const Block<Number>& block) {
  const Window window = block.pooling();
  const long channels = window.channels;
  in_pieces(window.pixels(), 4 * window.out_width, [&](long first, long count) {
    const Span seen = window.reach(first, count);
    Number* staged = scratch<Number>(ROWS, seen.count() * channels);
    block.last().activated().read(seen.begin, seen.count(), staged, channels);
    const Number* images = staged - seen.begin * channels;
    window.for_each_place(first, count, [&](long i, Window::Place place) {
      const Span rows{std::max(0L, -place.top), std::min(3L, window.height - place.top)};
      const Span columns{std::max(0L, -place.left), std::min(3L, window.width - place.left)};
      const Number* corner = images + window.pixel_at(place) * channels;
      for (long c = 0; c < channels; c += LANES) {
        Vector best = Vector{} - 1, winner{};
        for (long row = rows.begin; row < rows.end; ++row)
          for (long column = columns.begin; column < columns.end; ++column) {
            const Vector value = load(corner + (row * window.width + column) * channels + c);
            winner = value > best ? Vector{} + float(3 * row + column) : winner;
            best = value > best ? value : best;
            best = value != value ? value : best;
          }
        store(block.y + (first + i) * channels + c, best);
        store(block.winners + (first + i) * channels + c, winner);
      }
    });
  });
}

template <class Number>
void run_block(const Block<Number>& block, const Parameters& all, bool batch_statistics) {
  if (block.projection) run_unit(*block.projection, block.input(), all, batch_statistics);
  run_unit(block.branch[0], block.input(), all, batch_statistics);
  for (size_t i = 1; i < block.branch.size(); ++i)
    run_unit(block.branch[i], block.branch[i - 1].activated(), all, batch_statistics);
  if (block.end == SHORTCUT_END) return add_shortcut(block);
  if (block.end == POOLED_END) return max_pool(block);
  const Unit<Number>& last = block.last();
  in_pieces(last.window.pixels(), 1024, [&](long first, long count) {
    last.activated().read(first, count, block.y + first * last.filters, last.filters);
  });
}

template <class Number>
void forward(const int32_t* table, long units, const int64_t* shape, const float* x, const Parameters& all, float* y,
             void* memory) {
  const Network<Number> network(table, units, shape, memory);
  convert_tensor(x, elements(shape, 4), network.blocks[0].x);
  for (const Block<Number>& block : network.blocks) run_block(block, all, network.options.batch_statistics);
  const Block<Number>& last = network.blocks.back();
  convert_tensor(last.y, last.pooling().pixels() * last.last().filters, y);
}

template <class Number>
void find_sizes(const int32_t* table, long units, int64_t* sizes) {
  const Network<Number> network(table, units, sizes, nullptr);
  const Window out = network.blocks.back().pooling();
  sizes[1] = out.out_height;
  sizes[2] = out.out_width;
  sizes[3] = out.channels;
  sizes[4] = network.bytes / 4;
}

}  // namespace

// (table, epsilon, every running mean, every running variance, x, every weight, every gamma, every beta,
// any probes) → (y, activations, and with batch statistics every new mean and every new variance)
KERNEL(Residual) {
  const long units = shapes[0][0] - 1, x = 2 + 2 * units, y = count - 2 - (INTS(0)[1] ? 2 * units : 0);
  float** all = reinterpret_cast<float**>(tensors);
  const Parameters parameters{all + 2,     all + 2 + units,     all + x + 1, all + x + 1 + units, all + x + 1 + 2 * units,
                              all + y + 2, all + y + 2 + units, *FLOATS(1)};
  IN_PRECISION(INTS(0)[0], forward)(INTS(0), units, shapes[x], FLOATS(x), parameters, FLOATS(y), tensors[y + 1]);
  return 0;
}

// `sizes` has the shape of x. It gets that of y, and then the length of `activations`.
EXPORTED void ResidualSizes(const int32_t* table, int units, int64_t* sizes) {
  IN_PRECISION(table[0], find_sizes)(table, units, sizes);
}
