// Prints the seconds that it takes to map a .bin, check every byte and find each tensor. With a
// second argument it only reads the bytes, which is the floor.
#include <binweights/mapped_file.hpp>
#include <binweights/reader.hpp>
#include <chrono>
#include <cstdio>

int main(int argc, char** argv) {
  const auto started = std::chrono::steady_clock::now();
  const auto file = binweights::MappedFile::open(argv[1]);
  if (!file) return 1;
  if (argc > 2) {
    const auto* bytes = static_cast<const volatile std::uint8_t*>(file->data());
    for (std::size_t i = 0; i < file->size(); i += 64) static_cast<void>(bytes[i] + 0);
  } else {
    const auto reader = binweights::Reader::open(file->data(), file->size());
    if (!reader) return 1;
    for (const binweights::Tensor tensor : *reader) {
      if (!reader->find(tensor.name())->values<float>()) return 1;
    }
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  std::printf("%.9f\n", elapsed.count());
}
