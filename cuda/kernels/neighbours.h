// Each voxel's nearest voxels, by a walk of the octree that leaves out what is farther than those found.
#pragma once

// Of the squared distance, in halves of the finest cell. Exact, so the same on every device.
OV_FN long long gap_squared(const int* point, const int* middle, int reach) {
  long long total = 0;
  OV_UNROLL for (int a = 0; a < 3; ++a) {
    const int apart = point[a] > middle[a] ? point[a] - middle[a] : middle[a] - point[a];
    if (apart > reach) total += (long long)(apart - reach) * (apart - reach);
  }
  return total;
}

OV_FN int child_towards(const int* point, const int* middle) {
  return 4 * (point[0] > middle[0]) + 2 * (point[1] > middle[1]) + (point[2] > middle[2]);
}

struct Nearest {
  long long distances[kNeighbours];  // rising
  int rows[kNeighbours];

  // Every index is known when compiling, so the lists stay in registers.
  OV_MEMBER void offer(long long distance, int row) {
    OV_UNROLL for (int k = 0; k < kNeighbours; ++k) {
      if (distance >= distances[k]) continue;
      const long long displaced = distances[k];
      const int its_row = rows[k];
      distances[k] = distance, rows[k] = row;
      distance = displaced, row = its_row;
    }
  }
};

OV_FN void find_neighbours(const NeighbourJob& job, int voxel) {
  const int point[3] = {job.centres[3LL * voxel], job.centres[3LL * voxel + 1], job.centres[3LL * voxel + 2]};
  Nearest nearest;
  OV_UNROLL for (int k = 0; k < kNeighbours; ++k) nearest.distances[k] = 1LL << 62, nearest.rows[k] = voxel;
  struct { int node, visited; } stack[kMaxLevel];
  int depth = 0, node = 0, visited = 0;
  int middle[3] = {1 << kMaxLevel, 1 << kMaxLevel, 1 << kMaxLevel};
  for (;;) {
    const int reach = 1 << (kMaxLevel - 1 - depth);  // from the middle of one of the node's children
    if (visited == 8) {
      if (!depth) break;
      --depth;
      node = stack[depth].node, visited = stack[depth].visited;
      OV_UNROLL for (int a = 0; a < 3; ++a) middle[a] = (middle[a] & -8 * reach) + 4 * reach;
      continue;
    }
    const int c = child_towards(point, middle) ^ visited++;
    const int child = job.children[8LL * node + c];
    if (!child) continue;
    int its_middle[3];
    OV_UNROLL for (int a = 0; a < 3; ++a) its_middle[a] = middle[a] + (c >> (2 - a) & 1 ? reach : -reach);
    const long long distance = gap_squared(point, its_middle, child < 0 ? 0 : reach);
    if (distance >= nearest.distances[kNeighbours - 1]) continue;
    if (child < 0) {
      nearest.offer(distance, ~child);
      continue;
    }
    stack[depth].node = node, stack[depth].visited = visited;
    ++depth, node = child, visited = 0;
    OV_UNROLL for (int a = 0; a < 3; ++a) middle[a] = its_middle[a];
  }
  OV_UNROLL for (int k = 0; k < kNeighbours; ++k) job.rows[(long long)kNeighbours * voxel + k] = nearest.rows[k];
}
