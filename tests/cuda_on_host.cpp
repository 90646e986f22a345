// Runs the CUDA entry points, with their own indexing, one thread after another on the host.
#include <math.h>
#include <string.h>

#include <initializer_list>

#define __device__
#define __global__
#define __forceinline__ inline
#define __ffs __builtin_ffs

static struct { int x, y; } blockIdx, blockDim, threadIdx;

// In a launch, each thread is alone in its warp. `add_as_one_warp` runs 32 twice: first to record what each
// gives to the warp's functions, and then to answer them from that record.
#define __CUDA_ARCH__ 800
static enum { kAlone, kRecording, kReplaying } warp_mode;
static unsigned long long given[4][32];
static int calls, writes;

static int __float_as_int(float x) {
  int bits;
  return memcpy(&bits, &x, sizeof(bits)), bits;
}

static int own_lane() { return (threadIdx.y * blockDim.x + threadIdx.x) % 32; }
static unsigned __activemask() { return warp_mode == kAlone ? 1u << own_lane() : ~0u; }
static unsigned __match_any_sync(unsigned lanes, unsigned long long x) {
  given[calls = 0][own_lane()] = x;
  if (warp_mode == kReplaying)
    for (int i = 0; i < 32; ++i) lanes &= ~((unsigned)(given[0][i] != x) << i);
  return lanes;
}
static unsigned __reduce_add_sync(unsigned lanes, unsigned x) {
  given[++calls][own_lane()] = x;
  unsigned total = 0;
  for (int i = 0; i < 32; ++i) total += lanes >> i & 1 ? given[calls][i] : 0;
  return total;
}

static void atomicAdd(unsigned long long* at, unsigned long long x) {
  if (warp_mode != kRecording) *at += x, ++writes;
}
static void atomicMax(unsigned long long* at, unsigned long long x) { *at = x > *at ? x : *at; }
static unsigned long long atomicCAS(unsigned long long* at, unsigned long long expected, unsigned long long x) {
  const unsigned long long found = *at;
  if (found == expected) *at = x;
  return found;
}

#include "device.cu"

extern "C" int add_as_one_warp(unsigned long long* sums, const long long* rows, const unsigned long long* x) {
  blockDim = {8, 16}, writes = 0;
  for (auto mode : {kRecording, kReplaying})
    for (int i = 0; i < 32; ++i) warp_mode = mode, threadIdx = {i % 8, 4 + i / 8}, atomic_add(sums + rows[i], x[i]);
  warp_mode = kAlone;
  return writes;
}

#define LAUNCHER(kernel, Job)                                                                   \
  extern "C" void launch_##kernel(const Job* job, int columns, int rows, int width, int height) { \
    blockDim = {width, height};                                                                 \
    for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y)                                       \
      for (blockIdx.x = 0; blockIdx.x < columns; ++blockIdx.x)                                  \
        for (threadIdx.y = 0; threadIdx.y < height; ++threadIdx.y)                              \
          for (threadIdx.x = 0; threadIdx.x < width; ++threadIdx.x) kernel(*job);               \
  }

LAUNCHER(render, RenderJob)
LAUNCHER(render_surface, RenderJob)
LAUNCHER(lift, LiftJob)
LAUNCHER(shade, ShadeJob)
LAUNCHER(gradient, GradientJob)
LAUNCHER(descend, DescentJob)
LAUNCHER(project_gaussians, ProjectJob)
LAUNCHER(pair_gaussians, PairJob)
LAUNCHER(render_gaussians, BlendJob)
LAUNCHER(lift_gaussians, BlendJob)
LAUNCHER(integrate, IntegrateJob)
