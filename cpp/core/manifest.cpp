#include "manifest.hpp"

#include <charconv>

#include "os.hpp"

namespace binweights::core {
namespace {

constexpr std::size_t kIdDigits = 16;
constexpr std::size_t kPiece = 1 << 20;

std::string hex(std::uint64_t value, std::size_t digits) {
  std::string text(digits, '0');
  for (; digits-- > 0; value >>= 4) text[digits] = "0123456789abcdef"[value & 15];
  return text;
}

void append_string(std::string& json, std::string_view text) {
  const auto is_special = [](unsigned char c) {
    return c < 0x20 || c == 0x7F || c == '"' || c == '\\';
  };
  json += '"';
  for (;;) {
    const auto plain =
        static_cast<std::size_t>(std::find_if(text.begin(), text.end(), is_special) - text.begin());
    json.append(text.substr(0, plain));
    if (plain == text.size()) break;
    const char c = text[plain];
    json += c == '"' || c == '\\' ? std::string{'\\', c}
                                  : "\\u" + hex(static_cast<unsigned char>(c), 4);
    text.remove_prefix(plain + 1);
  }
  json += '"';
}

void append_number(std::string& json, std::string_view before, std::int64_t value) {
  char digits[20];
  const char* end = std::to_chars(digits, digits + sizeof digits, value).ptr;
  json.append(before).append(digits, static_cast<std::size_t>(end - digits));
}

}  // namespace

Manifest::Manifest(int fd, std::uint32_t alignment, const TextMap& metadata) : fd_(fd) {
  append_number(json_, R"({"format": "binweights", "version": )", format::kVersion);
  json_ += R"(, "id": ")";
  id_at_ = json_.size();
  json_.append(kIdDigits, '0');
  append_number(json_, R"(", "alignment": )", alignment);
  json_ += ",\n \"metadata\": {";
  const char* separator = "";
  for (const auto& [key, value] : metadata) {
    json_ += separator;
    append_string(json_, key);
    json_ += ": ";
    append_string(json_, value);
    separator = ", ";
  }
  json_ += "},\n \"tensors\": [";
}

void Manifest::add(const BinEntry& entry) {
  if (!list_is_empty_) json_ += ',';
  list_is_empty_ = false;
  json_ += "\n  {\"name\": ";
  append_string(json_, entry.name);
  json_ += ", \"source_name\": ";
  append_string(json_, entry.source_name);
  json_.append(", \"dtype\": \"").append(name_of(entry.dtype)).append("\", \"shape\": [");
  for (std::size_t axis = 0; axis < entry.shape.size(); ++axis) {
    append_number(json_, axis == 0 ? "" : ", ", entry.shape[axis]);
  }
  append_number(json_, "], \"offset\": ", entry.offset);
  append_number(json_, ", \"nbytes\": ", entry.nbytes);
  append_number(json_, ", \"crc32c\": ", entry.crc);
  if (!entry.details.empty()) json_.append(", ").append(entry.details);
  json_ += '}';
  if (json_.size() < kPiece) return;
  const std::int64_t start = written_;
  flush();
  os::start_write_back(fd_, start, written_ - start);
}

void Manifest::end_tensors() {
  json_ += "],\n \"attachments\": [";
  list_is_empty_ = true;
}

void Manifest::finish(std::uint64_t id, std::string_view details) {
  json_.append("],\n ").append(details).append("}\n");
  flush();
  os::write_at(fd_, hex(id, kIdDigits).data(), kIdDigits, static_cast<std::int64_t>(id_at_));
}

void Manifest::flush() {
  os::write_at(fd_, json_.data(), static_cast<std::int64_t>(json_.size()), written_);
  written_ += static_cast<std::int64_t>(json_.size());
  json_.clear();
}

}  // namespace binweights::core
