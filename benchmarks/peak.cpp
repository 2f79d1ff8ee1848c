// The most that the cores can multiply: independent sums that never leave their registers.
#include <chrono>

#include "../thorflow/layers/kernels/numbers.h"

template <class Number>
double flops() {
  constexpr long SUMS = 12, TURNS = 10'000'000;
  const auto began = std::chrono::steady_clock::now();
  double operations = 0;
#pragma omp parallel reduction(+ : operations)
  {
    Vector sums[SUMS] = {}, right = {};
    float left = 0;
    asm volatile("" : "+m"(sums), "+m"(left), "+m"(right));
    for (long turn = 0; turn < TURNS; ++turn) {
      UNROLL for (int i = 0; i < SUMS; ++i) sums[i] = multiply_add<Number>(sums[i], &left, right);
    }
    asm volatile("" : "+m"(sums));
    operations += 2.0 * SUMS * TURNS * LANES * PER_WORD<Number>;
  }
  return operations / std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

EXPORTED double PeakFlops(int half) { return IN_PRECISION(half, flops)(); }
