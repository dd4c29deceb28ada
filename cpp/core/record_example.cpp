#include "record_example.hpp"

#include <algorithm>
#include <cstring>

namespace binweights::core {
namespace {

constexpr std::uint64_t kVarint = 0;
constexpr std::uint64_t kDelimited = 2;
constexpr std::uint64_t kFixed32 = 5;

constexpr std::uint64_t tag(std::uint64_t field, std::uint64_t type = kDelimited) {
  return field << 3 | type;
}

// Walks a message. A field that an Example cannot have is an error: it is the only sign that a
// record holds some other message.
class Wire {
 public:
  Wire(std::string_view bytes, const RecordPlace& place) : rest_(bytes), place_(place) {}

  bool more() const { return !rest_.empty(); }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && more(); shift += 7) {
      const auto byte = static_cast<std::uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    refuse();
  }

  std::string_view take(std::uint64_t size) {
    require(size <= rest_.size());
    const std::string_view taken = rest_.substr(0, static_cast<std::size_t>(size));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view delimited() { return take(varint()); }

  // The next item of a message that has only a repeated field 1.
  std::string_view item() {
    require(varint() == tag(1));
    return delimited();
  }

  void require(bool ok) const {
    if (!ok) refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    throw RecordError(RecordError::Kind::kNotExample, place_,
                      "is not a tf.train.Example or SequenceExample");
  }

  std::string_view rest_;
  const RecordPlace& place_;
};

Example::Entry parse_entry(Wire wire) {
  Example::Entry entry;
  bool seen[2] = {};
  while (wire.more()) {
    const std::uint64_t found = wire.varint();
    const bool is_value = found == tag(2);
    wire.require((is_value || found == tag(1)) && !seen[is_value]);
    seen[is_value] = true;
    (is_value ? entry.message : entry.name) = wire.delimited();
  }
  // Some writers leave out an empty value. But a list of Examples looks like that too, with
  // a whole message for a name.
  wire.require(seen[1] || entry.name.substr(0, 1) != "\n");
  return entry;
}

// Numbers may be packed, unpacked, or both in turn.
void decode_list(Wire wire, const RecordPlace& place, Values& values) {
  while (wire.more()) {
    if (values.kind == FeatureKind::kBytes) {
      values.strings.push_back(wire.item());
      continue;
    }
    const std::uint64_t found = wire.varint();
    const bool packed = found == tag(1);
    if (values.kind == FeatureKind::kFloat) {
      wire.require(packed || found == tag(1, kFixed32));
      const std::string_view run = packed ? wire.delimited() : wire.take(sizeof(float));
      wire.require(run.size() % sizeof(float) == 0);
      const std::size_t old = values.floats.size();
      values.floats.resize(old + run.size() / sizeof(float));
      std::copy(run.begin(), run.end(), reinterpret_cast<char*>(values.floats.data() + old));
    } else if (packed) {
      for (Wire run(wire.delimited(), place); run.more();) {
        values.integers.push_back(static_cast<std::int64_t>(run.varint()));
      }
    } else {
      wire.require(found == tag(1, kVarint));
      values.integers.push_back(static_cast<std::int64_t>(wire.varint()));
    }
  }
}

std::size_t varint_size(std::uint64_t value) {
  return static_cast<std::size_t>(70 - __builtin_clzll(value | 1)) / 7;
}

std::size_t field_size(std::size_t content) { return 1 + varint_size(content) + content; }

struct Sizes {
  std::size_t packed = 0;
  std::size_t list = 0;
  std::size_t feature = 0;
};

Sizes sizes_of(const Values& values) {
  Sizes sizes;
  sizes.packed = values.floats.size() * sizeof(float);
  for (const std::int64_t n : values.integers) {
    sizes.packed += varint_size(static_cast<std::uint64_t>(n));
  }
  sizes.list = sizes.packed == 0 ? 0 : field_size(sizes.packed);
  for (const std::string_view text : values.strings) sizes.list += field_size(text.size());
  sizes.feature = values.kind == FeatureKind::kNone ? 0 : field_size(sizes.list);
  return sizes;
}

char* put_varint(char* out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

}  // namespace

void Example::parse(const Record& record) {
  place_ = record.place;
  features_.clear();
  sequences_.clear();
  for (Wire wire(record.payload, place_); wire.more();) {
    const std::uint64_t found = wire.varint();
    wire.require(found == tag(1) || found == tag(2));
    for (Wire map(wire.delimited(), place_); map.more();) {
      (found == tag(1) ? features_ : sequences_).push_back(parse_entry({map.item(), place_}));
    }
  }
}

std::vector<std::string_view> Example::steps(std::string_view sequence) const {
  std::vector<std::string_view> features;
  for (Wire wire(sequence, place_); wire.more();) features.push_back(wire.item());
  return features;
}

void Example::decode(std::string_view feature, Values& values) const {
  values.reset(FeatureKind::kNone);
  for (Wire wire(feature, place_); wire.more();) {
    const std::uint64_t found = wire.varint();
    wire.require(found == tag(1) || found == tag(2) || found == tag(3));
    const auto kind = static_cast<FeatureKind>(found >> 3);
    if (kind != values.kind) values.reset(kind);
    decode_list({wire.delimited(), place_}, place_, values);
  }
}

void ExampleWriter::Message::open(int field, std::size_t size) {
  char header[11] = {static_cast<char>(tag(static_cast<std::uint64_t>(field)))};
  own.append(header, put_varint(header + 1, size));
}

void ExampleWriter::Message::add_string(int field, std::string_view text) {
  open(field, text.size());
  inserts.push_back({own.size(), text});
  borrowed += text.size();
}

void ExampleWriter::Message::add_values(int field, const Values& values) {
  const Sizes sizes = sizes_of(values);
  open(field, sizes.feature);
  if (values.kind == FeatureKind::kNone) return;
  open(static_cast<int>(values.kind), sizes.list);
  for (const std::string_view text : values.strings) add_string(1, text);
  if (sizes.packed == 0) return;
  open(1, sizes.packed);
  own.resize(own.size() + sizes.packed);
  char* out = &own[own.size() - sizes.packed];
  if (!values.floats.empty()) std::memcpy(out, values.floats.data(), sizes.packed);
  for (const std::int64_t n : values.integers) out = put_varint(out, static_cast<std::uint64_t>(n));
}

void ExampleWriter::Message::move_to(std::string& out) {
  std::size_t done = 0;
  for (const Insert& insert : inserts) {
    out.append(own, done, insert.position - done).append(insert.text);
    done = insert.position;
  }
  out.append(own, done);
  own.clear();
  inserts.clear();
  borrowed = 0;
}

void ExampleWriter::add_feature(std::string_view name, const Values& values) {
  features_.open(1, field_size(name.size()) + field_size(sizes_of(values).feature));
  features_.add_string(1, name);
  features_.add_values(2, values);
}

void ExampleWriter::add_sequence(std::string_view name, const std::vector<Values>& steps) {
  std::size_t size = 0;
  for (const Values& step : steps) size += field_size(sizes_of(step).feature);
  sequences_.open(1, field_size(name.size()) + field_size(size));
  sequences_.add_string(1, name);
  sequences_.open(2, size);
  for (const Values& step : steps) sequences_.add_values(1, step);
}

void ExampleWriter::finish(std::string& out) {
  const std::size_t features = features_.own.size() + features_.borrowed;
  const std::size_t sequences = sequences_.own.size() + sequences_.borrowed;
  if (field_size(features) + (sequences == 0 ? 0 : field_size(sequences)) > kMaxRecordSize) {
    throw std::length_error("it is larger than 1 GiB");
  }
  const std::size_t start = begin_record(out);
  frame_.open(1, features);
  frame_.move_to(out);
  features_.move_to(out);
  if (sequences != 0) {
    frame_.open(2, sequences);
    frame_.move_to(out);
    sequences_.move_to(out);
  }
  end_record(out, start);
}

}  // namespace binweights::core
