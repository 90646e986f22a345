// Runs one piece of work on several threads, which share it out among themselves.
#pragma once

#include <future>
#include <vector>

#if defined(__linux__)
#include <dlfcn.h>
#endif

template <class Work>
void on_threads(int threads, Work& work) {
#if defined(__linux__)
  // torch's OpenMP workers spin for milliseconds after each operation, and would fight new threads for cores.
  using Parallel = void (*)(void (*)(void*), void*, unsigned, unsigned);
  static const auto torchs_pool = reinterpret_cast<Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  if (torchs_pool) return torchs_pool([](void* at) { (*static_cast<Work*>(at))(); }, &work, threads, 0);
#endif
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}
