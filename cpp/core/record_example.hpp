// tf.train.Example and SequenceExample on the wire, without the protobuf library.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "record_framing.hpp"

namespace binweights::core {

// The numbers are the field numbers in a Feature.
enum class FeatureKind : std::uint8_t { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

// The values of one Feature. Only the list that `kind` names has any.
struct Values {
  FeatureKind kind = FeatureKind::kNone;
  std::vector<std::string_view> strings;
  std::vector<float> floats;
  std::vector<std::int64_t> integers;

  void reset(FeatureKind new_kind) {
    kind = new_kind;
    strings.clear();
    floats.clear();
    integers.clear();
  }
};

// Borrows a record's payload. Reuse one for many records, and it stops allocating.
// Everything that fails throws RecordError: this is not an Example.
class Example {
 public:
  struct Entry {
    std::string_view name;
    std::string_view message;  // A Feature, or for a sequence a FeatureList.
  };

  void parse(const Record& record);

  // In the order of the wire. Where a name repeats, the last one counts.
  const std::vector<Entry>& features() const { return features_; }
  const std::vector<Entry>& sequences() const { return sequences_; }

  // The Features of a FeatureList.
  std::vector<std::string_view> steps(std::string_view sequence) const;

  void decode(std::string_view feature, Values& values) const;

 private:
  RecordPlace place_;
  std::vector<Entry> features_;
  std::vector<Entry> sequences_;
};

// Builds framed records. Strings are borrowed until finish(), so they are copied only once.
class ExampleWriter {
 public:
  void add_feature(std::string_view name, const Values& values);
  void add_sequence(std::string_view name, const std::vector<Values>& steps);

  // Appends the record and starts the next. Throws std::length_error above kMaxRecordSize.
  void finish(std::string& out);

 private:
  // The bytes of a message: its own, with borrowed strings to be put in between.
  struct Message {
    struct Insert {
      std::size_t position;
      std::string_view text;
    };

    void open(int field, std::size_t size);
    void add_string(int field, std::string_view text);
    void add_values(int field, const Values& values);
    void move_to(std::string& out);

    std::string own;
    std::vector<Insert> inserts;
    std::size_t borrowed = 0;
  };

  Message features_;
  Message sequences_;
  Message frame_;
};

}  // namespace binweights::core
