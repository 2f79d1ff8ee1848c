// The part of oneDNN 3's C interface that we call. MindSpore ships the library without its headers.
#pragma once

#include <dlfcn.h>

#include <functional>

#include "simd.h"

namespace dnnl {

using Handle = void*;
using Dims = const int64_t*;

enum Type { BF16 = 2, F32 = 3 };
enum { CPU = 1, ANY_FORMAT = 1, DIRECT = 1, FORWARD_TRAINING = 64, ALL_INSTRUCTIONS = 0, USER_SCRATCHPAD = 1 };
enum Query { NAME = 8, WEIGHTS_LAYOUT = 131, DIFF_WEIGHTS_LAYOUT = 132, SCRATCHPAD_LAYOUT = 136 };
enum Slot { SRC = 1, DST = 17, WEIGHTS = 33, SCRATCHPAD = 80, DIFF_SRC = 129, DIFF_DST = 145, DIFF_WEIGHTS = 161 };

struct Argument {
  Slot slot;
  Handle memory;
};

// MindSpore's build has no threads of its own. These methods are those of `threadpool_iface`, in order.
struct Threads {
  virtual int count() const { return omp_get_max_threads(); }
  virtual bool in_parallel() const { return omp_in_parallel(); }
  virtual void run(int parts, const std::function<void(int, int)>& work) {
#pragma omp parallel for schedule(static, 1)
    for (int part = 0; part < parts; ++part) work(part, parts);
  }
  virtual uint64_t flags() const { return 0; }
  virtual void wait() {}
};

#define DNNL_FUNCTION(result, name, ...) \
  result (*name)(__VA_ARGS__) = reinterpret_cast<result (*)(__VA_ARGS__)>(find("dnnl_" #name))

// A status of 0 is success.
struct Api {
  void* library;
  bool is_whole = true;

  explicit Api(void* library) : library(library) {}
  void* find(const char* name) {
    void* function = dlsym(library, name);
    is_whole = is_whole && function;
    return function;
  }

  DNNL_FUNCTION(const int*, version);
  DNNL_FUNCTION(int, set_max_cpu_isa, int);
  DNNL_FUNCTION(int, engine_create, Handle*, int, size_t);
  DNNL_FUNCTION(int, threadpool_interop_stream_create, Handle*, Handle, Threads*);
  DNNL_FUNCTION(int, threadpool_interop_set_max_concurrency, int);
  DNNL_FUNCTION(int, primitive_attr_create, Handle*);
  DNNL_FUNCTION(int, primitive_attr_set_deterministic, Handle, int);
  DNNL_FUNCTION(int, primitive_attr_set_scratchpad_mode, Handle, int);
  DNNL_FUNCTION(int, memory_desc_create_with_strides, Handle*, int, Dims, Type, Dims);
  DNNL_FUNCTION(int, memory_desc_create_with_tag, Handle*, int, Dims, Type, int);
  DNNL_FUNCTION(size_t, memory_desc_get_size, Handle);
  DNNL_FUNCTION(int, memory_create, Handle*, Handle, Handle, const void*);
  DNNL_FUNCTION(int, memory_destroy, Handle);
  DNNL_FUNCTION(int, reorder_primitive_desc_create, Handle*, Handle, Handle, Handle, Handle, Handle);
  DNNL_FUNCTION(int, convolution_forward_primitive_desc_create, Handle*, Handle, int, int, Handle, Handle, Handle,
                Handle, Dims, Dims, Dims, Dims, Handle);
  DNNL_FUNCTION(int, convolution_backward_data_primitive_desc_create, Handle*, Handle, int, Handle, Handle, Handle,
                Dims, Dims, Dims, Dims, Handle, Handle);
  DNNL_FUNCTION(int, convolution_backward_weights_primitive_desc_create, Handle*, Handle, int, Handle, Handle, Handle,
                Handle, Dims, Dims, Dims, Dims, Handle, Handle);
  DNNL_FUNCTION(int, primitive_desc_query, Handle, Query, int, void*);
  DNNL_FUNCTION(Handle, primitive_desc_query_md, Handle, Query, int);
  DNNL_FUNCTION(int, primitive_create, Handle*, Handle);
  DNNL_FUNCTION(int, primitive_execute, Handle, Handle, int, const Argument*);
};

}  // namespace dnnl
