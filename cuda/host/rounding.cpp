// Rounds a layer's inputs to 8 bits in two passes. In torch it takes nine, and a third as long as the product.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "threads.h"

namespace {

template <class Number>
using Array = pybind11::array_t<Number, pybind11::array::c_style>;
using Index = pybind11::ssize_t;

constexpr Index kValuesAThread = 1 << 15;

// Magnitudes order as their bits do, and compilers vectorise the maximum of integers but not of floats.
std::int32_t magnitude_bits(float x) {
  std::int32_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  return bits & 0x7fffffff;
}

float from_bits(std::int32_t bits) {
  float x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

template <class Work>
void in_parts(Index rows, int parts, Work work) {
  pybind11::gil_scoped_release unlocked;  // so that another job's thread goes on meanwhile
  std::atomic<int> next{0};
  auto take = [&] {
    for (int part; (part = next++) < parts;) work(part, rows * part / parts, rows * (part + 1) / parts);
  };
  on_threads(parts, take);
}

std::vector<Index> largest_columns(const float* values, Index rows, Index width, const float* balance,
                                   Index count, int parts) {
  std::vector<std::int32_t> peaks(parts * width);
  in_parts(rows, parts, [&](int part, Index first, Index end) {
    std::int32_t* own = peaks.data() + part * width;
    for (Index row = first; row < end; ++row)
      for (Index i = 0; i < width; ++i) own[i] = std::max(own[i], magnitude_bits(values[row * width + i]));
  });
  for (Index i = 0; i < width; ++i) {
    for (int part = 1; part < parts; ++part) peaks[i] = std::max(peaks[i], peaks[part * width + i]);
    peaks[i] = magnitude_bits(from_bits(peaks[i]) * balance[i]);
  }
  std::vector<Index> order(width);
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](Index a, Index b) { return peaks[a] > peaks[b]; });
  order.resize(count);
  return order;
}

float round_row(const float* values, const float* balance, Index width, std::uint8_t* rounded) {
  std::int32_t peak = 0;
  for (Index i = 0; i < width; ++i) peak = std::max(peak, magnitude_bits(values[i] * balance[i]));
  const float step = std::max(from_bits(peak), 1e-12f) / 127;
  // The maximum leaves no NaN, whose conversion is undefined.
  for (Index i = 0; i < width; ++i)
    rounded[i] = (std::uint8_t)(int)std::max(0.0f, values[i] * balance[i] / step + 128.5f);
  return step;
}

pybind11::tuple rounded(const Array<float>& inputs, const Array<float>& balance, Index count, int threads) {
  if (inputs.ndim() != 2 || inputs.shape(1) != balance.size() || count < 0 || count > balance.size())
    throw pybind11::value_error("the inputs do not fit the layer");
  const Index rows = inputs.shape(0), width = inputs.shape(1);
  const int parts = (int)std::clamp<Index>(rows * width / kValuesAThread, 1, std::max(threads, 1));
  const float* values = inputs.data();
  const std::vector<Index> outliers = largest_columns(values, rows, width, balance.data(), count, parts);
  std::vector<float> rest(balance.data(), balance.data() + width);
  for (Index column : outliers) rest[column] = 0;

  Array<std::uint8_t> bytes({rows, width});
  Array<float> steps({rows, Index{1}}), kept({rows, count});
  std::uint8_t* to_bytes = bytes.mutable_data();
  float *to_steps = steps.mutable_data(), *to_kept = kept.mutable_data();
  in_parts(rows, parts, [&](int, Index first, Index end) {
    for (Index row = first; row < end; ++row) {
      to_steps[row] = round_row(values + row * width, rest.data(), width, to_bytes + row * width);
      for (Index i = 0; i < count; ++i) to_kept[row * count + i] = values[row * width + outliers[i]];
    }
  });
  return pybind11::make_tuple(bytes, steps, Array<Index>(count, outliers.data()), kept);
}

}  // namespace

PYBIND11_MODULE(_rounding, module) { module.def("rounded", &rounded); }
