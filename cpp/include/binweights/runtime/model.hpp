// Plans a graph in the caller's arena, and runs it. Never allocates, throws or does I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <string_view>

#include "memory_plan.hpp"
#include "operands.hpp"

namespace binweights {

// An input or output, in the arena: float32, row-major, without a batch axis.
struct Value {
  std::string_view name = "";
  Span<float> values;
  Span<const std::uint32_t> shape;
};

// Nothing here needs to outlive `prepare`.
struct ModelOptions {
  // Replace the stored shapes, in the order of the inputs. An empty one keeps the stored shape.
  Span<const Span<const std::uint32_t>> input_shapes;
  // The layers to compute in place of the graph's outputs. Nothing else is run or checked.
  Span<const std::string_view> outputs;
  // Makes every forward recurrent layer go on from the last run, as stateful ones always do.
  bool carry_state = false;
};

// Borrows the file's bytes and the arena. One thread at a time may use a Model; several Models,
// each with its own arena, may share a file.
class Model {
 public:
  using Operator = runtime::Operator;

  // Checks the graph and every shape, so that `run` needs no checks. The arena may have any
  // alignment. After Error::kArenaTooSmall, arena_size() is the size to try next: first the room
  // that planning takes, and once that is given, the exact size.
  [[nodiscard]] Error prepare(const Reader& reader, Span<const Operator> operators, void* arena,
                              std::size_t size, const ModelOptions& options = {}) noexcept {
    *this = Model();
    const Result<runtime::Graph> graph = runtime::Graph::open(reader);
    if (!graph) return graph.error();
    reader_ = reader;
    graph_ = *graph;
    carry_state_ = options.carry_state;
    for (const Operator& item : operators) operators_[static_cast<std::size_t>(item.op)] = item;
    if (options.input_shapes.size() > graph_.input_count()) return Error::kBadInputShape;
    if (options.outputs.size() > runtime::kMaxNodes) return Error::kModelTooLarge;

    const std::size_t outputs =
        options.outputs.empty() ? graph_.output_count() : options.outputs.size();
    const std::size_t step_bytes = graph_.size() * sizeof(runtime::Step);
    const std::size_t plan_bytes = (step_bytes + 2 * outputs + kLine - 1) / kLine * kLine;
    arena_size_ = kLine + plan_bytes;
    if (arena == nullptr || size < arena_size_) return Error::kArenaTooSmall;
    auto* start = static_cast<std::uint8_t*>(arena);
    start += (0 - reinterpret_cast<std::uintptr_t>(arena)) % kLine;
    for (std::size_t at = 0; at < step_bytes; at += sizeof(runtime::Step)) {
      new (start + at) runtime::Step{{}, {}, 0, runtime::kNone, 0, false};
    }
    steps_ = {reinterpret_cast<runtime::Step*>(start), graph_.size()};
    outputs_ = {reinterpret_cast<std::uint16_t*>(start + step_bytes), outputs};

    Error error = mark_needed(options);
    Progress progress = {0, runtime::kNone};
    for (std::size_t i = 0; i < steps_.size() && error == Error::kOk; ++i) {
      if (steps_[i].home != runtime::kNone) error = plan(i, options, progress);
      if (error != Error::kOk) failed_layer_ = graph_.name(i);
    }
    if (error != Error::kOk) return error;
    const std::uint64_t state = progress.state;
    const std::uint64_t floats = state + runtime::place_buffers(steps_) + runtime::kOverread;
    if (floats > runtime::kMaxArenaFloats) return Error::kModelTooLarge;
    arena_size_ += sizeof(float) * static_cast<std::size_t>(floats);
    if (size < arena_size_) return Error::kArenaTooSmall;
    state_ = {reinterpret_cast<float*>(start + plan_bytes), static_cast<std::size_t>(state)};
    buffers_ = state_.end();
    reset();
    return Error::kOk;
  }

  template <std::size_t kCount>
  [[nodiscard]] Error prepare(const Reader& reader, const Operator (&operators)[kCount],
                              void* arena, std::size_t size,
                              const ModelOptions& options = {}) noexcept {
    return prepare(reader, {operators, kCount}, arena, size, options);
  }

  // The same on every CPU.
  std::size_t arena_size() const noexcept { return arena_size_; }

  // The layer at which `prepare` or the last `run` failed, if the fault lies with one.
  std::string_view failed_layer() const noexcept { return failed_layer_; }

  std::size_t input_count() const noexcept { return buffers_ ? graph_.input_count() : 0; }
  std::size_t output_count() const noexcept { return buffers_ ? outputs_.size() : 0; }

  // Fill every input before every run: running reuses their space. Empty past the last one.
  Value input(std::size_t number = 0) const noexcept {
    return number < input_count() ? value(number) : Value();
  }

  // Valid from a run until an input is next written. Empty past the last one.
  Value output(std::size_t number = 0) const noexcept {
    return number < output_count() ? value(outputs_[number]) : Value();
  }

  // Fails with Error::kOutOfRange if an embedding is given a token that it does not have.
  [[nodiscard]] Error run() noexcept {
    if (buffers_ == nullptr) return Error::kNotPrepared;
    failed_layer_ = "";
    runtime::Call calls[2];
    runtime::Feeder feeder = {};
    for (std::size_t i = graph_.input_count(); i < steps_.size(); ++i) {
      const runtime::Step& step = steps_[i];
      if (step.home == runtime::kNone || operators_[step.op].run == nullptr) continue;
      runtime::Call& call = calls[step.feeds ? 1 : 0];
      bind(graph_.node(i), call);
      call.dims = step.dims;
      call.out = floats_of(i);
      call.first_row = 0;
      call.end_row = step.dims.n[1];
      call.scratch = step.buffers[1].size != 0 ? buffers_ + step.buffers[1].offset : nullptr;
      call.state = state_.data() + step.state;
      call.feeder = feeder;
      feeder = {};
      if (step.feeds) {
        const std::uint32_t row = step.dims.count / step.dims.n[1];
        feeder = {&call, operators_[step.op].run, call.out, step.buffers[0].size / row};
      } else if (!operators_[step.op].run(call)) {
        failed_layer_ = graph_.name(i);
        return Error::kOutOfRange;
      }
    }
    return Error::kOk;
  }

  // What recurrent layers carry from run to run. Save and restore it to serve several streams.
  Span<float> state() const noexcept { return state_; }

  // Starts a new sequence.
  void reset() noexcept {
    for (float& x : state_) x = 0;
  }

 private:
  static constexpr std::size_t kLine = 64;

  // What planning carries from node to node.
  struct Progress {
    std::uint64_t state;  // The floats of it so far.
    std::size_t feeder;   // The node planned last, if it can feed the next. Otherwise kNone.
  };

  float* floats_of(std::size_t node) const noexcept {
    return buffers_ + steps_[steps_[node].home].buffers[0].offset;
  }

  Value value(std::size_t node) const noexcept {
    const runtime::Dims& dims = steps_[node].dims;
    return {graph_.name(node),
            {floats_of(node), dims.count},
            {dims.n + (runtime::kMaxAxes - dims.rank), dims.rank}};
  }

  // Finds the nodes that the outputs depend on, and the last user of each.
  Error mark_needed(const ModelOptions& options) noexcept {
    const auto need = [&](std::size_t node, std::size_t user) {
      if (steps_[node].home != runtime::kNone) return;
      steps_[node].home = static_cast<std::uint16_t>(node);
      steps_[node].buffers[0].last = static_cast<std::uint16_t>(user);
    };
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Result<std::size_t> node =
          options.outputs.empty() ? graph_.output(i) : graph_.find(options.outputs[i]);
      if (!node) return node.error();
      outputs_[i] = static_cast<std::uint16_t>(*node);
      need(*node, steps_.size());
    }
    for (std::size_t i = steps_.size(); i-- != 0;) {
      if (i < graph_.input_count()) need(i, graph_.input_count());
      if (steps_[i].home == runtime::kNone) continue;
      const runtime::Node node = graph_.node(i);
      for (const std::uint32_t operand : node.operands) {
        if (operand < runtime::kTensorOperand) need(operand, i);
      }
    }
    return Error::kOk;
  }

  // Before the buffers are placed, the operands that are nodes have shapes but no data.
  Error bind(const runtime::Node& node, runtime::Call& call) const noexcept {
    std::memcpy(call.parameters, node.parameters, sizeof call.parameters);
    call.carry_state = carry_state_;
    for (std::size_t slot = 0; slot < runtime::kSlots; ++slot) {
      const std::uint32_t reference = node.operands[slot];
      const std::size_t number = reference & runtime::kOperandNumber;
      runtime::Operand& operand = call.operands[slot];
      operand = {nullptr, nullptr, 0, 0, {}, DType::kFloat32};
      Error error = Error::kOk;
      if (reference < runtime::kTensorOperand) {
        operand.dims = steps_[number].dims;
        if (buffers_ != nullptr) operand.data = floats_of(number);
      } else if (reference < runtime::kConstantOperand) {
        error = runtime::bind_tensor(*reader_.at(number), operand);
      } else if (reference != runtime::kAbsent) {
        const Span<const float> values = graph_.constant(number);
        operand.data = values.data();
        error = runtime::set_dims(operand.dims, {1, 1, 1, std::int64_t(values.size())}, 1);
      }
      if (error != Error::kOk) return error;
    }
    return Error::kOk;
  }

  Error plan_input(std::size_t i, const runtime::Node& node, const ModelOptions& options) noexcept {
    const auto rank = static_cast<std::uint32_t>(node.parameters[0]);
    if (rank - 1 >= runtime::kMaxAxes) return Error::kBadGraph;
    if (i >= options.input_shapes.size() || options.input_shapes[i].empty()) {
      return runtime::set_dims(steps_[i].dims, Span<const std::int32_t>(node.parameters + 1, rank));
    }
    if (options.input_shapes[i].size() != rank) return Error::kBadInputShape;
    return runtime::set_dims(steps_[i].dims, options.input_shapes[i]);
  }

  Error plan_operation(std::size_t i, const runtime::Node& node, Progress& progress) noexcept {
    const Operator& chosen = operators_[node.op];
    if (chosen.check == nullptr) return Error::kUnsupportedOperator;
    runtime::Call call = {};
    Error error = bind(node, call);
    if (error != Error::kOk) return error;
    const runtime::Dims& in = call.operands[0].dims;
    if ((in.count == 0) != (chosen.op == runtime::Op::kConstant)) return Error::kBadGraph;
    runtime::Needs needs = {{in.n[0], in.n[1], in.n[2], in.n[3]}, in.rank, 0, 0, 0, false, 0};
    runtime::Step& step = steps_[i];
    error = chosen.check(call, needs);
    if (error == Error::kOk) error = runtime::set_dims(step.dims, needs.n, needs.rank);
    if (error != Error::kOk) return error;
    if (needs.scratch > runtime::kMaxArenaFloats) return Error::kModelTooLarge;
    step.buffers[1].size = static_cast<std::uint32_t>(runtime::padded(needs.scratch));
    step.buffers[1].last = static_cast<std::uint16_t>(i);
    step.state = static_cast<std::uint32_t>(progress.state);
    progress.state += runtime::padded(needs.state);

    share(i, node, chosen.sharing, needs.replaces);
    if (needs.fed_rows != 0) connect(progress.feeder, i, node, needs.fed_rows);
    progress.feeder = needs.can_feed && step.home == i ? i : runtime::kNone;
    return Error::kOk;
  }

  // Lets node `from` feed node `i`, if nothing else reads its value and that saves memory.
  void connect(std::size_t from, std::size_t i, const runtime::Node& node,
               std::uint32_t rows) noexcept {
    for (std::size_t slot = 0; slot < runtime::kSlots; ++slot) {
      if ((node.operands[slot] == from) != (slot == 0)) return;
    }
    runtime::Step& step = steps_[from];
    const std::uint32_t height = step.dims.n[1];
    if (step.buffers[0].last != i || rows >= height) return;
    const auto band = static_cast<std::uint32_t>(runtime::padded(step.dims.count / height * rows));
    // The feeder's input and this node's output are then needed at the same time.
    const runtime::Node feeder = graph_.node(from);
    const std::uint32_t input = steps_[feeder.operands[0]].dims.count;
    const std::uint32_t output = steps_[i].dims.count;
    if (band + (input < output ? input : output) >= step.dims.count) return;
    step.feeds = true;
    step.buffers[0].size = band;
    step.buffers[1].last = static_cast<std::uint16_t>(i);
    for (const std::uint32_t operand : feeder.operands) {
      if (operand >= runtime::kTensorOperand) continue;
      std::uint16_t& last = steps_[steps_[operand].home].buffers[0].last;
      if (last < i) last = static_cast<std::uint16_t>(i);
    }
  }

  // Puts a node's value where one of its inputs lies, if the operator allows that.
  void share(std::size_t i, const runtime::Node& node, runtime::Sharing sharing,
             std::uint32_t replaces) noexcept {
    runtime::Step& step = steps_[i];
    for (std::size_t slot = 0; slot < runtime::kInputSlots; ++slot) {
      if (node.operands[slot] == runtime::kAbsent) continue;
      const runtime::Step& from = steps_[node.operands[slot]];
      std::size_t readers = 0;
      for (const std::uint32_t other : node.operands) {
        if (other < runtime::kTensorOperand && steps_[other].home == from.home) ++readers;
      }
      const bool allowed = (slot == 0 && sharing != runtime::Sharing::kNever) ||
                           ((replaces >> slot & 1) != 0 && readers == 1);
      std::uint16_t& last = steps_[from.home].buffers[0].last;
      if (allowed && from.dims.count == step.dims.count &&
          (last == i || sharing == runtime::Sharing::kAlways)) {
        step.home = from.home;
        if (step.buffers[0].last > last) last = step.buffers[0].last;
        return;
      }
    }
  }

  Error plan(std::size_t i, const ModelOptions& options, Progress& progress) noexcept {
    const runtime::Node node = graph_.node(i);
    const Error error =
        i < graph_.input_count() ? plan_input(i, node, options) : plan_operation(i, node, progress);
    runtime::Step& step = steps_[i];
    step.op = static_cast<std::uint8_t>(node.op);
    if (step.home == i) {
      step.buffers[0].size = static_cast<std::uint32_t>(runtime::padded(step.dims.count));
    }
    return error;
  }

  Reader reader_;
  runtime::Graph graph_;
  Operator operators_[runtime::kOpCount] = {};
  Span<runtime::Step> steps_;
  Span<std::uint16_t> outputs_;
  Span<float> state_;
  float* buffers_ = nullptr;  // Null until the model is prepared.
  std::size_t arena_size_ = 0;
  std::string_view failed_layer_ = "";
  bool carry_state_ = false;
};

}  // namespace binweights
