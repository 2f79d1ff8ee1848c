#include "residual.h"

namespace {

// Where THOR's factors of a unit go, and from how many patches A is taken. 0 is all of them.
struct Probe {
  float *a = nullptr, *g, *counts;
  const int64_t *a_shape, *g_shape;
  long patches;
};

// Each holds a tensor for every unit.
struct Parameters {
  float **weights, **dweights, **dgammas, **dbetas;
  std::vector<Probe> probes;
};

template <class Number>
void take_factors(const Unit<Number>& unit, const Source& x, const Source& dz, const Probe& probe) {
  const Window& window = unit.window;
  const long images = probe.patches ? std::min(window.images, ceil_div(probe.patches, window.positions())) : window.images;
  patch_moments<Number>(window, x, images, probe.a_shape, probe.a);
  if (elements(probe.g_shape, 3) == 1)  // G is not wanted
    probe.g[0] = 1;
  else
    patch_moments<Number>(unit.output(1, 1), dz, window.images, probe.g_shape, probe.g);
  probe.counts[0] = 1;
  probe.counts[1] = window.pixels();
}

template <class Number>
struct Backward {
  const Network<Number>& network;
  const Parameters& all;

  // Where the gradient of a block's output goes. Past max pooling, ReLU is still to come.
  static Receiving<Number> end_of(const Block<Number>& block, Number* g, bool adds) {
    const Unit<Number>& last = block.last();
    if (block.end == POOLED_END) return {g, last.filters, adds};
    return {g, last.filters, adds, last.z, block.y, last.affine};
  }

  static Receiving<Number> after(const Unit<Number>& unit, Number* g) {
    return {g, unit.filters, false, unit.z, nullptr, unit.affine};
  }

  void run_unit(const Unit<Number>& unit, const Source& x, const Number* g, const ChannelSums& sums, Sink* dx) const {
    const int u = unit.index;
    const Affine affine = unit.affine;
    std::vector<float> slopes(unit.filters), levels(unit.filters);
    for (long c = 0; c < unit.filters; ++c) {
      const float dbeta = all.dbetas[u][c] = sums.total(0, c);
      const float dgamma = all.dgammas[u][c] = sums.total(1, c) * affine.inverse_deviation[c];
      if (!network.options.batch_statistics) continue;
      const float share = affine.scale[c] / unit.window.pixels();
      slopes[c] = -share * dgamma * affine.inverse_deviation[c];
      levels[c] = -share * dbeta - slopes[c] * affine.mean[c];
    }
    const NormGradient<Number> dz(g, unit.z, unit.filters, affine.scale, slopes.data(), levels.data());
    if (all.probes[u].a) take_factors(unit, x, dz, all.probes[u]);
    convolve_backward<Number>({unit.window, unit.filters, all.weights[u]}, x, dz, dx, all.dweights[u]);
  }

  // A projection has the g of its block's last unit, but a z of its own.
  static ChannelSums sums_of_projection(const Unit<Number>& unit, const Number* g) {
    const long channels = unit.filters;
    ChannelSums sums(channels);
    in_pieces(unit.window.pixels(), 256, [&](long first, long count) {
      float* rows = sums.rows_for(count);
      const Number *own_g = g + first * channels, *own_z = unit.z + first * channels;
      for_each_group(count, channels, [&](Span pixels, long channel) {
        const Vector mean = load(unit.affine.mean + channel);
        Vector sum{}, products{};
        for (long at = pixels.begin * channels + channel; at < pixels.end * channels; at += channels) {
          sum += load(own_g + at);
          products += load(own_g + at) * (load(own_z + at) - mean);
        }
        store(rows + channel, load(rows + channel) + sum);
        store(rows + channels + channel, load(rows + channels + channel) + products);
      });
    });
    return sums;
  }

  // An input row at a time, from the one or two output rows that see it.
  static void unpool(const Block<Number>& block, const Number* g, Sink& sink) {
    const Window window = block.pooling();
    const long channels = window.channels, width = window.width;
    const Number* winners = block.winners;
    in_pieces(window.images * window.height, 1, [&](long input_row, long) {
      const long image = input_row / window.height, row = input_row % window.height;
      float* sums = scratch(ROWS, (width + 2) * channels);  // from column −1
      std::fill_n(sums, (width + 2) * channels, 0.f);
      for (long out_row = row / 2; out_row <= std::min((row + 1) / 2, window.out_height - 1); ++out_row) {
        const float first_tap = 3 * (row - window.top(out_row));
        for (long column = 0; column < window.out_width; ++column) {
          const long at = ((image * window.out_height + out_row) * window.out_width + column) * channels;
          for (long c = 0; c < channels; c += LANES) {
            const Vector gradient = load(g + at + c), tap = load(winners + at + c) - first_tap;
            UNROLL for (int j = 0; j < 3; ++j) {
              float* to = sums + (2 * column + j) * channels + c;
              store(to, load(to) + (tap == float(j) ? gradient : Vector{}));
            }
          }
        }
      }
      sink.write(input_row * width, width, sums + channels, channels);
    });
  }

  // Three buffers serve all gradients, which keeps them in the cache. The first is the shortcut's.
  void run(const float* dy, float* dx) const {
    const long size = round_up(network.largest, 64);
    Number* shortcut = scratch<Number>(ACTIVATIONS, 3 * size);
    Number *spare = shortcut + size, *other = spare + size;
    const auto& blocks = network.blocks;
    Receiving<Number> arrived = end_of(blocks.back(), shortcut, false);
    in_pieces(blocks.back().pooling().pixels(), 256, [&](long first, long count) {
      arrived.write(first, count, dy + first * arrived.channels, arrived.channels);
    });
    for (long b = blocks.size() - 1; b >= 0; --b) {
      const Block<Number>& block = blocks[b];
      const long channels = block.input().channels;
      const bool wants_dx = b || network.options.wants_dx;
      if (block.end == POOLED_END) {
        arrived = after(block.last(), spare);
        unpool(block, shortcut, arrived);
        std::swap(shortcut, spare);
      }
      // Now `shortcut` holds the last unit's g. An identity leaves it there for the block's input.
      if (block.projection) {
        Stored<Number> projected(spare, channels);
        run_unit(*block.projection, block.input(), shortcut, sums_of_projection(*block.projection, shortcut),
                 wants_dx ? &projected : nullptr);
      }
      if (block.projection || block.end != SHORTCUT_END) std::swap(shortcut, spare);
      for (long i = block.branch.size() - 1; i > 0; --i) {
        Receiving<Number> next = after(block.branch[i - 1], arrived.g == other ? spare : other);
        run_unit(block.branch[i], block.branch[i - 1].activated(), arrived.g, arrived.sums, &next);
        arrived = std::move(next);
      }
      const bool adds = block.end == SHORTCUT_END;
      Receiving<Number> next = b ? end_of(blocks[b - 1], shortcut, adds) : Receiving<Number>(shortcut, channels, adds);
      run_unit(block.branch[0], block.input(), arrived.g, arrived.sums, wants_dx ? &next : nullptr);
      arrived = std::move(next);
    }
    const Window& input = blocks[0].branch[0].window;
    if (network.options.wants_dx) convert_tensor(shortcut, input.input_pixels() * input.channels, dx);
  }
};

template <class Number>
void backward(const int32_t* table, long units, const int64_t* shape, void* memory, const Parameters& all,
              const float* dy, float* dx) {
  const Network<Number> network(table, units, shape, memory);
  Backward<Number>{network, all}.run(dy, dx);
}

}  // namespace

// (table, patches, activations, dy, x, every weight, every gamma, every beta, probes) → the gradients
// from x on. `patches` has an entry for each unit, which is −1 unless it has the three probes.
// Without `wants_dx`, that output is left as it is.
KERNEL(ResidualGradient) {
  const long units = shapes[0][0] - 1, x = 4, dx = x + (count - x) / 2;
  float** all = reinterpret_cast<float**>(tensors);
  Parameters parameters{all + x + 1, all + dx + 1, all + dx + 1 + units, all + dx + 1 + 2 * units, std::vector<Probe>(units)};
  for (long unit = 0, at = dx + 1 + 3 * units; unit < units; ++unit) {
    if (INTS(1)[unit] < 0) continue;
    parameters.probes[unit] = {all[at], all[at + 1], all[at + 2], shapes[at], shapes[at + 1], INTS(1)[unit]};
    at += 3;
  }
  IN_PRECISION(INTS(0)[0], backward)(INTS(0), units, shapes[x], tensors[2], parameters, FLOATS(3), FLOATS(dx));
  return 0;
}
