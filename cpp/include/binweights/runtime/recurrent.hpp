// SimpleRNN, LSTM and GRU, in one direction, with Keras's order of gates.
#pragma once

#include "functions.hpp"
#include "matrix.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

// After the sequence. A step whose mask is 0 leaves the state as it is.
enum RecurrentSlot : std::uint8_t { kMask = 1, kFirstH, kFirstC, kRecurrentKernel = kGamma };

enum RecurrentParameter : std::uint8_t {
  kCell = 0,
  kDirection,  // 0 forwards; 1 backwards; 2 backwards, with the output in the input's order.
  kSequences,
  kWithState,  // Puts h, and an LSTM's c, in rows above the output.
  kStateful,
  kZeroMasked,      // A masked step's output is zero, not the one before.
  kCellActivation,  // Three parameters each.
  kGateActivation = 9,
};

enum class Cell : std::uint8_t { kSimple = 0, kLstm = 1, kGru = 2, kGruResetAfter = 3 };

// The inputs of this many steps are multiplied at once, which reads their kernel only once.
inline constexpr size_t kStepsAtOnce = 24;

struct Recurrence {
  Cell cell;
  size_t steps, units;
  size_t width;   // Of all gates.
  size_t states;  // Vectors that it keeps.
  size_t input_panel, state_panel;
};

inline Recurrence recurrence_of(const Call& call) noexcept {
  const auto cell = static_cast<Cell>(call.parameters[kCell]);
  const Operand& recurrent = call.operands[kRecurrentKernel];
  const size_t steps = call.operands[0].dims.n[2];
  const size_t width = recurrent.dims.n[3];
  return {cell,
          steps,
          recurrent.dims.n[2],
          width,
          cell == Cell::kLstm ? 2U : 1U,
          panel_size(call.operands[kKernel], width, steps),
          panel_size(recurrent, width, 1)};
}

inline Error check_recurrent(const Call& call, Needs& needs) noexcept {
  const Dims& kernel = call.operands[kKernel].dims;
  if (!within(call.parameters[kCell], 0, 3) || !within(call.parameters[kDirection], 0, 2) ||
      !is_activation(call, kCellActivation) || !is_activation(call, kGateActivation) ||
      kernel.rank != 2 || call.operands[kRecurrentKernel].dims.rank != 2) {
    return Error::kBadGraph;
  }
  const Recurrence r = recurrence_of(call);
  const size_t gates = r.cell == Cell::kSimple ? 1 : r.cell == Cell::kLstm ? 4 : 3;
  if (r.width != gates * r.units || kernel.n[3] != r.width ||
      !is_absent_or(call, kBias, r.cell == Cell::kGruResetAfter ? 2 * r.width : r.width)) {
    return Error::kBadGraph;
  }
  if (needs.rank != 2 || needs.n[3] != kernel.n[2] || !is_absent_or(call, kMask, r.steps) ||
      !is_absent_or(call, kFirstH, r.units) || !is_absent_or(call, kFirstC, r.units)) {
    return Error::kBadInputShape;
  }
  const bool sequences = call.parameters[kSequences] != 0;
  const bool with_state = call.parameters[kWithState] != 0;
  needs.rank = sequences || with_state ? 2 : 1;
  needs.n[2] = static_cast<std::int64_t>((sequences ? r.steps : 1) + (with_state ? r.states : 0));
  needs.n[3] = static_cast<std::int64_t>(r.units);
  needs.state = static_cast<std::uint32_t>(r.states * r.units);
  needs.scratch = room_to_widen(call.operands[kBias]) + larger(r.input_panel, r.state_panel) +
                  std::uint64_t{smaller(r.steps, kStepsAtOnce) + 1} * whole(r.width);
  return Error::kOk;
}

// Advances the state by one step. `gates` holds the input's part of every gate, with its bias.
inline void advance(const Call& call, const Recurrence& r, float* gates, float* spare,
                    const Finish& state_bias, float* panel) noexcept {
  const size_t units = r.units;
  float* h = call.state;
  const auto at = [units](const float* all, size_t gate, size_t i) {
    return load_floats(all + gate * units + i);
  };
  Product p = matrix_product(h, 1, call.operands[kRecurrentKernel], gates, nullptr, panel);
  if (r.cell == Cell::kSimple) {
    multiply(p);
    return activate(call, kCellActivation, gates, h, units);
  }
  float* candidate = gates + 2 * units;
  if (r.cell == Cell::kLstm) {  // Input, forget, candidate, output.
    float* c = h + units;
    multiply(p);
    activate(call, kGateActivation, gates, gates, 2 * units);
    activate(call, kCellActivation, candidate, candidate, units);
    activate(call, kGateActivation, candidate + units, candidate + units, units);
    generate(c, units, [=](size_t i) {
      return multiply_add(at(gates, 1, i), at(c, 0, i), at(gates, 0, i) * at(gates, 2, i));
    });
    activate(call, kCellActivation, c, spare, units);
    return generate(h, units, [=](size_t i) { return at(gates, 3, i) * at(spare, 0, i); });
  }
  if (r.cell == Cell::kGruResetAfter) {  // Update, reset, candidate.
    p.out = spare;
    p.finish = &state_bias;
    multiply(p);
    generate(gates, 2 * units, [=](size_t i) { return at(gates, 0, i) + at(spare, 0, i); });
    activate(call, kGateActivation, gates, gates, 2 * units);
    generate(candidate, units, [=](size_t i) {
      return multiply_add(at(gates, 1, i), at(spare, 2, i), at(gates, 2, i));
    });
  } else {
    p.columns = 2 * units;
    multiply(p);
    activate(call, kGateActivation, gates, gates, 2 * units);
    generate(spare, units, [=](size_t i) { return at(gates, 1, i) * at(h, 0, i); });
    p.in = spare;
    p.first = 2 * units;
    p.columns = units;
    p.out = candidate;
    multiply(p);
  }
  activate(call, kCellActivation, candidate, candidate, units);
  generate(h, units, [=](size_t i) {
    const F32 update = at(gates, 0, i);
    return multiply_add(update, at(h, 0, i), (1 - update) * at(gates, 2, i));
  });
}

inline bool run_recurrent(const Call& call) noexcept {
  const Recurrence r = recurrence_of(call);
  const std::int32_t* parameters = call.parameters;
  const bool backwards = parameters[kDirection] != 0;
  const bool sequences = parameters[kSequences] != 0;
  const size_t state_size = r.states * r.units;
  if (parameters[kStateful] == 0 && (backwards || !call.carry_state)) clear(call.state, state_size);
  for (size_t i = 0; i < r.states; ++i) {
    if (has(call, kFirstH + i)) copy(call.state + i * r.units, input(call, kFirstH + i), r.units);
  }

  float* spare = call.scratch;
  const float* bias = as_floats(call.operands[kBias], spare);
  float* panel = spare + whole(r.width);
  float* gates = panel + larger(r.input_panel, r.state_panel);
  const Finish input_bias = {nullptr, bias, nullptr, nullptr, -kInfinity, kInfinity};
  Finish state_bias = input_bias;
  if (bias != nullptr && r.cell == Cell::kGruResetAfter) state_bias.shift += r.width;

  float* out = call.out + (parameters[kWithState] != 0 ? state_size : 0);
  const size_t features = call.operands[0].dims.n[3];
  bool started = false;
  for (size_t done = 0; done < r.steps; done += kStepsAtOnce) {
    const size_t count = smaller(kStepsAtOnce, r.steps - done);
    const size_t first = backwards ? r.steps - done - count : done;
    multiply(matrix_product(input(call) + first * features, count, call.operands[kKernel], gates,
                            &input_bias, r.input_panel != 0 ? panel : nullptr));
    for (size_t i = 0; i < count; ++i) {
      const size_t row = backwards ? count - 1 - i : i;
      const bool masked = has(call, kMask) && input(call, kMask)[first + row] == 0;
      if (!masked) {
        advance(call, r, gates + row * r.width, spare, state_bias,
                r.state_panel != 0 ? panel : nullptr);
        started = true;
      }
      if (!sequences && done + i + 1 != r.steps) continue;
      const size_t place = parameters[kDirection] == 2 ? first + row : done + i;
      float* to = sequences ? out + place * r.units : out;
      if (masked && (!started || parameters[kZeroMasked] != 0)) {
        clear(to, r.units);
      } else {
        copy(to, call.state, r.units);
      }
    }
  }
  if (parameters[kWithState] != 0) copy(call.out, call.state, state_size);
  return true;
}

inline constexpr Operator kRecurrent = {Op::kRecurrent, Sharing::kNever, check_recurrent,
                                        run_recurrent};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
