#include "record_batch.hpp"

#include <algorithm>
#include <cstring>

#include "kernels.hpp"

namespace binweights::core {
namespace {

// Thrown with what is wrong with a feature; decode_batch adds which one and where.
struct Misfit : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require_count(std::size_t found, std::size_t wanted, const char* unit) {
  if (found == wanted) return;
  throw Misfit("has " + std::to_string(found) + unit + ", not " + std::to_string(wanted));
}

void store_numbers(const void* numbers, std::size_t count, DType from, DType to, std::byte* row) {
  static const Kernels& kernels = kernels_named("");
  if (count == 0) return;
  if (from == to) {
    std::memcpy(row, numbers, count * size_of(to));
    return;
  }
  const Cast cast = kernels.find_cast(from, to);
  if (cast == nullptr) throw Misfit(std::string("is ") + name_of(from) + ", not " + name_of(to));
  if (cast(static_cast<const std::byte*>(numbers), row, count).refused != 0) {
    throw Misfit(std::string("has a value that ") + name_of(to) + " cannot hold");
  }
}

void store(const Values& values, Column& column, std::size_t row_number) {
  const std::size_t numbers = values.floats.size() + values.integers.size();
  if (!column.dtype) {
    if (numbers != 0) throw Misfit("holds numbers, not bytes");
    require_count(values.strings.size(), column.count, " values");
    column.strings.insert(column.strings.end(), values.strings.begin(), values.strings.end());
    return;
  }
  const std::size_t row_size = column.count * size_of(*column.dtype);
  std::byte* row = column.rows + row_number * row_size;
  if (values.kind == FeatureKind::kBytes) {
    std::size_t size = 0;
    for (const std::string_view text : values.strings) size += text.size();
    require_count(size, row_size, " bytes");
    char* out = reinterpret_cast<char*>(row);
    for (const std::string_view text : values.strings)
      out = std::copy(text.begin(), text.end(), out);
    const auto is_bool = [](std::byte byte) { return byte <= std::byte{1}; };
    if (*column.dtype == DType::kBool && !std::all_of(row, row + row_size, is_bool)) {
      throw Misfit("has a value that bool cannot hold");
    }
    return;
  }
  require_count(numbers, column.count, " values");
  if (values.kind == FeatureKind::kFloat) {
    store_numbers(values.floats.data(), numbers, DType::kFloat32, *column.dtype, row);
  } else {
    store_numbers(values.integers.data(), numbers, DType::kInt64, *column.dtype, row);
  }
}

std::string_view find(const Example& example, const std::string& name) {
  const auto named = [&](const Example::Entry& entry) { return entry.name == name; };
  const auto found = std::find_if(example.features().rbegin(), example.features().rend(), named);
  if (found != example.features().rend()) return found->message;
  const bool is_sequence =
      std::any_of(example.sequences().begin(), example.sequences().end(), named);
  throw Misfit(is_sequence ? "is a sequence, which only records.read gives" : "is missing");
}

}  // namespace

std::size_t decode_batch(RecordReader& reader, std::vector<Column>& columns,
                         std::size_t batch_size) {
  Example example;
  Values values;
  for (std::size_t row = 0; row < batch_size; ++row) {
    const std::optional<Record> record = reader.next();
    if (!record) return row;
    example.parse(*record);
    for (Column& column : columns) {
      try {
        example.decode(find(example, column.name), values);
        store(values, column, row);
      } catch (const Misfit& misfit) {
        throw RecordError(RecordError::Kind::kFeature, record->place,
                          "feature '" + column.name + "' " + misfit.what());
      }
    }
  }
  return batch_size;
}

}  // namespace binweights::core
