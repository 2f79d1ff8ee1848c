// THOR's products. A factor is (blocks, width, width), and its last block is padded with zeros.
#include "products.h"

using Floats = Products<float>;

static void precondition(const float* gradient, long rows, long columns, const float* a_inverse, long width,
                         const float* g_inverse, long height, float scale, long column, float* out) {
  const long across = std::min(width, columns - column), stride = row_stride<float>(across);
  const float* block = a_inverse + column * width;
  long block_stride = width;
  if (width % LANES) {  // Packing reads whole vectors.
    float* padded = scratch(ROWS, across * stride);
    convert_rows(block, width, across, across, padded, stride);
    block = padded, block_stride = stride;
  }
  const Panels right = Floats::pack(block, block_stride, across, across, RIGHT);
  float *part = scratch(INPUT, height * stride), *product = scratch(OUTPUT, height * stride);
  Ahead nothing;
  for (long row = 0; row < rows; row += height) {
    const long down = std::min(height, rows - row), corner = row * columns + column;
    convert_rows(gradient + corner, columns, down, across, part, stride);
    Floats::multiply({part, stride}, down, right, across, {product, stride}, nothing);
    Floats::multiply({g_inverse + row * height, height}, down, Floats::pack(product, stride, down, across, LEFT), across,
                     {part, stride}, nothing);
    for (long i = 0; i < down; ++i) {
#pragma omp simd
      for (long j = 0; j < across; ++j) out[corner + i * columns + j] = scale * part[i * stride + j];
    }
  }
}

// (scales, every gradient, every A⁻¹, every G⁻¹) → every scale · G⁻¹ · gradient · A⁻¹
KERNEL(Precondition) {
  const int layers = (count - 1) / 4;
#pragma omp parallel
  for (int layer = 0; layer < layers; ++layer) {
    const int gradient = 1 + layer, a = gradient + layers, g = a + layers;
    const long rows = shapes[gradient][0], columns = ELEMENTS(gradient) / rows, width = shapes[a][1];
#pragma omp for schedule(dynamic) nowait
    for (long column = 0; column < columns; column += width)
      precondition(FLOATS(gradient), rows, columns, FLOATS(a), width, FLOATS(g), shapes[g][1], FLOATS(0)[layer],
                   column, FLOATS(g + layers));
  }
  return 0;
}
