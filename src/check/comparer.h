#pragma once

#include <set>
#include <string>
#include <vector>

#include "ops/forwarding_backend.h"

namespace burnish {

class HostCopy;

/// What comparing a device's kernels with the reference found.
struct KernelFindings {
  std::set<std::string_view> ops;   ///< Those that were compared.
  std::vector<std::string> faults;  ///< For each kernel that was replaced, what it did and what took its place.
};

/// Wraps a back end, and compares each op's results with the reference's on the same inputs. A kernel that fails is
/// replaced by a plainer one, which must then pass; if there is none, it throws an Error. Memory starts as NaN.
class Comparer final : public ForwardingBackend {
 public:
  Comparer(Backend& backend, KernelFindings& findings) : ForwardingBackend(backend), findings_(findings) {}
  ~Comparer() override;

  /// A pass that is short enough for the reference still takes the ops of a long one.
  DeviceInfo info() const override;
  /// It keeps a workspace of its own, since another kernel may want another size.
  int64_t workspace(const Op& /*op*/) const override { return 0; }
  void run(const Op& op, std::span<std::byte> workspace) override;
  void* allocate(int64_t bytes) override;

 private:
  /// Runs the op. Empty if it is right, and otherwise what it did, such as "wrote nothing".
  std::string fault_of(const Op& op, const HostCopy& before, const HostCopy& expected);
  void run_until_right(const Op& op, const HostCopy& before, const HostCopy& expected);
  std::span<std::byte> workspace_for(const Op& op);

  KernelFindings& findings_;
  std::span<std::byte> workspace_;
};

}  // namespace burnish
