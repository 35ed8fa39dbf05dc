// A compiled program's instructions. They never change, so any number of threads may run them.
#pragma once

#include <vector>

#include "runtime/primitives.h"
#include "runtime/sizes.h"

namespace kw {

inline constexpr size_t kMostLoops = 8;

// A block of memory.
struct Slot {
  // In the order of `Source` in `operators/plan.py`.
  enum class Source : uint8_t {
    kGiven,   // Bound before the run.
    kHost,    // Allocated at its first use, unless it is given after all.
    kDevice,  // The same, on another device.
    kRow,     // Stands for the current rows of a loop's tensor.
  };

  Source source;
  Register bytes;          // For one row of each loop that it varies with.
  size_t depth;            // How many loops that is.
  bool is_result = false;  // `Code` fills this in.
};

// A view on a slot, for one row of each loop around it.
struct Place {
  struct Dimension {
    Register size, stride;
  };

  uint32_t slot;
  DType dtype;
  Register offset;
  std::vector<Dimension> dimensions;
};

// A loop's places are pairs: a tensor, and a view on the slot for its rows. Its option is the
// memory that one row takes. Its body runs on a block of rows at a time, which is one more leading
// dimension on every view.
//
// A branch's place is one bool for all the current rows. Its body runs if that equals its option.
//
// The primitives between kGroup and its end may run on some rows at a time (rows.h). Its option is
// how many of their dimensions, after those of the loops, count rows.
struct Instruction {
  enum class Kind : uint8_t { kPrimitive, kLoop, kBranch, kGroup, kEnd };

  Kind kind;
  const Primitive* primitive;
  std::vector<Place> places;
  std::vector<Register> options;

  // `Code` fills these in.
  size_t partner = 0;                        // Its end, and the other way round.
  std::optional<uint32_t> next_weight = {};  // The given slot that the next product reads.
  std::vector<uint32_t> born = {};           // The slots to allocate before it.
  std::vector<uint32_t> dead = {};           // The slots to free after it.
};

class Code {
 public:
  // Throws std::invalid_argument unless the parts fit together. The results are never freed.
  Code(Tape tape, std::vector<Slot> slots, std::vector<Instruction> instructions,
       std::vector<Place> results);

  const Tape& tape() const { return tape_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<Instruction>& instructions() const { return instructions_; }
  const std::vector<Place>& results() const { return results_; }

  // About what it takes itself.
  size_t bytes() const;
  void check(const Place& place, size_t depth) const;

  struct Peak {
    int64_t bytes = 0;
    size_t position = 0;
  };
  // The most host memory that a run allocates at one time, with one row of each loop, and
  // whichever branches it takes.
  Peak peak(const Sizes& sizes, const std::vector<bool>& given) const;

 private:
  void check_instructions();
  void find_lifetimes();
  void find_next_weights();

  Tape tape_;
  std::vector<Slot> slots_;
  std::vector<Instruction> instructions_;
  std::vector<Place> results_;
};

}  // namespace kw
