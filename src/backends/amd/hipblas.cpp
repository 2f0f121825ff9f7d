// hipBLAS is loaded at run time, so one build serves machines with and without it. Its matrices are column-major, so a
// row-major matrix reads as its transpose, and this computes outputᵀ = rightᵀ leftᵀ.
#include "backends/amd/hipblas.h"

#include "core/error.h"
#include "platform/shared_library.h"
#include "platform/system.h"

namespace burnish::amd {
namespace {

// Values of hipBLAS's enumerations.
constexpr int kAsItStands = 111;
constexpr int kTransposed = 112;
constexpr int kFloat32 = 0;
constexpr int kBFloat16 = 14;
constexpr int kComputeInFloat32 = 2;
constexpr int kDefaultAlgorithm = 160;
constexpr int kNoAtomics = 0;

using Gemm = int(void* handle, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha, const void* a,
                 int a_type, int a_stride, const void* b, int b_type, int b_stride, const void* beta, void* c,
                 int c_type, int c_stride, int compute_type, int algorithm);

void check(int status, std::string_view action) {
  if (status != 0) fail("hipBLAS could not {}: status {}", action, status);
}

int type_of(const Tensor& matrix) { return matrix.dtype == DType::BF16 ? kBFloat16 : kFloat32; }

/// rocBLAS, which does hipBLAS's work, keeps a file of kernels for each architecture. Without one it aborts the
/// process.
void check_rocblas_kernels(const SharedLibrary& hipblas, std::string_view architecture) {
  const std::filesystem::path rocblas = hipblas.file_that_defines("rocblas_create_handle");
  if (rocblas.empty()) return;
  const std::filesystem::path folder =
      environment_variable("ROCBLAS_TENSILE_LIBPATH").value_or(rocblas.parent_path() / "rocblas");
  bool has_others = false;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator file(folder, error); !error && file != end(file);
       file.increment(error)) {
    const std::string name = file->path().filename().string();
    if (!name.starts_with("TensileLibrary")) continue;
    if (name == "TensileLibrary.dat" || name.find(architecture) != std::string::npos) return;
    has_others = true;
  }
  if (has_others) fail("the rocBLAS in {} has no kernels for {}", rocblas.parent_path().string(), architecture);
}

class Hipblas final : public gpu::ProductLibrary {
 public:
  Hipblas(const std::filesystem::path& file, std::string_view architecture, gpu::Stream stream)
      : library_(file), architecture_(architecture) {
    check_rocblas_kernels(library_, architecture);
    void* handle = nullptr;
    check(library_.function<int(void**)>("hipblasCreate")(&handle), "start");
    handle_.reset(handle);
    check(library_.function<int(void*, void*)>("hipblasSetStream")(handle, stream), "use the stream");
    check(library_.function<int(void*, int)>("hipblasSetAtomicsMode")(handle, kNoAtomics), "do without atomics");
  }

  std::string_view name() const override { return "hipBLAS"; }
  bool adds_bias() const override { return false; }

  /// rocBLAS has no tuned bf16 kernels for gfx10, and in ROCm 6 none for gfx11's fp32 gradients.
  bool takes(const gpu::Product& product) const override {
    if (product.left.dtype == DType::F32) return true;
    if (architecture_.starts_with("gfx10")) return false;
    const bool is_gradient = product.output.dtype == DType::F32 && product.transpose_left && !product.transpose_right;
    return !(is_gradient && is_of_rocm_6_ && architecture_.starts_with("gfx11"));
  }

  void multiply(const gpu::Product& product, std::byte* workspace) override {
    const Tensor& left = product.left;
    const Tensor& right = product.right;
    const Tensor& output = product.output;
    const float kept = product.accumulate ? 1 : 0;
    if (set_workspace_ != nullptr)
      check(set_workspace_(handle_.get(), workspace, gpu::kProductWorkspace), "use the workspace");
    check(gemm_(handle_.get(), product.transpose_right ? kTransposed : kAsItStands,
                product.transpose_left ? kTransposed : kAsItStands, narrow<int>(output.columns),
                narrow<int>(output.rows), narrow<int>(product.depth()), &product.scale, right.data, type_of(right),
                narrow<int>(right.stride), left.data, type_of(left), narrow<int>(left.stride), &kept, output.data,
                type_of(output), narrow<int>(output.stride), kComputeInFloat32, kDefaultAlgorithm),
          "multiply");
  }

 private:
  using SetWorkspace = int(void*, void*, size_t);

  SharedLibrary library_;
  std::string architecture_;
  bool is_of_rocm_6_ = library_.defines("hipblasGemmEx_v2");
  /// In ROCm 6 the plain name takes older enumerations. ROCm 7 gave it the signature of `_v2`, which it dropped.
  Gemm* gemm_ = library_.function<Gemm>(is_of_rocm_6_ ? "hipblasGemmEx_v2" : "hipblasGemmEx");
  SetWorkspace* set_workspace_ =
      library_.defines("hipblasSetWorkspace") ? library_.function<SetWorkspace>("hipblasSetWorkspace") : nullptr;
  std::unique_ptr<void, int (*)(void*)> handle_{nullptr, library_.function<int(void*)>("hipblasDestroy")};
};

}  // namespace

std::string hipblas_file(int rocm_major) {
  if (rocm_major < 6) fail("hipBLAS is used only from ROCm 6, and this is ROCm {}", rocm_major);
  return fmt::format("libhipblas.so.{}", rocm_major - 4);
}

std::unique_ptr<gpu::ProductLibrary> load_hipblas(const std::filesystem::path& file, std::string_view architecture,
                                                  gpu::Stream stream) {
  return std::make_unique<Hipblas>(file, architecture, stream);
}

}  // namespace burnish::amd
