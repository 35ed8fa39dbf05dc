// The strided copy with cast, which every slicing operator is.
#include <algorithm>

#include "kernels/copy/source.h"
#include "kernels/copy/transpose.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// For so few elements, planning would cost more than the work.
constexpr int64_t kFew = 64 * kPiece;

// Reorders and reverses the dimensions of both views so that `dst` is written in address order.
void follow_destination(View& src, View& dst) {
  for (int d = 0; d < dst.rank; ++d) {
    if (dst.strides[d] < 0) {
      for (View* view : {&src, &dst}) {
        view->data += (view->shape[d] - 1) * view->strides[d] * view->item_size();
        view->strides[d] = -view->strides[d];
      }
    }
    for (int i = d; i > 0 && dst.strides[i - 1] < dst.strides[i]; --i) {
      for (View* view : {&src, &dst}) {
        std::swap(view->shape[i - 1], view->shape[i]);
        std::swap(view->strides[i - 1], view->strides[i]);
      }
    }
  }
}

void pack(const Context& context, const Strided& elements, const View& dst) {
  const int64_t size = dst.item_size();
  Split(context, dst.size(), elements.cost() + size, kCacheLine)
      .run([&](int64_t begin, int64_t end, int) {
        elements.gather(begin, end - begin, dst.data + begin * size);
      });
}

// Several places at once keep more cache misses in flight than memcpy does.
void copy_in_strands(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kStrands = 3, kStep = 2 * kCacheLine;
  const int64_t head = std::min(bytes, bytes_to_next_line(to));
  const int64_t strand = (bytes - head) / (kStrands * kStep) * kStep;
  const int64_t tail = head + kStrands * strand;
  copy_bytes(to, from, head);
  for (int64_t done = head; done < head + strand; done += kStep) {
    for (int i = 0; i < kStrands; ++i) {
      for (int64_t j = 0; j < kStep; j += kVectorBytes) {
        store(to + done + i * strand + j, load<Bytes>(from + done + i * strand + j));
      }
    }
  }
  copy_bytes(to + tail, from + tail, bytes - tail);
}

bool has_long_runs(const View& view) {
  const int last = view.rank - 1;
  return view.strides[last] == 1 && view.shape[last] * view.item_size() >= kBlockBytes;
}

void copy_long_runs(const Context& context, const View& src, const View& dst) {
  const Strided from(src), to(dst);
  const int64_t size = dst.item_size(), run = dst.shape[dst.rank - 1];
  const bool stream = context.worth_streaming(2 * to.reach());
  Split(context, dst.size(), 2 * size, kCacheLine).run([&](int64_t begin, int64_t end, int) {
    for (int64_t first = begin, count; first < end; first += count) {
      count = std::min(end - first, run - first % run);
      const std::byte* in = from.find_contiguous(first, count);
      std::byte* out = to.find_contiguous(first, count);
      if (stream) {
        stream_bytes(out, in, count * size);
      } else {
        copy_in_strands(out, in, count * size);
      }
    }
    if (stream) finish_streaming();
  });
}

void spread(const Context& context, const View& src, const View& dst) {
  const Source source(context, src, dst.dtype);
  const Strided elements(dst);
  const bool stream = context.worth_streaming(source.footprint() + elements.reach());
  Split(context, dst.size(), source.cost() + elements.cost(), source.block())
      .run([&](int64_t begin, int64_t end, int) {
        Reader reader(source);
        for (int64_t first = begin; first < end; first += source.block()) {
          const int64_t count = std::min(source.block(), end - first);
          elements.scatter(first, count, reader.read(first, count), stream);
        }
        if (stream) finish_streaming();
      });
}

}  // namespace

void copy(const Context& context, const View& any_src, const View& any_dst) {
  if (any_dst.size() <= kFew && any_src.is_contiguous() && any_dst.is_contiguous()) {
    const std::byte* from = any_src.data;
    return cast_loop(any_src.dtype, any_dst.dtype)(&from, any_dst.data, any_dst.size());
  }
  View views[] = {any_src, any_dst};
  auto& [src, dst] = views;
  follow_destination(src, dst);
  collapse(views, 2);
  if (dst.strides[dst.rank - 1] == 1 && is_transposed(src)) return transpose(context, src, dst);
  if (src.dtype == dst.dtype && has_long_runs(src) && has_long_runs(dst)) {
    return copy_long_runs(context, src, dst);
  }
  if (!dst.is_contiguous()) return spread(context, src, dst);
  if (src.dtype == dst.dtype) {
    const Source source(context, src);
    if (!source.worth_streaming_to(context, dst)) return pack(context, source.elements(), dst);
  }
  const Node cast = {Op::kCast, dst.dtype, {0}};
  elementwise(context, {{&src, 1}, {&cast, 1}}, dst);
}

}  // namespace kw::KW_ISA
