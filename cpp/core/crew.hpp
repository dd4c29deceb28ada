// Runs one function on several threads, stops them all at the first error, and reports progress.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <thread>

#include "job.hpp"

namespace binweights::core {

// The threads last for one run, so there is no pool for a fork to break.
class Crew {
 public:
  Crew(const Settings& settings, std::int64_t total_bytes, int threads_per_cpu = 1,
       std::int64_t most = std::numeric_limits<int>::max());

  int size() const { return size_; }

  // Calls work(0) on this thread and work(1) ... work(size() - 1) on others. Rethrows the first
  // exception once all have returned.
  void run(const std::function<void(int)>& work);

  // Workers call this often. It throws once the run has failed or been cancelled.
  void advance(std::int64_t bytes);

 private:
  void poll();

  const Settings& settings_;
  std::int64_t total_;
  int size_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_poll_;
  std::atomic<std::int64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
};

}  // namespace binweights::core
