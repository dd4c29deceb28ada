// TFRecord framing: u64 length, its masked CRC, the payload, its masked CRC.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace binweights::core {

inline constexpr std::size_t kRecordHeaderSize = 12;
inline constexpr std::size_t kMaxRecordSize = std::size_t{1} << 30;

struct RecordPlace {
  std::size_t file = 0;  // All three count from 0.
  std::uint64_t number = 0;
  std::uint64_t offset = 0;  // In the uncompressed stream.
};

struct Record {
  std::string_view payload;
  RecordPlace place;
};

struct RecordError : std::runtime_error {
  enum class Kind : std::uint8_t { kDamaged, kTooLarge, kNotExample, kFeature };
  RecordError(Kind error_kind, RecordPlace where, const std::string& cause)
      : std::runtime_error(cause), kind(error_kind), place(where) {}
  Kind kind;
  RecordPlace place;
};

bool starts_with_record(std::string_view bytes);

// Appends room for a header, and returns where it starts. The caller then appends the payload.
std::size_t begin_record(std::string& out);
void end_record(std::string& out, std::size_t start);

// Reads the records of several files in turn, and checks both CRCs of each.
class RecordReader {
 public:
  // Stores up to `size` further bytes of a file, and returns how many: 0 only at its end.
  using Fill = std::function<std::size_t(RecordPlace place, char* data, std::size_t size)>;

  // With `shuffle` above 1, each record is drawn from the next `shuffle` not yet returned.
  RecordReader(std::size_t file_count, Fill fill, std::size_t shuffle = 0, std::uint64_t seed = 0);

  // The payload is valid until the next call. Throws RecordError, or what `fill` throws.
  std::optional<Record> next();

 private:
  struct Kept {
    std::string payload;
    RecordPlace place;
  };

  std::optional<Record> next_in_order();
  bool buffer(std::size_t size);
  std::uint64_t random();

  std::size_t file_count_;
  Fill fill_;
  RecordPlace place_;
  std::vector<char> bytes_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;

  std::size_t shuffle_;
  std::uint64_t random_state_;
  std::vector<Kept> kept_;
  Kept drawn_;
};

}  // namespace binweights::core
