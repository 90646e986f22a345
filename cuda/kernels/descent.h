// One step of RMSProp on the sums of the gradient pass. Rows that no ray met cost one read.
#pragma once

OV_FN float gradient_of(const DescentJob& job, unsigned long long sum) {
  return (float)(long long)sum * *job.unit;
}

OV_FN void descend_value(const DescentJob& job, float gradient, float rate, float* value, float* square) {
  *square += job.square_gain * gradient * gradient;
  *value -= rate * gradient / (sqrtf(*square * job.square_scale) + job.epsilon);
}

struct DescendHarmonic {
  const DescentJob& job;
  const float* by_color;
  float *shs, *squares;

  OV_MEMBER void operator()(int m, float basis) const {
    OV_UNROLL for (int c = 0; c < 3; ++c)
      descend_value(job, basis * by_color[c], job.shs_rate, shs + 3 * m + c, squares + 3 * m + c);
  }
};

OV_FN void descend_voxel(const DescentJob& job, long long voxel) {
  unsigned long long* sums = job.by_voxel + 4 * voxel;
  if (!(sums[0] | sums[1] | sums[2] | sums[3])) return;
  float by_color[3], centre[3];
  float* squares = job.color_squares + 3 * (1 + job.sh_stored) * voxel;
  OV_UNROLL for (int c = 0; c < 3; ++c) {
    by_color[c] = gradient_of(job, sums[c]);
    centre[c] = job.centres[3 * voxel + c] - job.eye[c];
    descend_value(job, kHarmonicZero * by_color[c], job.sh0_rate, job.sh0 + 3 * voxel + c, squares + c);
  }
  each_harmonic(job.sh_degree, centre,
                DescendHarmonic{job, by_color, job.shs + 3 * job.sh_stored * voxel, squares + 3});
  job.priority[voxel] += gradient_of(job, sums[3]);
  sums[0] = sums[1] = sums[2] = sums[3] = 0;
}

// The first rows are the voxels, and the rest the grid points.
OV_FN void descend_row(const DescentJob& job, int row) {
  if (row < job.voxels) return descend_voxel(job, row);
  const int point = row - job.voxels;
  if (!job.by_density[point]) return;
  descend_value(job, gradient_of(job, job.by_density[point]), job.density_rate, job.density + point,
                job.density_squares + point);
  job.by_density[point] = 0;
}
