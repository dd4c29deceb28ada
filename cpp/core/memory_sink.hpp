// Puts each tensor into a caller's array.
#pragma once

#include <utility>

#include "engine.hpp"

namespace binweights::core {

class MemorySink : public Sink {
 public:
  // Each array has room for its whole tensor.
  explicit MemorySink(std::vector<std::byte*> arrays) : arrays_(std::move(arrays)) {}

  std::unique_ptr<Lane> lane() override { return std::make_unique<Unused>(); }
  std::byte* place(std::size_t tensor) override { return arrays_[tensor]; }

 private:
  struct Unused : Lane {
    void take(std::size_t /*tensor*/, std::int64_t /*first*/, std::byte* /*values*/,
              std::int64_t /*count*/) override {
      throw std::invalid_argument("a tensor has no array to go into");
    }
  };

  std::vector<std::byte*> arrays_;
};

}  // namespace binweights::core
