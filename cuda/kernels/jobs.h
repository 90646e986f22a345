// What a kernel is told. openvoxel/raster/jobs.py mirrors these structs field for field.
#pragma once

constexpr int kMaxLevel = 16;
constexpr int kMaxChannels = 4;

struct Voxels {
  const int* children;   // [nodes, 8]: 0 = empty, > 0 = a node, < 0 = ~voxel. Node 0 is the root.
  const float* corners;  // [N, 8] raw density
  const float* sh0;      // [N, 3]
  const float* shs;      // [N, sh_stored, 3]
  int sh_stored;
  int sh_degree;
  int samples;
  float extent;
  float density_scale;
  float near_plane;
};

struct Pinhole {
  float rotation[9];     // scene_from_cam, row-major
  float root_centre[3];  // relative to the camera
  float fx, fy, cx, cy;
  int width, height;
};

struct RenderJob {
  Voxels voxels;
  Pinhole camera;
  float* transmittance;  // [H, W]
  float* mean_depth;     // [H, W]
  int* voxel;            // [H, W] the voxel of the largest weight, or -1
  float* color;          // [H, W, 3], or null
  float* median_depth;   // [H, W], or null together with `normal`
  float* normal;         // [H, W, 3]
};

// Sums go into an open-addressing table keyed by (voxel, label), so a pass costs what is visible and
// not what is stored. They are fixed-point: integer addition gives the same result in any order.
struct LiftJob {
  Voxels voxels;
  Pinhole camera;
  const int* labels;         // [H, W], negative = leave the pixel out
  const float* values;       // [H, W, channels] within [-1, 1]
  unsigned long long* keys;  // [slots] ((voxel << 32) | label) + 1, or 0 = free
  unsigned long long* sums;  // [slots, 1 + channels] the weight, then the weighted values
  unsigned long long* overflow;
  int slots;  // a power of two
  int channels;
  float fixed_point_one;
};
