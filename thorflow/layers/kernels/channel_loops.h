// Loops of all threads over rows whose channels are a multiple of 16.
#pragma once

#include "simd.h"

// Sums two terms over the rows, for each channel. Short runs are summed first, which limits rounding.
template <class Terms>
const float* sum_by_channel(long rows, long channels, Terms terms) {
  constexpr long RUN = 64;
  return sum_over_threads(2 * channels, [=](float* sums) {
    const Share share(rows);
    float* memory = scratch(LEFT, 2 * channels);
    Vector* of_run = reinterpret_cast<Vector*>(memory);
    const long vectors = channels / LANES;
    for (long first = share.begin; first < share.end; first += RUN) {
      std::fill_n(memory, 2 * channels, 0.f);
      for (long row = first; row < std::min(share.end, first + RUN); ++row)
        for (long i = 0; i < vectors; ++i) terms(row * channels + i * LANES, i * LANES, of_run[i], of_run[vectors + i]);
      for (long i = 0; i < 2 * vectors; ++i) store(sums + i * LANES, load(sums + i * LANES) + of_run[i]);
    }
  });
}

template <class Visit>
void for_each_vector(long rows, long channels, Visit visit) {
#pragma omp parallel firstprivate(visit)
  {
    const Share share(rows);
    for (long row = share.begin; row < share.end; ++row)
      for (long channel = 0; channel < channels; channel += LANES) visit(row * channels + channel, channel);
  }
}
