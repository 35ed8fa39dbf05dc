// Compiled code: loops against a plain sum, shared by threads, and with its numbers scrambled.
#include <functional>
#include <stdexcept>
#include <thread>

#include "check/check.h"
#include "runtime/run.h"

namespace kw::check {
namespace {

using enum Instruction::Kind;
using enum Slot::Source;

// The registers, as `Parts` fills them.
enum : Register {
  kRows,
  kColumns,
  kSize,
  kBytes,
  kRowBytes,
  kZero,
  kOne,
  kFour,
  kLast,
  kHuge,
  kAdd,
  kInt32
};

// Adds each element to its whole row, scans that, and gives the second sum.
struct Parts {
  Tape tape{{{SizeOp::kArgument, kZero, kZero},
             {SizeOp::kArgument, kOne, kZero},
             {SizeOp::kMultiply, kRows, kColumns},
             {SizeOp::kMultiply, kSize, kFour},
             {SizeOp::kMultiply, kColumns, kFour}},
            {0, 1, 4, -1, 1 << 20, static_cast<int>(Op::kAdd), static_cast<int>(DType::kInt32)}};
  Register claimed = kHuge;  // As a row's cost, it makes for several blocks.
  std::vector<Slot> slots{{kGiven, kBytes, 0},   {kHost, kBytes, 0},   {kRow, kRowBytes, 1},
                          {kRow, kRowBytes, 1},  {kRow, kFour, 2},     {kRow, kFour, 2},
                          {kHost, kRowBytes, 2}, {kHost, kRowBytes, 2}};
  std::vector<Instruction> instructions{
      {kLoop, nullptr, {matrix(0), row(2), matrix(1), row(3)}, {claimed}},
      {kLoop, nullptr, {row(2), element(4), row(3), element(5)}, {claimed}},
      {kPrimitive,
       &primitive_named("elementwise"),
       {row(2), row(4, kZero), row(6)},
       {kAdd, kInt32, kZero, kOne, kLast}},
      {kPrimitive, &primitive_named("scan"), {row(6), row(7)}, {kLast}},
      {kPrimitive, &primitive_named("copy"), {element(7, kOne), element(5)}, {}},
      {kEnd, nullptr, {}, {}},
      {kEnd, nullptr, {}, {}}};

  static Place matrix(uint32_t slot) {
    return {slot, DType::kInt32, kZero, {{kRows, kColumns}, {kColumns, kOne}}};
  }
  static Place row(uint32_t slot, Register stride = kOne) {
    return {slot, DType::kInt32, kZero, {{kColumns, stride}}};
  }
  static Place element(uint32_t slot, Register offset = kZero) {
    return {slot, DType::kInt32, offset, {}};
  }
  Code code() const { return Code(tape, slots, instructions, {matrix(1)}); }
};

std::unique_ptr<Buffer> run(Engine& engine, const Code& code, const Tensor& input,
                            const Cancel& cancel) {
  const std::optional<Sizes> sizes = code.tape().evaluate(std::span(input.shape, 2));
  if (!sizes) return nullptr;
  code.peak(*sizes, std::vector<bool>(code.slots().size()));
  Run run(engine, code, *sizes);
  run.give(0, {input.data, 0, input.size() * input.item_size()});
  if (!run.resume(cancel, random_below(2000))) run.resume(cancel);
  return run.take(1);
}

void check_loops(Engine& engine, const Code& code) {
  for (int round = 0; round < 20; ++round) {
    const int64_t rows = random_below(20), columns = 2 + random_below(20);
    const Tensor input = Tensor::random(DType::kInt32, {rows, columns}, 99, Layout::kDense);
    const auto result = run(engine, code, input, Cancel());
    const auto* sums = reinterpret_cast<const int32_t*>(result->data());
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t first = i - i % columns;
      expect(sums[i] == input.get(first) + input.get(first + 1) + 2 * input.get(i));
    }
  }
}

// Takes each row's sum from it, by way of a negated copy that only the group uses.
void check_rows(const Engine& like) {
  Engine engine(like.kernels(), 3, like.memory(), 0);
  Parts parts;
  const auto constant = [&](auto value) {
    parts.tape.constants.push_back(static_cast<int64_t>(value));
    return Register(parts.tape.registers() - 1);
  };
  const Register negate = constant(Op::kNeg), subtract = constant(Op::kSub);
  const Place sums = {3, DType::kInt32, kZero, {{kRows, kOne}}};
  const Place spread = {3, DType::kInt32, kZero, {{kRows, kOne}, {kColumns, kZero}}};
  const Primitive *chain = &primitive_named("elementwise"), *fold = &primitive_named("reduce");
  const auto matrix = Parts::matrix;
  parts.slots = {{kGiven, kBytes, 0}, {kHost, kBytes, 0}, {kHost, kBytes, 0}, {kHost, kBytes, 0}};
  parts.instructions = {
      {kGroup, nullptr, {}, {kOne}},
      {kPrimitive, chain, {matrix(0), matrix(2)}, {negate, kInt32, kZero, kLast, kLast}},
      {kPrimitive, fold, {matrix(2), sums}, {constant(Reduction::kSum), kOne}},
      {kPrimitive, chain, {spread, matrix(2), matrix(1)}, {subtract, kInt32, kZero, kOne, kLast}},
      {kEnd, nullptr, {}, {}}};
  constexpr int64_t kHeight = 701, kWidth = 300;
  const Tensor input = Tensor::random(DType::kInt32, {kHeight, kWidth}, 99, Layout::kDense);
  const auto result = run(engine, parts.code(), input, Cancel());
  const auto* values = reinterpret_cast<const int32_t*>(result->data());
  for (int64_t first = 0; first < input.size(); first += kWidth) {
    double sum = 0;
    for (int64_t i = first; i < first + kWidth; ++i) sum += input.get(i);
    for (int64_t i = first; i < first + kWidth; ++i) expect(values[i] == input.get(i) - sum);
  }
}

void scramble(Parts& parts) {
  const auto any = [](auto& items) -> auto& { return items[random_below(std::ssize(items))]; };
  const Sizes extremes{0, -1, 3, 1 << 16, int64_t{1} << 40, int64_t{1} << 62, INT64_MAX, INT64_MIN};
  parts.tape.constants.push_back(any(extremes));
  const Register where = random_below(2) ? parts.tape.registers() - 1 : random_below(13);
  Instruction& instruction = parts.instructions[random_below(5)];
  Place spare = Parts::row(0);
  Place& place = instruction.places.empty() ? spare : any(instruction.places);
  const std::function<void()> edits[] = {
      [&] { any(parts.tape.constants) = any(extremes); },
      [&] { any(parts.tape.steps).op = static_cast<SizeOp>(random_below(11)); },
      [&] { any(parts.tape.steps).right = where; },
      [&] { any(parts.slots).bytes = where; },
      [&] { any(parts.slots).depth = random_below(4); },
      [&] { any(parts.slots).source = static_cast<Slot::Source>(random_below(4)); },
      [&] { std::swap(instruction, any(parts.instructions)); },
      [&] { instruction.options.assign(instruction.options.size(), where); },
      [&] {
        const Place predicate = {place.slot, DType::kBool, where, {}};
        auto& all = parts.instructions;
        const auto end = all.insert(all.begin() + 1 + random_below(5), {kEnd, nullptr, {}, {}});
        all.insert(end - 1, {kBranch, nullptr, {predicate}, {kZero}});
      },
      [&] { place.slot = random_below(9); },
      [&] { place.offset = where; },
      [&] { place.dtype = static_cast<DType>(random_below(kDTypeCount)); },
      [&] { place.dimensions.assign(random_below(3), {where, kOne}); },
      [&] { place.dimensions.assign(place.dimensions.size(), {kColumns, where}); },
  };
  any(edits)();
}

// Whatever the numbers are, a run ends in a result or an exception, and a sanitizer sees nothing.
void check_scrambled(Engine& engine) {
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    Parts parts;
    for (int edits = random_below(3); edits >= 0; --edits) scramble(parts);
    try {
      const Tensor input = Tensor::random(DType::kInt32, {3, 4}, 99, Layout::kDense);
      run(engine, parts.code(), input, Cancel(0.05));
    } catch (const std::exception&) {
      ++refused;
    }
  }
  expect(refused > 1000 && refused < 3000);
}

}  // namespace

void check_runtime(Engine& engine) {
  const Code code = Parts().code();
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; ++i) threads.emplace_back([&] { check_loops(engine, code); });
  for (std::thread& thread : threads) thread.join();
  check_rows(engine);
  check_scrambled(engine);
}

}  // namespace kw::check
