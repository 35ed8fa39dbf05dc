// Compiled code, with what it does to a session. `compiler/effects.py` says what each field means.
#pragma once

#include "runtime/run.h"
#include "state/tensor.h"

namespace kw {

// Where an `update` notes the rows that it replaces, since only the run knows their indices.
struct Journal {
  uint32_t places, rows, filled;  // Slots.
  Register length, shift;
};

struct Write {
  struct Elements {
    Register in_memory, count, by_index;
  };

  uint32_t name, slot;
  bool on_cpu, creates, provided, overwrites, only_cuts, lasts;
  std::optional<int64_t> max_rows, keep_last;
  std::optional<std::string> model;
  std::string table;
  uint32_t result;  // If it creates.
  Register length, first_index, skipped, new_bytes;
  std::optional<Register> cut;
  std::optional<uint32_t> counted;  // A slot.
  std::vector<Elements> ranges;
  std::vector<Journal> journals;
};

struct Effects {
  struct Read {
    uint32_t name, slot;
  };

  std::vector<Read> reads;
  std::vector<Write> writes;
  std::vector<uint32_t> drops;
};

// It never changes, so any number of threads may run it. No number in it is trusted: each is
// checked where it is used.
struct Executable {
  struct SizeSlot {
    uint32_t slot;
    Register size;
  };

  // About what it takes itself.
  size_t bytes() const;
  // And the sizes that fill slots, which must outlive the run.
  void give_constants(Run& run, const Sizes& sizes) const;

  Code code;
  size_t outputs;                    // The first of the code's results.
  std::vector<bool> textures;        // For each result.
  std::vector<SizeSlot> size_slots;  // Of rank 0, and filled before the run.
  std::vector<std::pair<uint32_t, Region>> constants;
  Effects effects;
  std::shared_ptr<Device> accelerator;  // If a slot is not on the CPU.
};

}  // namespace kw
