// Reads what the compiler made.
#include "python/program.h"

#include <pybind11/stl.h>

#include <unordered_map>

#include "python/devices.h"

namespace py = pybind11;

namespace kw {
namespace {

// Borrowed, and much quicker than pybind11's accessors.
py::handle item(py::handle tuple, Py_ssize_t index) {
  PyObject* found = PyTuple_GetItem(tuple.ptr(), index);
  if (!found) throw py::error_already_set();
  return found;
}

// One that is too large to exist stays so.
uint32_t index_of(py::handle number) { return std::min<uint64_t>(saturated(number), UINT32_MAX); }

template <class Enum>
Enum enumerator(py::handle number, Enum last) {
  if (index_of(number) > static_cast<uint32_t>(last)) throw py::value_error("an unknown kind");
  return static_cast<Enum>(index_of(number));
}

class Reader {
 public:
  explicit Reader(const py::list& steps) {
    tape.steps.resize(steps.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      const py::object step = steps[i];
      tape.steps[i] = {enumerator(item(step, 0), SizeOp::kAtMost), size(item(step, 1)),
                       size(item(step, 2))};
    }
  }

  // An int, or an object that has a register's number.
  Register size(py::handle value) {
    if (PyLong_Check(value.ptr())) return constant(saturated(value));
    return number_of(value);
  }

  Slot slot(py::handle slot) {
    return {enumerator(item(slot, 0), Slot::Source::kRow), size(item(slot, 1)),
            index_of(item(slot, 2))};
  }

  Place place(py::handle view) {
    const ViewFields fields(view);
    Place place{number_of(fields.storage), fields.dtype, size(fields.offset), {}};
    place.dimensions.reserve(fields.rank);
    for (int d = 0; d < fields.rank; ++d) {
      place.dimensions.push_back({size(fields.size(d)), size(fields.stride(d))});
    }
    return place;
  }

  Instruction instruction(py::handle parts) {
    using enum Instruction::Kind;
    const auto name = item(parts, 0).cast<std::string_view>();
    const auto kind = name == "loop"     ? kLoop
                      : name == "branch" ? kBranch
                      : name == "group"  ? kGroup
                      : name == "end"    ? kEnd
                                         : kPrimitive;
    std::vector<Register> options;
    for_each_option(item(parts, 2), [&](py::handle option) { options.push_back(size(option)); });
    return {kind, kind == kPrimitive ? &primitive_named(name) : nullptr,
            each(&Reader::place, item(parts, 1)), std::move(options)};
  }

  Journal journal(py::handle fields) {
    return {index_of(item(fields, 0)), index_of(item(fields, 1)), index_of(item(fields, 2)),
            size(item(fields, 3)), size(item(fields, 4))};
  }

  Write::Elements elements(py::handle sizes) {
    return {size(item(sizes, 0)), size(item(sizes, 1)), size(item(sizes, 2))};
  }

  Write write(py::handle fields) {
    Write made{};
    const auto take = [&]<class T>(T& field, const char* name) {
      field = fields.attr(name).cast<T>();
    };
    take(made.name, "name"), take(made.slot, "slot"), take(made.result, "result");
    take(made.on_cpu, "on_cpu"), take(made.creates, "creates"), take(made.provided, "provided");
    take(made.overwrites, "overwrites"), take(made.only_cuts, "only_cuts");
    take(made.lasts, "lasts"), take(made.model, "model"), take(made.table, "table");
    take(made.counted, "counted");
    take(made.max_rows, "max_rows"), take(made.keep_last, "keep_last");
    made.length = size(fields.attr("length")), made.first_index = size(fields.attr("first_index"));
    made.skipped = size(fields.attr("skipped")), made.new_bytes = size(fields.attr("new_bytes"));
    if (const py::object cut = fields.attr("cut"); !cut.is_none()) made.cut = size(cut);
    made.ranges = each(&Reader::elements, fields.attr("ranges"));
    made.journals = each(&Reader::journal, fields.attr("journals"));
    return made;
  }

  Effects::Read read(py::handle pair) { return {index_of(item(pair, 0)), index_of(item(pair, 1))}; }

  Effects effects(py::handle fields) {
    return {each(&Reader::read, fields.attr("reads")), each(&Reader::write, fields.attr("writes")),
            fields.attr("drops").cast<std::vector<uint32_t>>()};
  }

  template <class T>
  std::vector<T> each(T (Reader::*read)(py::handle), py::handle items) {
    std::vector<T> all;
    all.reserve(py::len(items));
    for (const py::handle one : items) all.push_back((this->*read)(one));
    return all;
  }

  Tape tape;

 private:
  uint32_t number_of(py::handle object) const { return index_of(py::getattr(object, number_)); }

  Register constant(int64_t value) {
    const auto [found, is_new] = registers_.try_emplace(value, tape.registers());
    if (is_new) tape.constants.push_back(value);
    return found->second;
  }

  const py::object number_ =
      py::reinterpret_steal<py::object>(PyUnicode_InternFromString("number"));
  std::unordered_map<int64_t, Register> registers_;
};

}  // namespace

Program::Program(const py::list& tape, const py::list& slots, const py::list& instructions,
                 const py::list& input_views, const py::list& results, const py::dict& storages,
                 const py::dict& sizes, py::handle effects, py::object accelerator) {
  Reader reader(tape);
  inputs = reader.each(&Reader::place, input_views);
  std::vector<Executable::SizeSlot> size_slots;
  for (const auto [slot, size] : sizes) size_slots.push_back({index_of(slot), reader.size(size)});
  std::vector<std::pair<uint32_t, Region>> regions;
  for (const auto [slot, storage] : storages) {
    regions.emplace_back(index_of(slot), constants.emplace_back(storage).region());
  }
  std::vector<bool> textures;
  for (const py::handle result : results) {
    textures.push_back(ViewFields(result).storage.attr("texture").cast<bool>());
  }
  Effects all_effects = reader.effects(effects);
  auto all_slots = reader.each(&Reader::slot, slots);
  auto all_instructions = reader.each(&Reader::instruction, instructions);
  auto all_results = reader.each(&Reader::place, results);
  Code code(std::move(reader.tape), std::move(all_slots), std::move(all_instructions),
            std::move(all_results));
  for (const Place& input : inputs) code.check(input, 0);
  const auto creates = std::ranges::count(all_effects.writes, true, &Write::creates);
  executable.emplace(Executable{std::move(code), results.size() - creates, std::move(textures),
                                std::move(size_slots), std::move(regions), std::move(all_effects),
                                accelerator_for(std::move(accelerator))});
}

}  // namespace kw
