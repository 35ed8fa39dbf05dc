#include "state/shortcut.h"

#include <algorithm>
#include <cstring>

#include "core/clock.h"

namespace kw {
namespace {

// The tags of `ExchangeRequest.brief`, and of the fields of `Brief`.
enum Tag : char {
  kBrief = 3 << 3 | 2,
  kForm = 1 << 3 | 2,
  kData = 2 << 3 | 2,
  kTimeout = 3 << 3 | 1,
  kRequestId = 4 << 3 | 2,
  kSettled = 5 << 3 | 2,
};
constexpr size_t kMostIdBytes = 256;

// Takes the next field's contents off the message, if it has this tag.
std::optional<std::string_view> take(std::string_view& message, Tag tag) {
  if (!message.starts_with(tag)) return std::nullopt;
  size_t size = tag == kTimeout ? sizeof(double) : 0, start = 1;
  for (int shift = 0; tag != kTimeout; shift += 7) {
    if (start == message.size() || shift > 21) return std::nullopt;
    size |= static_cast<size_t>(message[start] & 0x7F) << shift;
    if (!(message[start++] & 0x80)) break;
  }
  if (size > message.size() - start) return std::nullopt;
  const std::string_view contents = message.substr(start, size);
  message.remove_prefix(start + size);
  return contents;
}

struct Brief {
  std::vector<std::string_view> data, settled;
  std::optional<double> timeout;
  std::string_view request_id;
};

// Nothing unless it has this form, and its fields are in their usual order.
std::optional<Brief> parse(std::string_view message, const Shortcut& shortcut) {
  std::optional<std::string_view> fields = take(message, kBrief);
  if (!fields || !message.empty() || take(*fields, kForm) != shortcut.form) return std::nullopt;
  Brief brief;
  for (const Shortcut::Input& input : shortcut.inputs) {
    const std::optional<std::string_view> data = take(*fields, kData);
    if (!data || std::ssize(*data) != input.bytes) return std::nullopt;
    brief.data.push_back(*data);
  }
  if (const auto bytes = take(*fields, kTimeout)) {
    std::memcpy(&brief.timeout.emplace(), bytes->data(), sizeof(double));
  }
  brief.request_id = take(*fields, kRequestId).value_or("");
  while (const auto id = take(*fields, kSettled)) brief.settled.push_back(*id);
  const auto is_plain = [](std::string_view id) {
    return id.size() <= kMostIdBytes && std::ranges::none_of(id, [](char c) { return c & 0x80; });
  };
  const bool is_valid = fields->empty() && brief.timeout.value_or(1) > 0 &&
                        is_plain(brief.request_id) && std::ranges::all_of(brief.settled, is_plain);
  return is_valid ? std::optional(std::move(brief)) : std::nullopt;
}

Window lent(Cpu& cpu, std::string_view bytes) {
  auto* data = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()));
  const Region region{data, 0, std::ssize(bytes), false};
  return {std::make_shared<LentStorage>(cpu, region), {0, region.high}};
}

std::optional<std::string> transact(const Shortcut& call, const Brief& brief,
                                    const std::shared_ptr<Session>& session, const Cancel& cancel,
                                    const Shortcut::Checksum& checksum) {
  std::shared_ptr<const Executable> executable = call.executable.lock();
  if (!executable) return std::nullopt;
  for (const std::string_view id : brief.settled) session->receipts().forget(id);
  const bool remembers = call.writes && !brief.request_id.empty();
  Transaction transaction(session, call.writes, cancel);
  if (remembers && transaction.earlier(brief.request_id, true)) return std::nullopt;
  if (transaction.bind(call.names, cancel) != call.layouts) return std::nullopt;

  Sizes arguments = call.arguments;
  for (const size_t input : call.size_inputs) {
    require(brief.data.at(input).size() == sizeof(int64_t), "a size must be an int64");
    std::memcpy(&arguments.emplace_back(), brief.data[input].data(), sizeof(int64_t));
  }
  const std::unique_ptr<Launch> launch =
      Launch::start(transaction, std::move(executable), arguments);
  const auto same_shape = [](const Launch::Output& is, const Shortcut::Output& was) {
    return is.spec.shape == was.shape;
  };
  if (!launch || !std::ranges::equal(launch->outputs(), call.outputs, same_shape))
    return std::nullopt;
  Cpu& cpu = session->cpu();
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    launch->give(call.inputs[i].slot, lent(cpu, brief.data[i]));
  }
  for (const auto& [slot, bytes] : call.literals) launch->give(slot, lent(cpu, bytes));
  if (!launch->fits()) return std::nullopt;
  launch->run(cancel, false, {}, nullptr);

  std::string reply;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    launch->append_bytes(launch->outputs()[i], reply += call.outputs[i].header);
  }
  reply += call.reply_end;
  if (remembers) {
    uint32_t fingerprint = call.fingerprint;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      fingerprint = checksum(brief.data[i], fingerprint);
      if (!call.inputs[i].gap.empty()) fingerprint = checksum(call.inputs[i].gap, fingerprint);
    }
    launch->remember(std::string(brief.request_id), fingerprint, call.charge, cancel);
  }
  if (call.writes) transaction.publish();
  return reply;
}

}  // namespace

std::optional<std::string> Shortcut::answer(std::string_view message, const Cancel& cancel,
                                            const Checksum& checksum) const {
  const std::optional<Brief> brief = parse(message, *this);
  if (!brief) return std::nullopt;
  const double began = now();
  const std::shared_ptr<Session> live = session.lock();
  if (began > expires_at || !live) return std::nullopt;
  live->last_shortcut = began;
  try {
    return transact(*this, *brief, live, Cancel(brief->timeout, &cancel), checksum);
  } catch (const std::exception&) {
  } catch (const OutOfRange&) {
  }
  return std::nullopt;
}

}  // namespace kw
