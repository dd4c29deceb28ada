// Whatever the reader accepts must be safe to use, and consistent, in every way that it offers.
#include <binweights/floats.hpp>
#include <cstdlib>
#include <vector>

#include "../cpp/repair.hpp"

namespace {

using namespace binweights;

void require(bool ok) {
  if (!ok) std::abort();
}

bool is_c_string(std::string_view text) {
  return std::string_view(text.data(), text.size() + 1).find('\0') == text.size();
}

void use(const Tensor& tensor) {
  require(is_c_string(tensor.name()));
  const std::uint64_t count = tensor.shape().element_count();
  require(tensor.bytes().size() == bytes_for(tensor.dtype(), count));
  require(tensor.checksum_matches() && tensor.data(tensor.dtype()));
  require(tensor.has_scales() == static_cast<bool>(tensor.scales()));
  if (!converts_to_floats(tensor.dtype())) return;
  std::vector<float> whole(count);
  std::vector<float> part(count / 2);
  require(to_floats(tensor, 0, whole) == Error::kOk);
  require(to_floats(tensor, count / 3, part) == Error::kOk);
  require(part.empty() || std::memcmp(part.data(), &whole[count / 3], 4 * part.size()) == 0);
  const Error row = rows_to_floats(tensor, 1, 1, whole);
  require(row == Error::kOk || row == Error::kOutOfRange);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<std::uint8_t> file(data, data + size);
  static_cast<void>(Reader::open(file.data(), size));
  if (size >= format::header::kSize) {
    store_le(&file[format::header::kFileSize], std::uint64_t{size});
  }
  repair_checksums(file.data(), size);

  const auto reader = Reader::open(file.data(), size, Check::kIndex);
  const Error error = reader ? reader->check_payload() : reader.error();
  require(error == Reader::open(file.data(), size).error() && error != Error::kTensorChecksum);
  for (const Tensor tensor : *reader) {
    require(reader->find(tensor.name())->name().data() == tensor.name().data());
    use(tensor);
    if (tensor.has_scales()) use(*reader->attachment(tensor.scales()->name()));
  }
  for (const Metadata item : reader->metadata()) {
    require(*reader->metadata(item.key) == item.value);
    require(is_c_string(item.key) && is_c_string(item.value));
  }
  require(reader->label(size % 4)->find('\n') == std::string_view::npos);
  return 0;
}
