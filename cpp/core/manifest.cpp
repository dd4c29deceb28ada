// The manifest is JSON with one entry to a line, so that it can be read with grep and diff.
#include <string_view>

#include "bin_index.hpp"
#include "os.hpp"

namespace binweights::core {
namespace {

std::string hex(std::uint64_t value, std::size_t digits) {
  std::string text(digits, '0');
  for (; digits-- > 0; value >>= 4) text[digits] = "0123456789abcdef"[value & 15];
  return text;
}

void append_string(std::string& json, std::string_view text) {
  json += '"';
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F) {
      json += "\\u" + hex(byte, 4);
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  json += '"';
}

void append_entry(std::string& json, const BinIndex& index, const BinEntry& entry) {
  json += "{\"name\": ";
  append_string(json, entry.name);
  json += ", \"source_name\": ";
  append_string(json, entry.source_name);
  json.append(", \"dtype\": \"").append(name_of(entry.dtype)).append("\", \"shape\": [");
  for (std::size_t axis = 0; axis < entry.shape.size(); ++axis) {
    json.append(axis == 0 ? "" : ", ").append(std::to_string(entry.shape[axis]));
  }
  json.append("], \"offset\": ").append(std::to_string(entry.offset));
  json.append(", \"nbytes\": ").append(std::to_string(entry.nbytes));
  json.append(", \"crc32c\": ").append(std::to_string(entry.crc));
  if (entry.scales != format::kNoScales) {
    json += ", \"scales\": ";
    append_string(json, index.entries[entry.scales].name);
  }
  if (!entry.details.empty()) json.append(", ").append(entry.details);
  json += '}';
}

}  // namespace

void write_manifest(int fd, const BinIndex& index, const std::string& details) {
  std::string json;
  std::int64_t written = 0;
  const auto flush = [&] {
    os::write_at(fd, json.data(), static_cast<std::int64_t>(json.size()), written);
    written += static_cast<std::int64_t>(json.size());
    json.clear();
  };
  const auto list = [&](const char* key, std::size_t begin, std::size_t end) {
    json.append(",\n \"").append(key).append("\": [");
    for (std::size_t i = begin; i < end; ++i) {
      json += i == begin ? "\n  " : ",\n  ";
      append_entry(json, index, index.entries[i]);
      if (json.size() > (1 << 20)) flush();
    }
    json += ']';
  };
  json = R"({"format": "binweights", "version": )" + std::to_string(format::kVersion) +
         R"(, "id": ")" + hex(index.id, 16) + R"(", "alignment": )" +
         std::to_string(index.alignment) + ",\n \"metadata\": {";
  const char* separator = "";
  for (const auto& [key, value] : index.metadata) {
    json += separator;
    append_string(json, key);
    json += ": ";
    append_string(json, value);
    separator = ", ";
  }
  json += '}';
  list("tensors", 0, index.tensor_count);
  list("attachments", index.tensor_count, index.entries.size());
  json += ",\n " + details + "}\n";
  flush();
}

}  // namespace binweights::core
