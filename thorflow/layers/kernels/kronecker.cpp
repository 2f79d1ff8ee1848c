// THOR's products. A factor is (blocks, width, width), and its last block is padded with zeros.
#include "patches.h"

// (x, size, stride and the number of images to use) → the diagonal blocks of the mean of
// patch · patchᵀ, with a patch ordered as the weights are: (channel, row, column).
KERNEL(PatchMoments) {
  const Window window(shapes[0], INTS(1));
  const long width = shapes[2][1], depth = window.depth(), rows = INTS(1)[2] * window.positions();
  const float* sums = sum_over_threads(ELEMENTS(2), [&](float* own) {
    const Share share(rows);
    for (long first = share.begin; first < share.end; first += BLOCK_DEPTH) {
      const long count = std::min(BLOCK_DEPTH, share.end - first);
      Matrix patches = window.patches(FLOATS(0), first, count);
      if (window.size > 1) {
        float* reordered = scratch(OUTPUT, count * depth);
        for (long i = 0; i < count; ++i)
          transpose(patches.data + i * depth, window.taps(), window.channels, reordered + i * depth);
        patches.data = reordered;
      }
      for (long start = 0; start < depth; start += width) {
        const long used = std::min(width, depth - start);
        const Matrix block = patches.from(0, start);
        const Panels right = pack<false>(block, count, used, scratch(RIGHT, packed_size<false>(count, used)));
        for (long row = 0; row < used; row += BLOCK_ROWS) {  // as far as the diagonal
          const long last = std::min(used, row + BLOCK_ROWS);
          multiply(last - row, last, count, block.transposed().from(row, 0), right, own + (start + row) * width,
                   width, true);
        }
      }
    }
  });
  float* means = FLOATS(2);
#pragma omp parallel for schedule(static)
  for (long row = 0; row < shapes[2][0] * width; ++row) {
    const long i = row % width, corner = (row - i) * width;
    for (long j = 0; j < width; ++j)
      means[row * width + j] = sums[corner + std::max(i, j) * width + std::min(i, j)] / rows;
  }
  return 0;
}

static void precondition(const float* gradient, long rows, long columns, const float* a_inverse, long width,
                         const float* g_inverse, long height, float scale, long column, float* out) {
  const long across = std::min(width, columns - column), stride = ceil_div(across, LANES) * LANES;
  const Panels right = pack<false>({a_inverse + column * width, width, 1}, across, across,
                                   scratch(RIGHT, packed_size<false>(across, across)));
  float* half = scratch(OUTPUT, height * stride);
  for (long row = 0; row < rows; row += height) {
    const long down = std::min(height, rows - row), corner = row * columns + column;
    multiply(down, stride, across, {gradient + corner, columns, 1}, right, half, stride, false);
    for (long i = 0; i < down * stride; ++i) half[i] *= scale;
    multiply(down, across, down, {g_inverse + row * height, height, 1},
             pack<false>({half, stride, 1}, down, across, scratch(INPUT, packed_size<false>(down, across))),
             out + corner, columns, false);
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
