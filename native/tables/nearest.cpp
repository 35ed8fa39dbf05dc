// The rows of a column that best match each query.
//
// A long search is bound by reading the column, so those that overlap in time share one circular
// scan. One of their threads leads, and scores a segment at a time for all who still need it. A
// newcomer joins at the next segment, and leaves once the scan has come round.
#include <algorithm>
#include <condition_variable>
#include <vector>

#include "tables/search.h"
#include "tables/tables.h"
#include "tables/vectors.h"

namespace kw::tables {
namespace {

// A task's rows stay in the second-level cache while each search takes its turn.
constexpr int64_t kTaskBytes = 512 << 10;
// About a millisecond, beside which waking the threads costs little.
constexpr int64_t kTasksPerThreadInSegment = 24;
// With more queries a search is bound by arithmetic, and would only slow the others.
constexpr int64_t kMostSharedQueries = 8;
// One that reads less than this part of the rows is done sooner alone.
constexpr int64_t kLeastSharedPart = 4;

void scan(const Context& context, std::span<Search* const> searches, Rows rows, int64_t task_rows) {
  const int64_t tasks = (rows.size() + task_rows - 1) / task_rows;
  const int workers = std::min<int64_t>(tasks, context.threads());
  context.parallel_for(tasks, workers, [&](int64_t task, int) {
    const int64_t begin = rows.begin + task * task_rows;
    Search::scan(searches, rows.within({begin, begin + task_rows}));
  });
}

class SharedScan {
 public:
  SharedScan(Search& search, int64_t task_rows, int64_t segment_rows, const Cancel& cancel)
      : search_(search),
        cancel_(cancel),
        task_rows_(task_rows),
        segment_rows_(segment_rows),
        first_(search.rows().begin / segment_rows),
        left_((search.rows().end - 1) / segment_rows + 1 - first_),
        needed_(left_, true) {
    const std::lock_guard lock(mutex_);
    all_.push_back(this);
  }
  SharedScan(const SharedScan&) = delete;
  ~SharedScan() {
    std::unique_lock lock(mutex_);
    leads_ = false, left_ = 0;
    changed_.wait(lock, [&] { return !is_served_; });
    std::erase(all_, this);
    changed_.notify_all();
  }

  void run(Engine& engine) {
    std::unique_lock lock(mutex_);
    const auto leads_this = [&](SharedScan* other) { return other->leads_ && shares_with(*other); };
    changed_.wait(
        lock, [&] { return is_over() || (!is_served_ && std::ranges::none_of(all_, leads_this)); });
    for (leads_ = true; !is_over();) lead_segment(engine, lock);
    if (left_ > 0) throw Stopped();
  }

 private:
  bool is_over() const { return left_ == 0 || cancel_.stopped(); }
  bool shares_with(const SharedScan& other) const {
    return segment_rows_ == other.segment_rows_ && search_.reads_same_column(other.search_);
  }
  bool needs(int64_t segment) const {
    return segment >= first_ && segment - first_ < std::ssize(needed_) && needed_[segment - first_];
  }

  void lead_segment(Engine& engine, std::unique_lock<std::mutex>& lock) {
    while (!needed_[next_ %= needed_.size()]) ++next_;
    const int64_t segment = first_ + next_;
    SharedScan* team[Search::kMostTogether] = {this};
    Search* searches[Search::kMostTogether] = {&search_};
    size_t count = 1;
    for (SharedScan* other : all_) {
      const bool is_free = !other->leads_ && !other->is_served_ && !other->is_over();
      if (count < std::size(team) && is_free && shares_with(*other) && other->needs(segment)) {
        team[count] = other, searches[count++] = &other->search_;
      }
    }
    const std::span members(team, count);
    for (SharedScan* member : members) member->is_served_ = true;
    lock.unlock();
    const Cancel never;  // The others need the whole segment.
    const int64_t begin = segment * segment_rows_;
    scan(engine.context(never), {searches, count}, {begin, begin + segment_rows_}, task_rows_);
    lock.lock();
    for (SharedScan* member : members) {
      member->next_ = segment - member->first_;
      member->needed_[member->next_] = false;
      member->is_served_ = false;
      member->left_ -= member->left_ > 0;
    }
    if (std::ranges::any_of(all_, &SharedScan::is_over)) changed_.notify_all();
  }

  static inline std::mutex mutex_;  // Guards them all.
  static inline std::condition_variable changed_;
  static inline std::vector<SharedScan*> all_;

  Search& search_;
  const Cancel& cancel_;
  const int64_t task_rows_, segment_rows_, first_;
  int64_t left_, next_ = 0;
  std::vector<bool> needed_;  // For each segment from `first_` on.
  bool leads_ = false, is_served_ = false;
};

void check(Views views) {
  const auto is = [](const View& view, DType dtype, int rank) {
    return view.dtype == dtype && view.rank == rank && view.is_contiguous();
  };
  const View &column = views[0], &mask = views[1], &queries = views[2], &places = views[5];
  require(is(column, is_half(column.dtype) ? column.dtype : DType::kFloat32, 2) &&
              is(mask, DType::kBool, 1) && is(queries, DType::kFloat32, 2) &&
              is(views[4], DType::kFloat32, 2) && is(places, DType::kInt64, 2),
          "nearest: a view has the wrong dtype or rank, or is not contiguous");
  require(column.shape[1] > 0 && queries.shape[1] == column.shape[1] &&
              (mask.size() == 0 || mask.size() == column.shape[0]) &&
              places.shape[0] == queries.shape[0] && views[4].size() == places.size(),
          "nearest: the shapes don't fit together");
}

}  // namespace

void nearest(Engine& engine, Views views, Options options, const Cancel& cancel) {
  check(views);
  require(0 <= options[0] && options[0] <= static_cast<int>(Metric::kSquaredDistance),
          "nearest: unknown metric");
  const int64_t wanted = views[5].shape[1];
  Search search(engine, views[0], views[1], views[2], static_cast<Metric>(options[0]), wanted);
  Vector<int64_t>(views[3]).set(0, std::min(wanted, search.selected()));
  if (views[5].size() == 0) return;

  const int64_t rows = search.rows().size(), selected = search.selected();
  const int64_t task_rows = std::max<int64_t>(kTaskBytes / search.row_bytes(), 16) / 16 * 16;
  const int64_t segment_rows = task_rows * kTasksPerThreadInSegment * engine.threads();
  if (rows > segment_rows && selected >= rows / kLeastSharedPart &&
      search.queries() <= kMostSharedQueries) {
    SharedScan(search, task_rows, segment_rows, cancel).run(engine);
  } else if (Search* const alone[] = {&search}; selected > 0) {
    scan(engine.context(cancel), alone, search.rows(), task_rows * (rows / selected));
  }
  search.finish(views[4].data, views[5].data, cancel);
}

}  // namespace kw::tables
