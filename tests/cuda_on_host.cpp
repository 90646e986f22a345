// Runs the CUDA entry points, with their own indexing, one thread after another on the host.
#include <math.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __ffs __builtin_ffs

static struct { int x, y; } blockIdx, blockDim, threadIdx;

static void atomicAdd(unsigned long long* at, unsigned long long x) { *at += x; }
static void atomicMax(unsigned long long* at, unsigned long long x) { *at = x > *at ? x : *at; }
static unsigned long long atomicCAS(unsigned long long* at, unsigned long long expected, unsigned long long x) {
  const unsigned long long found = *at;
  if (found == expected) *at = x;
  return found;
}

#include "device.cu"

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
