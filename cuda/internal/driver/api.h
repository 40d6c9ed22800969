// The parts of the CUDA driver, cuBLAS and NVRTC that the backend calls. They
// are bound at run time, so building needs no toolkit. Each name is the symbol
// that both CUDA 12 and CUDA 13 export with the signature given here.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uintptr_t handle;  // an opaque object of one of the libraries
typedef uintptr_t address; // memory, on the device or pinned on the host

#define UNWRAP(...) __VA_ARGS__

// X(name, parameters, arguments), for calls that need no context.
#define DRIVER_CALLS(X)                                                                       \
    X(cuInit, (unsigned flags), (flags))                                                      \
    X(cuDriverGetVersion, (int * version), (version))                                         \
    X(cuGetErrorString, (int status, const char ** text), (status, text))                     \
    X(cuDeviceGetCount, (int * count), (count))                                               \
    X(cuDeviceGet, (int * device, int ordinal), (device, ordinal))                            \
    X(cuDeviceGetName, (char * name, int size, int device), (name, size, device))             \
    X(cuDeviceGetPCIBusId, (char * id, int size, int device), (id, size, device))             \
    X(cuDeviceGetAttribute, (int * value, int attribute, int device), (value, attribute, device)) \
    X(cuDevicePrimaryCtxRetain, (handle * context, int device), (context, device))            \
    X(cuCtxSetCurrent, (handle context), (context))

#define DRIVER_CONTEXT_CALLS(X)                                                                                   \
    X(cuMemGetInfo_v2, (size_t * available, size_t * total), (available, total))                                  \
    X(cuMemAlloc_v2, (address * at, size_t bytes), (at, bytes))                                                   \
    X(cuMemFree_v2, (address at), (at))                                                                           \
    X(cuMemHostAlloc, (address * at, size_t bytes, unsigned flags), (at, bytes, flags))                           \
    X(cuMemFreeHost, (address at), (at))                                                                          \
    X(cuMemcpyHtoD_v2, (address to, const void * from, size_t bytes), (to, from, bytes))                          \
    X(cuMemcpyDtoH_v2, (void * to, address from, size_t bytes), (to, from, bytes))                                \
    X(cuMemcpyHtoDAsync_v2, (address to, const void * from, size_t bytes, handle s), (to, from, bytes, s))        \
    X(cuMemcpyDtoHAsync_v2, (void * to, address from, size_t bytes, handle s), (to, from, bytes, s))              \
    X(cuMemcpyAsync, (address to, address from, size_t bytes, handle s), (to, from, bytes, s))                    \
    X(cuMemsetD8Async, (address at, unsigned char byte, size_t bytes, handle s), (at, byte, bytes, s))            \
    X(cuStreamCreate, (handle * s, unsigned flags), (s, flags))                                                   \
    X(cuStreamDestroy_v2, (handle s), (s))                                                                        \
    X(cuStreamSynchronize, (handle s), (s))                                                                       \
    X(cuStreamWaitEvent, (handle s, handle event, unsigned flags), (s, event, flags))                             \
    X(cuEventCreate, (handle * event, unsigned flags), (event, flags))                                            \
    X(cuEventDestroy_v2, (handle event), (event))                                                                 \
    X(cuEventRecord, (handle event, handle s), (event, s))                                                        \
    X(cuEventSynchronize, (handle event), (event))                                                                \
    X(cuEventQuery, (handle event), (event))                                                                      \
    X(cuModuleLoadData, (handle * module, const void * image), (module, image))                                   \
    X(cuModuleGetFunction, (handle * kernel, handle module, const char * name), (kernel, module, name))           \
    X(cuLaunchKernel,                                                                                             \
      (handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,               \
       unsigned shared, handle s, void ** params, void ** extra),                                                 \
      (kernel, gx, gy, gz, bx, by, bz, shared, s, params, extra))                                                 \
    X(cuStreamBeginCapture_v2, (handle s, int mode), (s, mode))                                                   \
    X(cuStreamEndCapture, (handle s, handle * graph), (s, graph))                                                 \
    X(cuStreamGetCaptureInfo_v2,                                                                                  \
      (handle s, int * status, uint64_t * id, handle * graph, const handle ** nodes, size_t * count),             \
      (s, status, id, graph, nodes, count))                                                                       \
    X(cuStreamUpdateCaptureDependencies, (handle s, handle * nodes, size_t count, unsigned flags),                \
      (s, nodes, count, flags))                                                                                   \
    X(cuGraphInstantiateWithFlags, (handle * exec, handle graph, unsigned long long flags), (exec, graph, flags)) \
    X(cuGraphLaunch, (handle exec, handle s), (exec, s))                                                          \
    X(cuGraphDestroy, (handle graph), (graph))                                                                    \
    X(cuGraphExecDestroy, (handle exec), (exec))

#define CUBLAS_CALLS(X)                                                                                            \
    X(cublasCreate_v2, (handle * h), (h))                                                                          \
    X(cublasDestroy_v2, (handle h), (h))                                                                           \
    X(cublasSetStream_v2, (handle h, handle s), (h, s))                                                            \
    X(cublasSetWorkspace_v2, (handle h, address at, size_t bytes), (h, at, bytes))                                 \
    X(cublasSetMathMode, (handle h, int mode), (h, mode))                                                          \
    X(cublasSgemm_v2,                                                                                              \
      (handle h, int ta, int tb, int m, int n, int k, const float * alpha, address a, int lda, address b, int ldb, \
       const float * beta, address c, int ldc),                                                                    \
      (h, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))                                                   \
    X(cublasGemmStridedBatchedEx,                                                                                  \
      (handle h, int ta, int tb, int m, int n, int k, const float * alpha, address a, int type_a, int lda,         \
       long long sa, address b, int type_b, int ldb, long long sb, const float * beta, address c, int type_c,      \
       int ldc, long long sc, int batches, int compute, int algorithm),                                            \
      (h, ta, tb, m, n, k, alpha, a, type_a, lda, sa, b, type_b, ldb, sb, beta, c, type_c, ldc, sc, batches,       \
       compute, algorithm))                                                                                        \
    X(cublasSgemv_v2,                                                                                              \
      (handle h, int ta, int m, int n, const float * alpha, address a, int lda, address x, int incx,               \
       const float * beta, address y, int incy),                                                                   \
      (h, ta, m, n, alpha, a, lda, x, incx, beta, y, incy))                                                        \
    X(cublasSger_v2,                                                                                               \
      (handle h, int m, int n, const float * alpha, address x, int incx, address y, int incy, address a, int lda), \
      (h, m, n, alpha, x, incx, y, incy, a, lda))                                                                  \
    X(cublasSswap_v2, (handle h, int n, address x, int incx, address y, int incy), (h, n, x, incx, y, incy))       \
    X(cublasSscal_v2, (handle h, int n, const float * alpha, address x, int incx), (h, n, alpha, x, incx))         \
    X(cublasSgeam,                                                                                                 \
      (handle h, int ta, int tb, int m, int n, const float * alpha, address a, int lda, const float * beta,        \
       address b, int ldb, address c, int ldc),                                                                    \
      (h, ta, tb, m, n, alpha, a, lda, beta, b, ldb, c, ldc))                                                      \
    X(cublasSdgmm, (handle h, int side, int m, int n, address a, int lda, address x, int incx, address c, int ldc), \
      (h, side, m, n, a, lda, x, incx, c, ldc))

#define NVRTC_CALLS(X)                                                                                        \
    X(nvrtcVersion, (int * major, int * minor), (major, minor))                                               \
    X(nvrtcGetNumSupportedArchs, (int * count), (count))                                                      \
    X(nvrtcGetSupportedArchs, (int * archs), (archs))                                                         \
    X(nvrtcCreateProgram,                                                                                     \
      (handle * program, const char * source, const char * name, int headers, char ** texts, char ** names),  \
      (program, source, name, headers, texts, names))                                                         \
    X(nvrtcDestroyProgram, (handle * program), (program))                                                     \
    X(nvrtcCompileProgram, (handle program, int count, char ** options), (program, count, options))           \
    X(nvrtcGetProgramLogSize, (handle program, size_t * bytes), (program, bytes))                             \
    X(nvrtcGetProgramLog, (handle program, void * log), (program, log))                                       \
    X(nvrtcGetCUBINSize, (handle program, size_t * bytes), (program, bytes))                                  \
    X(nvrtcGetCUBIN, (handle program, void * image), (program, image))                                        \
    X(nvrtcGetPTXSize, (handle program, size_t * bytes), (program, bytes))                                    \
    X(nvrtcGetPTX, (handle program, void * image), (program, image))

// gg_<name> calls the bound function. A call that needs a context takes it first
// and makes it current, since a goroutine may be on another thread each time.
// A failure to do so is returned as a negated driver status.
#define DECLARE(name, parameters, arguments) int gg_##name parameters;
#define DECLARE_IN_CONTEXT(name, parameters, arguments) int gg_##name(handle in, UNWRAP parameters);
DRIVER_CALLS(DECLARE)
DRIVER_CONTEXT_CALLS(DECLARE_IN_CONTEXT)
CUBLAS_CALLS(DECLARE_IN_CONTEXT)
NVRTC_CALLS(DECLARE)

// Each binds the calls of an opened library, and returns the first name that it lacks, or NULL.
const char * gg_bind_driver(void * library);
const char * gg_bind_cublas(void * library);
const char * gg_bind_nvrtc(void * library);

// Launches a kernel of one parameter.
int gg_launch(handle in, handle s, handle kernel, unsigned blocks_x, unsigned blocks_y, unsigned threads, void * parameter);
