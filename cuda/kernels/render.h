// The rendering pass: voxels to pixels.
#pragma once

struct ImageSink {
  const RenderJob& job;
  Real color[3], depth, top_weight;
  Int top_voxel;

  OV_MEMBER explicit ImageSink(const RenderJob& job) : job(job) {
    color[0] = color[1] = color[2] = depth = top_weight = splat(0.0f);
    top_voxel = splat_int(-1);
  }

  OV_MEMBER void blend(const Hit& hit) {
    depth = depth + hit.depth;
    top_voxel = choose(hit.weight > top_weight, splat_int(hit.voxel), top_voxel);
    top_weight = greater(hit.weight, top_weight);
    if (!job.color) return;
    float rgb[3];
    voxel_color(job.voxels, hit.voxel, hit.centre, rgb);
    OV_UNROLL for (int c = 0; c < 3; ++c) color[c] = color[c] + hit.weight * rgb[c];
  }

  OV_MEMBER void store(const Packet& packet, Real light) const {
    const Real z = depth * packet.z_per_distance;
    for (int i = 0; i < kLanes; ++i) {
      const long long pixel = pixel_of(job.camera, packet, i);
      if (pixel < 0) continue;
      job.transmittance[pixel] = lane(light, i);
      job.mean_depth[pixel] = lane(z, i);
      job.voxel[pixel] = lane(top_voxel, i);
      if (job.color) OV_UNROLL for (int c = 0; c < 3; ++c) job.color[3 * pixel + c] = lane(color[c], i);
    }
  }
};

// Adds normals and the median depth, whose state would slow every other render down.
struct SurfaceSink : ImageSink {
  Real normal[3];
  Segment last_segment;  // of the last voxel entered with more than half of the light
  Real last_corners[8], last_light;

  OV_MEMBER explicit SurfaceSink(const RenderJob& job)
      : ImageSink(job), normal(), last_segment(), last_corners(), last_light() {}

  OV_MEMBER void blend(const Hit& hit) {
    ImageSink::blend(hit);
    float unit[3];
    voxel_normal(job.voxels, hit.voxel, unit);
    const Mask keep = hit.blended & (hit.light > 0.5f);
    OV_UNROLL for (int a = 0; a < 3; ++a) {
      normal[a] = normal[a] + hit.weight * unit[a];
      last_segment.start[a] = choose(keep, hit.segment.start[a], last_segment.start[a]);
      last_segment.span[a] = choose(keep, hit.segment.span[a], last_segment.span[a]);
    }
    last_segment.entry = choose(keep, hit.segment.entry, last_segment.entry);
    last_segment.length = choose(keep, hit.segment.length, last_segment.length);
    last_light = choose(keep, hit.light, last_light);
    OV_UNROLL for (int n = 0; n < 8; ++n)
      last_corners[n] = choose(keep, splat(hit.corners[n]), last_corners[n]);
  }

  OV_MEMBER void store(const Packet& packet, Real light) const {
    ImageSink::store(packet, light);
    const Real z =
        median_distance(job.voxels, last_corners, last_segment, last_light) * packet.z_per_distance;
    for (int i = 0; i < kLanes; ++i) {
      const long long pixel = pixel_of(job.camera, packet, i);
      if (pixel < 0) continue;
      job.median_depth[pixel] = lane(z, i);
      OV_UNROLL for (int a = 0; a < 3; ++a) job.normal[3 * pixel + a] = lane(normal[a], i);
    }
  }
};

template <class Sink>
OV_FN void render_packet(const RenderJob& job, int left, int top) {
  const Packet packet = make_packet(job.camera, left, top);
  Sink sink(job);
  const Real light = trace(job.voxels, job.camera, packet, packet.on_image, sink);
  sink.store(packet, light);
}
