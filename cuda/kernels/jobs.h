// What a kernel is told. openvoxel/raster/jobs.py mirrors these structs field for field.
#pragma once

constexpr int kMaxLevel = 16;
constexpr int kMaxChannels = 4;

struct Voxels {
  const int* children;     // [nodes, 8]: 0 = empty, > 0 = a node, < 0 = ~voxel. Node 0 is the root.
  const int* corner_rows;  // [N, 8] rows of `density`
  const float* density;    // [M] raw
  const float* corners;    // [N, 8] those rows' values, which saves a look-up; or null
  const float* sh0;        // [N, 3]
  const float* shs;        // [N, sh_stored, 3]
  int sh_stored;
  int sh_degree;
  int samples;
  float extent;
  float density_scale;
  float near_plane;
};

struct Viewpoint {
  const float* rays;     // [H, W, 3] in the camera's frame, of depth 1 or NaN; null for a pinhole
  float rotation[9];     // scene_from_cam, row-major
  float root_centre[3];  // relative to the camera
  float fx, fy, cx, cy;
  int width, height;
};

struct RenderJob {
  Voxels voxels;
  Viewpoint camera;
  float* transmittance;  // [H, W]
  float* mean_depth;     // [H, W]
  int* voxel;            // [H, W] the voxel of the largest weight, or -1
  float* color;          // [H, W, 3], or null
  float* median_depth;   // [H, W], or null together with `normal`
  float* normal;         // [H, W, 3]
};

// Sums go into an open-addressing table keyed by (voxel or Gaussian, label), so a pass costs what is visible
// and not what is stored. They are fixed-point: integer addition gives the same result in any order.
struct LiftTable {
  const int* labels;         // [H, W], negative = leave the pixel out
  const float* values;       // [H, W, channels] within [-1, 1] once scaled
  unsigned long long* keys;  // [slots] ((row << 32) | label) + 1, or 0 = free
  unsigned long long* sums;  // [slots, 1 + channels] the weight, then the weighted values
  unsigned long long* overflow;
  int slots;  // a power of two
  int channels;
  float value_scale;
  float fixed_point_one;
};

struct LiftJob {
  Voxels voxels;
  Viewpoint camera;
  LiftTable table;
};

struct ShadeJob {
  Voxels voxels;
  Viewpoint camera;
  float* planes;              // [kPlanes, H, W]
  unsigned long long* peaks;  // [N] each voxel's largest weight, or null
  float fixed_point_one;
};

// Its sums are fixed-point too, so a fit repeats exactly.
struct GradientJob {
  Voxels voxels;
  Viewpoint camera;
  const float* planes;             // [kPlanes, H, W] from the same voxels and camera
  const float* upstream;           // [kPlanes, H, W] dloss/dplanes, within [-1, 1]
  unsigned long long* by_density;  // [M]
  unsigned long long* by_voxel;    // [N, 4] dloss/drgb, then the sum of |alpha * dloss/dalpha|
  float fixed_point_one;
};

// Moves the model against the sums of a GradientJob, and sets those to zero for the next one.
struct DescentJob {
  unsigned long long* by_density;
  unsigned long long* by_voxel;
  const float* unit;       // [1] the gradient for which a sum of 1 stands
  const float* centres;    // [N, 3]
  float* density;          // [M]
  float* sh0;              // [N, 3]
  float* shs;              // [N, sh_stored, 3]
  float* density_squares;  // [M] sums of `square_gain` times the squared gradient
  float* color_squares;    // [N, 1 + sh_stored, 3] likewise
  float* priority;         // [N]
  float eye[3];
  float density_rate, sh0_rate, shs_rate;
  float square_gain;
  float square_scale;  // takes those sums to running means
  float epsilon;
  int sh_stored;
  int sh_degree;
  int voxels;  // N
  int count;   // N + M
};

struct Gaussians {
  const float* means;      // [N, 3]
  const float* scales;     // [N, 3] standard deviations
  const float* rotations;  // [N, 4] unit quaternions w, x, y, z
  const float* opacities;  // [N]
  const float* sh0;        // [N, 3]
  const float* sh_rest;    // [N, sh_stored, 3]
  int sh_stored;
  int sh_degree;
  int antialiased;
  float near_plane;
  float eye[2][3];  // the camera's place as the sum of two floats, since it may be far from the origin
};

// A Gaussian in the picture. At (dx, dy) from its centre, its alpha is
// opacity * exp(-(dx * x_rate)^2 - ((dy - slope * dx) * y_rate)^2): no large terms cancel for a needle.
struct Footprint {
  float u, v;  // with pixel centres at whole numbers
  float x_rate, y_rate, slope;
  float opacity;
  float rgb[3];
  int left, top, right, bottom;  // the cells that it may reach, ends included
  int padding[3];                // to a cache line
};

struct ProjectJob {
  Gaussians gaussians;
  Viewpoint camera;
  Footprint* footprints;  // [count]
  long long* keys;        // [count] (the bits of the depth << 32) | Gaussian, or -1 = out of sight
  int* tiles;             // [count] the number of tiles that it may reach
  int count;
};

// A pair is a tile and a Gaussian: (tile << kTileShift) | (its place in `order` << kRankShift) | its cells.
struct PairJob {
  const Footprint* footprints;
  const int* order;        // [count] Gaussians, nearest first
  const long long* first;  // [count] the row of each one's first pair
  long long* pairs;
  int tile_columns;
  int count;
};

// Blends some Gaussians behind those that `light` has already passed.
struct BlendJob {
  Gaussians gaussians;
  Viewpoint camera;
  const Footprint* footprints;
  const int* order;
  const long long* pairs;   // sorted
  const long long* starts;  // [tiles + 1] each tile's first row of `pairs`
  float* light;             // [H, W] the transmittance
  float* color;             // [H, W, 3]; this and the next two are only for rendering
  float* depth;             // [H, W] along z
  int* gaussian;            // [H, W] the one at which the light falls to a half
  LiftTable table;          // only for lifting
};

// A depth map, and the blocks of a signed distance field that it may see. Lengths are in lattice steps.
struct IntegrateJob {
  const long long* keys;  // [B] the lattice key of each block's lowest point
  const int* since;       // [B] the time before which a measurement of the block is outdated
  float* sums;            // [B, 64] of weight times distance
  float* weights;         // [B, 64]
  const int* rows;        // [count / 64] distinct blocks
  const float* depth;     // [H, W] along z, 0 = unknown
  float pixel_from_lattice[9];  // the intrinsics times the rotation, row-major
  float eye[2][3];              // the camera's place: whole steps, and the rest
  float truncation;             // as a share of the depth
  float min_truncation;
  float trust;
  float free_space_weight;
  float outdated_weight;
  int time;
  int width, height;
  int count;  // lattice points
};
