// Vectors, threads and scratch memory. The compiler maps the vector type to AVX-512, AVX2 or NEON.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(LANES * 4), aligned(4)));
typedef uint32_t VectorBits __attribute__((vector_size(LANES * 4), aligned(4)));

INLINE Vector load(const float* from) { return *reinterpret_cast<const Vector*>(from); }
INLINE void store(float* to, Vector value) { *reinterpret_cast<Vector*>(to) = value; }
INLINE long ceil_div(long a, long b) { return (a + b - 1) / b; }
INLINE long round_up(long a, long b) { return ceil_div(a, b) * b; }
INLINE float sum_of_lanes(Vector x) {
  UNROLL for (int half = LANES / 2; half; half /= 2) {
    UNROLL for (int i = 0; i < half; ++i) x[i] += x[i + half];
  }
  return x[0];
}
INLINE Vector relu(Vector x) { return x < 0 ? Vector{} : x; }  // a NaN must get through

// The calling thread's part of `count` items. A fixed split keeps sums bit-for-bit repeatable.
struct Share {
  long begin, end;
  explicit Share(long count)
      : begin(count * omp_get_thread_num() / omp_get_num_threads()),
        end(count * (omp_get_thread_num() + 1) / omp_get_num_threads()) {}
};

// Calls `visit(first, count)` for pieces of so many items, on all threads.
template <class Visit>
void in_pieces(long count, long piece, Visit visit) {
#pragma omp parallel
  {
    const Share share(count);
    for (long first = share.begin; first < share.end; first += piece) visit(first, std::min(piece, share.end - first));
  }
}

// One buffer for each use and thread. It only grows, so later steps allocate nothing.
enum Use { LEFT, RIGHT, ROWS, INPUT, GRADIENT, OUTPUT, IMAGE, WEIGHTS, SUMS, ACTIVATIONS, USES };

__attribute__((noinline)) inline char* scratch_bytes(Use use, size_t bytes) {
  static thread_local std::vector<char> buffers[USES];
  if (buffers[use].size() < bytes) {
    try {
      buffers[use] = std::vector<char>(bytes);
    } catch (const std::bad_alloc&) {
      // No exception can leave a parallel region, and threads that terminate at once give no cause.
      std::fprintf(stderr, "A kernel is out of memory for a buffer of %zu bytes.\n", bytes);
      std::_Exit(EXIT_FAILURE);
    }
  }
  return buffers[use].data();
}

// It starts a cache line, and a vector may be read or written past its end.
template <class Number = float>
Number* scratch(Use use, long count) {
  constexpr long LINE = 64;
  char* start = scratch_bytes(use, count * sizeof(Number) + 3 * LINE);
  return reinterpret_cast<Number*>(start + -reinterpret_cast<uintptr_t>(start) % LINE);
}

// Runs `accumulate(sums)` on every thread, from zeros, and adds the results in thread order.
template <class Accumulate>
float* sum_over_threads(long count, Accumulate accumulate) {
  const long stride = ceil_div(count, 16) * 16;
  float* sums = scratch(SUMS, stride * omp_get_max_threads());
#pragma omp parallel
  {
    float* own = sums + stride * omp_get_thread_num();
    std::fill_n(own, count, 0.f);
    accumulate(own);
#pragma omp barrier
    Share share(count);
    for (int thread = 1; thread < omp_get_num_threads(); ++thread)
      for (long i = share.begin; i < share.end; ++i) sums[i] += sums[stride * thread + i];
  }
  return sums;
}

// The signature by which MindSpore calls a kernel: inputs first, then outputs.
#define EXPORTED extern "C" __attribute__((visibility("default")))
#define KERNEL(name) \
  EXPORTED int name(int count, void** tensors, int* dimensions, int64_t** shapes, const char**, void*, void*)
#define FLOATS(index) static_cast<float*>(tensors[index])
#define INTS(index) static_cast<const int32_t*>(tensors[index])
#define ELEMENTS(index) elements(shapes[index], dimensions[index])

inline long elements(const int64_t* shape, int dimensions) {
  long product = 1;
  for (int i = 0; i < dimensions; ++i) product *= shape[i];
  return product;
}
