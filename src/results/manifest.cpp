// manifest.json. A run's result has no `resume`, and a merged model or one saved from Python has no `run` either.
//
//   format_version   2. Version 1 had no `result`; tests/data/version-1 keeps checkpoints of it.
//   run              What must be the same for a run to resume:
//     settings         Those that affect the result, by config key. max_steps and warmup_steps are the counts that the
//                      run began with, and learning_rate is a number even for `auto`.
//     data             Counts of samples and tokens, and a hash of every id and label, in training and in evaluation.
//     model            A hash of the base's config.json and of each tensor's name, shape, and first and last 256 bytes.
//   rate_search      Present for `learning_rate: auto`: the rate, and each trial's rate and figure.
//   extensions       Present if the run was made longer: its steps after each time.
//   best_rules       Present if evaluations choose the result: their interval, and the patience.
//   watchdog_rules   Present if the config sets the watchdog: its threshold and patience.
//   result_step      Present in a result that was chosen by its evaluation: the step of its weights.
//   merged           Present in a merged model, which the next merge may replace.
//   result           A ResultRecord; see record.h.
//   resume
//     by_clock            Present if only save_minutes asked for this checkpoint.
//     first_version       Present for a run that began in version 1,
//     revised_data        with the counts and hash of its data if those have changed.
//     progress            The step, and the counters of the log, the watchdog and early stopping.
//     optimizer_updates   The count for AdamW's bias correction.
//     plan                pass_tokens, head_rows and mlp_rows decide the order of sums. The rest change no bit, and
//                         keeps_branches may be absent.
//     computed_by         The release, the device, the threads and the ranks. The model of CPU is not recorded.
//     batch_ranks         The ranks that gradient_accumulation_steps was multiplied by; absent for one.
//     precision           What the config asked for: auto, fp32, bf16 or fp16.
//     template_time       What templates print: midnight UTC of the run's first day, in seconds since 1970.
//     inherited_steps     The length of another trainer's schedule, or 0.
//     data_settings       Short hashes of the settings that shape the samples, to explain a change of the data.
//   files            Each other file's `size`, and its `xxh128` as xxh128sum prints it.
//   checksum         The same hash of the lines above this field, which is the last. Every version ends so, which tells
//                    a later version from damage.
//
// No state of a random generator or a data loader is stored: order and dropout are functions of the seed and the step.
//
// optimizer.safetensors has AdamW's `mean` and `variance`, as vectors in the order in which the adapter's tensors lie
// in their file. They are fp32, or bytes with fp32 `mean_scales` and `variance_scales` as in ops/moment_codes.h. A bf16
// run in full also has any masters there, as `values`. PoLoRA has `mean`, and a `curvature` for each input and output
// of each adapter.
#include "results/manifest.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "io/json_field.h"
#include "io/safetensors.h"
#include "platform/files.h"
#include "platform/hash.h"

namespace burnish {
namespace {

constexpr std::string_view kRemedy = "use another checkpoint";

/// The last two lines, which vouch for those before.
std::string seal_of(std::string_view lines) { return fmt::format("  \"checksum\": \"{}\"\n}}\n", hash_of(lines)); }

}  // namespace

std::string manifest_text(std::span<const FileDigest> files, const Json::Object& fields) {
  Json manifest = Json::Object{{"format_version", kFormatVersion}};
  for (const auto& [name, value] : fields) manifest.set(name, value);
  Json digests;
  for (const FileDigest& file : files) digests.set(file.name, Json::Object{{"size", file.size}, {"xxh128", file.hash}});
  manifest.set("files", digests);
  std::string lines = manifest.dump(2);
  lines.replace(lines.rfind('\n'), std::string::npos, ",\n");
  return lines + seal_of(lines);
}

void add_manifest(FileSet& files, const Json::Object& fields) {
  files.add(kManifestFile, manifest_text(files.digests(), fields));
}

Manifest read_manifest(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view text = file.text();
  Manifest manifest{.content = parse_json(text, path.string())};
  const JsonField root(manifest.content, path.string());
  if (!text.ends_with(seal_of(text.substr(0, text.size() - std::min(text.size(), seal_of("").size()))))) {
    refuse("{}: has changed since it was written: its checksum is wrong; {}", path.string(), kRemedy);
  }
  manifest.version = root["format_version"].integer();
  if (manifest.version > kFormatVersion) {
    throw LaterFormat(fmt::format("{}: has format version {}, but this release reads up to {}; upgrade Burnish",
                                  path.string(), manifest.version, kFormatVersion));
  }
  for (const auto& [name, digest] : root["files"].members()) {
    if (!stays_inside_folder(name) || name.find('/') != std::string_view::npos)
      digest.reject(fmt::format("is outside the folder; {}", kRemedy));
    const int64_t size = digest["size"].integer_in(0, std::numeric_limits<int64_t>::max());
    manifest.files.push_back({std::string(name), size, digest["xxh128"].string()});
  }
  return manifest;
}

bool has_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = saved_file(folder, kManifestFile);
  if (!path_exists(path)) return false;
  try {
    const Json content = read_json(path);
    return content.find("format_version") != nullptr || content.find("checksum") != nullptr;
  } catch (const InputError&) {
    return true;
  }
}

std::optional<Manifest> sound_manifest(const std::filesystem::path& folder) {
  try {
    return read_manifest(saved_file(folder, kManifestFile));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool matches_digest(const std::filesystem::path& path, const FileDigest& expected) {
  try {
    check_digest(path, expected);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void check_digest(const std::filesystem::path& path, const FileDigest& expected) {
  constexpr size_t kPieceBytes = size_t{8} << 20;
  const MappedFile file(path);
  const size_t size = file.bytes().size();
  if (!std::cmp_equal(size, expected.size)) {
    refuse("{}: {}; {}", path.string(), describe_wrong_size(narrow<int64_t>(size), expected.size), kRemedy);
  }
  Hasher hasher;
  for (size_t first = 0; first < size; first += kPieceBytes) {
    const size_t count = std::min(kPieceBytes, size - first);
    hasher.add(file.text().substr(first, count));
    drop_mapped_pages(file.bytes().subspan(first, count));
  }
  if (hasher.digest() != expected.hash) {
    refuse("{}: has changed since it was written: its hash is not the manifest's; {}", path.string(), kRemedy);
  }
}

}  // namespace burnish
