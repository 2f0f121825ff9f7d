// The part of NCCL's interface that Burnish calls. RCCL has the same names and values. Both have kept them since
// version 2.13, so building needs neither.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace burnish::runtime {

struct NcclLibrary {
  struct Id {
    std::array<char, 128> bytes;
  };
  using Communicator = void*;
  using Stream = void*;
  static constexpr int kUint8 = 1;
  static constexpr int kFloat32 = 7;
  static constexpr int kSum = 0;

  /// Loads the library. Throws an Error that says where it looked.
  NcclLibrary();

  /// Throws an Error unless `result` is success.
  void check(int result, std::string_view action) const;

  std::string name;  ///< With its version.
  int (*get_unique_id)(Id* id);
  int (*init_rank)(Communicator* communicator, int size, Id id, int rank);
  int (*get_async_error)(Communicator communicator, int* result);
  int (*destroy)(Communicator communicator);
  int (*abort)(Communicator communicator);
  int (*group_start)();
  int (*group_end)();
  int (*reduce)(const void* from, void* to, size_t count, int type, int op, int root, Communicator, Stream);
  int (*broadcast)(const void* from, void* to, size_t count, int type, int root, Communicator, Stream);
  int (*all_reduce)(const void* from, void* to, size_t count, int type, int op, Communicator, Stream);
  const char* (*get_error_string)(int result);
  const char* (*get_last_error)(Communicator communicator);
};

}  // namespace burnish::runtime
