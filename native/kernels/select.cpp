#include "kernels/elementwise.h"
#include "kernels/kernels.h"

namespace kw::KW_ISA {
namespace {

constexpr auto blend = [](uint8_t condition, auto a, auto b) { return condition ? a : b; };

}  // namespace

void select(const Context& context, const View& condition, const View& a, const View& b,
            const View& dst) {
  const Loop loop = visit_bits(
      dst.item_size(), []<class Bits>() { return make_loop<Bits, blend, uint8_t, Bits, Bits>(); });
  if (map_few(loop, {&condition, &a, &b}, dst)) return;
  const Source mask(context, condition), if_true(context, a), if_false(context, b);
  map_elements(context, loop, {&mask, &if_true, &if_false}, dst);
}

}  // namespace kw::KW_ISA
