#pragma once

/// Marks a function that host code and GPU kernels share.
#if defined(__CUDACC__) || defined(__HIPCC__)
#define BURNISH_SHARED __host__ __device__ __forceinline__
#else
#define BURNISH_SHARED inline
#endif
