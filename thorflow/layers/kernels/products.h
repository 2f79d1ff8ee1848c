// Single-threaded matrix products. Operands are words, and results fill whole vectors.
#pragma once

#include "numbers.h"

constexpr long PANEL = 2 * LANES;

// Memory that the next piece of work needs. It is fetched while products keep the processor busy.
class Ahead {
 public:
  template <class Number>
  void add(const Number* start, long count) {
    if (start && count > 0 && used < MOST) stretches[used++] = {(const char*)start, (const char*)(start + count)};
  }
  void clear() { used = current = 0; }

  // The first of so many cache lines, or null if nothing is left.
  INLINE const char* take(long lines) {
    if (current == used) return nullptr;
    const char* first = stretches[current].next;
    if ((stretches[current].next += 64 * lines) >= stretches[current].end) ++current;
    return first;
  }

 private:
  static constexpr int MOST = 8;
  struct {
    const char *next, *end;
  } stretches[MOST];
  int used = 0, current = 0;
};

// A left-hand operand, with its stride in words.
struct Rows {
  const float* data;
  long stride;

  template <class Number>
  static Rows of(const Number* data, long stride) {
    return {reinterpret_cast<const float*>(data), stride / PER_WORD<Number>};
  }
};

// An operand as panels of `PANEL` columns, each with a row for every word of the inner dimension.
struct Panels {
  float* data;
  long words;

  static long size(long words, long columns) { return words * round_up(columns, PANEL); }
  float* at(long word, long column) const { return data + (column / PANEL * words + word) * PANEL + column % PANEL; }
};

struct Result {
  float* data;
  long stride;
  bool add = false;
};

template <class Number>
struct Products {
  // From `count` rows, along which the product sums. It reads whole vectors.
  static Panels pack(const Number* rows, long stride, long count, long columns, float* memory);
  static Panels pack(const Number* rows, long stride, long count, long columns, Use use) {
    return pack(rows, stride, count, columns, scratch(use, Panels::size(words<Number>(count), columns)));
  }

  // Makes a vector's worth of rows into the columns from `first`.
  static void pack_transposed(const Number* rows, long stride, Panels panels, long first);

  // left · right
  static void multiply(Rows left, long rows, Panels right, long columns, Result out, Ahead& ahead);

  // leftᵀ · right. If they are the same, only the panels as far as the diagonal.
  static void multiply_transposed(Panels left, long rows, Panels right, long columns, Result out, Ahead& ahead);
};

extern template struct Products<float>;
extern template struct Products<Bfloat16>;
