// The primitives behind tables. `_native.pyi` states what each computes.
#pragma once

#include "runtime/primitives.h"

namespace kw::tables {

// In `keys.cpp`.
void link_keys(Engine& engine, Views views, Options options, const Cancel& cancel);
void find_keys(Engine& engine, Views views, Options options, const Cancel& cancel);
void insert_keys(Engine& engine, Views views, Options options, const Cancel& cancel);
void remove_keys(Engine& engine, Views views, Options options, const Cancel& cancel);

// In `sum_tree.cpp`.
void store_priorities(Engine& engine, Views views, Options options, const Cancel& cancel);
void append_sums(Engine& engine, Views views, Options options, const Cancel& cancel);
void update_sums(Engine& engine, Views views, Options options, const Cancel& cancel);

void draw(Engine& engine, Views views, Options options, const Cancel& cancel);
void nearest(Engine& engine, Views views, Options options, const Cancel& cancel);

}  // namespace kw::tables
