// What one voxel does to a ray. openvoxel/raster/reference.py defines the same in plain torch.
#pragma once

constexpr float kMaxAlpha = 0.99999f;
constexpr float kMinAlpha = 1e-5f;
constexpr float kMinTransmittance = 1e-4f;

// A ray's stretch through a voxel, in the voxel's unit cube.
struct Segment {
  Real entry, length;  // distances along the ray
  Real start[3], span[3];
};

OV_FN Real activate(Real raw) {
  return choose(raw > 1.1f, raw, exp_of(raw * 0.909090909091f - 0.904689820196f));
}

OV_FN Real activation_slope(Real activated) { return lesser(activated * 0.909090909091f, splat(1.0f)); }

OV_FN float corner_density(const Voxels& voxels, int voxel, int corner) {
  const long long at = 8LL * voxel + corner;
  return voxels.corners ? voxels.corners[at] : voxels.density[voxels.corner_rows[at]];
}

// `Corner` is float while all lanes are in one voxel, and Real when each has its own.
template <class Corner>
OV_FN Real density_at(const Corner* g, const Segment& s, float fraction) {
  const Real x = s.start[0] + s.span[0] * fraction;
  const Real y = s.start[1] + s.span[1] * fraction;
  const Real z = s.start[2] + s.span[2] * fraction;
  const Real g00 = g[0] + (g[1] - g[0]) * z, g01 = g[2] + (g[3] - g[2]) * z;
  const Real g10 = g[4] + (g[5] - g[4]) * z, g11 = g[6] + (g[7] - g[6]) * z;
  const Real g0 = g00 + (g01 - g00) * y, g1 = g10 + (g11 - g10) * y;
  return activate(g0 + (g1 - g0) * x);
}

struct Absorption {
  Real alpha;
  Real depth;  // sum over the samples of distance times the share of the light that stops there
};

OV_FN Absorption absorb(const Voxels& voxels, const float* corners, const Segment& s) {
  const float step = 1.0f / voxels.samples;
  const Real optical_step = s.length * (-voxels.density_scale * step);
  Real passed = splat(1.0f), passed_capped = splat(1.0f), depth = splat(0.0f);
  for (int k = 0; k < voxels.samples; ++k) {
    const float fraction = (k + 0.5f) * step;
    const Real passes = exp_of(optical_step * density_at(corners, s, fraction));
    const Real alpha = lesser(1.0f - passes, splat(kMaxAlpha));
    depth = depth + (s.entry + s.length * fraction) * alpha * passed_capped;
    passed_capped = passed_capped * (1.0f - alpha);
    passed = greater(passed * passes, splat(1e-10f));
  }
  return {lesser(1.0f - passed, splat(kMaxAlpha)), depth};
}

// Where the light left falls to a half, in 16 samples; the last sample if it never does.
OV_FN Real median_distance(const Voxels& voxels, const Real* corners, const Segment& s, Real light) {
  const Real optical_step = s.length * (-voxels.density_scale / 16);
  Real distance = splat(0.0f);
  for (int k = 0; k < 16; ++k) {
    const Mask searching = light > 0.5f;
    if (!any_lane(searching)) break;
    const float fraction = (k + 0.5f) / 16;
    distance = choose(searching, s.entry + s.length * fraction, distance);
    light = choose(searching, light * exp_of(optical_step * density_at(corners, s, fraction)), light);
  }
  return distance;
}

OV_FN void voxel_normal(const Voxels& voxels, int voxel, float* normal) {
  float g[8];
  OV_UNROLL for (int n = 0; n < 8; ++n) g[n] = corner_density(voxels, voxel, n);
  const float x = (g[4] + g[5] + g[6] + g[7]) - (g[0] + g[1] + g[2] + g[3]);
  const float y = (g[2] + g[3] + g[6] + g[7]) - (g[0] + g[1] + g[4] + g[5]);
  const float z = (g[1] + g[3] + g[5] + g[7]) - (g[0] + g[2] + g[4] + g[6]);
  const float scale = 1.0f / sqrtf(x * x + y * y + z * z + 1e-15f);
  normal[0] = x * scale, normal[1] = y * scale, normal[2] = z * scale;
}

constexpr float kHarmonicZero = 0.28209479177f;

// Hands `use` the number and the value of each harmonic of degree 1 and up, in the direction of `centre`.
template <class Use>
OV_FN void each_harmonic(int degree, const float* centre, const Use& use) {
  if (degree > 0) {
    const float scale =
        1.0f / sqrtf(centre[0] * centre[0] + centre[1] * centre[1] + centre[2] * centre[2]);
    const float x = centre[0] * scale, y = centre[1] * scale, z = centre[2] * scale;
    const float xx = x * x, yy = y * y, zz = z * z;
    use(0, -0.4886025119f * y);
    use(1, 0.4886025119f * z);
    use(2, -0.4886025119f * x);
    if (degree > 1) {
      use(3, 1.0925484306f * x * y);
      use(4, -1.0925484306f * y * z);
      use(5, 0.3153915653f * (2 * zz - xx - yy));
      use(6, -1.0925484306f * x * z);
      use(7, 0.5462742153f * (xx - yy));
    }
    if (degree > 2) {
      use(8, -0.5900435899f * y * (3 * xx - yy));
      use(9, 2.8906114426f * x * y * z);
      use(10, -0.4570457995f * y * (4 * zz - xx - yy));
      use(11, 0.3731763326f * z * (2 * zz - 3 * xx - 3 * yy));
      use(12, -0.4570457995f * x * (4 * zz - xx - yy));
      use(13, 1.4453057213f * z * (xx - yy));
      use(14, -0.5900435899f * x * (xx - 3 * yy));
    }
  }
}

struct AddHarmonic {
  const float* shs;
  float* rgb;

  OV_MEMBER void operator()(int m, float basis) const {
    OV_UNROLL for (int c = 0; c < 3; ++c) rgb[c] += basis * shs[3 * m + c];
  }
};

// The colour of a voxel or a Gaussian whose centre, relative to the camera, is `centre`.
OV_FN void harmonic_color(const float* sh0, const float* shs, int degree, const float* centre, float* rgb) {
  OV_UNROLL for (int c = 0; c < 3; ++c) rgb[c] = 0.5f + kHarmonicZero * sh0[c];
  each_harmonic(degree, centre, AddHarmonic{shs, rgb});
  OV_UNROLL for (int c = 0; c < 3; ++c) rgb[c] = rgb[c] > 0 ? rgb[c] : 0.0f;
}

OV_FN void voxel_color(const Voxels& voxels, int voxel, const float* centre, float* rgb) {
  harmonic_color(voxels.sh0 + 3LL * voxel, voxels.shs + 3LL * voxels.sh_stored * voxel, voxels.sh_degree, centre,
                 rgb);
}
