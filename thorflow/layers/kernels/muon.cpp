// Muon's step, as optim/orthogonal.py defines it.
#include "products.h"

namespace {

using Floats = Products<float>;

struct Settings {
  float run, unscale, length, momentum, rows, iterations, linear, cubic, quintic, least_row;
};

// Rows of whole vectors, in scratch memory.
struct Matrix {
  float* data;
  long rows, columns, stride;

  Matrix(float* data, long rows, long columns)
      : data(data), rows(rows), columns(columns), stride(row_stride<float>(columns)) {}
  Matrix(Use use, long rows, long columns) : Matrix(scratch(use, rows * row_stride<float>(columns)), rows, columns) {}
  float& at(long row, long column) const { return data[row * stride + column]; }
  Panels packed() const { return Floats::pack(data, stride, rows, columns, RIGHT); }
  Matrix some_rows(long first, long count) const { return {data + first * stride, count, columns}; }
};

// `out` may be `right`.
void multiply(Rows left, long rows, Matrix right, Matrix out) {
  Ahead nothing;
  Floats::multiply(left, rows, right.packed(), right.columns, {out.data, out.stride}, nothing);
}

void multiply(Matrix left, Matrix right, Matrix out) { multiply({left.data, left.stride}, left.rows, right, out); }

void transpose(Matrix from, Matrix to) {
  for (long first = 0; first < from.rows; first += 16)
    for (long column = 0; column < from.columns; ++column)
      for (long row = first; row < std::min(from.rows, first + 16); ++row) to.at(column, row) = from.at(row, column);
}

float squares(const float* values, long count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (long i = 0; i < count; ++i) sum += values[i] * values[i];
  return sum;
}

// About gram^(-1/2), for a `gram` of trace 1. It is overwritten.
Matrix inverse_root(Matrix gram, const Settings& settings) {
  const long size = gram.rows;
  const Matrix all(IMAGE, 3 * size, size);
  const Matrix root = all.some_rows(0, size), factor = all.some_rows(size, size), half = all.some_rows(2 * size, size);
  for (int iteration = 0; iteration < settings.iterations; ++iteration) {
    multiply(gram, gram, factor);
    for (long at = 0; at < size * gram.stride; at += LANES)
      store(factor.data + at, settings.cubic * load(gram.data + at) + settings.quintic * load(factor.data + at));
    for (long i = 0; i < size; ++i) factor.at(i, i) += settings.linear;
    if (iteration)
      multiply(factor, root, root);
    else
      convert(factor.data, size * factor.stride, root.data);
    if (iteration + 1 == settings.iterations) break;
    multiply(factor, gram, half);
    multiply(half, factor, gram);
  }
  return root;
}

struct Slab {
  float *weight, *velocity;
  const float *gradient, *a_inverse;
  long rows, columns, width;
  float rate_factor;

  void descend(const Settings& settings) const {
    const Matrix pushed(INPUT, rows, columns), whitened(GRADIENT, columns, rows), gram(ROWS, rows, rows);
    const float unscale = settings.unscale, momentum = settings.momentum;
    for (long row = 0; row < rows; ++row) {
      float *own = velocity + row * columns, *to = &pushed.at(row, 0);
      const float* from = gradient + row * columns;
#pragma omp simd
      for (long j = 0; j < columns; ++j) {
        own[j] = momentum * own[j] + unscale * from[j];
        to[j] = unscale * from[j] + momentum * own[j];
      }
    }
    // Transposed, so that A⁻¹ is the operand that needs no packing.
    transpose(pushed, whitened);
    for (long start = 0; a_inverse && start < columns; start += width) {
      const Matrix part = whitened.some_rows(start, std::min(width, columns - start));
      multiply({a_inverse + start * width, width}, part.rows, part, part);
    }
    multiply(pushed, whitened, gram);
    float trace = 0;
    for (long i = 0; i < rows; ++i) trace += gram.at(i, i);
    if (!(trace > 1e-30f && std::isfinite(trace))) return;
    for (long at = 0; at < rows * gram.stride; at += LANES) store(gram.data + at, load(gram.data + at) / trace);
    transpose(whitened, pushed);
    multiply(inverse_root(gram, settings), pushed, pushed);
    step_along(pushed, settings);
  }

  void step_along(Matrix direction, const Settings& settings) const {
    float has = 0;
    for (long row = 0; row < rows; ++row) has += squares(&direction.at(row, 0), columns);
    if (!(has > 0 && std::isfinite(has))) return;
    const float before = std::sqrt(squares(weight, rows * columns)), least = settings.least_row * std::sqrt(float(rows));
    const float step = settings.length * rate_factor * std::max(before, least) / std::sqrt(has);
    for (long row = 0; row < rows; ++row) {
      float* own = weight + row * columns;
      const float* along = &direction.at(row, 0);
#pragma omp simd
      for (long j = 0; j < columns; ++j) own[j] -= step * along[j];
    }
    if (before < least) return;
    const float back = before / std::max(std::sqrt(squares(weight, rows * columns)), 1e-30f);
#pragma omp simd
    for (long i = 0; i < rows * columns; ++i) weight[i] *= back;
  }
};

}  // namespace

// (settings, rate factors, every weight, every velocity, every gradient, every A⁻¹ or none) → whether it
// ran. Weights and velocities change in place.
KERNEL(OrthogonalDescend) {
  const Settings settings = *static_cast<const Settings*>(tensors[0]);
  *FLOATS(count - 1) = settings.run;
  if (!settings.run) return 0;
  const long layers = ELEMENTS(1), most = settings.rows;
  const bool whitens = count > 3 + 3 * layers;
  std::vector<Slab> slabs;
  for (long layer = 0; layer < layers; ++layer) {
    const long weight = 2 + layer, a = weight + 3 * layers, rows = shapes[weight][0], columns = ELEMENTS(weight) / rows;
    for (long row = 0; row < rows; row += most)
      slabs.push_back({FLOATS(weight) + row * columns, FLOATS(weight + layers) + row * columns,
                       FLOATS(weight + 2 * layers) + row * columns, whitens ? FLOATS(a) : nullptr,
                       std::min(most, rows - row), columns, whitens ? shapes[a][1] : 0, FLOATS(1)[layer]});
  }
  // The largest first, so that the threads end together.
  std::sort(slabs.begin(), slabs.end(), [](auto& a, auto& b) { return a.rows * a.columns > b.rows * b.columns; });
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < slabs.size(); ++i) slabs[i].descend(settings);
  return 0;
}
