// Repeats a prepared call that has just run, from its message to its reply, with no Python.
#pragma once

#include "state/launch.h"

namespace kw {

// It takes a transaction through the steps that the driver took for that call. Whatever else may
// come up, errors included, it leaves to the driver, having changed nothing.
struct Shortcut {
  // Continues a CRC-32.
  using Checksum = std::function<uint32_t(std::string_view bytes, uint32_t so_far)>;

  struct Input {
    uint32_t slot;
    int64_t bytes;
    std::string gap;  // What follows its elements in the fingerprint.
  };
  struct Literal {
    uint32_t slot;
    std::string bytes;
  };
  struct Output {
    std::vector<int64_t> shape;
    std::string header;  // What comes before its elements in the reply.
  };

  // The reply to an `ExchangeRequest`, or nothing.
  std::optional<std::string> answer(std::string_view message, const Cancel& cancel,
                                    const Checksum& checksum) const;

  // It keeps neither of them from being freed.
  std::weak_ptr<Session> session;
  std::weak_ptr<const Executable> executable;
  double expires_at;

  std::string form;
  std::vector<std::string> names;
  std::string layouts;
  Sizes arguments;
  std::vector<Input> inputs;
  std::vector<size_t> size_inputs;  // Those whose int64 values follow the arguments.
  std::vector<Literal> literals;
  bool writes;
  Launch::Charge charge;
  uint32_t fingerprint;  // Up to the first input's elements.
  std::vector<Output> outputs;
  std::string reply_end;  // All of the reply, if there are no outputs.
};

}  // namespace kw
