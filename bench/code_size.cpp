// All that firmware needs to open a .bin, check every byte of it and find a tensor.
#include <binweights/reader.hpp>

extern "C" const float* entry(const void* data, std::size_t size, const char* name) {
  const auto reader = binweights::Reader::open(data, size);
  return reader ? reader->values<float>(name, {3, 3, 1, 8})->data() : nullptr;
}
