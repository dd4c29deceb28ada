// The "graph" attachment, version 1, and the validation of its structure. See docs/graph.md.
//
//   header | the outputs' node numbers | nodes | pool of constants and names
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "../reader.hpp"

namespace binweights::runtime {

inline constexpr std::uint32_t kGraphVersion = 1;
inline constexpr std::uint32_t kMaxNodes = 1U << 14;

// The numbers are part of the file format.
enum class Op : std::uint8_t {
  kInput = 0,
  kConstant = 1,
  kDense = 2,
  kConv = 3,
  kDepthwiseConv = 4,
  kConvTranspose = 5,
  kPool = 6,
  kUpsample = 7,
  kBatchNorm = 8,
  kLayerNorm = 9,
  kLrn = 10,
  kActivation = 11,
  kSoftmax = 12,
  kElementwise = 13,
  kConcatenate = 14,
  kRearrange = 15,
  kReshape = 16,
  kEmbedding = 17,
  kRecurrent = 18,
};
inline constexpr std::size_t kOpCount = 19;

// An operand is absent, or a kind in its top two bits and a number below them.
inline constexpr std::uint32_t kAbsent = 0xFFFFFFFF;
inline constexpr std::uint32_t kTensorOperand = 1U << 30;    // A tensor's number.
inline constexpr std::uint32_t kConstantOperand = 2U << 30;  // A word's number in the graph.
inline constexpr std::uint32_t kOperandNumber = kTensorOperand - 1;

inline constexpr std::size_t kInputSlots = 4;  // These come first, and can only be nodes.
inline constexpr std::size_t kSlots = 10;
inline constexpr std::size_t kParameters = 19;

// Kernels load whole vectors, up to this many floats past the end of an array, and discard the
// excess. The graph and the index follow every tensor, so that is always within the file.
inline constexpr std::size_t kOverread = 16;

// One operation, which yields one value.
struct Node {
  std::uint32_t op;
  std::uint32_t name_offset;  // In bytes from the start of the graph.
  std::uint32_t name_size;
  std::uint32_t operands[kSlots];
  std::int32_t parameters[kParameters];  // Some hold the bits of a float.
};
static_assert(sizeof(Node) == 128);

// A graph whose every reference is in range, used in place. Shapes are the planner's concern.
class Graph {
 public:
  static Result<Graph> open(const Reader& reader) noexcept {
    const Result<Tensor> attachment = reader.attachment("graph");
    if (!attachment) return Error::kNoGraph;
    const auto words = attachment->values<std::uint32_t>();
    if (!words) return words.error() == Error::kWrongDType ? Error::kBadGraph : words.error();
    // A reader may have skipped the weights' checksums. The graph's is always checked.
    if (words->size() < kHeaderWords || !attachment->checksum_matches()) return Error::kBadGraph;
    if ((*words)[0] != kGraphVersion) return Error::kUnsupportedVersion;
    Graph graph;
    graph.words_ = *words;
    graph.size_ = (*words)[1];
    graph.input_count_ = (*words)[2];
    graph.output_count_ = (*words)[3];
    if (!graph.is_sound(reader.size())) return Error::kBadGraph;
    return graph;
  }

  std::size_t size() const noexcept { return size_; }
  std::size_t input_count() const noexcept { return input_count_; }  // They are the first nodes.
  std::size_t output_count() const noexcept { return output_count_; }
  std::size_t output(std::size_t number) const noexcept { return words_[kHeaderWords + number]; }

  Node node(std::size_t number) const noexcept {
    Node node;
    std::memcpy(&node, &words_[node_word(number)], sizeof node);
    return node;
  }

  // A NUL follows the name.
  std::string_view name(std::size_t number) const noexcept {
    const std::uint32_t* node = &words_[node_word(number)];
    return {reinterpret_cast<const char*>(words_.data()) + node[1], node[2]};
  }

  Result<std::size_t> find(std::string_view wanted) const noexcept {
    for (std::size_t number = 0; number < size_; ++number) {
      if (name(number) == wanted) return number;
    }
    return Error::kNoSuchLayer;
  }

  Span<const float> constant(std::size_t word) const noexcept {
    const void* values = &words_[word + 1];
    return {static_cast<const float*>(values), words_[word]};
  }

 private:
  static constexpr std::size_t kHeaderWords = 4;

  std::size_t node_word(std::size_t number) const noexcept {
    return kHeaderWords + output_count_ + number * (sizeof(Node) / 4);
  }

  bool operand_is_sound(std::uint32_t operand, std::size_t user,
                        std::size_t tensor_count) const noexcept {
    const std::size_t number = operand & kOperandNumber;
    if (operand < kTensorOperand) return number < user;
    if (operand < kConstantOperand) return number < tensor_count;
    const std::size_t end = words_.size() - kOverread;
    return operand - number == kConstantOperand && number < end && words_[number] < end - number;
  }

  bool is_sound(std::size_t tensor_count) const noexcept {
    if (size_ > kMaxNodes || input_count_ - 1 >= size_ || output_count_ - 1 >= kMaxNodes ||
        node_word(size_) > words_.size()) {
      return false;
    }
    for (std::size_t i = 0; i < output_count_; ++i) {
      if (output(i) >= size_) return false;
    }
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(words_.data());
    const std::size_t byte_count = 4 * words_.size();
    for (std::size_t i = 0; i < size_; ++i) {
      const Node n = node(i);
      if (n.op >= kOpCount || (n.op == 0) != (i < input_count_) || n.name_offset >= byte_count ||
          n.name_size > format::kMaxNameSize || n.name_size >= byte_count - n.name_offset ||
          !format::is_text(bytes + n.name_offset, n.name_size)) {
        return false;
      }
      for (std::size_t slot = 0; slot < kSlots; ++slot) {
        const std::uint32_t operand = n.operands[slot];
        if (operand == kAbsent) continue;
        if (n.op == 0 || (slot < kInputSlots && operand >= kTensorOperand) ||
            !operand_is_sound(operand, i, tensor_count)) {
          return false;
        }
      }
    }
    return true;
  }

  Span<const std::uint32_t> words_;
  std::size_t size_ = 0;
  std::size_t input_count_ = 0;
  std::size_t output_count_ = 0;
};

}  // namespace binweights::runtime
