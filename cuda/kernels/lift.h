// The lifting pass: pixels to voxels, with the blending weights of the rendering pass.
#pragma once

constexpr int kMaxProbes = 256;

// The table row of a key, claimed if new; -1 when the table is too full.
OV_FN long long claim_slot(const LiftJob& job, int voxel, int label) {
  const unsigned long long key = ((unsigned long long)voxel << 32 | (unsigned)label) + 1;
  // Runs of eight voxels are neighbours in space; keeping them together saves cache misses.
  const unsigned long long run = (unsigned long long)label << 32 | (unsigned)(voxel >> 3);
  unsigned slot = (unsigned)(run * 0x9e3779b97f4a7c15ULL >> 34) * 8 + (voxel & 7);
  for (int probe = 0; probe < kMaxProbes; ++probe, slot += 9) {
    slot &= job.slots - 1;
    const unsigned long long found = claim_if_zero(job.keys + slot, key);
    if (found == 0 || found == key) return slot;
  }
  return -1;
}

struct LiftSink {
  const LiftJob& job;
  Int labels;
  Real values[kMaxChannels];

  OV_MEMBER LiftSink(const LiftJob& job, const Packet& packet)
      : job(job), labels(splat_int(-1)), values() {
    for (int i = 0; i < kLanes; ++i) {
      const long long pixel = pixel_of(job.camera, packet, i);
      if (pixel < 0) continue;
      set_lane(labels, i, job.labels[pixel]);
      OV_UNROLL for (int c = 0; c < kMaxChannels; ++c)
        if (c < job.channels) set_lane(values[c], i, job.values[pixel * job.channels + c]);
    }
    OV_UNROLL for (int c = 0; c < kMaxChannels; ++c) values[c] = values[c] * job.value_scale;
  }

  OV_MEMBER void add(unsigned long long* sum, Real x) const {
    atomic_add(sum, (unsigned long long)(long long)(sum_of(x) * job.fixed_point_one));
  }

  OV_MEMBER void blend(const Hit& hit) const {
    Mask waiting = hit.blended;
    do {
      const int label = first_of(labels, waiting);
      const Mask together = waiting & (labels == label);
      waiting = waiting & !together;
      const long long slot = claim_slot(job, hit.voxel, label);
      if (slot < 0) return atomic_add(job.overflow, 1);
      unsigned long long* sums = job.sums + slot * (1 + job.channels);
      const Real weight = choose(together, hit.weight, splat(0.0f));
      add(sums, weight);
      OV_UNROLL for (int c = 0; c < kMaxChannels; ++c)
        if (c < job.channels) add(sums + 1 + c, weight * values[c]);
    } while (any_lane(waiting));
  }
};

OV_FN void lift_packet(const LiftJob& job, int left, int top) {
  if (read_shared(job.overflow)) return;  // the caller starts again with a larger table
  const Packet packet = make_packet(job.camera, left, top);
  LiftSink sink(job, packet);
  trace(job.voxels, job.camera, packet, packet.on_image & (sink.labels >= 0), sink);
}
