// Maps a .bin, checks it, and lists its tensors or prints one.
//
//   c++ -std=c++17 -O2 -I"$(binweights --include-dir)" read_weights.cpp -o read_weights
//   ./read_weights model.bin
//   ./read_weights model.bin conv1/kernel
#include <binweights/floats.hpp>
#include <binweights/mapped_file.hpp>
#include <binweights/reader.hpp>
#include <iostream>
#include <limits>
#include <utility>
#include <vector>

namespace {

using binweights::DType;
using binweights::Error;
using binweights::Tensor;

// A name is any UTF-8, so control characters must not reach the terminal.
void print_text(std::string_view text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool upper_control = byte == 0xC2 && static_cast<unsigned char>(text[i + 1]) < 0xA0;
    if (upper_control) ++i;
    std::cout << (byte < 0x20 || byte == 0x7F || upper_control ? ' ' : text[i]);
  }
}

void list(const binweights::Reader& reader) {
  for (const Tensor tensor : reader) {
    print_text(tensor.name());
    std::cout << '\t' << binweights::name_of(tensor.dtype()) << "\t[";
    const char* separator = "";
    for (const std::uint64_t length : tensor.shape()) {
      std::cout << std::exchange(separator, ", ") << length;
    }
    std::cout << "]\n";
  }
}

// Reads the values where they lie in the file.
template <class T>
Error print_stored(const Tensor& tensor) {
  const auto values = tensor.values<T>();
  std::cout.precision(std::numeric_limits<T>::max_digits10);
  for (const T value : *values) std::cout << +value << '\n';
  return values.error();
}

// Widens half-precision and quantised values into a buffer.
Error print_as_floats(const Tensor& tensor) {
  std::vector<float> values(static_cast<std::size_t>(tensor.shape().element_count()));
  const Error error = binweights::to_floats(tensor, 0, values);
  if (error != Error::kOk) return error;
  std::cout.precision(std::numeric_limits<float>::max_digits10);
  for (const float value : values) std::cout << value << '\n';
  return Error::kOk;
}

Error print(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::kFloat32: return print_stored<float>(tensor);
    case DType::kFloat64: return print_stored<double>(tensor);
    case DType::kUInt8: return print_stored<std::uint8_t>(tensor);
    case DType::kInt32: return print_stored<std::int32_t>(tensor);
    case DType::kInt64: return print_stored<std::int64_t>(tensor);
    default: return print_as_floats(tensor);
  }
}

Error run(const char* path, const char* name) {
  const auto file = binweights::MappedFile::open(path);
  if (!file) return file.error();
  const auto reader = binweights::Reader::open(file->data(), file->size());
  if (!reader) return reader.error();
  if (name == nullptr) {
    list(*reader);
    return Error::kOk;
  }
  const auto tensor = reader->find(name);
  return tensor ? print(*tensor) : tensor.error();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: read_weights MODEL.bin [TENSOR]\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  const Error error = run(argv[1], argv[2]);
  if (error == Error::kOk) return 0;
  std::cerr << argv[1] << ": " << binweights::describe(error) << '\n';
  return 2;
}
