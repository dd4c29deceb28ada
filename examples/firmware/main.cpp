// Checks the embedded model, lists it, and reads a float16 kernel one row at a time.
#include <binweights/floats.hpp>
#include <cstdio>

#include "shapes.h"

namespace {

int fail(binweights::Error error) {
  std::printf("error %d: %s\n", static_cast<int>(error), binweights::describe(error));
  return 1;
}

}  // namespace

int main() {
  const auto reader = binweights::Reader::open(shapes_data, shapes_size);
  if (!reader) return fail(reader.error());
  for (const binweights::Tensor tensor : *reader) {
    const std::string_view name = tensor.name();
    std::printf("%.*s: %s\n", static_cast<int>(name.size()), name.data(),
                binweights::name_of(tensor.dtype()));
  }

  const auto kernel = reader->find("fc2/kernel", binweights::DType::kFloat16, {32, 4});
  if (!kernel) return fail(kernel.error());
  for (std::size_t number = 0; number < 32; ++number) {
    float row[4];
    const binweights::Error error = binweights::rows_to_floats(*kernel, number, 1, row);
    if (error != binweights::Error::kOk) return fail(error);
    std::printf("row");
    for (const float value : row) std::printf(" %.9g", static_cast<double>(value));
    std::printf("\n");
  }
  return 0;
}
