// CPU scheduling: threads take tiles, vector lanes take pixels.
#pragma once

#include <math.h>
#include <string.h>

#include <algorithm>
#include <atomic>

#include "threads.h"

#if defined(__GNUC__)
#define OV_MEMBER inline __attribute__((always_inline))
#define OV_UNROLL _Pragma("GCC unroll 16")
#else
#include <intrin.h>
#define OV_MEMBER __forceinline
#define OV_UNROLL
#endif
#define OV_FN static OV_MEMBER

namespace {

OV_FN int lowest_bit(unsigned bits) {
#if defined(__GNUC__)
  return __builtin_ctz(bits);
#else
  unsigned long index;
  _BitScanForward(&index, bits);
  return index;
#endif
}

OV_FN int bits_of(float x) {
  int bits;
  memcpy(&bits, &x, sizeof(bits));
  return bits;
}

OV_FN void prefetch([[maybe_unused]] const void* at) {
#if defined(__GNUC__)
  __builtin_prefetch(at);
#endif
}

OV_FN std::atomic<unsigned long long>& shared(unsigned long long* at) {
  static_assert(sizeof(std::atomic<unsigned long long>) == sizeof(*at));
  return *reinterpret_cast<std::atomic<unsigned long long>*>(at);
}
OV_FN void atomic_add(unsigned long long* at, unsigned long long x) {
  shared(at).fetch_add(x, std::memory_order_relaxed);
}
OV_FN unsigned long long read_shared(unsigned long long* at) {
  return shared(at).load(std::memory_order_relaxed);
}
OV_FN void atomic_max(unsigned long long* at, unsigned long long x) {
  unsigned long long found = read_shared(at);
  while (found < x && !shared(at).compare_exchange_weak(found, x, std::memory_order_relaxed)) {}
}
OV_FN unsigned long long claim_if_zero(unsigned long long* at, unsigned long long x) {
  unsigned long long found = read_shared(at);
  if (!found) shared(at).compare_exchange_strong(found, x, std::memory_order_relaxed);
  return found;
}

#if defined(__GNUC__)
#include "vector_lanes.h"
#else
#include "one_lane.h"
#endif

#include "jobs.h"
#include "voxel_maths.h"
#include "traversal.h"
#include "render.h"
#include "lift.h"
#include "gradient.h"
#include "descent.h"
#include "gaussians.h"
#include "integrate.h"

constexpr int kTile = 32;
constexpr int kRun = 4096;  // Gaussians or lattice points that a thread takes at a time

template <class Job, void (*kernel)(const Job&, int, int)>
void run_tile(const Job& job, int left, int top) {
  const int right = std::min(left + kTile, job.camera.width);
  const int bottom = std::min(top + kTile, job.camera.height);
  for (int v = top; v < bottom; v += kPacketHeight)
    for (int u = left; u < right; u += kPacketWidth) kernel(job, u, v);
}

template <class Job, void (*kernel)(const Job&, int, int)>
void launch(const Job& job, int threads) {
  const int rows = (job.camera.height + kTile - 1) / kTile;
  const int tiles = rows * ((job.camera.width + kTile - 1) / kTile);
  std::atomic<int> next{0};
  // Down the columns, so that two threads seldom write to one cache line.
  auto work = [&] {
    for (int tile; (tile = next++) < tiles;)
      run_tile<Job, kernel>(job, tile / rows * kTile, tile % rows * kTile);
  };
  on_threads(std::min(threads, tiles), work);
}

// The kernel takes `step` items at a time.
template <class Job, void (*kernel)(const Job&, int), int step = 1>
void launch_each(const Job& job, int threads) {
  const int runs = (job.count + kRun - 1) / kRun;
  std::atomic<int> next{0};
  auto work = [&] {
    for (int run; (run = next++) < runs;)
      for (int i = run * kRun, end = std::min(i + kRun, job.count); i < end; i += step) kernel(job, i);
  };
  on_threads(std::clamp(runs, 1, threads), work);
}

}  // namespace
