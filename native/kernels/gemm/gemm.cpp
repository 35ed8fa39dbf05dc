// The batched matrix product: chooses a method from the shape and layout of one matrix, cuts the
// work into tasks, and adds up the slabs of a product that was cut along its depth.
#include "kernels/gemm/gemm.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/gemm/epilogue.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// Work is estimated in processor cycles, to within a small factor.
constexpr double kCyclesPerWorker = 30e3;  // Less doesn't pay for waking a thread.
constexpr double kCyclesPerTask = 500e3;   // Where small matrices are grouped.
constexpr int64_t kTasksPerWorker = 4;

// A packed `b` that tasks share should stay in the last-level cache. They can then be short.
constexpr int64_t kSharedBytes = 4 << 20;
constexpr double kPackingCost = 4;  // Of a byte, in the unit of `workers_for`.
constexpr int64_t kSharingTasksPerWorker = 8;

constexpr int64_t kMaxSlabs = 64;
constexpr int64_t kPartialSumBytes = 2 << 20;

// The batch dimensions of `a`, `b` and `c`, as runs of evenly spaced matrices.
class Batch {
 public:
  Batch(const View& a, const View& b, const View& c)
      : views_{a, b, c}, types_(a.dtype, b.dtype, c.dtype) {
    for (View& view : views_) view.rank -= 2;
    collapse(views_, 3);
    // A short run would leave most of the tiny method's lanes empty.
    const int64_t* shape = views_[0].shape;
    if (run_length() < 32) {
      const int longest = std::max_element(shape, shape + views_[0].rank) - shape;
      for (View& view : views_) view = view.with_axis_last(longest);
    }
  }

  const Types& types() const { return types_; }
  int64_t runs() const { return views_[0].size(0, last()); }
  int64_t run_length() const { return views_[0].shape[last()]; }
  int64_t size() const { return views_[0].size(); }

  // `count` products from number `first` on, all in one run. `product` is number 0.
  Part part(const Product& product, int64_t first, int64_t count) const {
    int64_t offsets[3] = {};
    for (int d = last(); d >= 0; first /= views_[0].shape[d--]) {
      const int64_t index = first % views_[0].shape[d];
      for (int i = 0; i < 3; ++i) offsets[i] += index * step(i, d);
    }
    return {.first = {product.a.shifted(offsets[0]), product.b.shifted(offsets[1]),
                      product.c.shifted(offsets[2])},
            .count = count,
            .a_step = step(0, last()),
            .b_step = step(1, last()),
            .c_step = step(2, last()),
            .types = &types_,
            .output = &packing_of(types_.c)};
  }

 private:
  int last() const { return views_[0].rank - 1; }
  int64_t step(int i, int d) const { return views_[i].strides[d] * views_[i].item_size(); }

  View views_[3];
  const Types types_;
};

// In bytes: of an element of each matrix, and of a sum.
struct ItemSizes {
  int64_t a, b, c, sum;

  ItemSizes transposed() const { return {b, a, c, sum}; }
};

double cycles_to_move(const Matrix& matrix, int64_t item_size, int64_t sum_size) {
  const double per_element = matrix.column_step == item_size ? 0.15
                             : matrix.row_step == item_size  ? 0.5
                                                             : 2;
  return per_element * matrix.rows * matrix.columns * sum_size / 4;
}

double cycles_when_blocked(const Product& product, const ItemSizes& sizes) {
  const int64_t lanes = kVectorBytes / sizes.sum;
  // A strip that is one vector wide waits for its own results.
  const double vectors = std::max<double>(1.4, ceil_div(product.columns(), lanes));
  return vectors / 2 * product.rows() * product.depth() +
         cycles_to_move(product.a, sizes.a, sizes.sum) +
         cycles_to_move(product.b, sizes.b, sizes.sum) +
         cycles_to_move(product.c, sizes.c, sizes.sum);
}

struct Choice {
  Method (*method)(const Types&, const Product&);
  bool transposes;  // `cᵀ = bᵀ @ aᵀ` is the same product.
};

Choice choose(const Product& product, const ItemSizes& sizes) {
  const int64_t lanes = kVectorBytes / sizes.sum;
  const double m = product.rows(), k = product.depth(), n = product.columns();
  if (m * k * n <= 1000 && m * k + k * n + m * n <= 300) return {tiny_method, false};
  for (const bool transposes : {m > n, m <= n}) {
    const auto [a, b, c] = transposes ? product.transposed() : product;
    const int64_t item_size = transposes ? sizes.a : sizes.b;
    const bool has_columns = b.row_step == item_size;
    const bool has_rows = b.column_step == item_size && b.columns >= 2 * lanes;
    if (a.rows <= kFewRows && has_rows && b.rows > 1 &&
        (k >= 2 * lanes || b.columns >= 64 * lanes)) {
      return {scaled_rows_method, transposes};
    }
    // Seen the other way round, the columns of `b` are the many short rows.
    if (a.rows < lanes && b.columns >= 64 && k < 4 * lanes && a.rows * k <= 100) {
      return {tall_method, !transposes};
    }
    if (a.rows <= kFewRows && has_columns && k >= 2 * lanes) return {dot_method, transposes};
  }
  return {blocked_method, cycles_when_blocked(product.transposed(), sizes.transposed()) <
                              cycles_when_blocked(product, sizes)};
}

// A deep product with a small result has too few tiles for the threads, so it is cut into slabs
// along its depth. That changes the order of the sum, so only the shape may decide it.
int64_t slab_depth(const Product& product, const Packing& packing) {
  const int64_t least = std::max<int64_t>(2048, (1 << 17) / (product.rows() + product.columns()));
  const int64_t row_bytes = round_up(product.columns() * packing.sum_size, kVectorBytes);
  const int64_t slabs =
      std::min({kMaxSlabs, product.depth() / least, kPartialSumBytes / product.rows() / row_bytes});
  return slabs < 4 ? product.depth() : round_up(ceil_div(product.depth(), slabs), kCacheLine);
}

// Adds the later slabs of one product's partial sums to the first, in order.
template <class Sum>
void add_slabs(std::byte* sums, int64_t slabs, int64_t slab_bytes) {
  using V = Vec<Sum>;
  for (int64_t slab = 1; slab < slabs; ++slab) {
    for (int64_t i = 0; i < slab_bytes; i += sizeof(V)) {
      store(sums + i, load<V>(sums + i) + load<V>(sums + slab * slab_bytes + i));
    }
  }
}

// The tasks of one call.
class Schedule {
 public:
  Schedule(const Context& context, const Batch& batch, const Product& product, const Method& method,
           const Epilogue* epilogue, double cycles_each, int workers)
      : context_(context),
        packing_(packing_of(batch.types().c)),
        batch_(batch),
        product_(product),
        method_(method),
        epilogue_(epilogue),
        cycles_each_(cycles_each),
        workers_(workers),
        wanted_tasks_(workers_ == 1 ? 1 : workers_ * kTasksPerWorker),
        scratch_(context, workers_, method.scratch_bytes) {}

  void run() {
    const int64_t depth = slab_depth(product_, packing_);
    if (depth < product_.depth()) return run_in_slabs(depth);
    const bool repacks =
        method_.pack_b && workers_ > 1 && batch_.size() == 1 && tiles_for(1).down > 1;
    const double row_bytes = packed_row_bytes(product_.columns(), packing_.sum_size);
    repacks && row_bytes * depth <= kSharedBytes ? run_sharing_b() : run_whole();
  }

 private:
  // How the result of one product is cut up.
  struct Tiles {
    int64_t rows, columns;  // Of one tile.
    int64_t down, across;

    int64_t count() const { return down * across; }
  };

  Tiles tiles_for(int64_t products) const {
    const int64_t m = product_.rows(), n = product_.columns();
    int64_t rows = even_piece(m, method_.max_rows, method_.row_grain);
    int64_t columns = even_piece(n, method_.max_columns, method_.column_grain);
    // Halving the longer side keeps what each task reads the smallest.
    while (products * ceil_div(m, rows) * ceil_div(n, columns) < wanted_tasks_) {
      const bool rows_can = rows > method_.row_grain, columns_can = columns > method_.column_grain;
      if (!rows_can && !columns_can) break;
      if (rows_can && (rows > columns || !columns_can)) {
        rows = round_up(rows / 2, method_.row_grain);
      } else {
        columns = round_up(columns / 2, method_.column_grain);
      }
    }
    return {rows, columns, ceil_div(m, rows), ceil_div(n, columns)};
  }

  static Part tile_of(Part part, const Tiles& tiles, int64_t tile) {
    const int64_t row = tile / tiles.across * tiles.rows;
    const int64_t column = tile % tiles.across * tiles.columns;
    auto& [a, b, c] = part.first;
    a = a.row_range(row, tiles.rows);
    b = b.column_range(column, tiles.columns);
    c = c.row_range(row, tiles.rows).column_range(column, tiles.columns);
    return part;
  }

  void multiply(const Part& part, int worker) const {
    method_.multiply(context_, part, scratch_.as<std::byte>(worker));
  }

  void finish(const Part& part) const {
    for (int64_t i = 0; epilogue_ && i < part.count; ++i) epilogue_->apply(part[i].c);
  }

  // The threads pack `b` together, once, and then each takes rows of `a` past one block of it.
  void run_sharing_b() const {
    const int64_t m = product_.rows(), n = product_.columns(), grain = 2 * method_.row_grain;
    const int64_t bands = ceil_div(m, grain), wanted = workers_ * kSharingTasksPerWorker;
    const int64_t widest = round_up(ceil_div(n * bands, 2 * workers_), method_.column_grain);
    const int64_t columns =
        even_piece(n, std::min(widest, method_.max_columns), method_.column_grain);
    const int64_t across = ceil_div(n, columns);
    // An epilogue should find its tile in the cache, beside the block.
    const int64_t most_rows = epilogue_ ? 2 * grain : method_.max_rows;
    const int64_t rows = std::clamp(bands * across / wanted * grain, grain, most_rows);
    const Tiles tiles = {rows, columns, ceil_div(m, rows), across};

    const int64_t tile_bytes = product_.depth() * packed_row_bytes(columns, packing_.sum_size);
    const Buffer packed = context_.scratch(across * tile_bytes);
    const Part whole = batch_.part(product_, 0, 1);
    const int shares = workers_for(context_, kPackingCost * across * tile_bytes);
    context_.parallel_for(across * shares, std::min(shares, workers_), [&](int64_t task, int) {
      const int64_t tile = task / shares;
      method_.pack_b(tile_of(whole, tiles, tile), task % shares, shares,
                     packed.data() + tile * tile_bytes);
    });
    context_.parallel_for(tiles.count(), workers_, [&](int64_t task, int worker) {
      Part part = tile_of(whole, tiles, task % tiles.down * across + task / tiles.down);
      part.packed_b = packed.data() + task / tiles.down * tile_bytes;
      multiply(part, worker);
      finish(part);
    });
  }

  void run_whole() const {
    const Tiles tiles = tiles_for(batch_.size());
    const int64_t length = batch_.run_length();
    const double most =
        std::min<double>(kCyclesPerTask / cycles_each_, batch_.size() / (2 * wanted_tasks_));
    const int64_t group = round_up(std::clamp<int64_t>(most, 1, length), method_.batch_grain);
    const int64_t groups = ceil_div(length, group);
    const int64_t tasks = batch_.runs() * groups * tiles.count();
    context_.parallel_for(tasks, workers_, [&](int64_t task, int worker) {
      const int64_t run = task / tiles.count() / groups;
      const int64_t first = task / tiles.count() % groups * group;
      const Part whole =
          batch_.part(product_, run * length + first, std::min(group, length - first));
      const Part part = tile_of(whole, tiles, task % tiles.count());
      multiply(part, worker);
      finish(part);
    });
  }

  // Takes as many products at a time as have room for their partial sums.
  void run_in_slabs(int64_t depth) const {
    const int64_t m = product_.rows(), n = product_.columns();
    const int64_t slabs = ceil_div(product_.depth(), depth);
    const int64_t row_step = round_up(n * packing_.sum_size, kVectorBytes);
    const int64_t slab_bytes = round_up(m * row_step, kCacheLine);
    const int64_t most =
        std::clamp<int64_t>(kPartialSumBytes / slab_bytes / slabs, 1, batch_.size());
    const Buffer sums = context_.scratch(most * slabs * slab_bytes);
    const auto add = visit_factor(batch_.types().c, []<class T>() { return add_slabs<SumOf<T>>; });

    for (int64_t first = 0; first < batch_.size(); first += most) {
      const int64_t products = std::min(most, batch_.size() - first);
      const Tiles tiles = tiles_for(products * slabs);
      const int64_t tasks = products * slabs * tiles.count();
      context_.parallel_for(tasks, workers_, [&](int64_t task, int worker) {
        const int64_t slab = task / tiles.count(), start = slab % slabs * depth;
        Part part = batch_.part(product_, first + slab / slabs, 1);
        part.first = {part.first.a.column_range(start, depth),
                      part.first.b.row_range(start, depth),
                      {sums.data() + slab * slab_bytes, m, n, row_step, packing_.sum_size}};
        part.output = packing_.of_sums;
        multiply(tile_of(part, tiles, task % tiles.count()), worker);
      });
      context_.parallel_for(products, workers_, [&](int64_t i, int) {
        std::byte* total = sums.data() + i * slabs * slab_bytes;
        add(total, slabs, slab_bytes);
        const Part part = batch_.part(product_, first + i, 1);
        packing_.unpack(total, row_step, part.first.c);
        finish(part);
      });
    }
  }

  const Context& context_;
  const Packing& packing_;
  const Batch& batch_;
  const Product product_;
  const Method method_;
  const Epilogue* const epilogue_;
  const double cycles_each_;
  const int workers_;
  const int64_t wanted_tasks_;
  const WorkerScratch scratch_;
};

void fill_with_zeros(const Context& context, const View& dst) {
  Split(context, dst.size() * dst.item_size(), 1).run([&](int64_t begin, int64_t end, int) {
    std::memset(dst.data + begin, 0, end - begin);
  });
}

}  // namespace

void gemm(const Context& context, const View& a, const View& b, const View& dst,
          const Expression* then) {
  Product product = {matrix_of(a), matrix_of(b), matrix_of(dst)};
  if (product.depth() == 0) return fill_with_zeros(context, dst);
  ItemSizes sizes = {a.item_size(), b.item_size(), dst.item_size(), packing_of(dst.dtype).sum_size};
  const Choice choice = choose(product, sizes);
  if (choice.transposes) product = product.transposed(), sizes = sizes.transposed();
  const Batch batch = choice.transposes ? Batch(b, a, dst) : Batch(a, b, dst);
  const Method method = choice.method(batch.types(), product);
  const double cycles = cycles_when_blocked(product, sizes);
  const int workers =
      std::clamp<double>(cycles * batch.size() / kCyclesPerWorker, 1, context.threads());
  std::optional<Epilogue> epilogue;
  if (then) epilogue.emplace(*then, choice.transposes);
  run_or_alone(workers, [&](int threads) {
    Schedule(context, batch, product, method, then ? &*epilogue : nullptr, cycles, threads).run();
  });
}

}  // namespace kw::KW_ISA
