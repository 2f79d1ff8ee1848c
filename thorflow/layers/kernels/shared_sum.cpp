// All-reduce for the ranks of one machine, through memory that they all map.
#include <pthread.h>

#include <cstring>

#include "simd.h"

namespace {

constexpr long CHUNK = 1 << 19;  // floats that a rank sends at a time, so that they stay in the cache
constexpr long HEADER = 4096;    // bytes, for the barrier

// After the header comes a chunk for each rank, and one for their sum.
pthread_barrier_t* barrier;
float* chunks;
int rank, ranks;

// Calls `copy(tensor, place in it, place in the chunk, length)` for each part of [first, end) of all the tensors in a row.
template <class Copy>
void each_part(int tensors, int* dimensions, int64_t** shapes, long first, long end, Copy copy) {
  long start = 0;
  for (int tensor = 0; tensor < tensors; start += ELEMENTS(tensor), ++tensor) {
    const long from = std::max(first, start), to = std::min(end, start + ELEMENTS(tensor));
    if (from < to) copy(tensor, from - start, from - first, to - from);
  }
}

}  // namespace

EXPORTED long SharedBytes(int all_ranks) { return HEADER + (all_ranks + 1) * CHUNK * sizeof(float); }

// Rank 0 must have returned from this before any rank sums. Returns an errno.
EXPORTED int JoinShared(char* memory, int own_rank, int all_ranks) {
  barrier = reinterpret_cast<pthread_barrier_t*>(memory);
  chunks = reinterpret_cast<float*>(memory + HEADER);
  rank = own_rank;
  ranks = all_ranks;
  if (rank) return 0;
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  return pthread_barrier_init(barrier, &attributes, ranks);
}

// (every tensor) → every tensor's sum over the ranks. Each rank adds up one stripe, in rank order.
KERNEL(SharedSum) {
  const int inputs = count / 2;
  long total = 0;
  for (int tensor = 0; tensor < inputs; ++tensor) total += ELEMENTS(tensor);
  float *own = chunks + rank * CHUNK, *sum = chunks + ranks * CHUNK;
  for (long first = 0; first < total; first += CHUNK) {
    const long length = std::min(CHUNK, total - first);
    each_part(inputs, dimensions, shapes, first, first + length, [&](int tensor, long at, long place, long size) {
      std::memcpy(own + place, FLOATS(tensor) + at, size * sizeof(float));
    });
    pthread_barrier_wait(barrier);
    const long begin = length * rank / ranks, end = length * (rank + 1) / ranks;
    std::copy(chunks + begin, chunks + end, sum + begin);
    for (int other = 1; other < ranks; ++other) {
#pragma omp simd
      for (long i = begin; i < end; ++i) sum[i] += chunks[other * CHUNK + i];
    }
    pthread_barrier_wait(barrier);
    each_part(inputs, dimensions, shapes, first, first + length, [&](int tensor, long at, long place, long size) {
      std::memcpy(FLOATS(inputs + tensor) + at, sum + place, size * sizeof(float));
    });
  }
  return 0;
}
