// CUDA scheduling: one thread a pixel, a Gaussian or a lattice point.
// Compiled at first use by NVRTC, so it includes no system header.

#define OV_FN __device__ __forceinline__
#define OV_MEMBER OV_FN
#define OV_UNROLL _Pragma("unroll")

OV_FN int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }

OV_FN int bits_of(float x) { return __float_as_int(x); }

OV_FN void prefetch(const void*) {}  // other warps fill the wait

// A warp's rays mostly meet the same few voxels, so those with one address add up first and write once.
OV_FN void atomic_add(unsigned long long* at, unsigned long long x) {
#if __CUDA_ARCH__ >= 800 && !defined(OV_PLAIN_ATOMICS)
  const unsigned peers = __match_any_sync(__activemask(), (unsigned long long)at);
  if (peers & (peers - 1)) {
    // The reduction is 32-bit. 32 pieces of 22 bits cannot overflow it.
    unsigned long long total = 0;
    OV_UNROLL for (int shift = 0; shift < 64; shift += 22)
      total += (unsigned long long)__reduce_add_sync(peers, (unsigned)(x >> shift) & 0x3fffffu) << shift;
    if (lowest_bit(peers) != (int)((threadIdx.y * blockDim.x + threadIdx.x) & 31)) return;
    x = total;
  }
#endif
  atomicAdd(at, x);
}

OV_FN void atomic_max(unsigned long long* at, unsigned long long x) { atomicMax(at, x); }
OV_FN unsigned long long read_shared(unsigned long long* at) {
  return *(volatile unsigned long long*)at;
}
OV_FN unsigned long long claim_if_zero(unsigned long long* at, unsigned long long x) {
  const unsigned long long found = read_shared(at);
  return found ? found : atomicCAS(at, 0ULL, x);
}

#include "one_lane.h"

#include "jobs.h"
#include "voxel_maths.h"
#include "traversal.h"
#include "render.h"
#include "lift.h"
#include "gradient.h"
#include "descent.h"
#include "gaussians.h"
#include "integrate.h"

OV_FN int thread_column() { return blockIdx.x * blockDim.x + threadIdx.x; }
OV_FN int thread_row() { return blockIdx.y * blockDim.y + threadIdx.y; }
OV_FN int thread_number() { return (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }

extern "C" __global__ void render(const RenderJob job) {
  render_packet<ImageSink>(job, thread_column(), thread_row());
}

extern "C" __global__ void render_surface(const RenderJob job) {
  render_packet<SurfaceSink>(job, thread_column(), thread_row());
}

extern "C" __global__ void lift(const LiftJob job) { lift_packet(job, thread_column(), thread_row()); }

extern "C" __global__ void shade(const ShadeJob job) { shade_packet(job, thread_column(), thread_row()); }

extern "C" __global__ void gradient(const GradientJob job) {
  gradient_packet(job, thread_column(), thread_row());
}

extern "C" __global__ void descend(const DescentJob job) {
  if (thread_number() < job.count) descend_row(job, thread_number());
}

extern "C" __global__ void project_gaussians(const ProjectJob job) {
  if (thread_number() < job.count) project_gaussian(job, thread_number());
}

extern "C" __global__ void pair_gaussians(const PairJob job) {
  if (thread_number() < job.count) pair_gaussian(job, thread_number());
}

extern "C" __global__ void render_gaussians(const BlendJob job) {
  render_gaussian_packet(job, thread_column(), thread_row());
}

extern "C" __global__ void lift_gaussians(const BlendJob job) {
  lift_gaussian_packet(job, thread_column(), thread_row());
}

extern "C" __global__ void integrate(const IntegrateJob job) {
  if (thread_number() < job.count) integrate_packet(job, thread_number());
}
