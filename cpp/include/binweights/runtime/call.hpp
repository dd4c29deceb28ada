// What passes between the model, which is the same on every CPU, and the operators, which are
// built per instruction set. These are plain data: a function that both sides shared could reach
// the linker in a build that the CPU cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph.hpp"

namespace binweights::runtime {

inline constexpr std::uint32_t kMaxAxes = 4;
inline constexpr std::uint32_t kMaxValues = 1U << 29;  // In one tensor or one layer's output.

// A shape without the batch axis. The lengths stand at the end of `n`, with ones before them.
struct Dims {
  std::uint32_t n[kMaxAxes];
  std::uint32_t rank;
  std::uint32_t count;
};

// A node's value, a tensor or a constant. Nodes and constants are float32.
struct Operand {
  const void* data;
  const float* scales;  // Of int8: element i has scales[i / scale_run % scale_count].
  std::uint32_t scale_run;
  std::uint32_t scale_count;
  Dims dims;  // The count is 0 if the operand is absent.
  DType dtype;
};

struct Call;

// A node that is run on some rows at a time, by the next one, so that its value never exists whole.
struct Feeder {
  Call* call;
  bool (*run)(const Call& call) noexcept;
  float* band;  // The next node's first input, which has room for `rows` rows.
  std::uint32_t rows;
};

struct Call {
  Operand operands[kSlots];
  std::int32_t parameters[kParameters];
  Dims dims;  // Of `out`.
  float* out;
  std::uint32_t first_row, end_row;  // What `out` is to hold: all, unless this is a Feeder's call.
  float* scratch;
  float* state;
  bool carry_state;
  Feeder feeder;  // Its call is null if the first input is complete.
};

// What a node needs, in floats. It must not depend on the CPU, so that an arena's size does not.
struct Needs {
  std::int64_t n[kMaxAxes];  // The output's lengths, placed as in Dims. The planner checks them.
  std::uint32_t rank;
  std::uint64_t scratch;
  std::uint32_t state;
  // A bit for each input that the output may replace, if no other operand lies there too.
  std::uint32_t replaces;
  bool can_feed;           // It heeds Call::first_row and end_row.
  std::uint32_t fed_rows;  // If not 0, it can take its first input from a Feeder of so many rows.
};

// Whether an operator's output may lie where its first input does.
enum class Sharing : std::uint8_t { kNever, kIfLastUse, kAlways };

struct Operator {
  Op op;
  Sharing sharing;
  // Sees shapes but no values. `needs` arrives holding the first input's shape.
  Error (*check)(const Call& call, Needs& needs) noexcept;
  // Only for a call that passed the check. False if an input's value is out of range.
  bool (*run)(const Call& call) noexcept;
};

}  // namespace binweights::runtime
