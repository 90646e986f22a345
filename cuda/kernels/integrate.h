// Depth fusion: one depth map into the running means of a truncated signed distance field.
// openvoxel/raster/integration.py defines the same in plain torch.
#pragma once

constexpr int kBlock = 4;
constexpr int kBlockPoints = kBlock * kBlock * kBlock;
constexpr int kLatticeBits = kMaxLevel + 1;

// The lanes take the lattice points from `first` on, counted through the blocks of `job.rows`.
OV_FN void integrate_packet(const IntegrateJob& job, int first) {
  const int row = job.rows[first / kBlockPoints], within = first % kBlockPoints;
  Real y = splat(0.0f), z = splat(0.0f);
  OV_UNROLL for (int i = 0; i < kLanes; ++i)
    set_lane(y, i, (float)(i / kBlock)), set_lane(z, i, (float)(i % kBlock));
  float start[3];  // relative to the camera. Whole steps are subtracted first, which is exact
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    const int origin = (int)(job.keys[row] >> (2 - a) * kLatticeBits) & ((1 << kLatticeBits) - 1);
    start[a] = ((float)(origin + (within >> 2 * (2 - a) & 3)) - job.eye[0][a]) - job.eye[1][a];
  }
  Real seen[3];
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    const float* m = job.pixel_from_lattice + 3 * a;
    seen[a] = (m[0] * start[0] + m[1] * start[1] + m[2] * start[2]) + y * m[1] + z * m[2];
  }
  const Real per_depth = 1.0f / seen[2], u = seen[0] * per_depth, v = seen[1] * per_depth;
  const Mask inside =
      (seen[2] > 1.0f) & (u >= 0.0f) & (u < (float)job.width) & (v >= 0.0f) & (v < (float)job.height);
  if (!any_lane(inside)) return;

  const Real zero = splat(0.0f);
  const Real measured =
      gather(job.depth, whole(choose(inside, v, zero)) * job.width + whole(choose(inside, u, zero)));
  const Real truncation = greater(measured * job.truncation, splat(job.min_truncation));
  const Real distance = lesser(measured - seen[2], truncation);
  const Mask counts = inside & (measured > 0.0f) & (distance + truncation > 0.0f);
  if (!any_lane(counts)) return;

  const float trust = job.time < job.since[row] ? job.trust * job.outdated_weight : job.trust;
  const Real share = choose(distance < truncation, splat(trust), splat(trust * job.free_space_weight));
  const Real weight = share * per_depth * per_depth;
  const long long at = (long long)row * kBlockPoints + within;
  store(job.sums + at, load(job.sums + at) + choose(counts, weight * distance, zero));
  store(job.weights + at, load(job.weights + at) + choose(counts, weight, zero));
}
