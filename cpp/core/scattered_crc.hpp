// The CRC-32C of a message whose pieces arrive in any order, on any thread.
//
// A CRC is linear: each piece contributes its own raw CRC, moved past the bytes that follow it.
#pragma once

#include <array>
#include <atomic>
#include <binweights/crc32c.hpp>
#include <cstdint>

namespace binweights::core {

// One thread's contribution to a message. Cheapest when pieces ascend at a steady stride.
class CrcShare {
 public:
  // Every byte of the message must be added exactly once, through any share; `total` starts at 0.
  void add(std::atomic<std::uint32_t>& total, std::int64_t message_size, std::int64_t position,
           const void* data, std::int64_t size) {
    if (&total != total_ || position < end_) {
      flush();
      total_ = &total;
      message_size_ = message_size;
      state_ = position == 0 ? ~0U : 0U;
    } else if (position > end_) {
      if (position - end_ != gap_) {
        gap_ = position - end_;
        gap_power_ = skip(kOne, gap_);
      }
      state_ = crc::multiply(state_, gap_power_);
    }
    state_ = crc::update(state_, data, static_cast<std::size_t>(size));
    end_ = position + size;
    if (end_ == message_size) state_ = ~state_;
  }

  // `total` is the CRC once every share has been flushed.
  void flush() {
    if (total_ != nullptr) *total_ ^= skip(state_, message_size_ - end_);
    total_ = nullptr;
  }

 private:
  static constexpr std::uint32_t kOne = 0x80000000U;

  static std::uint32_t skip(std::uint32_t state, std::int64_t bytes) {
    static constexpr auto kPowers = [] {
      std::array<std::uint32_t, 64> powers = {crc::x_to_the(8)};
      for (std::size_t i = 1; i < 64; ++i) powers[i] = crc::multiply(powers[i - 1], powers[i - 1]);
      return powers;
    }();
    for (std::size_t bit = 0; bytes != 0; bytes >>= 1, ++bit) {
      if ((bytes & 1) != 0) state = crc::multiply(state, kPowers[bit]);
    }
    return state;
  }

  std::atomic<std::uint32_t>* total_ = nullptr;
  std::int64_t message_size_ = 0;
  std::int64_t end_ = 0;
  std::int64_t gap_ = 0;
  std::uint32_t gap_power_ = kOne;
  std::uint32_t state_ = 0;
};

}  // namespace binweights::core
