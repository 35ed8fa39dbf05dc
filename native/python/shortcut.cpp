// `Shortcut` in `_native.pyi`.
#include "state/shortcut.h"

#include <pybind11/stl.h>

#include "core/clock.h"
#include "python/program.h"

namespace py = pybind11;

namespace kw {
namespace {

uint32_t zlib_crc32(std::string_view bytes, uint32_t so_far) {
  static const py::handle crc32 = py::object(py::module_::import("zlib").attr("crc32")).release();
  return crc32(py::bytes(bytes), so_far).cast<uint32_t>();
}

Shortcut shortcut_of(const std::shared_ptr<Session>& session,
                     const std::shared_ptr<Program>& program, py::handle fields, double seconds) {
  Shortcut made{};
  made.session = session, made.expires_at = now() + seconds;
  made.executable = std::shared_ptr<const Executable>(program, &*program->executable);
  const auto take = [&]<class T>(T& field, const char* name) {
    field = fields.attr(name).cast<T>();
  };
  take(made.form, "form"), take(made.names, "names"), take(made.layouts, "layouts");
  take(made.arguments, "arguments"), take(made.size_inputs, "size_inputs");
  take(made.writes, "writes"), take(made.fingerprint, "fingerprint");
  take(made.reply_end, "reply_end");
  made.charge = Launch::Charge(fields.attr("charge").cast<int>());
  size_t operand = 0;
  for (const py::handle input : fields.attr("inputs")) {
    const auto [bytes, gap] = input.cast<std::pair<int64_t, std::string>>();
    made.inputs.push_back({program->inputs.at(operand++).slot, bytes, gap});
  }
  for (const py::handle bytes : fields.attr("literals")) {
    made.literals.push_back({program->inputs.at(operand++).slot, bytes.cast<std::string>()});
  }
  for (const py::handle output : fields.attr("outputs")) {
    const auto [shape, header] = output.cast<std::pair<std::vector<int64_t>, std::string>>();
    made.outputs.push_back({shape, header});
  }
  return made;
}

}  // namespace

void bind_shortcut(py::module_& module) {
  py::class_<Shortcut>(module, "Shortcut")
      .def(py::init(&shortcut_of), py::arg().none(false), py::arg().none(false), py::arg(),
           py::arg())
      .def("answer",
           [](const Shortcut& self, const py::bytes& message, const Cancel& cancel) -> py::object {
             const auto reply = self.answer(std::string_view(message), cancel, zlib_crc32);
             return reply ? py::bytes(*reply) : py::object(py::none());
           });
}

}  // namespace kw
