#include "backends/cpu/team.h"

#include <algorithm>
#include <exception>

#include "core/arithmetic.h"

// From omp.h, which belongs to one compiler: clang-tidy cannot read GCC's.
extern "C" int omp_get_thread_num();
extern "C" void omp_set_num_threads(int count);

namespace burnish::cpu {

void Team::for_each(int64_t count, const std::function<void(int64_t, int)>& task) const {
  std::exception_ptr error;  // An exception must not leave a parallel region.
  // The team is whole or one thread: the runtime would end and restart threads for each other size.
#pragma omp parallel num_threads(size_) if (count > 1)
  {
    omp_set_num_threads(1);
#pragma omp for schedule(dynamic) nowait
    for (int64_t index = 0; index < count; ++index) {
      try {
        task(index, omp_get_thread_num());
      } catch (...) {
#pragma omp critical
        error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

void Team::lend() const { omp_set_num_threads(size_); }

void Team::for_runs(int64_t count, int64_t length, const std::function<void(int64_t, int64_t)>& visit) const {
  for_each(ceil_div(count, length),
           [&](int64_t run, int /*thread*/) { visit(run * length, std::min(count, (run + 1) * length)); });
}

void Team::for_rows(const Tensor& matrix, const std::function<void(int64_t)>& visit) const {
  constexpr int64_t kValuesPerTask = 32768;
  const int64_t run = ceil_div(kValuesPerTask, std::max<int64_t>(1, matrix.columns));
  for_each(ceil_div(matrix.rows, run), [&](int64_t index, int /*thread*/) {
    for (int64_t row = index * run; row < std::min(matrix.rows, (index + 1) * run); ++row) visit(row);
  });
}

}  // namespace burnish::cpu
