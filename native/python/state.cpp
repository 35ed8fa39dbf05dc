// `native/state/`, as Python sees it: `SessionState` and `Transaction` in `_native.pyi`.
#include <pybind11/stl.h>

#include "python/devices.h"
#include "python/program.h"
#include "python/records.h"
#include "state/launch.h"

namespace py = pybind11;
using namespace py::literals;

namespace kw {
namespace {

// pybind11 holds no pointer to const.
struct TensorHandle {
  TensorPtr tensor;
};

py::object handle_on(const TensorPtr& tensor) {
  return tensor ? py::cast(TensorHandle{tensor}) : py::none();
}

py::list handles_on(const std::vector<TensorPtr>& tensors) {
  py::list handles;
  for (const TensorPtr& tensor : tensors) handles.append(handle_on(tensor));
  return handles;
}

py::list make_receipts(const std::vector<Receipt>& receipts) {
  py::list all;
  for (const Receipt& each : receipts) all.append(make_receipt(each));
  return all;
}

struct Pinned {
  TensorPtr tensor;
  std::shared_ptr<Pin> pin;

  py::object view() const {
    if (!pin) return py::none();
    auto [storage, start] = storage_of(pin->window, pin->region, pin);
    const Spec& spec = tensor->spec;
    return make_view(std::move(storage), spec.dtype, spec.shape, start / size_of(spec.dtype));
  }
};

// A transaction with its current launch. Closing it frees both, whoever still refers to it.
class OpenTransaction {
 public:
  OpenTransaction(std::shared_ptr<Session> session, bool writes, py::object cancel)
      : cpu_(session->cpu()),
        cancel_owner_(std::move(cancel)),
        cancel_(cancel_owner_.cast<Cancel&>()) {
    transaction_.emplace(std::move(session), writes, cancel_);
  }

  void close() {
    launch_.reset();
    transaction_.reset();
  }

  Transaction& transaction() {
    require(transaction_.has_value(), "the transaction is closed");
    return *transaction_;
  }

  Launch& launch() {
    require(launch_ != nullptr, "no call has been started");
    return *launch_;
  }

  py::bytes bind(std::vector<std::string> names) {
    launch_.reset();
    return transaction().bind(std::move(names), cancel_);
  }

  bool start(std::shared_ptr<Program> program, const Sizes& arguments, const py::list& inputs) {
    launch_ = Launch::start(transaction(), {program, &*program->executable}, arguments);
    if (!launch_) return false;
    program_ = std::move(program);
    require(inputs.size() == program_->inputs.size(), "the code takes other inputs");
    for (size_t i = 0; i < inputs.size(); ++i) give(program_->inputs[i].slot, inputs[i]);
    return true;
  }

  void give(uint32_t slot, py::object storage) { launch().give(slot, window_of(storage, cpu_)); }
  void aim(size_t output, py::handle storage) { launch().aim(output, window_of(storage, cpu_)); }

  void load(size_t name, py::handle storage, py::object accelerator) {
    transaction().load(name, window_of(storage, cpu_, accelerator_for(accelerator).get()));
  }

  Pinned pin(const TensorPtr& tensor) {
    require(tensor && !tensor->is_result(), "only a named tensor can be pinned");
    if (!tensor->window.storage) return {tensor, nullptr};
    return {tensor, transaction().pin(tensor->window, Pin::Holder::kDownload)};
  }

  py::list layouts() {
    py::list views;
    for (const Launch::Output& output : launch().outputs()) {
      const Spec& spec = output.spec;
      views.append(make_view(py::none(), spec.dtype, spec.shape, output.strides, output.offset));
    }
    return views;
  }

  py::list run(const Cancel& cancel, const std::vector<std::string>& keep, const py::object& walk,
               const py::object& seconds) {
    Launch::Walk walks;
    if (!walk.is_none()) walks = [&](Launch&) { run_on_accelerator(walk); };
    std::vector<double> times;
    launch().run(cancel, !keep.empty(), walks, seconds.is_none() ? nullptr : &times);
    if (!seconds.is_none()) seconds.attr("extend")(times);
    if (!keep.empty()) return handles_on(launch_->results(keep));
    py::list views;
    for (const auto& [spec, strides, slot, offset, window, pin] : launch_->outputs()) {
      require(window.storage->device().is_cpu(), "an output is not on the CPU");
      py::object storage = storage_of(window, pin ? pin->region : window.region(), pin).first;
      views.append(make_view(std::move(storage), spec.dtype, spec.shape, strides, offset));
    }
    return views;
  }

  py::list changes() {
    py::list all;
    for (const auto& [name, change] : transaction().changes()) {
      py::list ranges;
      for (const Range range : change.bytes) ranges.append(py::make_tuple(range.begin, range.end));
      const TensorPtr& tensor = transaction_->unpublished().at(name);
      all.append(py::make_tuple(name, tensor ? py::cast(pin(tensor)) : py::none(), change.replaced,
                                ranges, change.cuts));
    }
    return all;
  }

  py::object job() { return py::cast(Job{program_, launch().sizes()}); }

 private:
  void run_on_accelerator(const py::object& walk) {
    py::dict storages, origins;
    for (const auto& [slot, window] : launch_->slots()) {
      const auto [storage, origin] = storage_of(window, launch_->region(slot), launch_->pin(slot));
      storages[py::int_(slot)] = storage;
      if (origin) origins[py::int_(slot)] = origin;
    }
    walk(job(), storages, origins);
    const Executable& executable = *program_->executable;
    for (const Place& result : executable.code.results()) {
      if (launch_->slots().contains(result.slot)) continue;
      const py::object storage = storages[py::int_(result.slot)];
      launch_->give(result.slot, window_of(storage, cpu_, executable.accelerator.get()));
    }
  }

  Cpu& cpu_;
  const py::object cancel_owner_;
  const Cancel& cancel_;
  std::optional<Transaction> transaction_;
  std::shared_ptr<Program> program_;
  std::unique_ptr<Launch> launch_;
};

void bind_tensors(py::module_& module) {
  using Self = const TensorHandle&;
  py::class_<TensorHandle>(module, "Tensor")
      .def_property_readonly("spec", [](Self self) { return make_spec(self.tensor->spec); })
      .def_property_readonly("strides",
                             [](Self self) -> py::object {
                               if (!self.tensor->strides) return py::none();
                               return tuple_of(*self.tensor->strides);
                             })
      .def_property_readonly("identity", [](Self self) { return self.tensor->history.identity; })
      .def_property_readonly("truncations",
                             [](Self self) { return self.tensor->history.truncations(); })
      .def_property_readonly("cuts",
                             [](Self self) {
                               py::list cuts;
                               for (const auto [number, index] : self.tensor->history.cuts) {
                                 cuts.append(py::make_tuple(number, index));
                               }
                               return cuts;
                             })
      .def("rewound",
           [](Self self, int64_t index, py::handle seen) {
             return self.tensor->history.rewound(index, saturated(seen));
           })
      .def_property_readonly("is_loaded", [](Self self) { return !!self.tensor->window.storage; })
      .def_property_readonly("is_charged", [](Self self) { return !!self.tensor->charge; })
      .def_property_readonly("buffer", [](Self self) { return buffer_of(self.tensor->window); });
  py::class_<Pinned>(module, "Pinned")
      .def_property_readonly("tensor", [](const Pinned& self) { return handle_on(self.tensor); })
      .def_property_readonly("view", &Pinned::view);
}

void bind_session(py::module_& module) {
  using Pool = std::shared_ptr<BufferPool>;
  using Ledger = std::shared_ptr<ReceiptLedger>;
  py::class_<Cpu, std::shared_ptr<Cpu>>(module, "CpuDevice")
      .def(py::init(&cpu_for), "engine"_a.none(false), "policy"_a)
      .def_property_readonly("batched_calls",
                             [](Cpu& self) { return self.batches().shared_runs(); });
  py::class_<ReceiptLedger, Ledger>(module, "ReceiptLedger")
      .def(py::init<int64_t>())
      .def("take_retired", [](ReceiptLedger& ledger) {
        py::list all;
        for (const auto& [session, id, whole, had_outputs, written_at] : ledger.take_retired()) {
          all.append(py::make_tuple(session, id, whole, had_outputs, written_at));
        }
        return all;
      });
  py::class_<Session, std::shared_ptr<Session>>(module, "SessionState")
      .def(py::init([](std::shared_ptr<Cpu> cpu, Ledger ledger, Pool tensors, Pool receipts,
                       int64_t first_identity, int64_t stored_as, int64_t page_bytes) {
             return std::make_shared<Session>(cpu, ledger, Session::Owner{tensors, receipts},
                                              Session::Stored{stored_as, page_bytes},
                                              first_identity);
           }),
           "cpu"_a.none(false), "ledger"_a.none(false), "tensors"_a.none(false),
           "receipts"_a.none(false), "first_identity"_a = 0, "stored_as"_a = 0, "page_bytes"_a = 0)
      .def("find", [](Session& self, std::string_view name) { return handle_on(self.find(name)); })
      .def("lacks",
           [](Session& self, const std::vector<std::string>& names) {
             return std::ranges::any_of(names, [&](const auto& name) { return !self.find(name); });
           })
      .def(
          "tensors",
          [](Session& self, std::string_view after, std::optional<size_t> count) {
            return handles_on(self.list(after, count.value_or(SIZE_MAX)));
          },
          "after"_a = "", "count"_a = py::none())
      .def_property_readonly("tensor_count", &Session::tensor_count)
      .def_property_readonly("tensor_bytes", &Session::tensor_bytes)
      .def_property_readonly("last_shortcut",
                             [](Session& self) { return self.last_shortcut.load(); })
      .def_property_readonly("has_writer", &Session::has_writer)
      .def("add_result",
           [](Session& self, const TensorHandle& kept) { self.add_result(kept.tensor); })
      .def("remove_result", &Session::remove_result)
      .def("add_stored",
           [](Session& self, py::handle spec, int64_t identity,
              const std::vector<std::pair<int64_t, int64_t>>& cuts) {
             History history{identity, {}};
             for (const auto& [number, index] : cuts) history.cuts.push_back({number, index});
             self.add_stored(read_spec(spec), std::move(history));
           })
      .def("receipts", [](Session& self) { return make_receipts(self.receipts().list()); })
      .def("add_receipt",
           [](Session& self, py::handle receipt) { self.receipts().add(read_receipt(receipt)); })
      .def("forget_receipts",
           [](Session& self, const std::vector<std::string>& ids) {
             for (const std::string& id : ids) self.receipts().forget(id);
           })
      .def("forget_replies",
           [](Session& self, const std::vector<std::string>& ids) {
             for (const std::string& id : ids) self.receipts().forget_reply(id);
           })
      .def("forget_receipts_before",
           [](Session& self, double moment) { self.receipts().forget_before(moment); })
      .def("can_unload", &Session::can_unload)
      .def("unload", &Session::unload)
      .def("tidy_if_idle", &Session::tidy_if_idle)
      .def("close", &Session::close);
}

void bind_transaction(py::module_& module) {
  using Self = OpenTransaction;
  py::class_<Self>(module, "Transaction")
      .def(py::init<std::shared_ptr<Session>, bool, py::object>(), "state"_a.none(false),
           "writes"_a, "cancel"_a)
      .def("close", &Self::close)
      .def("bind", &Self::bind)
      .def("bound", [](Self& self) { return handles_on(self.transaction().bound()); })
      .def("load", &Self::load)
      .def("pin",
           [](Self& self, size_t name) { return self.pin(self.transaction().bound().at(name)); })
      .def("earlier",
           [](Self& self, std::string_view id, bool needs_room) {
             const std::optional<Receipt> receipt = self.transaction().earlier(id, needs_room);
             return receipt ? make_receipt(*receipt) : py::none();
           })
      .def("has_tensor",
           [](Self& self, const std::string& name) { return self.transaction().has_tensor(name); })
      .def("tensor_count", [](Self& self) { return self.transaction().tensor_count(); })
      .def("start", &Self::start, "code"_a.none(false), "arguments"_a, "inputs"_a)
      .def("job", &Self::job)
      .def("layouts", &Self::layouts)
      .def("size_in", [](Self& self, uint32_t slot) { return self.launch().size_in(slot); })
      .def("output_bytes", [](Self& self) { return self.launch().output_bytes(); })
      .def("growth", [](Self& self) { return self.launch().growth(); })
      .def("unloaded", [](Self& self) { return self.launch().unloaded(); })
      .def("bytes_needed", [](Self& self) { return self.launch().bytes_needed(); })
      .def("fits", [](Self& self) { return self.launch().fits(); })
      .def("culprit",
           [](Self& self) {
             const auto [write, instruction] = self.launch().culprit();
             return std::pair(write, instruction);
           })
      .def("free_forgotten_rows",
           [](Self& self, const Cancel& cancel) { self.launch().free_forgotten_rows(cancel); })
      .def("give", &Self::give)
      .def("aim", &Self::aim)
      .def("allow", [](Self& self, int batching) { self.launch().allow(Batching(batching)); })
      .def("batch_size", [](Self& self) { return self.launch().batch_size(); })
      .def("run", &Self::run)
      .def("remember",
           [](Self& self, std::string id, int64_t fingerprint, int charge, const Cancel& cancel) {
             self.launch().remember(std::move(id), fingerprint, Launch::Charge(charge), cancel);
           })
      .def("changes", &Self::changes)
      .def("receipts", [](Self& self) { return make_receipts(self.transaction().receipts()); })
      .def("publish", [](Self& self) { self.transaction().publish(); });
}

}  // namespace

void bind_state(py::module_& module) {
  module.attr("ENTRY_BYTES") = kEntryBytes;
  module.attr("MOST_REPLY_BYTES") = kMostReplyBytes;
  bind_tensors(module);
  bind_session(module);
  bind_transaction(module);
}

}  // namespace kw
