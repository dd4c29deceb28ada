#include "crew.hpp"

#include <algorithm>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <vector>

#include "os.hpp"

namespace binweights::core {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
constexpr std::int64_t kMostThreads = 8;  // Each has megabytes of buffers besides its tile.

struct Stopped : std::exception {};

// A library in the same process may have switched on flush-to-zero or another rounding mode.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatingPoint(const DefaultFloatingPoint&) = delete;
  DefaultFloatingPoint& operator=(const DefaultFloatingPoint&) = delete;
  ~DefaultFloatingPoint() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_ = {};
};

int crew_size(const Settings& settings, std::int64_t total_bytes, int threads_per_cpu,
              std::int64_t most) {
  const std::int64_t busy = std::min(1 + total_bytes / settings.tile_bytes, most);
  if (busy == 1) return 1;
  const int wanted = settings.threads > 0 ? settings.threads : threads_per_cpu * os::cpu_count();
  return static_cast<int>(std::min<std::int64_t>({wanted, busy, kMostThreads}));
}

}  // namespace

Crew::Crew(const Settings& settings, std::int64_t total_bytes, int threads_per_cpu,
           std::int64_t most)
    : settings_(settings),
      total_(total_bytes),
      size_(crew_size(settings, total_bytes, threads_per_cpu, most)),
      next_poll_(std::chrono::steady_clock::now() + kPollInterval) {}

void Crew::run(const std::function<void(int)>& work) {
  std::mutex mutex;
  std::condition_variable finished;
  std::size_t finished_count = 0;
  std::exception_ptr error;
  const auto guarded = [&](const std::function<void()>& action) {
    try {
      const DefaultFloatingPoint environment;
      action();
    } catch (...) {
      if (!failed_.exchange(true)) error = std::current_exception();
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(static_cast<std::size_t>(size_));
  for (int i = 1; i < size_; ++i) {
    try {
      threads.emplace_back([&, i] {
        guarded([&] { work(i); });
        const std::scoped_lock lock(mutex);
        ++finished_count;
        finished.notify_one();
      });
    } catch (const std::system_error&) {
      break;  // Workers share one queue, so fewer of them still finish it.
    }
  }
  guarded([&] { work(0); });
  std::unique_lock lock(mutex);
  while (
      !finished.wait_for(lock, kPollInterval, [&] { return finished_count == threads.size(); })) {
    lock.unlock();
    if (!failed_) guarded([&] { poll(); });
    lock.lock();
  }
  lock.unlock();
  for (std::thread& thread : threads) thread.join();
  if (error) std::rethrow_exception(error);
}

void Crew::advance(std::int64_t bytes) {
  if (bytes != 0) done_.fetch_add(bytes, std::memory_order_relaxed);
  if (failed_.load(std::memory_order_relaxed)) throw Stopped();
  if (std::this_thread::get_id() == caller_ && std::chrono::steady_clock::now() >= next_poll_) {
    poll();
  }
}

void Crew::poll() {
  if (settings_.poll) settings_.poll(done_, total_);
  next_poll_ = std::chrono::steady_clock::now() + kPollInterval;
}

}  // namespace binweights::core
