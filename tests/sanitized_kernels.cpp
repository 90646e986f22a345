// Runs every CPU kernel on random models and hostile numbers, in buffers of the exact size. For sanitizers.
#include <cstdio>
#include <random>

#include "launch.h"

static std::mt19937 chance(0);
static bool hostile;

static float number(float low, float high) {
  const float odd[] = {NAN, INFINITY, -INFINITY, 0.0f, 1e38f, -1e38f, 1e-42f};
  return hostile && chance() % 16 == 0 ? odd[chance() % 7] : low + (high - low) * (chance() % 1000) / 1000;
}

static std::vector<float> numbers(size_t count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = number(low, high);
  return values;
}

// One branch goes down to the last level, so that the walk's stack is filled.
static int grow(std::vector<int>& children, int& voxels, int level, bool deepest) {
  const int node = children.size() / 8;
  children.resize(children.size() + 8);
  for (int c = 0; c < 8; ++c) {
    const bool on_branch = deepest && c == (level == 1 ? 7 : 0);
    const bool splits = level < kMaxLevel && (on_branch || (level < 4 && chance() % 3 == 0));
    const int child = splits ? grow(children, voxels, level + 1, on_branch) : chance() % 2 ? ~voxels++ : 0;
    children[8 * node + c] = child;
  }
  return node;
}

using Sums = std::vector<unsigned long long>;

// The steps of openvoxel/raster/gaussian_compiled.py. Returns the number of pixels with a depth, or -1.
static long draw_gaussians(const Viewpoint& camera, const LiftTable& table, int count) {
  const int degree = chance() % 4, stored = (degree + 1) * (degree + 1) - 1, pixels = camera.width * camera.height;
  const auto means = numbers(3 * count, -1, 1), scales = numbers(3 * count, 0, count > kRun ? 0.02f : 0.2f);
  const auto rotations = numbers(4 * count, -0.7f, 0.7f), opacities = numbers(count, 0, 1);
  const auto sh0 = numbers(3 * count, -1, 1), rest = numbers(3 * count * stored, -1, 1);
  const Gaussians gaussians{means.data(), scales.data(), rotations.data(), opacities.data(), sh0.data(), rest.data(),
                            stored, degree, int(chance() % 2), number(0, 0.1f), {{0, 0, number(-3, 0)}}};
  std::vector<Footprint> footprints(count);
  std::vector<long long> keys(count), first{0}, starts;
  std::vector<int> tiles(count), order, median(pixels, -1);
  launch_each<ProjectJob, project_gaussian>({gaussians, camera, footprints.data(), keys.data(), tiles.data(), count}, 3);
  std::sort(keys.begin(), keys.end());
  for (long long key : keys)
    if (key >= 0) order.push_back(int(key)), first.push_back(first.back() + tiles[int(key)]);
  order.shrink_to_fit();
  std::vector<long long> pairs(first.back());
  const int columns = tile_columns_of(camera);
  launch_each<PairJob, pair_gaussian>(
      {footprints.data(), order.data(), first.data(), pairs.data(), columns, int(order.size())}, 3);
  std::sort(pairs.begin(), pairs.end());
  for (long long tile = 0; tile <= columns * ((camera.height + 15) / 16); ++tile)
    starts.push_back(std::lower_bound(pairs.begin(), pairs.end(), tile << kTileShift) - pairs.begin());
  starts.shrink_to_fit();
  std::vector<float> light(pixels, 1), color(3 * pixels), depth(pixels);
  const BlendJob job{gaussians,    camera,       footprints.data(), order.data(),  pairs.data(), starts.data(),
                     light.data(), color.data(), depth.data(),      median.data(), table};
  launch<BlendJob, render_gaussian_packet>(job, 3);
  std::fill(light.begin(), light.end(), 1);
  *table.overflow = 0;
  launch<BlendJob, lift_gaussian_packet>(job, 3);
  if (starts.back() != first.back() || *std::max_element(median.begin(), median.end()) >= count) return -1;
  return pixels - std::count(median.begin(), median.end(), -1);
}

// Blocks around a camera at the lattice's point (16, 16, 0). Returns the number of points that got a weight.
static long fuse_depth(const Viewpoint& camera, int blocks) {
  std::vector<long long> keys(blocks);
  std::vector<int> rows(blocks), since(blocks, 1);
  for (int row = 0; row < blocks; ++row) {
    for (int a = 0; a < 3; ++a) keys[row] = keys[row] << kLatticeBits | kBlock * (chance() % 8);
    rows[row] = blocks - 1 - row;
  }
  const auto depth = numbers(camera.width * camera.height, 0, 40);
  std::vector<float> sums(blocks * kBlockPoints), weights(sums);
  launch_each<IntegrateJob, integrate_packet, kLanes>(
      {keys.data(), since.data(), sums.data(), weights.data(), rows.data(), depth.data(),
       {camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, number(1, 1)}, {{16, 16, 0}, {number(0, 1), 0, 0}},
       0.02f, 3, 1, 0.2f, 0.001f, int(chance() % 2), camera.width, camera.height, blocks * kBlockPoints}, 3);
  return weights.size() - std::count(weights.begin(), weights.end(), 0.0f);
}

int main() {
  long hits = 0, gaussian_hits = 0, fused = 0;
  for (int round = 0; round < 120; ++round) {
    hostile = round % 2;
    std::vector<int> grown;
    int count = 0;
    grow(grown, count, 1, true);
    const std::vector<int> children(grown);
    const int points = 1 + chance() % 50, degree = chance() % 4, stored = (degree + 1) * (degree + 1) - 1;
    std::vector<int> rows(8 * count);
    for (int& row : rows) row = chance() % points;
    const auto density = numbers(points, -6, 0), corners = numbers(8 * count, -6, 0);
    const auto sh0 = numbers(3 * count, -1, 1), shs = numbers(3 * count * stored, -1, 1);
    const Voxels voxels{children.data(), rows.data(), density.data(), round % 3 ? corners.data() : nullptr,
                        sh0.data(), shs.data(), stored, degree, int(1 + chance() % 3), number(1, 3), 100, 0.02f};

    const int width = 1 + chance() % 70, height = 1 + chance() % 70, pixels = width * height;
    const auto rays = numbers(3 * pixels, -1, 1);
    const float away = round % 5 ? 1 : 1e-4f;
    const Viewpoint camera{round % 4 ? nullptr : rays.data(),
                           {number(1, 1), 0, 0, 0, number(1, 1), 0, 0, 0, number(1, 1)},
                           {away * number(-1, 1), away * number(-1, 1), away * number(0, 3)},
                           number(20, 60), number(20, 60), width / 2.0f, height / 2.0f, width, height};

    std::vector<float> light(pixels), depth(pixels), color(3 * pixels), median(pixels), normal(3 * pixels);
    std::vector<int> voxel(pixels), labels(pixels);
    const RenderJob render{voxels,       camera,       light.data(),  depth.data(),
                           voxel.data(), color.data(), median.data(), normal.data()};
    launch<RenderJob, render_packet<ImageSink>>(render, 3);
    launch<RenderJob, render_packet<SurfaceSink>>(render, 3);
    for (int shown : voxel) {
      if (shown < -1 || shown >= count) return 1;
      hits += shown >= 0;
    }

    const int slots = 8 << chance() % 10, channels = chance() % (kMaxChannels + 1);
    for (int& label : labels) label = int(chance() % 5) - 1;
    const auto values = numbers(pixels * channels, -1, 1), upstream = numbers(kPlanes * pixels, -1, 1);
    Sums keys(slots), sums(slots * (1 + channels)), overflow(1), peaks(count), by_density(points), by_voxel(4 * count);
    const LiftTable table{labels.data(), values.data(), keys.data(), sums.data(), overflow.data(),
                          slots,         channels,      1,           1e9f};
    launch<LiftJob, lift_packet>({voxels, camera, table}, 3);
    std::vector<float> planes(kPlanes * pixels);
    launch<ShadeJob, shade_packet>({voxels, camera, planes.data(), peaks.data(), 1e9f}, 3);
    launch<GradientJob, gradient_packet>(
        {voxels, camera, planes.data(), upstream.data(), by_density.data(), by_voxel.data(), 1e9f}, 3);
    const auto unit = numbers(1, 0, 1), centres = numbers(3 * count, -1, 1);
    std::vector<float> moved[] = {density, sh0, shs}, density_squares(points), priority(count);
    std::vector<float> color_squares(3 * count * (1 + stored));
    launch_each<DescentJob, descend_row>(
        {by_density.data(), by_voxel.data(), unit.data(), centres.data(), moved[0].data(), moved[1].data(),
         moved[2].data(), density_squares.data(), color_squares.data(), priority.data(), {0, 0, number(-1, 1)},
         0.1f, 0.1f, 0.1f, 0.01f, 1, 1e-15f, stored, degree, count, count + points}, 3);

    if (camera.rays) continue;
    fused += fuse_depth(camera, 1 + chance() % 200);
    const long drawn = draw_gaussians(camera, table, round % 40 < 3 ? 3 * kRun : 1 + chance() % 200);
    if (drawn < 0) return 1;
    gaussian_hits += drawn;
  }
  std::printf("%ld\n", std::min({hits, gaussian_hits, fused}));
}
