// Decodes features of fixed shape straight into the rows of arrays.
#pragma once

#include <binweights/dtype.hpp>
#include <optional>

#include "record_example.hpp"

namespace binweights::core {

struct Column {
  std::string name;
  std::optional<DType> dtype;        // Without one, the values stay strings.
  std::size_t count = 0;             // Values in each record.
  std::byte* rows = nullptr;         // Has room for the batch. Unused for strings,
  std::vector<std::string> strings;  // which are appended here.
};

// Fills up to `batch_size` rows of each column, and returns how many. Throws RecordError.
std::size_t decode_batch(RecordReader& reader, std::vector<Column>& columns,
                         std::size_t batch_size);

}  // namespace binweights::core
