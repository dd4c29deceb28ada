// Any bytes as a file of records; and as one record, correctly framed, so that they reach the
// parser.
#include <algorithm>
#include <cstdlib>

#include "core/record_batch.hpp"

namespace {

using namespace binweights::core;

RecordReader reader_of(std::string_view bytes, std::size_t shuffle) {
  const auto fill = [bytes](RecordPlace /*place*/, char* data, std::size_t size) mutable {
    const std::size_t count = bytes.copy(data, std::min<std::size_t>(size, 61));
    bytes.remove_prefix(count);
    return count;
  };
  return {1, fill, shuffle};
}

std::string rewritten(const Record& record) {
  Example example;
  ExampleWriter writer;
  example.parse(record);
  Values values;
  for (const Example::Entry& entry : example.features()) {
    example.decode(entry.message, values);
    writer.add_feature(entry.name, values);
  }
  for (const Example::Entry& entry : example.sequences()) {
    std::vector<Values> steps;
    for (const auto step : example.steps(entry.message)) example.decode(step, steps.emplace_back());
    writer.add_sequence(entry.name, steps);
  }
  std::string framed;
  writer.finish(framed);
  return framed;
}

template <class Action>
bool is_accepted(Action action) {
  try {
    action();
  } catch (const RecordError&) {
    return false;
  }
  return true;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  std::string again;
  // What parses must survive being written and parsed again. This time an error is a crash.
  if (is_accepted([&] { again = rewritten({bytes, {}}); })) {
    const std::string_view payload(&again[kRecordHeaderSize], again.size() - kRecordHeaderSize - 4);
    if (rewritten({payload, {}}) != again) std::abort();
  }
  // A reader's buffer costs more than all of the above, so only some inputs get one.
  if (size % 8 != 0) return 0;
  std::string file;
  const std::size_t start = begin_record(file);
  file += bytes;
  end_record(file, start);
  file += file + std::string(bytes);
  is_accepted([&] {
    std::vector<std::byte> rows(3 * 2 * sizeof(std::int16_t));
    std::vector<Column> columns = {{"n", binweights::DType::kInt16, 2, rows.data(), {}},
                                   {"s", std::nullopt, 1, nullptr, {}}};
    RecordReader reader = reader_of(file, size / 8 % 3);
    decode_batch(reader, columns, 3);
  });
  return 0;
}
