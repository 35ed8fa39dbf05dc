#include "kernels/elementwise/chain.h"

#include <algorithm>

#include "kernels/padding.h"

namespace kw::KW_ISA {
namespace {

constexpr size_t kMostValues = kMostSources + kMostNodes + 1;

bool is_one_element(const View& view) {
  return std::count(view.strides, view.strides + view.rank, 0) == view.rank;
}

void repeat(const View& element, int64_t count, std::byte* to) {
  visit_bits(element.item_size(), [&]<class T>() {
    const Vec<T> values = splat<Vec<T>>(load<T>(element.data));
    for (int64_t i = 0; i < count; i += kLanes<T>) store(to + i * sizeof(T), values);
  });
}

}  // namespace

ChainSteps::ChainSteps(const Expression& expression, DType as)
    : out_size(size_of(as)), input_count(expression.sources.size()), widest(out_size) {
  for (const auto& [op, dtype, operands] : expression.nodes) {
    const DType a = expression.dtype_of(operands[0]);
    const bool is_unary = signatures()[static_cast<int>(op)].operands == 1;
    const Loop loop = op == Op::kCast
                          ? cast_loop(a, dtype)
                          : loop_for(op, a, is_unary ? a : expression.dtype_of(operands[1]));
    all[count++] = {loop, {operands[0], operands[1], operands[2]}, 0};
    widest = std::max(widest, size_of(dtype));
    cost += is_costly(op) ? 2 * size_of(dtype) : count > 1;
  }
  if (as != expression.dtype()) {
    const auto last = static_cast<int8_t>(expression.values() - 1);
    all[count++] = {cast_loop(expression.dtype(), as), {last}, 0};
  }
  for (int i = 0; i < input_count; ++i) {
    input_sizes[i] = expression.sources[i].item_size();
    widest = std::max<int64_t>(widest, input_sizes[i]);
  }
  strip_pieces = kStripBytes / widest / kPiece;
  assign_temporaries();
  find_cached(0);
}

Chain::Chain(const Context& context, const Expression& expression, DType as)
    : steps_(expression, as), block_(kBlockBytes / steps_.widest), cost_(steps_.cost) {
  const int64_t size = expression.sources[0].size();
  uint64_t cached = 0;
  for (int i = 0; i < steps_.input_count; ++i) {
    const View& view = expression.sources[i];
    if (steps_.count > 0 && is_one_element(view)) {
      repeat(view, std::min(round_up(size, kPiece), kStripBytes / steps_.widest), gathered_[i]);
      in_place_[i] = gathered_[i];
      steps_.input_sizes[i] = 0;
      cached |= 1 << i;
    } else if (view.is_contiguous()) {
      in_place_[i] = view.data;
      cost_ += view.item_size();
      footprint_ += size * view.item_size();
    } else if (size <= block_) {  // A Source and its Readers would take longer to allocate.
      Strided(view).gather(0, size, gathered_[i]);
      in_place_[i] = gathered_[i];
      cached |= 1 << i;
    } else {
      const Source& source = *(sources_[i] = std::make_unique<Source>(context, view));
      in_place_[i] = source.dense();
      cost_ += source.cost();
      footprint_ += source.footprint();
      if (source.footprint() < size * view.item_size() / 4) cached |= 1 << i;  // It repeats.
    }
  }
  cost_ = std::max<int64_t>(cost_, 1);
  if (cached) steps_.find_cached(cached);
}

// A step never writes over its own operands, but later ones do.
void ChainSteps::assign_temporaries() {
  int8_t last_reader[kMostValues] = {};
  for (int s = 0; s < count; ++s) {
    for (int i = 0; i < all[s].loop.input_count; ++i) last_reader[all[s].operands[i]] = s;
  }
  uint64_t taken = 0;
  for (int s = 0; s < count; ++s) {
    all[s].temporary = std::countr_one(taken);
    taken |= uint64_t{1} << all[s].temporary;
    for (int i = 0; i < all[s].loop.input_count; ++i) {
      const int value = all[s].operands[i];
      if (value >= input_count && last_reader[value] == s) {
        taken &= ~(uint64_t{1} << all[value - input_count].temporary);
      }
    }
  }
}

// Only the first step that reads a source finds it in memory, and only the last writes there.
void ChainSteps::find_cached(uint64_t sources) {
  uint64_t values = sources | ~uint64_t{0} << input_count;
  for (int s = 0; s < count; ++s) {
    all[s].cached = (s < count - 1) << Traffic::kOut;
    for (int i = 0; i < all[s].loop.input_count; ++i) {
      all[s].cached |= (values >> all[s].operands[i] & 1) << i;
      values |= uint64_t{1} << all[s].operands[i];
    }
  }
}

void ChainSteps::run_pieces(const std::byte* const* inputs, std::byte* out, int64_t pieces,
                            Traffic traffic) const {
  alignas(kCacheLine) std::byte temporaries[kMostNodes][kStripBytes];
  const std::byte* values[kMostValues];
  for (int64_t done = 0; done < pieces; done += strip_pieces) {
    const int64_t strip = std::min(strip_pieces, pieces - done);
    for (int i = 0; i < input_count; ++i) values[i] = inputs[i] + done * kPiece * input_sizes[i];
    for (int s = 0; s < count; ++s) {
      const auto& [loop, operands, temporary, cached] = all[s];
      const std::byte* in[kMostOperands];
      for (int i = 0; i < loop.input_count; ++i) in[i] = values[operands[i]];
      const bool is_last = s == count - 1;
      std::byte* to = is_last ? out + done * kPiece * out_size : temporaries[temporary];
      loop.run_pieces(in, to, strip, {is_last && traffic.stream, cached});
      values[input_count + s] = to;
    }
  }
}

ChainReader::ChainReader(const Chain& chain) : chain_(chain) {
  for (int i = 0; i < chain.steps_.input_count; ++i) {
    if (!chain.in_place_[i]) readers_[i] = std::make_unique<Reader>(*chain.sources_[i]);
  }
}

const std::byte* ChainReader::input(int source, int64_t first, int64_t count) {
  const std::byte* start = chain_.in_place_[source];
  return start ? start + first * chain_.steps_.input_sizes[source]
               : readers_[source]->read(first, count);
}

const std::byte* ChainReader::read(int64_t first, int64_t count) {
  if (chain_.steps_.count == 0) return input(chain_.steps_.input_count - 1, first, count);
  write(first, count, values_, false);
  return values_;
}

void ChainReader::write(int64_t first, int64_t count, std::byte* out, bool stream) {
  const std::byte* inputs[kMostSources];
  for (int i = 0; i < chain_.steps_.input_count; ++i) inputs[i] = input(i, first, count);
  run_ragged<kMostSources>(chain_.steps_, inputs, out, count, stream);
}

}  // namespace kw::KW_ISA
