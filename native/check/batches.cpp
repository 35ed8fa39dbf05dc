// Runs in lock step: each gets its own result or error, whatever the others do.
#include "runtime/batches.h"

#include <cstring>
#include <thread>

#include "check/check.h"

namespace kw::check {
namespace {

constexpr int64_t kWidth = 128, kMostValue = 2;

enum : Register { kRows, kBytes, kZero, kOne, kColumns, kRowBytes, kWeightBytes, kLimit };
enum : uint32_t { kInput, kWeight, kHidden, kOutput };

// `input @ weight @ weight`. Between the two, it refuses an input past kMostValue.
Code two_layers() {
  using enum Slot::Source;
  constexpr auto kPrimitive = Instruction::Kind::kPrimitive;
  const auto rows = [](uint32_t slot, Register count = kRows) {
    return Place{slot, DType::kInt32, kZero, {{count, kColumns}, {kColumns, kOne}}};
  };
  const Primitive *gemm = &primitive_named("gemm"), *refuse = &primitive_named("require");
  const Place weight = rows(kWeight, kColumns);
  return {{{{SizeOp::kArgument, kZero, kZero}, {SizeOp::kMultiply, kRows, kRowBytes}},
           {0, 1, kWidth, 4 * kWidth, 4 * kWidth * kWidth, kMostValue}},
          {{kGiven, kBytes, 0}, {kGiven, kWeightBytes, 0}, {kHost, kBytes, 0}, {kHost, kBytes, 0}},
          {{kPrimitive, gemm, {rows(kInput), weight, rows(kHidden)}, {}},
           {kPrimitive, refuse, {rows(kInput)}, {kZero, kLimit, kZero}},
           {kPrimitive, gemm, {rows(kHidden), weight, rows(kOutput)}, {}}},
          {rows(kOutput)}};
}

Region region_of(const Tensor& tensor) { return {tensor.data, 0, 4 * tensor.size()}; }

void call(Engine& engine, Batches& batches, const Code& code, const Tensor& weight) {
  const int64_t count = random_below(10) ? 1 + random_below(3) : 40, fate = random_below(8);
  const Tensor input = Tensor::random(DType::kInt32, {count, kWidth}, kMostValue, Layout::kDense);
  const Tensor hidden(DType::kInt32, {count, kWidth}), expected(DType::kInt32, {count, kWidth});
  engine.gemm(input, weight, hidden, Cancel());
  engine.gemm(hidden, weight, expected, Cancel());
  const bool is_wrong = fate == 0, is_hurried = fate == 1;
  if (is_wrong) input.set(0, kMostValue + 1);

  const Sizes sizes = *code.tape().evaluate(std::span(&count, 1));
  const Cancel cancel(is_hurried ? 1e-6 * random_below(300) : 1e6);
  Run run(engine, code, sizes);
  run.give(kInput, region_of(input)), run.give(kWeight, region_of(weight));
  try {
    batches.take_part(run, cancel, random_below(2) ? Batching::kOnce : Batching::kInLoop);
    run.resume(cancel);
    expect(!is_wrong && !std::memcmp(run.take(kOutput)->data(), expected.data, 4 * input.size()));
  } catch (const OutOfRange&) {
    expect(is_wrong);
  } catch (const Stopped&) {
    expect(is_hurried);
  }
}

}  // namespace

void check_batches(Engine& engine) {
  const Code code = two_layers();
  const Tensor weight = Tensor::random(DType::kInt32, {kWidth, kWidth}, 3, Layout::kDense);
  Batches batches(engine);
  std::vector<std::thread> threads;
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < 20 || batches.shared_runs() < 30; ++round) {
        call(engine, batches, code, weight);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace kw::check
