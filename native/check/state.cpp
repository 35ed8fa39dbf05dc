// Transactions: writers beside readers, undoing, and effects with their numbers scrambled.
#include <algorithm>
#include <cstring>
#include <thread>

#include "check/check.h"
#include "core/clock.h"
#include "state/shortcut.h"

namespace kw::check {
namespace {

using enum Slot::Source;
using Rows = std::vector<int64_t>;

// A row is so many copies of one number.
constexpr int64_t kWidth = 512, kRowBytes = kWidth * sizeof(int64_t);
constexpr int64_t kKeepLast = 40;

// Builds the executable for one call, with its sizes as constants.
struct Builder {
  Register number(int64_t value) {
    tape.constants.push_back(value);
    return tape.constants.size() - 1;
  }
  Place rows(uint32_t slot, int64_t first, int64_t count) {
    const Place::Dimension down{number(count), number(kWidth)}, across{number(kWidth), number(1)};
    return {slot, DType::kInt64, number(first * kWidth), {down, across}};
  }
  void copy(Place from, Place to) {
    instructions.push_back(
        {Instruction::Kind::kPrimitive, &primitive_named("copy"), {from, to}, {}});
  }
  // Slot 0 is the input, 1 the tensor and 2 the output.
  std::shared_ptr<Executable> build(int64_t output_rows = 0) {
    const Register bytes = number(output_rows * kRowBytes);
    const size_t count = results.size();
    Code code(tape, {{kGiven, bytes, 0}, {kGiven, bytes, 0}, {kHost, bytes, 0}}, instructions,
              results);
    return std::make_shared<Executable>(
        Executable{std::move(code), outputs, std::vector<bool>(count), {}, {}, effects, nullptr});
  }

  Tape tape;
  std::vector<Instruction> instructions;
  std::vector<Place> results;
  size_t outputs = 0;
  Effects effects;
};

// Cuts the ring to `kept` rows, and then writes `count` rows from `first` on.
std::shared_ptr<Executable> writer_of(const kw::Tensor* old, int64_t kept, int64_t first,
                                      int64_t count) {
  Builder b;
  const int64_t length = old ? old->spec.shape[0] : 0, start = old ? old->spec.first_index : 0;
  const int64_t top = std::max(kept, first + count),
                skipped = std::max<int64_t>(top - kKeepLast, 0);
  Write write{};
  write.slot = 1, write.keep_last = kKeepLast;
  write.on_cpu = write.provided = write.lasts = true;
  write.creates = !old, write.overwrites = first < length;
  write.length = b.number(top - skipped), write.first_index = b.number(start + skipped);
  write.skipped = b.number(skipped), write.new_bytes = b.number(std::max(top, length) * kRowBytes);
  write.ranges = {
      {b.number(first * kWidth), b.number(count * kWidth), b.number((start + first) * kWidth)}};
  if (kept < length) write.cut = b.number(start + kept);
  if (!old) b.results = {b.rows(1, skipped, top - skipped)};
  if (old) b.effects.reads = {{0, 1}};
  b.effects.writes = {write};
  b.copy(b.rows(0, 0, count), b.rows(1, first, count));
  return b.build();
}

std::shared_ptr<Executable> reader_of(const kw::Tensor& tensor, bool in_place) {
  Builder b;
  const int64_t length = tensor.spec.shape[0];
  if (!in_place) b.copy(b.rows(1, 0, length), b.rows(2, 0, length));
  b.results = {b.rows(in_place ? 1 : 2, 0, length)}, b.outputs = 1;
  b.effects.reads = {{0, 1}};
  return b.build(length);
}

struct Fixture {
  explicit Fixture(std::shared_ptr<Engine> engine)
      : cpu(std::make_shared<Cpu>(std::move(engine))) {}

  Window input(int64_t count, int64_t value) const {
    Window window = cpu->allocate(count * kRowBytes, never);
    std::fill_n(reinterpret_cast<int64_t*>(window.region().origin), count * kWidth, value);
    return window;
  }

  // An output that views the tensor still does so after its transaction.
  Launch::Output read(bool in_place) const {
    Transaction transaction(session, false, never);
    transaction.bind({"t"}, never);
    const auto launch =
        Launch::start(transaction, reader_of(*transaction.bound()[0], in_place), {});
    launch->run(never, false, {}, nullptr);
    return launch->outputs()[0];
  }

  const Cancel never;
  const std::shared_ptr<Cpu> cpu;
  const std::shared_ptr<BufferPool> counter = std::make_shared<BufferPool>(INT64_MAX);
  const std::shared_ptr<Session> session =
      std::make_shared<Session>(cpu, std::make_shared<ReceiptLedger>(1 << 30),
                                Session::Owner{counter, counter}, Session::Stored{1, 16 << 10}, 1);
};

Rows rows_of(const Launch::Output& output) {
  const Region region = output.pin ? output.pin->region : output.window.region();
  const auto* row = reinterpret_cast<const int64_t*>(region.origin);
  Rows rows;
  for (int64_t i = 0; i < output.spec.shape[0]; ++i, row += kWidth) {
    expect(std::memcmp(row, row + 1, kRowBytes - sizeof *row) == 0);
    rows.push_back(*row);
  }
  return rows;
}

// Runs a random write on the session and on `rows`.
void write(const Fixture& f, Transaction& transaction, Rows& rows, int64_t value) {
  const int64_t length = rows.size();
  const int64_t kept = random_below(6) ? length : random_below(length + 1);
  const int64_t first = random_below(3) ? kept : random_below(kept + 1),
                count = 1 + random_below(9);
  transaction.bind({"t"}, f.never);
  const auto launch =
      Launch::start(transaction, writer_of(transaction.bound()[0].get(), kept, first, count), {});
  launch->give(0, f.input(count, value));
  expect(launch->fits());
  launch->run(f.never, false, {}, nullptr);
  launch->remember(std::to_string(value), value, Launch::Charge::kAlways, f.never);
  rows.resize(std::max(kept, first + count));
  std::fill_n(rows.begin() + first, count, value);
  rows.erase(rows.begin(), rows.end() - std::min<int64_t>(rows.size(), kKeepLast));
}

// Every read gives a state that was published, and an undone transaction leaves no trace.
void check_serializable(const Fixture& f) {
  std::mutex mutex;
  std::set<Rows> published;
  Rows latest;  // The writer's turn guards these two.
  int64_t next = 0;
  const auto transact = [&](bool publishes) {
    Transaction transaction(f.session, true, f.never);
    Rows rows = latest;
    for (int calls = 1 + random_below(3); calls > 0; --calls) write(f, transaction, rows, ++next);
    if (!publishes) return;
    const std::lock_guard lock(mutex);
    published.insert(latest = rows);
    transaction.publish();
    const auto receipt = transaction.earlier(std::to_string(next), true);
    expect(receipt ? receipt->fingerprint == next : next % 2 == 1);  // Readers forget odd ones.
  };
  transact(true);
  std::atomic<int> writers = 2;
  std::vector<std::thread> threads;
  for (int i = 0; i < 2; ++i) {
    threads.emplace_back([&] {
      for (int turn = 0; turn < 150; ++turn) transact(random_below(4));
      --writers;
    });
    threads.emplace_back([&] {
      while (writers > 0) {
        const Launch::Output output = f.read(random_below(2));
        f.session->tidy_if_idle();
        f.session->receipts().forget(std::to_string(random_below(600) | 1));
        std::this_thread::yield();
        const Rows rows = rows_of(output);
        const std::lock_guard lock(mutex);
        expect(published.contains(rows));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  expect(rows_of(f.read(false)) == latest);
  f.session->tidy_if_idle();
  expect(f.session->find("t")->window.storage->extent().size() <= (kKeepLast + 16) * kRowBytes);
}

// Whatever the numbers, a launch throws or stays inside its memory, which the sanitizers watch.
void check_scrambled(const Fixture& f) {
  const Rows before = rows_of(f.read(false));
  const int64_t odd[] = {-1, 0, 1, 7, kRowBytes, 1 << 24, INT64_MAX / 2, INT64_MAX, INT64_MIN};
  int refused = 0;
  for (int i = 0; i < 1500; ++i) {
    Transaction transaction(f.session, true, f.never);
    transaction.bind({"t"}, f.never);
    const int64_t length = before.size();
    auto executable =
        writer_of(random_below(4) ? transaction.bound()[0].get() : nullptr, length, length, 2);
    Write& write = executable->effects.writes[0];
    Tape tape = executable->code.tape();
    const auto any_register = [&] {
      return static_cast<Register>(random_below(tape.registers() + 1));
    };
    switch (random_below(7)) {
      case 0:
        write.name = random_below(2), write.slot = random_below(4), write.result = random_below(2);
        break;
      case 1:
        write.on_cpu = random_below(2), write.provided = random_below(2);
        break;
      case 2:
        write.creates = random_below(2), write.only_cuts = random_below(2);
        break;
      case 3:
        write.cut = any_register(), write.length = any_register();
        break;
      case 4:
        write.journals = {{static_cast<uint32_t>(random_below(4)),
                           static_cast<uint32_t>(random_below(4)),
                           static_cast<uint32_t>(random_below(4)), any_register(), any_register()}};
        break;
      default:
        tape.constants[random_below(tape.constants.size())] = odd[random_below(std::size(odd))];
    }
    // A copy to a wrong place is no fault of the transaction's, so the code does nothing.
    executable->code = Code(tape, executable->code.slots(), {}, executable->code.results());
    try {
      const auto launch = Launch::start(transaction, executable, {});
      launch->growth(), launch->fits();
      launch->run(f.never, false, {}, nullptr);
    } catch (const std::exception&) {
      ++refused;
    }
  }
  expect(refused > 100 && rows_of(f.read(false)) == before);
}

// A shortcut answers its own message, and leaves any that is cut short or damaged in its form.
void check_shortcut(const Fixture& f) {
  const TensorPtr tensor = f.session->find("t");
  const auto executable = reader_of(*tensor, false);
  Shortcut shortcut{};
  shortcut.session = f.session, shortcut.executable = executable, shortcut.expires_at = now() + 1e4;
  shortcut.form = "form", shortcut.names = {"t"}, shortcut.inputs = {{0, 3, ""}};
  shortcut.layouts = Transaction(f.session, false, f.never).bind({"t"}, f.never);
  shortcut.outputs = {{tensor->spec.shape, "head"}};
  const std::string message =
      "\x1a\x12\x0a\x04"
      "form"
      "\x12\x03"
      "abc"
      "\x22\x02"
      "id"
      "\x2a\x01"
      "s";
  const auto answer = [&](std::string_view text) {
    const std::vector<char> exact(text.begin(), text.end());  // So that a step past it is seen.
    return shortcut.answer({exact.data(), exact.size()}, f.never, {});
  };
  expect(std::ssize(answer(message).value()) == 4 + tensor->spec.bytes());
  for (size_t size = 0; size < message.size(); ++size) {
    expect(!answer(message.substr(0, size)));
    for (int byte = 0; byte < 256; byte += 1 + random_below(16)) {
      std::string damaged = message;
      damaged[size] = static_cast<char>(byte);
      expect(!answer(damaged) || damaged.starts_with(message.substr(0, 10)));
    }
  }
}

}  // namespace

void check_state(std::shared_ptr<Engine> engine) {
  const Fixture fixture(std::move(engine));
  check_serializable(fixture);
  check_scrambled(fixture);
  check_shortcut(fixture);
  fixture.session->close();
  expect(fixture.counter->in_use() == 0);
  expect(throws<Closed>([&] { fixture.read(false); }));
}

}  // namespace kw::check
