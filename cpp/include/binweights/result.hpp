// Errors as values, for code that runs without exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <utility>

namespace binweights {

// The numbers are stable: a device may log them instead of the text.
enum class Error : std::uint8_t {
  kOk = 0,
  // The file.
  kTruncated = 1,
  kNotBinweights = 2,
  kUnsupportedVersion = 3,
  kHeaderChecksum = 4,
  kIndexChecksum = 5,
  kTensorChecksum = 6,
  kTrailingBytes = 7,
  kBadHeader = 8,
  kBadLayout = 9,
  kBadName = 10,
  kBadDType = 11,
  kBadShape = 12,
  kBadScales = 13,
  kBadPadding = 14,
  // The request.
  kNoSuchTensor = 32,
  kNoSuchKey = 33,
  kWrongDType = 34,
  kMisaligned = 35,
  kBigEndianHost = 36,
  kCannotOpen = 37,
  kWrongShape = 38,
  kNoScales = 39,
  kOutOfRange = 40,
  kBufferTooSmall = 41,
  // The runtime.
  kNoGraph = 64,
  kBadGraph = 65,
  kUnsupportedOperator = 66,
  kArenaTooSmall = 67,
  kBadInputShape = 68,
  kNotPrepared = 69,
  kNoSuchLayer = 70,
  kNoSelfTest = 71,
  kSelfTestFailed = 72,
  kModelTooLarge = 73,
};

// One line of English. Linked only if called.
constexpr const char* describe(Error error) noexcept {
  switch (error) {
    case Error::kOk: return "no error";
    case Error::kTruncated: return "the file is cut off";
    case Error::kNotBinweights: return "this is not a binweights file";
    case Error::kUnsupportedVersion: return "the file needs a newer binweights";
    case Error::kHeaderChecksum: return "the header fails its checksum";
    case Error::kIndexChecksum: return "the index fails its checksum";
    case Error::kTensorChecksum: return "a tensor fails its checksum";
    case Error::kTrailingBytes: return "extra bytes follow the end of the file";
    case Error::kBadHeader: return "a header field is out of range";
    case Error::kBadLayout: return "the index does not account for the file's bytes";
    case Error::kBadName: return "a name or text is invalid, repeated or out of order";
    case Error::kBadDType: return "a tensor has an unknown dtype";
    case Error::kBadShape: return "a tensor's shape does not match its size";
    case Error::kBadScales: return "a tensor's quantisation scales are invalid";
    case Error::kBadPadding: return "the padding between tensors is not zero";
    case Error::kNoSuchTensor: return "no tensor has this name";
    case Error::kNoSuchKey: return "no metadata has this key";
    case Error::kWrongDType: return "the tensor has another dtype";
    case Error::kMisaligned: return "the buffer is not aligned";
    case Error::kBigEndianHost: return "typed values need a little-endian CPU";
    case Error::kCannotOpen: return "the file cannot be opened";
    case Error::kWrongShape: return "the tensor has another shape";
    case Error::kNoScales: return "the tensor has no scales";
    case Error::kOutOfRange: return "the position is past the end";
    case Error::kBufferTooSmall: return "the buffer is too small";
    case Error::kNoGraph: return "the file holds no graph";
    case Error::kBadGraph: return "the graph is damaged";
    case Error::kUnsupportedOperator: return "the graph needs an operator that is not linked";
    case Error::kArenaTooSmall: return "the arena is too small";
    case Error::kBadInputShape: return "the model cannot take an input of this shape";
    case Error::kNotPrepared: return "the model is not prepared";
    case Error::kNoSuchLayer: return "no layer has this name";
    case Error::kNoSelfTest: return "the file holds no self-test";
    case Error::kSelfTestFailed: return "the output differs from the stored one";
    case Error::kModelTooLarge: return "the model needs too large an arena";
  }
  return "unknown error";
}

// A value or an Error. After an error, `*` and `->` give an empty T, never garbage.
template <class T>
class [[nodiscard]] Result {
 public:
  constexpr Result(T value) noexcept : value_(static_cast<T&&>(value)) {}
  constexpr Result(Error error) noexcept : error_(error) {}

  constexpr explicit operator bool() const noexcept { return error_ == Error::kOk; }
  constexpr Error error() const noexcept { return error_; }

  constexpr const T& operator*() const& noexcept { return value_; }
  constexpr T& operator*() & noexcept { return value_; }
  // By value, so that `for (float x : *tensor.values<float>())` does not dangle.
  constexpr T operator*() && noexcept { return static_cast<T&&>(value_); }
  constexpr const T* operator->() const noexcept { return &value_; }
  constexpr T* operator->() noexcept { return &value_; }

 private:
  T value_{};
  Error error_ = Error::kOk;
};

// A borrowed array.
template <class T>
class Span {
 public:
  constexpr Span() noexcept = default;
  constexpr Span(T* data, std::size_t size) noexcept : data_(data), size_(size) {}
  // From a C array, std::array, std::vector and the like.
  template <class Array, class = std::enable_if_t<std::is_convertible_v<
                             decltype(std::data(std::declval<Array&>())), T*>>>
  constexpr Span(Array& array) noexcept : data_(std::data(array)), size_(std::size(array)) {}

  constexpr T* data() const noexcept { return data_; }
  constexpr std::size_t size() const noexcept { return size_; }
  constexpr bool empty() const noexcept { return size_ == 0; }
  constexpr T* begin() const noexcept { return data_; }
  constexpr T* end() const noexcept { return data_ + size_; }
  constexpr T& operator[](std::size_t i) const noexcept { return data_[i]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

// Serves range-for over an `Owner` whose items are made on demand by `kGet`. It holds a copy of
// the owner, which is a small view.
template <class Owner, auto kGet>
class Cursor {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = decltype((std::declval<const Owner&>().*kGet)(0));
  using difference_type = std::ptrdiff_t;
  using pointer = void;
  using reference = value_type;

  constexpr Cursor(const Owner& owner, std::size_t at) noexcept : owner_(owner), at_(at) {}

  constexpr value_type operator*() const noexcept { return (owner_.*kGet)(at_); }
  constexpr Cursor& operator++() noexcept {
    ++at_;
    return *this;
  }
  constexpr Cursor operator++(int) noexcept { return {owner_, at_++}; }
  constexpr bool operator==(const Cursor& other) const noexcept { return at_ == other.at_; }
  constexpr bool operator!=(const Cursor& other) const noexcept { return at_ != other.at_; }

 private:
  Owner owner_;
  std::size_t at_;
};

template <class Iterator>
struct Range {
  Iterator first;
  Iterator last;
  constexpr Iterator begin() const noexcept { return first; }
  constexpr Iterator end() const noexcept { return last; }
};

}  // namespace binweights
