// The index of a keyed table: a hash table of chained rows, in one int64 tensor.
//
// Its first half has a link for each bucket, and its second half one for each row. A link is a
// row's number plus 1, or 0 at the end of a chain. With chains, a key changes only a few links, so
// the size of the journal is known before the run. The store keeps this layout and this hash.
#include <algorithm>

#include "tables/tables.h"
#include "tables/vectors.h"

namespace kw::tables {
namespace {

constexpr int64_t kRemoved = -1;

class Index {
 public:
  // `added` has the keys of the rows that follow those of `keys`.
  Index(const View& keys, const View& links, const Cancel& cancel, const int64_t* added = nullptr)
      : keys_(keys), links_(links), buckets_(links_.size() / 2), added_(added), cancel_(cancel) {
    require(buckets_ > 0 && keys_.size() <= buckets_, "an index is too small for its keys");
  }

  int64_t rows() const { return keys_.size(); }
  int64_t key_of(int64_t row) const {
    return added_ && row >= rows() ? added_[row - rows()] : keys_[row];
  }

  // These give the places of links.
  int64_t after(int64_t row) const { return buckets_ + row; }
  int64_t bucket_of(int64_t key) const {
    uint64_t bits = key;  // The finalizer of SplitMix64.
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<unsigned __int128>(bits ^ bits >> 31) * buckets_ >> 64;
  }
  // The one to the row that has this key, or else the one at the end of its chain.
  int64_t link_to_key(int64_t key) const {
    return follow(key, [&](int64_t row) { return key_of(row) == key; });
  }
  int64_t link_to_row(int64_t wanted) const {
    return follow(key_of(wanted), [&](int64_t row) { return row == wanted; });
  }

  int64_t operator[](int64_t link) const { return links_[link]; }

 private:
  template <class Test>
  int64_t follow(int64_t key, Test is_wanted) const {
    constexpr int64_t kLongChain = 64;
    int64_t link = bucket_of(key);
    for (int64_t steps = 1; links_[link] > 0 && !is_wanted(links_[link] - 1); ++steps) {
      link = after(links_[link] - 1);
      if (steps % kLongChain == 0) cancel_.throw_if_stopped();
    }
    return link;
  }

  const Vector<int64_t> keys_, links_;
  const int64_t buckets_;
  const int64_t* const added_;
  const Cancel& cancel_;
};

}  // namespace

void link_keys(Engine&, Views views, Options, const Cancel& cancel) {
  const Index index(views[0], views[1], cancel);
  const Vector<int64_t> links(views[1]);
  for_each(index.rows(), cancel, [&](int64_t row) {
    const int64_t bucket = index.bucket_of(index.key_of(row));
    links.set(index.after(row), links[bucket]);
    links.set(bucket, row + 1);
  });
}

void find_keys(Engine&, Views views, Options options, const Cancel& cancel) {
  const Index index(views[0], views[1], cancel);
  const Vector<int64_t> keys(views[2]), rows(views[3]);
  for_each(keys.size(), cancel, [&](int64_t i) {
    const int64_t found = index[index.link_to_key(keys[i])];
    if (found == 0) throw OutOfRange{options[0], keys[i], 0, 0};
    rows.set(i, found - 1);
  });
}

void insert_keys(Engine& engine, Views views, Options, const Cancel& cancel) {
  const Vector<int64_t> keys(views[1]), rows(views[2]), length(views[3]);
  const Buffer scratch(engine.memory(), checked_product(keys.size(), sizeof(int64_t)));
  auto* const added = reinterpret_cast<int64_t*>(scratch.data());
  const Index index(views[0], views.back(), cancel, added);
  Editor<int64_t> links(views);
  int64_t end = index.rows();
  for_each(keys.size(), cancel, [&](int64_t i) {
    const int64_t link = index.link_to_key(keys[i]);
    if (index[link] == 0) {
      added[end - index.rows()] = keys[i];
      links.set(index.after(end), 0);
      links.set(link, ++end);
    }
    rows.set(i, index[link] - 1);
  });
  length.set(0, end);
}

void remove_keys(Engine&, Views views, Options, const Cancel& cancel) {
  const Vector<int64_t> keys(views[1]), sources(views[2]), targets(views[3]), length(views[4]);
  const Index index(views[0], views.back(), cancel);
  Editor<int64_t> links(views);
  int64_t removed = 0;
  for_each(keys.size(), cancel, [&](int64_t i) {
    const int64_t link = index.link_to_key(keys[i]), row = index[link] - 1;
    if (row < 0) return;
    links.set(link, index[index.after(row)]);
    links.set(index.after(row), kRemoved);
    targets.set(removed++, row);
  });

  // The last rows that are left fill the gaps. Every other move copies a row onto itself.
  const int64_t end = index.rows() - removed;
  int64_t last = index.rows();
  for_each(targets.size(), cancel, [&](int64_t i) {
    const int64_t gap = i < removed ? targets[i] : index.rows() - 1;
    int64_t source = gap;
    if (i < removed && gap < end) {
      while (index[index.after(--last)] == kRemoved) continue;
      links.set(index.link_to_row(source = last), gap + 1);
      links.set(index.after(gap), index[index.after(source)]);
    }
    sources.set(i, source), targets.set(i, gap);
  });
  length.set(0, end);
}

}  // namespace kw::tables
