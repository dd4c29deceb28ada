// A sink that boils each tensor down to one result.
#pragma once

#include <mutex>
#include <utility>

#include "engine.hpp"

namespace binweights::core {

// Each thread keeps a Part for the tensor that it is on. A Reducer has:
//   Part start(tensor);
//   void add(Part&, tensor, first, values, count), called on any thread;
//   void merge(const Part&, tensor), called on one thread at a time.
template <class Reducer>
class ReducingSink : public Sink {
 public:
  explicit ReducingSink(Reducer& reducer, bool pairs = false) : reducer_(reducer), pairs_(pairs) {}

  std::unique_ptr<Lane> lane() override { return std::make_unique<Share>(*this); }
  bool digests(std::size_t /*tensor*/) const override { return true; }
  bool takes_pairs() const override { return pairs_; }

 private:
  class Share : public Lane {
   public:
    explicit Share(ReducingSink& sink) : sink_(sink) {}

    void take(std::size_t tensor, std::int64_t first, std::byte* values,
              std::int64_t count) override {
      if (tensor != tensor_) {
        finish();
        part_ = sink_.reducer_.start(tensor);
        tensor_ = tensor;
      }
      sink_.reducer_.add(part_, tensor, first, values, count);
    }

    void finish() override {
      if (tensor_ == kNone) return;
      const std::scoped_lock lock(sink_.mutex_);
      sink_.reducer_.merge(part_, std::exchange(tensor_, kNone));
    }

   private:
    static constexpr std::size_t kNone = SIZE_MAX;

    ReducingSink& sink_;
    std::size_t tensor_ = kNone;
    typename Reducer::Part part_ = {};
  };

  Reducer& reducer_;
  bool pairs_;
  std::mutex mutex_;
};

// Calls visit(first, count) for pieces that the kernels take.
template <class Visit>
void in_pieces(std::int64_t count, Visit&& visit) {
  constexpr auto kStep = static_cast<std::int64_t>(kMostValues);
  for (std::int64_t first = 0; first < count; first += kStep) {
    visit(first, static_cast<std::size_t>(std::min(kStep, count - first)));
  }
}

}  // namespace binweights::core
