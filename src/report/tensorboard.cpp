// An event file is a TFRecord file of `Event` messages in Protocol Buffers' wire format.
#include <algorithm>
#include <bit>
#include <chrono>

#include <fmt/chrono.h>
#include <unistd.h>

#include "platform/saving.h"
#include "report/tracker.h"

namespace burnish::report {
namespace {

constexpr std::string_view kFilePrefix = "events.out.tfevents.";

enum class Wire : uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string varint(uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text + static_cast<char>(value);
}

std::string field(int number, Wire wire, const std::string& value) {
  return varint(number << 3 | static_cast<int>(wire)) + (wire == Wire::Bytes ? varint(value.size()) : "") + value;
}

/// CRC-32C, rotated and shifted as TFRecord has it.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
  }
  return little_endian(std::rotr(~crc, 15) + 0xa282ead8U, 4);
}

class EventFile final : public Tracker {
 public:
  explicit EventFile(const std::filesystem::path& folder) {
    const std::time_t now = std::time(nullptr);
    const std::filesystem::path run = folder / fmt::format("{:%Y-%m-%d_%H-%M-%S}", fmt::gmtime(now));
    make_folders(run);
    file_ = real_file_system().create(run / fmt::format("{}{}.burnish.{}", kFilePrefix, now, ::getpid()));
    write_event(field(3, Wire::Bytes, "brain.Event:2"));
  }

  void add(const Reading& reading) override {
    std::string summary;
    for (const auto& [tag, value] : reading.values) {
      const std::string number = little_endian(std::bit_cast<uint32_t>(static_cast<float>(value)), 4);
      summary += field(1, Wire::Bytes, field(1, Wire::Bytes, tag) + field(2, Wire::Fixed32, number));
    }
    write_event(field(2, Wire::Varint, varint(reading.step)) + field(5, Wire::Bytes, summary));
  }

 private:
  void write_event(const std::string& fields) {
    const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
    const std::string event = field(1, Wire::Fixed64, little_endian(std::bit_cast<uint64_t>(time.count()), 8)) + fields;
    const std::string length = little_endian(event.size(), 8);
    file_->write(length + checksum(length) + event + checksum(event));
  }

  std::unique_ptr<OutputFile> file_;
};

}  // namespace

std::unique_ptr<Tracker> track_in_tensorboard(const std::filesystem::path& folder) {
  return std::make_unique<EventFile>(folder);
}

bool holds_only_events(const std::filesystem::path& folder) {
  const auto holds_only = [](const std::filesystem::path& path, auto is_wanted) {
    std::error_code missing;
    return is_directory(symlink_status(path, missing)) && std::ranges::all_of(names_in_folder(path), is_wanted);
  };
  return holds_only(folder, [&](const std::filesystem::path& run) {
    return holds_only(folder / run, [](const std::string& name) { return name.starts_with(kFilePrefix); });
  });
}

}  // namespace burnish::report
