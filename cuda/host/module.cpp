// The Python extension, built once for each instruction set.
#include <pybind11/pybind11.h>

#include <cstring>
#include <string_view>

#include "launch.h"

namespace {

template <class Job, void (*run)(const Job&, int)>
void from_python(const pybind11::bytes& packed, int threads) {
  const std::string_view bytes = packed;
  if (bytes.size() != sizeof(Job))
    throw pybind11::value_error("the extension was built from other sources: reinstall openvoxel");
  Job job;
  std::memcpy(&job, bytes.data(), sizeof(Job));

  pybind11::gil_scoped_release unlocked;
  run(job, threads);
}

template <class Job, void (*kernel)(const Job&, int, int)>
constexpr auto over_pixels = &from_python<Job, launch<Job, kernel>>;

template <class Job, void (*kernel)(const Job&, int)>
constexpr auto over_rows = &from_python<Job, launch_each<Job, kernel>>;

bool has_avx2() {
#if defined(__GNUC__) && defined(__x86_64__)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

}  // namespace

PYBIND11_MODULE(OV_MODULE, module) {
  module.def("render", over_pixels<RenderJob, render_packet<ImageSink>>);
  module.def("render_surface", over_pixels<RenderJob, render_packet<SurfaceSink>>);
  module.def("lift", over_pixels<LiftJob, lift_packet>);
  module.def("shade", over_pixels<ShadeJob, shade_packet>);
  module.def("gradient", over_pixels<GradientJob, gradient_packet>);
  module.def("descend", over_rows<DescentJob, descend_row>);
  module.def("project_gaussians", over_rows<ProjectJob, project_gaussian>);
  module.def("pair_gaussians", over_rows<PairJob, pair_gaussian>);
  module.def("render_gaussians", over_pixels<BlendJob, render_gaussian_packet>);
  module.def("lift_gaussians", over_pixels<BlendJob, lift_gaussian_packet>);
  module.def("integrate", &from_python<IntegrateJob, launch_each<IntegrateJob, integrate_packet, kLanes>>);
  module.def("has_avx2", &has_avx2);
}
