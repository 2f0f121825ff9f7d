#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "ops/ops.h"

namespace burnish {

struct DeviceInfo {
  std::string name;     ///< "NVIDIA H100 80GB HBM3", or "cpu".
  std::string details;  ///< Its architecture, driver and libraries, for a bug report.
  std::string notice;   ///< Empty, or what the user should know, such as a library that is missing.
  bool computes_bf16 = false;
  bool bf16_products = false;       ///< Whether it follows BackendOptions::bf16_products.
  bool fp16_products = false;       ///< Whether its products of bf16 factors run in fp16, by request or by need.
  int64_t total_memory = 0;         ///< 0 where the device's memory is the host's.
  int64_t free_memory = 0;          ///< What was left once the back end had started.
  int64_t overhead = 0;             ///< What this process's driver and libraries had taken by then.
  bool shares_host_memory = false;  ///< An integrated GPU, whose memory is taken from the host's.

  /// Larger passes, and larger chunks of logits, than these are no faster.
  int64_t best_pass_tokens = 1024;
  int64_t best_head_rows = 512;
  /// Up to this many tokens, an op::QuantizedProduct is faster than decoding a weight and then multiplying.
  int64_t short_pass_tokens = 0;
  /// Whether it gains by an op::Linear's `glu`, and by an op::AttentionBackward's `rope`.
  bool fuses_neighbours = false;
  /// See ModelSpec::narrowest_bytes.
  int64_t narrowest_bytes = 0;
};

/// Where memory lies: on the device, or in the host's memory, pinned so that the device can reach it.
enum class Location : uint8_t { Device, Pinned };

/// Every allocation, and so every workspace, starts on a multiple of this.
inline constexpr int64_t kAlignment = 256;

/// One device and its queue of work. Calls take effect in order, but may return before they have. A back end takes no
/// memory for an op beyond the workspace that it asked for, and the same op on the same values gives the same bits.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual DeviceInfo info() const = 0;

  /// Empty if the op can run; otherwise what it would need, such as "a head size that is a multiple of 16".
  virtual std::string unsupported_reason(const Op& op) const = 0;

  /// Bytes of scratch memory. It depends only on types, shapes and settings, not on the number of samples, and never
  /// falls as the number of tokens rises: the plan for the largest pass must cover every other.
  virtual int64_t workspace(const Op& op) const = 0;

  virtual void run(const Op& op, std::span<std::byte> workspace) = 0;

  /// What would run the op, such as "the sm_90 kernel".
  virtual std::string_view kernel_name(const Op& /*op*/) const { return "its kernel"; }
  /// From now on, runs the op of this name on a simpler kernel. False if the device has none left.
  virtual bool use_plainer_kernel(std::string_view /*op*/) { return false; }

  virtual void* allocate(int64_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;

  virtual void* allocate_pinned(int64_t bytes) { return allocate(bytes); }
  virtual void release_pinned(void* memory) noexcept { release(memory); }

  /// Copies between device and pinned memory beside the queue, once all earlier work is done. Later work must keep off
  /// the target, and must not change the source, until it follows an await_transfers.
  virtual void start_transfer(const void* source, void* target, int64_t bytes) = 0;
  virtual void await_transfers() = 0;

  /// The host side is contiguous, has the tensor's type, and may be reused when the call returns.
  virtual void upload(const void* host, const Tensor& tensor) = 0;
  virtual void download(const Tensor& tensor, void* host) = 0;
  /// Takes a contiguous tensor as it will be at this point of the queue. The result waits for that, though not for
  /// later work, and copies it to the host.
  virtual std::function<void(void* host)> start_download(const Tensor& tensor);

  /// Returns what does the same as `work`, which must run the same ops on the same tensors each time, and nothing else.
  /// A back end may call it now to record its ops, without running them, so that they later start all at once.
  virtual std::function<void()> record(std::function<void()> work) { return work; }

  /// Notes the time at which the queue reaches this point, and returns the note's number, counting from 0.
  virtual int64_t mark_time() = 0;
  /// Waits until the queue has reached the later mark.
  virtual double seconds_between(int64_t earlier, int64_t later) = 0;
};

inline std::function<void(void*)> Backend::start_download(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  download(tensor, bytes.data());
  return [copy = std::move(bytes)](void* host) { std::copy(copy.begin(), copy.end(), static_cast<std::byte*>(host)); };
}

struct BackendOptions {
  int threads = 1;
  bool bf16_products = false;  ///< Lets a Linear in fp32 round its factors to bf16, where that is faster.
  bool fp16_products = false;  ///< Asks a GPU to scale the factors of large products, and multiply them in fp16.
};

/// The module lib/libburnish_<device>.so exports a function of this type under this name. The caller owns the result.
/// It throws an Error that says why, if the device cannot be used.
using CreateBackend = Backend*(const BackendOptions& options);
inline constexpr const char* kCreateBackendSymbol = "burnish_create_backend";

}  // namespace burnish

extern "C" __attribute__((visibility("default"))) burnish::CreateBackend burnish_create_backend;
