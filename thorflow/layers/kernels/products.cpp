#include "products.h"

namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int TILE_ROWS = 8;  // 32 vector registers
#else
constexpr int TILE_ROWS = 6;
#endif
constexpr long BLOCK_WORDS = 4608 / PANEL;  // a panel this deep fills about half of a 32 KB cache

template <int From, size_t... Lane>
INLINE Vector interleave(Vector a, Vector b, std::index_sequence<Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, From + Lane / 2 + Lane % 2 * LANES...);
#else
  return __builtin_shuffle(a, b, VectorBits{From + Lane / 2 + Lane % 2 * LANES...});
#endif
}

// Each round interleaves the first half of the rows with the second.
INLINE void transpose(Vector (&rows)[LANES]) {
  UNROLL for (int round = 1; round < LANES; round *= 2) {
    Vector next[LANES];
    UNROLL for (int i = 0; i < LANES / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + LANES / 2], std::make_index_sequence<LANES>());
      next[2 * i + 1] = interleave<LANES / 2>(rows[i], rows[i + LANES / 2], std::make_index_sequence<LANES>());
    }
    UNROLL for (int i = 0; i < LANES; ++i) rows[i] = next[i];
  }
}

// Sums of `Height` rows by `Vectors` vectors, held in registers. With a constant stride, as a
// transposed operand has, one register addresses all its rows.
template <class Number, int Height, int Vectors, bool Transposed>
INLINE void multiply_tile(const float* left, long left_stride, const float* right, long depth, float* out,
                          long out_stride, bool add, Ahead& ahead) {
  Vector sums[Height][Vectors] = {};
  const char* wanted = ahead.take(depth);
  const long line = wanted ? 64 : 0;
  if (!wanted) wanted = reinterpret_cast<const char*>(right);
  if (add) {
    UNROLL for (int i = 0; i < Height; ++i) {
      UNROLL for (int j = 0; j < Vectors; ++j) __builtin_prefetch(out + i * out_stride + j * LANES);
    }
  }
  const float* const end = right + depth * PANEL;
  do {
    __builtin_prefetch(wanted, 0, 2);
    Vector row[Vectors];
    UNROLL for (int j = 0; j < Vectors; ++j) row[j] = load(right + j * LANES);
    UNROLL for (int i = 0; i < Height; ++i) {
      UNROLL for (int j = 0; j < Vectors; ++j)
        sums[i][j] = multiply_add<Number>(sums[i][j], left + i * (Transposed ? 1 : left_stride), row[j]);
    }
    wanted += line;
    left += Transposed ? PANEL : 1;
  } while ((right += PANEL) != end);
  if (add) {
    UNROLL for (int i = 0; i < Height; ++i) {
      UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j] += load(out + i * out_stride + j * LANES);
    }
  }
  UNROLL for (int i = 0; i < Height; ++i, out += out_stride) {
    UNROLL for (int j = 0; j < Vectors; ++j) store(out + j * LANES, sums[i][j]);
  }
}

template <class Number, int Vectors, bool Transposed, int Height = TILE_ROWS>
__attribute__((noinline)) void multiply_panel(const float* left, long left_stride, long rows, const float* right,
                                              long depth, float* out, long out_stride, bool add, Ahead& ahead) {
  for (; rows >= Height; rows -= Height, left += Height * left_stride, out += Height * out_stride)
    multiply_tile<Number, Height, Vectors, Transposed>(left, left_stride, right, depth, out, out_stride, add, ahead);
  if constexpr (Height > 1)
    if (rows)
      multiply_panel<Number, Vectors, Transposed, (Height > 4 ? 4 : 1)>(left, left_stride, rows, right, depth, out,
                                                                        out_stride, add, ahead);
}

template <class Number, bool Transposed>
INLINE auto panel_for(long columns) {
  return columns > LANES ? multiply_panel<Number, 2, Transposed> : multiply_panel<Number, 1, Transposed>;
}

}  // namespace

template <class Number>
Panels Products<Number>::pack(const Number* rows, long stride, long count, long columns, float* memory) {
  static constexpr Number ZEROS[LANES] = {};
  const long depth = words<Number>(count), whole = count / PER_WORD<Number>;
  const Panels panels{memory, depth};
  constexpr long RUN = 8;  // few rows at a time, so that the processor sees them as streams
  for (long start = 0; start < whole; start += RUN)
    for (long column = 0; column < columns; column += LANES) {
      const Number* even = rows + start * PER_WORD<Number> * stride + column;
      float* to = panels.at(start, column);
      for (long left = std::min(RUN, whole - start); left; --left, even += PER_WORD<Number> * stride, to += PANEL)
        store(to, load_words(even, even + stride));
    }
  if (whole < depth)
    for (long column = 0; column < columns; column += LANES)
      store(panels.at(whole, column), load_words(rows + (count - 1) * stride + column, ZEROS));
  return panels;
}

template <class Number>
void Products<Number>::pack_transposed(const Number* rows, long stride, Panels panels, long first) {
  const Rows from = Rows::of(rows, stride);
  float* to = panels.at(0, first);
  long word = 0;
  for (; word + LANES <= panels.words; word += LANES, to += LANES * PANEL) {
    Vector square[LANES];
    UNROLL for (int i = 0; i < LANES; ++i) square[i] = load(from.data + i * from.stride + word);
    transpose(square);
    UNROLL for (int i = 0; i < LANES; ++i) store(to + i * PANEL, square[i]);
  }
  for (; word < panels.words; ++word, to += PANEL) {
    UNROLL for (long lane = 0; lane < LANES; ++lane) std::memcpy(to + lane, from.data + lane * from.stride + word, 4);
  }
}

template <class Number>
void Products<Number>::multiply(Rows left, long rows, Panels right, long columns, Result out, Ahead& ahead) {
  const long step = right.words <= BLOCK_WORDS ? right.words : ceil_div(right.words, ceil_div(right.words, BLOCK_WORDS));
  for (long column = 0; column < columns; column += PANEL)
    for (long word = 0; word < right.words; word += step)
      panel_for<Number, false>(columns - column)(left.data + word, left.stride, rows, right.at(word, column),
                                                 std::min(step, right.words - word), out.data + column, out.stride,
                                                 out.add || word, ahead);
}

template <class Number>
void Products<Number>::multiply_transposed(Panels left, long rows, Panels right, long columns, Result out,
                                           Ahead& ahead) {
  for (long row = 0; row < rows; row += PANEL) {
    const long last = left.data == right.data ? std::min(columns, row + PANEL) : columns;
    for (long column = 0; column < last; column += PANEL)
      panel_for<Number, true>(columns - column)(left.at(0, row), 1, std::min(PANEL, rows - row), right.at(0, column),
                                                right.words, out.data + row * out.stride + column, out.stride,
                                                out.add, ahead);
  }
}

template struct Products<float>;
template struct Products<Bfloat16>;
