// The passes that fit voxels to photos: per-pixel sums that losses are made of, and their gradients.
#pragma once

// With w a voxel's blending weight, the planes are the sums of w times each of these, and the distortion.
enum Plane { kRed, kGreen, kBlue, kColorSquared, kDistance, kOpacity, kDistortion, kPlanes };

// Maps all distances into 0..2, so that far things weigh as their parallax does.
OV_FN Real contracted(Real t) { return choose(t < 1.0f, t, 2.0f - 1.0f / greater(t, splat(1.0f))); }

struct Sample {
  float rgb[3], squared;
  Real middle, width;  // contracted

  OV_MEMBER Sample(const Voxels& voxels, const Hit& hit) {
    voxel_color(voxels, hit.voxel, hit.centre, rgb);
    squared = rgb[0] * rgb[0] + rgb[1] * rgb[1] + rgb[2] * rgb[2];
    const Real entry = contracted(hit.segment.entry);
    width = contracted(hit.segment.entry + hit.segment.length) - entry;
    middle = entry + 0.5f * width;
  }
};

OV_FN long long plane_size(const Viewpoint& camera) { return (long long)camera.width * camera.height; }

struct ShadeSink {
  const ShadeJob& job;
  Real sums[kPlanes];

  OV_MEMBER explicit ShadeSink(const ShadeJob& job) : job(job), sums() {}

  OV_MEMBER void blend(const Hit& hit) {
    const Sample sample(job.voxels, hit);
    const Real w = hit.weight;
    const Real from_earlier = sample.middle * sums[kOpacity] - sums[kDistance];
    sums[kDistortion] = sums[kDistortion] + w * (2.0f * from_earlier + w * sample.width * (1.0f / 3));
    OV_UNROLL for (int c = 0; c < 3; ++c) sums[c] = sums[c] + w * sample.rgb[c];
    sums[kColorSquared] = sums[kColorSquared] + w * sample.squared;
    sums[kDistance] = sums[kDistance] + w * sample.middle;
    sums[kOpacity] = sums[kOpacity] + w;
    if (job.peaks) atomic_max(job.peaks + hit.voxel, (unsigned long long)(max_of(w) * job.fixed_point_one));
  }
};

OV_FN void shade_packet(const ShadeJob& job, int left, int top) {
  const Packet packet = make_packet(job.camera, left, top);
  ShadeSink sink(job);
  trace(job.voxels, job.camera, packet, packet.on_image, sink);
  for (int i = 0; i < kLanes; ++i) {
    const long long pixel = pixel_of(job.camera, packet, i);
    if (pixel < 0) continue;
    OV_UNROLL for (int p = 0; p < kPlanes; ++p)
      job.planes[p * plane_size(job.camera) + pixel] = lane(sink.sums[p], i);
  }
}

// Walks front to back like every other pass. What lies behind a voxel is the pixel's total less what
// has been passed, so no list of hits is kept.
struct GradientSink {
  const GradientJob& job;
  Real upstream[kPlanes];
  Real opacity_balance, distance_balance;  // the sums before the next voxel, less those from it on
  Real behind;                             // the sum of w * dloss/dw from the next voxel on

  OV_MEMBER GradientSink(const GradientJob& job, const Packet& packet) : job(job), upstream() {
    Real totals[kPlanes] = {};
    for (int i = 0; i < kLanes; ++i) {
      const long long pixel = pixel_of(job.camera, packet, i);
      if (pixel < 0) continue;
      OV_UNROLL for (int p = 0; p < kPlanes; ++p) {
        set_lane(totals[p], i, job.planes[p * plane_size(job.camera) + pixel]);
        set_lane(upstream[p], i, job.upstream[p * plane_size(job.camera) + pixel]);
      }
    }
    opacity_balance = 0.0f - totals[kOpacity], distance_balance = 0.0f - totals[kDistance];
    behind = upstream[kDistortion] * totals[kDistortion];  // quadratic in w, so it counts twice
    OV_UNROLL for (int p = 0; p < kPlanes; ++p) behind = behind + upstream[p] * totals[p];
  }

  OV_MEMBER void add(unsigned long long* sum, float x) const {
    atomic_add(sum, (unsigned long long)(long long)(x * job.fixed_point_one));
  }

  OV_MEMBER void blend(const Hit& hit) {
    const Sample sample(job.voxels, hit);
    const Real w = hit.weight;
    unsigned long long* of_voxel = job.by_voxel + 4LL * hit.voxel;
    prefetch(of_voxel);
    OV_UNROLL for (int n = 0; n < 8; n += 2) prefetch(job.by_density + job.voxels.corner_rows[8LL * hit.voxel + n]);
    const Real spread =
        2.0f * (sample.middle * opacity_balance - distance_balance) + w * sample.width * (2.0f / 3);
    opacity_balance = opacity_balance + 2.0f * w;
    distance_balance = distance_balance + 2.0f * w * sample.middle;
    Real by_weight = upstream[kOpacity] + upstream[kDistance] * sample.middle +
                     upstream[kColorSquared] * sample.squared + upstream[kDistortion] * spread;
    OV_UNROLL for (int c = 0; c < 3; ++c) {
      by_weight = by_weight + upstream[c] * sample.rgb[c];
      if (sample.rgb[c] > 0)
        add(of_voxel + c, sum_of(w * (upstream[c] + upstream[kColorSquared] * (2 * sample.rgb[c]))));
    }
    behind = behind - w * by_weight;

    const Mask free = hit.blended & (hit.alpha < kMaxAlpha);
    const Real by_optical = choose(free, (hit.light - w) * by_weight - behind, splat(0.0f));
    const Real by_log_alpha = by_optical * hit.alpha / (1.0f - hit.alpha);
    add(of_voxel + 3, sum_of(greater(by_log_alpha, 0.0f - by_log_alpha)));
    add_to_corners(hit, by_optical);
  }

  OV_MEMBER void add_to_corners(const Hit& hit, Real by_optical) const {
    const Segment& s = hit.segment;
    const float step = 1.0f / job.voxels.samples;
    const Real by_density = by_optical * s.length * (job.voxels.density_scale * step);
    Real corners[8] = {};
    for (int k = 0; k < job.voxels.samples; ++k) {
      const float fraction = (k + 0.5f) * step;
      Real shares[8];
      shares[0] = by_density * activation_slope(density_at(hit.corners, s, fraction));
      OV_UNROLL for (int a = 2; a >= 0; --a) {
        const int bit = 4 >> a;
        OV_UNROLL for (int n = 0; n < bit; ++n) {
          shares[n + bit] = shares[n] * (s.start[a] + s.span[a] * fraction);
          shares[n] = shares[n] - shares[n + bit];
        }
      }
      OV_UNROLL for (int n = 0; n < 8; ++n) corners[n] = corners[n] + shares[n];
    }
    const int* rows = job.voxels.corner_rows + 8LL * hit.voxel;
    OV_UNROLL for (int n = 0; n < 8; ++n) add(job.by_density + rows[n ^ hit.octant], sum_of(corners[n]));
  }
};

OV_FN void gradient_packet(const GradientJob& job, int left, int top) {
  const Packet packet = make_packet(job.camera, left, top);
  GradientSink sink(job, packet);
  trace(job.voxels, job.camera, packet, packet.on_image, sink);
}
