// The Python extension, built once for each instruction set.
#include <pybind11/pybind11.h>

#include <cstring>
#include <string_view>

#include "launch.h"

namespace {

template <class Job, void (*kernel)(const Job&, int, int)>
void from_python(const pybind11::bytes& packed, int threads) {
  const std::string_view bytes = packed;
  if (bytes.size() != sizeof(Job))
    throw pybind11::value_error("the extension was built from other sources: reinstall openvoxel");
  Job job;
  std::memcpy(&job, bytes.data(), sizeof(Job));

  pybind11::gil_scoped_release unlocked;
  launch<Job, kernel>(job, threads);
}

bool has_avx2() {
#if defined(__GNUC__) && defined(__x86_64__)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

}  // namespace

PYBIND11_MODULE(OV_MODULE, module) {
  module.def("render", &from_python<RenderJob, render_packet<ImageSink>>);
  module.def("render_surface", &from_python<RenderJob, render_packet<SurfaceSink>>);
  module.def("lift", &from_python<LiftJob, lift_packet>);
  module.def("shade", &from_python<ShadeJob, shade_packet>);
  module.def("gradient", &from_python<GradientJob, gradient_packet>);
  module.def("has_avx2", &has_avx2);
}
