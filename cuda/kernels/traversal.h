// Walks a packet of rays through the octree, front to back, and hands each blended voxel to a sink.
//
// Rays whose directions have the same signs (one "octant") meet a node's children in the same order:
// ascending child number XOR octant. The walk mirrors space so that all directions are positive.
#pragma once

constexpr int kLanes = kPacketWidth * kPacketHeight;
constexpr int kHalfLattice = 1 << (kMaxLevel - 1);

struct Packet {
  int left, top;
  Real u, v;
  Real direction[3];  // unit length
  Real z_per_distance;
  Mask on_image;
};

// The pixel of a lane, or -1 where the packet hangs over the image's edge.
OV_FN long long pixel_of(const Viewpoint& camera, const Packet& packet, int i) {
  const int u = packet.left + i % kPacketWidth, v = packet.top + i / kPacketWidth;
  return u < camera.width && v < camera.height ? (long long)v * camera.width + u : -1;
}

OV_FN Packet make_packet(const Viewpoint& camera, int left, int top) {
  Packet packet;
  packet.left = left, packet.top = top;
  Real du = splat(0.0f), dv = splat(0.0f);
  OV_UNROLL for (int i = 0; i < kLanes; ++i) {
    set_lane(du, i, (float)(i % kPacketWidth));
    set_lane(dv, i, (float)(i / kPacketWidth));
  }
  packet.u = du + (float)left, packet.v = dv + (float)top;
  packet.on_image = (packet.u < (float)camera.width) & (packet.v < (float)camera.height);
  Real x = (packet.u + (0.5f - camera.cx)) / camera.fx;
  Real y = (packet.v + (0.5f - camera.cy)) / camera.fy;
  Real z = splat(1.0f);
  if (camera.rays) {
    for (int i = 0; i < kLanes; ++i) {
      const long long pixel = pixel_of(camera, packet, i);
      if (pixel < 0) continue;
      const float* ray = camera.rays + 3 * pixel;
      set_lane(x, i, ray[0]), set_lane(y, i, ray[1]), set_lane(z, i, ray[2]);
    }
    const Mask has_ray = x * x + y * y + z * z > 0.0f;
    x = choose(has_ray, x, splat(0.0f)), y = choose(has_ray, y, splat(0.0f));
    z = choose(has_ray, z, splat(1.0f));
    packet.on_image = packet.on_image & has_ray;
  }
  packet.z_per_distance = 1.0f / root_of(x * x + y * y + z * z);
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    const float* row = camera.rotation + 3 * a;
    packet.direction[a] = (x * row[0] + y * row[1] + z * row[2]) * packet.z_per_distance;
  }
  return packet;
}

// SVRaster culls by projected corners, which matters only for voxels that cross the near plane.
OV_FN Mask sees_near_voxel(const Voxels& voxels, const Viewpoint& camera, const Packet& packet,
                           int octant, const float* centre, float size) {
  float u0 = 1e30f, v0 = 1e30f, u1 = -1e30f, v1 = -1e30f;
  bool in_octant = false;
  const float* r = camera.rotation;
  for (int n = 0; n < 8; ++n) {
    const float px = centre[0] + ((n >> 2 & 1) - 0.5f) * size;
    const float py = centre[1] + ((n >> 1 & 1) - 0.5f) * size;
    const float pz = centre[2] + ((n & 1) - 0.5f) * size;
    const float z = r[2] * px + r[5] * py + r[8] * pz;
    if (z < voxels.near_plane) continue;
    const float u = camera.fx * (r[0] * px + r[3] * py + r[6] * pz) / z + camera.cx - 0.5f;
    const float v = camera.fy * (r[1] * px + r[4] * py + r[7] * pz) / z + camera.cy - 0.5f;
    u0 = fminf(u0, u), u1 = fmaxf(u1, u), v0 = fminf(v0, v), v1 = fmaxf(v1, v);
    in_octant |= 4 * (px < 0) + 2 * (py < 0) + (pz < 0) == octant;
  }
  const float distance = sqrtf(centre[0] * centre[0] + centre[1] * centre[1] + centre[2] * centre[2]);
  if (!in_octant || distance < voxels.near_plane || u1 < 0 || v1 < 0) u1 = -1.0f;
  return (packet.u >= rintf(u0)) & (packet.u <= rintf(u1)) & (packet.v >= rintf(v0)) &
         (packet.v <= rintf(v1));
}

// One blended voxel, as a sink sees it.
struct Hit {
  int voxel;
  int octant;
  float centre[3];   // relative to the camera
  float corners[8];  // mirrored, as `segment` is
  Segment segment;
  Mask blended;
  Real alpha;
  Real light;   // the transmittance on entry
  Real weight;  // 0 in lanes that are not blended
  Real depth;   // likewise
};

struct Mirrored {
  int octant;
  float sign[3];
  float root_centre[3];
  float unit;  // the side of a cell of the finest lattice
  Real direction[3], inverse[3];

  // Every level computes a lattice plane by this one expression, so no ray slips between cells.
  OV_MEMBER float plane(int axis, int lattice) const {
    return (float)(lattice - kHalfLattice) * unit + root_centre[axis];
  }
};

OV_FN Mirrored mirror(const Voxels& voxels, const Viewpoint& camera, const Packet& packet, int octant) {
  Mirrored m;
  m.octant = octant;
  m.unit = voxels.extent / (2 * kHalfLattice);
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    m.sign[a] = octant >> (2 - a) & 1 ? -1.0f : 1.0f;
    m.root_centre[a] = m.sign[a] * camera.root_centre[a];
    m.direction[a] = greater(packet.direction[a] * m.sign[a], splat(1e-20f));
    m.inverse[a] = 1.0f / m.direction[a];
  }
  return m;
}

// Where voxels are about a pixel wide, few packets share one, and waiting for memory takes a quarter of the time.
OV_FN void prefetch_children(const Voxels& voxels, const int* children) {
  OV_UNROLL for (int c = 0; c < 8; ++c) {
    const long long child = children[c], voxel = child < 0 ? ~child : 0;
    const float* corners = voxels.corners ? voxels.corners : (const float*)voxels.corner_rows;
    prefetch(child < 0 ? (const void*)(corners + 8 * voxel) : voxels.children + 8 * child);
    prefetch(voxels.sh0 + 3 * voxel);
    if (voxels.sh_degree) prefetch(voxels.shs + 3 * voxels.sh_stored * voxel);
  }
}

// A bit for each child, in mirrored order, that exists and that some live ray crosses.
OV_FN unsigned crossed_children(const int* children, const Mirrored& m, const int* cell, int half,
                                Mask alive) {
  Real t[3][3];
  OV_UNROLL for (int a = 0; a < 3; ++a)
    OV_UNROLL for (int k = 0; k < 3; ++k) t[a][k] = m.inverse[a] * m.plane(a, cell[a] + k * half);
  const Real floor = choose(alive, splat(0.0f), splat(3e38f));
  unsigned crossed = 0;
  OV_UNROLL for (int c = 0; c < 8; ++c) {
    const int x = c >> 2, y = c >> 1 & 1, z = c & 1;
    const Real entry = greater(greater(greater(t[0][x], floor), t[1][y]), t[2][z]);
    const Real exit = lesser(lesser(t[0][x + 1], t[1][y + 1]), t[2][z + 1]);
    crossed |= (unsigned)(any_lane(entry <= exit) & (children[c ^ m.octant] != 0)) << c;
  }
  return crossed;
}

template <class Sink>
OV_FN void blend_voxel(const Voxels& voxels, const Viewpoint& camera, const Packet& packet,
                       const Mirrored& m, int voxel, const int* cell, int side, Mask& alive,
                       Real& light, Sink& sink) {
  Hit hit;
  hit.voxel = voxel, hit.octant = m.octant;
  const float size = side * m.unit;
  float low[3], nearest_z = 0;
  Real entry = splat(-3e38f), exit = splat(3e38f);
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    low[a] = m.plane(a, cell[a]);
    entry = greater(entry, m.inverse[a] * low[a]);
    exit = lesser(exit, m.inverse[a] * m.plane(a, cell[a] + side));
    hit.centre[a] = m.sign[a] * (low[a] + 0.5f * size);
    const float forward = camera.rotation[3 * a + 2];
    nearest_z += forward * hit.centre[a] - 0.5f * size * fabsf(forward);
  }
  Mask inside = alive & (entry <= exit) & (exit >= 0.0f);
  if (camera.rays)  // a lens may look sideways, so it has no near plane
    inside = inside & (entry >= voxels.near_plane);
  else if (nearest_z < voxels.near_plane)
    inside = inside & sees_near_voxel(voxels, camera, packet, m.octant, hit.centre, size);
  if (!any_lane(inside)) return;

  Segment& segment = hit.segment;
  segment.entry = choose(inside, entry, splat(0.0f));
  segment.length = choose(inside, exit - entry, splat(0.0f));
  const float per_size = 1.0f / size;
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    segment.start[a] = (segment.entry * m.direction[a] - low[a]) * per_size;
    segment.span[a] = segment.length * m.direction[a] * per_size;
  }
  OV_UNROLL for (int n = 0; n < 8; ++n) hit.corners[n] = corner_density(voxels, voxel, n ^ m.octant);
  const Absorption absorbed = absorb(voxels, hit.corners, segment);
  hit.blended = inside & (absorbed.alpha >= kMinAlpha);
  if (!any_lane(hit.blended)) return;

  hit.alpha = absorbed.alpha, hit.light = light;
  hit.weight = choose(hit.blended, light * absorbed.alpha, splat(0.0f));
  hit.depth = choose(hit.blended, light * absorbed.depth, splat(0.0f));
  sink.blend(hit);
  light = light - hit.weight;
  alive = alive & (light >= kMinTransmittance);
}

template <class Sink>
OV_FN void walk_octant(const Voxels& voxels, const Viewpoint& camera, const Packet& packet, int octant,
                       Mask alive, Real& light, Sink& sink) {
  const Mirrored m = mirror(voxels, camera, packet, octant);
  // One entry for each ancestor that still has children to visit.
  struct { int node; unsigned pending_and_half; } stack[kMaxLevel];
  int depth = 0, node = 0, half = kHalfLattice;
  int cell[3] = {0, 0, 0};  // the node's lowest corner on the finest lattice
  unsigned pending = crossed_children(voxels.children, m, cell, half, alive);
  for (;;) {
    if (!pending) {
      if (!depth) return;
      --depth;
      node = stack[depth].node;
      pending = stack[depth].pending_and_half & 0xff;
      half = stack[depth].pending_and_half >> 8;
      OV_UNROLL for (int a = 0; a < 3; ++a) cell[a] &= -2 * half;
    }
    const int c = lowest_bit(pending);
    pending &= pending - 1;
    const int child = voxels.children[8LL * node + (c ^ octant)];
    const int child_cell[3] = {cell[0] + (c >> 2) * half, cell[1] + (c >> 1 & 1) * half,
                               cell[2] + (c & 1) * half};
    if (child < 0) {
      blend_voxel(voxels, camera, packet, m, ~child, child_cell, half, alive, light, sink);
      if (!any_lane(alive)) return;
      continue;
    }
    stack[depth].node = node;
    stack[depth].pending_and_half = pending | half << 8;
    depth += pending != 0;
    node = child, half >>= 1;
    OV_UNROLL for (int a = 0; a < 3; ++a) cell[a] = child_cell[a];
    prefetch_children(voxels, voxels.children + 8LL * node);
    pending = crossed_children(voxels.children + 8LL * node, m, cell, half, alive);
  }
}

// Traces the lanes in `waiting` and returns the light that gets through.
template <class Sink>
OV_FN Real trace(const Voxels& voxels, const Viewpoint& camera, const Packet& packet, Mask waiting,
                 Sink& sink) {
  Int octants = splat_int(0);
  OV_UNROLL for (int a = 0; a < 3; ++a)
    octants = octants + choose(packet.direction[a] < 0.0f, splat_int(4 >> a), splat_int(0));
  Real light = splat(1.0f);
  while (any_lane(waiting)) {
    const int octant = first_of(octants, waiting);
    const Mask together = waiting & (octants == octant);
    walk_octant(voxels, camera, packet, octant, together, light, sink);
    waiting = waiting & !together;
  }
  return light;
}
