// softmax(Q·Kᵀ/√d)·V for each head, whose width d is a multiple of 16. A token's last axis holds
// its query, key and value. Scores exist for a few queries at a time, and the gradient makes them anew.
#include "activations.h"
#include "products.h"

namespace {

constexpr long QUERIES = 96;

// One thread's memory, and the head that it works on.
template <class Number>
struct Head {
  using Product = Products<Number>;
  const long tokens, channels, width, padded, wide, narrow;
  const float scale;
  Number *queries, *keys, *values, *gradients, *weights;
  float *scores, *dscores;
  Panels keys_across, values_across;
  float* panels;
  Ahead nothing;

  Head(long tokens, long channels, long heads)
      : tokens(tokens), channels(channels), width(channels / heads), padded(round_up(tokens, 32)),
        wide(row_stride<float>(padded)), narrow(row_stride<Number>(padded)), scale(1 / std::sqrt(float(width))) {
    const long matrix = padded * width, panel = Panels::size(padded, width), block = QUERIES * wide;
    queries = scratch<Number>(INPUT, 4 * matrix);
    std::fill_n(queries, 4 * matrix, Number{});
    keys = queries + matrix, values = keys + matrix, gradients = values + matrix;
    weights = scratch<Number>(ROWS, QUERIES * narrow);
    scores = scratch(OUTPUT, 2 * block), dscores = scores + block;
    panels = scratch(WEIGHTS, 3 * panel);
    keys_across = {panels + panel, words<Number>(width)};
    values_across = {panels + 2 * panel, words<Number>(width)};
  }

  void read(const float* qkv) {
    for (long part = 0; part < 3; ++part)
      convert_rows(qkv + part * channels, 3 * channels, tokens, width, queries + part * padded * width, width);
    transpose(keys, keys_across);
  }

  void transpose(const Number* rows, Panels to) const {
    for (long first = 0; first < padded; first += LANES) Product::pack_transposed(rows + first * width, width, to, first);
  }

  // Leaves the probabilities in `scores` and in `weights`.
  void attend(long first, long count) {
    const long used = round_up(tokens, LANES);
    Product::multiply(Rows::of(queries + first * width, width), count, keys_across, tokens, {scores, wide}, nothing);
    for (long i = 0; i < count; ++i) {
      float* row = scores + i * wide;
      std::fill(row + tokens, row + used, -INFINITY);
      Vector peaks = load(row), sums{};
      for (long j = LANES; j < used; j += LANES) peaks = load(row + j) > peaks ? load(row + j) : peaks;
      float peak = peaks[0];
      UNROLL for (int lane = 1; lane < LANES; ++lane) peak = std::max(peak, peaks[lane]);
      for (long j = 0; j < used; j += LANES) {
        const Vector value = exp((load(row + j) - peak) * scale);
        store(row + j, value);
        sums += value;
      }
      const float share = 1 / sum_of_lanes(sums);
      for (long j = 0; j < used; j += LANES) {
        const Vector probability = load(row + j) * share;
        store(row + j, probability);
        store(weights + i * narrow + j, probability);
      }
    }
  }

  void forward(const float* qkv, float* y) {
    read(qkv);
    const Panels by_token = Product::pack(values, width, tokens, width, panels);
    for (long first = 0; first < tokens; first += QUERIES) {
      const long count = std::min(QUERIES, tokens - first);
      attend(first, count);
      Product::multiply(Rows::of(weights, narrow), count, by_token, width, {y + first * channels, channels}, nothing);
    }
  }

  // Adds weightsᵀ · rows to a matrix with a row for each token.
  void spread(const Number* rows, long first, long count, float* to) {
    Product::multiply_transposed(Product::pack(weights, narrow, count, tokens, LEFT), tokens,
                                 Product::pack(rows + first * width, width, count, width, RIGHT), width,
                                 {to, width, first > 0}, nothing);
  }

  void backward(const float* qkv, const float* dy, float* dqkv) {
    read(qkv);
    convert_rows(dy, channels, tokens, width, gradients, width);
    transpose(values, values_across);
    const Panels by_token = Product::pack(keys, width, tokens, width, panels);
    float *dkeys = scratch(SUMS, 2 * padded * width), *dvalues = dkeys + padded * width;
    for (long first = 0; first < tokens; first += QUERIES) {
      const long count = std::min(QUERIES, tokens - first);
      attend(first, count);
      spread(gradients, first, count, dvalues);
      Product::multiply(Rows::of(gradients + first * width, width), count, values_across, tokens, {dscores, wide}, nothing);
      for (long i = 0; i < count; ++i) {
        const float *row = scores + i * wide, *drow = dscores + i * wide;
        Vector sums{};
        for (long j = 0; j < tokens; j += LANES) sums += load(row + j) * load(drow + j);
        const float mean = sum_of_lanes(sums);
        for (long j = 0; j < tokens; j += LANES) store(weights + i * narrow + j, load(row + j) * (load(drow + j) - mean) * scale);
      }
      spread(queries, first, count, dkeys);
      Product::multiply(Rows::of(weights, narrow), count, by_token, width, {dqkv + first * 3 * channels, 3 * channels}, nothing);
    }
    convert_rows(dkeys, width, tokens, width, dqkv + channels, 3 * channels);
    convert_rows(dvalues, width, tokens, width, dqkv + 2 * channels, 3 * channels);
  }
};

// Without `dy` it is the forward pass.
template <class Number>
void run(const int64_t* shape, long heads, const float* qkv, const float* dy, float* out) {
  const long tokens = shape[1] * shape[2], channels = shape[3] / 3;
#pragma omp parallel
  {
    Head<Number> head(tokens, channels, heads);
    const Share share(shape[0] * heads);
    for (long item = share.begin; item < share.end; ++item) {
      const long image = item / heads * tokens * channels, column = item % heads * head.width;
      if (dy)
        head.backward(qkv + 3 * image + column, dy + image + column, out + 3 * image + column);
      else
        head.forward(qkv + 3 * image + column, out + image + column);
    }
  }
}

}  // namespace

// (qkv, the number of heads and whether to multiply in bfloat16) → y
KERNEL(Attend) {
  IN_PRECISION(INTS(1)[1], run)(shapes[0], INTS(1)[0], FLOATS(0), nullptr, FLOATS(2));
  return 0;
}

// (qkv, settings, dy) → dqkv
KERNEL(AttendGradient) {
  IN_PRECISION(INTS(1)[1], run)(shapes[0], INTS(1)[0], FLOATS(0), FLOATS(2), FLOATS(3));
  return 0;
}
