/* Warploom for C99, and for every language that can call C. docs/c.md is the manual.
 *
 * - A function that can fail returns a status. After a failure its outputs are null or zero, and warploom_last_error()
 *   has the message.
 * - The caller owns each handle that it is given, and frees it. Freeing null does nothing. The library keeps no pointer
 *   that it is given, except for a DLPack tensor.
 * - Text is UTF-8 and ends in a zero. Dtypes and devices go by name: "float32", "cuda:0". A null device is the default.
 * - Later versions only add functions, constants, and members at the end of warploom_device_info.
 */
#ifndef WARPLOOM_WARPLOOM_H
#define WARPLOOM_WARPLOOM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define WARPLOOM_C_API __attribute__((visibility("default")))
#else
#define WARPLOOM_C_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. */

typedef int32_t warploom_status;
enum {
  WARPLOOM_OK = 0,
  WARPLOOM_INVALID_ARGUMENT = 1,
  WARPLOOM_KERNEL_NOT_FOUND = 2,
  WARPLOOM_UNSUPPORTED = 3,
  WARPLOOM_OUT_OF_MEMORY = 4,
  WARPLOOM_DEVICE_ERROR = 5,
  WARPLOOM_FILE_ERROR = 6,
  WARPLOOM_FILE_NOT_FOUND = 7,
  WARPLOOM_COMPILE_ERROR = 8,
  WARPLOOM_INTERNAL_ERROR = 9
};

/* The message of this thread's last failure. It is never null, and lasts until the thread's next failure. */
WARPLOOM_C_API const char* warploom_last_error(void);
/* Such as "0.1.0". */
WARPLOOM_C_API const char* warploom_version(void);

/* Devices. */

/* The library owns it, and it lasts as long as the process. */
typedef struct warploom_device_info {
  const char* device; /* "cuda:0" */
  const char* name;   /* the product's name */
  const char* backend;
  const char* driver;
  int64_t memory_bytes; /* 0 where the driver does not tell */
  int64_t max_buffer_bytes;
  int32_t is_gpu;
  int32_t has_float64;
} warploom_device_info;

WARPLOOM_C_API warploom_status warploom_device_count(size_t* count);
WARPLOOM_C_API warploom_status warploom_device_at(size_t position, const warploom_device_info** info);
/* For an absent back end, the error says why, and what to install. */
WARPLOOM_C_API warploom_status warploom_device_find(const char* device, const warploom_device_info** info);
WARPLOOM_C_API warploom_status warploom_set_default_device(const char* device);
/* Waits for queued work, and reports what only the device could see. */
WARPLOOM_C_API warploom_status warploom_synchronize(const char* device);
/* The bytes that arrays hold, and those that the pool keeps for reuse. */
WARPLOOM_C_API warploom_status warploom_memory_stats(const char* device, int64_t* in_use, int64_t* cached);
WARPLOOM_C_API warploom_status warploom_empty_cache(const char* device);

/* Arrays. Each handle is a strided view, and the memory lives until its last view is freed. */

typedef struct warploom_array warploom_array;

/* Copies row-major elements. `bytes` must be exactly what the shape and dtype take. */
WARPLOOM_C_API warploom_status warploom_array_from_host(const void* data, size_t bytes, const char* dtype,
                                                        const int64_t* shape, size_t ndim, const char* device,
                                                        warploom_array** result);
/* Waits, then copies the elements out in row-major order. `bytes` must be warploom_array_nbytes(x). */
WARPLOOM_C_API warploom_status warploom_array_to_host(const warploom_array* x, void* data, size_t bytes);
/* A copy on that device, or another handle to x if it lies there. */
WARPLOOM_C_API warploom_status warploom_array_to_device(const warploom_array* x, const char* device,
                                                        warploom_array** result);
/* Python's x[start:stop:step] along one axis, as a view. INT64_MIN and INT64_MAX reach the ends. */
WARPLOOM_C_API warploom_status warploom_array_slice(const warploom_array* x, int32_t axis, int64_t start, int64_t stop,
                                                    int64_t step, warploom_array** result);
/* Another handle to the same view. */
WARPLOOM_C_API warploom_status warploom_array_share(const warploom_array* x, warploom_array** result);
WARPLOOM_C_API void warploom_array_free(warploom_array* x);

/* These give zero or null for a null handle. What they point to lasts as long as the handle. */
WARPLOOM_C_API size_t warploom_array_ndim(const warploom_array* x);
WARPLOOM_C_API const int64_t* warploom_array_shape(const warploom_array* x);
/* Counted in elements. */
WARPLOOM_C_API const int64_t* warploom_array_strides(const warploom_array* x);
WARPLOOM_C_API int64_t warploom_array_nbytes(const warploom_array* x);
WARPLOOM_C_API const char* warploom_array_dtype(const warploom_array* x);
WARPLOOM_C_API const char* warploom_array_device(const warploom_array* x);

/* DLPack 1, whose own dlpack.h defines the struct. Memory on cpu, cuda, hip and metal is shared, not copied. */

struct DLManagedTensorVersioned;

/* Takes over the tensor, even if it fails: the library calls its deleter, once. */
WARPLOOM_C_API warploom_status warploom_array_from_dlpack(struct DLManagedTensorVersioned* tensor,
                                                          warploom_array** result);
/* The tensor is ready for work on the default stream, and keeps the memory until its deleter is called. */
WARPLOOM_C_API warploom_status warploom_array_to_dlpack(const warploom_array* x,
                                                        struct DLManagedTensorVersioned** tensor);

/* Lists of named arrays, for results whose number is not known beforehand. */

typedef struct warploom_list warploom_list;

WARPLOOM_C_API size_t warploom_list_size(const warploom_list* list);
/* The list owns what these give. They give null past its end, or for a name that it lacks. */
WARPLOOM_C_API const char* warploom_list_name(const warploom_list* list, size_t position);
WARPLOOM_C_API const warploom_array* warploom_list_at(const warploom_list* list, size_t position);
WARPLOOM_C_API const warploom_array* warploom_list_find(const warploom_list* list, const char* name);
WARPLOOM_C_API void warploom_list_free(warploom_list* list);

/* Arguments. The inline functions at the end of this file make them. */

enum {
  WARPLOOM_NONE = 0,
  WARPLOOM_ARRAY = 1,    /* `pointer` is a warploom_array; null is None */
  WARPLOOM_ARRAYS = 2,   /* `pointer` leads to `integer` handles */
  WARPLOOM_BOOL = 3,     /* `integer` */
  WARPLOOM_INTEGER = 4,  /* `integer` */
  WARPLOOM_UNSIGNED = 5, /* `integer` has the bits of a uint64_t */
  WARPLOOM_REAL = 6,     /* `real` */
  WARPLOOM_COMPLEX = 7,  /* `real` and `imag` */
  WARPLOOM_INTEGERS = 8, /* `pointer` leads to `integer` values of int64_t */
  WARPLOOM_TEXT = 9      /* `pointer` is a word, a dtype or a device */
};

typedef struct warploom_argument {
  const char* name; /* null for the next parameter in order */
  const void* pointer;
  int64_t integer;
  double real;
  double imag;
  int32_t kind;
} warploom_argument;

/* Ops, by their names and keywords in Python: "softmax", "fft.rfft". */

/* `results` has room for `result_count` handles, which must be enough. Those that the call does not fill are null. */
WARPLOOM_C_API warploom_status warploom_call(const char* op, const warploom_argument* arguments, size_t count,
                                             warploom_array** results, size_t result_count);
/* The same for a caller that does not know how many results to expect, as from "unstack". */
WARPLOOM_C_API warploom_status warploom_call_list(const char* op, const warploom_argument* arguments, size_t count,
                                                  warploom_list** results);
/* Every op and its parameters, as JSON, from which to generate bindings. It lasts until this thread next asks. */
WARPLOOM_C_API warploom_status warploom_describe_ops(const char** json);
/* Adds an op that runs a formula as one kernel: "x, y -> tanh(x * y + 1)". */
WARPLOOM_C_API warploom_status warploom_fuse(const char* op, const char* formula);

/* Solves many small systems, one for each row of y0. The formula names the state, then the parameters, and gives the
 * slopes: "x, v; k -> v, -k * sin(x)". The options are params, method, dt, rtol, atol, t_eval, max_step, tstops,
 * step_limit and sensitivities. The solution has y, t, steps and status, and what the options ask for. */
WARPLOOM_C_API warploom_status warploom_ode_solve(const char* formula, const warploom_array* y0, double t0, double t1,
                                                  const warploom_argument* options, size_t count,
                                                  warploom_list** solution);

/* Files. */

/* .npy, .fvecs, .ivecs or .bvecs. */
WARPLOOM_C_API warploom_status warploom_load(const char* path, const char* device, warploom_array** result);
/* .npy. */
WARPLOOM_C_API warploom_status warploom_save(const char* path, const warploom_array* x);
/* .safetensors, an index of its shards, or .npz. */
WARPLOOM_C_API warploom_status warploom_load_dict(const char* path, const char* device, warploom_list** result);
/* .safetensors. Each argument is a named array. */
WARPLOOM_C_API warploom_status warploom_save_dict(const char* path, const warploom_argument* arrays, size_t count);

/* Optimizers. One thread at a time may use each. */

typedef struct warploom_optimizer warploom_optimizer;

/* `name` is "SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB" or "Muon". The settings are PyTorch's, with beta1 and
 * beta2 for betas, and master_weights, stochastic_rounding and seed. */
WARPLOOM_C_API warploom_status warploom_optimizer_create(const char* name, warploom_array* const* params,
                                                         size_t param_count, const warploom_argument* settings,
                                                         size_t count, warploom_optimizer** result);
/* Updates the parameters in place. A null gradient skips its parameter. The options are grad_scale, max_grad_norm and
 * skip_nonfinite. */
WARPLOOM_C_API warploom_status warploom_optimizer_step(warploom_optimizer* optimizer, warploom_array* const* grads,
                                                       size_t grad_count, const warploom_argument* options,
                                                       size_t count);
/* Changes settings, such as lr. */
WARPLOOM_C_API warploom_status warploom_optimizer_set(warploom_optimizer* optimizer, const warploom_argument* settings,
                                                      size_t count);
WARPLOOM_C_API warploom_status warploom_optimizer_get(const warploom_optimizer* optimizer, const char* setting,
                                                      double* value);
/* The parameters, state and settings, in one .safetensors file. Loading restores them in place. */
WARPLOOM_C_API warploom_status warploom_optimizer_save(const warploom_optimizer* optimizer, const char* path);
WARPLOOM_C_API warploom_status warploom_optimizer_load(warploom_optimizer* optimizer, const char* path);
WARPLOOM_C_API void warploom_optimizer_free(warploom_optimizer* optimizer);

/* The index for exact nearest neighbours. Threads may share one. */

typedef struct warploom_index warploom_index;

/* It shares a base that lies on its device, which must not change afterwards. The options are metric, ids and device.
 */
WARPLOOM_C_API warploom_status warploom_index_create(const warploom_array* base, const warploom_argument* options,
                                                     size_t count, warploom_index** result);
/* With null ids, a row's id is the number of rows added before it. */
WARPLOOM_C_API warploom_status warploom_index_add(warploom_index* index, const warploom_array* rows,
                                                  const warploom_array* ids);
WARPLOOM_C_API warploom_status warploom_index_remove(warploom_index* index, const warploom_array* ids);
/* The k best rows for each query, best first. The options are mask and pad. */
WARPLOOM_C_API warploom_status warploom_index_search(const warploom_index* index, const warploom_array* queries,
                                                     int64_t k, const warploom_argument* options, size_t count,
                                                     warploom_array** scores, warploom_array** ids);
/* Every row whose score is better than `radius`; query q's lie from offsets[q] to offsets[q + 1]. The option is mask.
 */
WARPLOOM_C_API warploom_status warploom_index_range_search(const warploom_index* index, const warploom_array* queries,
                                                           double radius, const warploom_argument* options,
                                                           size_t count, warploom_array** offsets,
                                                           warploom_array** scores, warploom_array** ids);
WARPLOOM_C_API warploom_status warploom_index_reconstruct(const warploom_index* index, const warploom_array* ids,
                                                          warploom_array** rows);
WARPLOOM_C_API warploom_status warploom_index_size(const warploom_index* index, int64_t* rows);
WARPLOOM_C_API warploom_status warploom_index_save(const warploom_index* index, const char* path);
WARPLOOM_C_API warploom_status warploom_index_load(const char* path, const char* device, warploom_index** result);
WARPLOOM_C_API void warploom_index_free(warploom_index* index);

/* Making arguments. Other languages fill in the struct. */
/* NOLINTBEGIN(modernize-use-nullptr) */

static inline warploom_argument warploom_arg_none(const char* name) {
  const warploom_argument argument = {name, NULL, 0, 0, 0, WARPLOOM_NONE};
  return argument;
}
static inline warploom_argument warploom_arg_array(const char* name, const warploom_array* x) {
  const warploom_argument argument = {name, x, 0, 0, 0, WARPLOOM_ARRAY};
  return argument;
}
static inline warploom_argument warploom_arg_arrays(const char* name, warploom_array* const* arrays, int64_t count) {
  const warploom_argument argument = {name, arrays, count, 0, 0, WARPLOOM_ARRAYS};
  return argument;
}
static inline warploom_argument warploom_arg_bool(const char* name, int value) {
  const warploom_argument argument = {name, NULL, value, 0, 0, WARPLOOM_BOOL};
  return argument;
}
static inline warploom_argument warploom_arg_int(const char* name, int64_t value) {
  const warploom_argument argument = {name, NULL, value, 0, 0, WARPLOOM_INTEGER};
  return argument;
}
static inline warploom_argument warploom_arg_real(const char* name, double value) {
  const warploom_argument argument = {name, NULL, 0, value, 0, WARPLOOM_REAL};
  return argument;
}
static inline warploom_argument warploom_arg_complex(const char* name, double real, double imag) {
  const warploom_argument argument = {name, NULL, 0, real, imag, WARPLOOM_COMPLEX};
  return argument;
}
static inline warploom_argument warploom_arg_ints(const char* name, const int64_t* values, int64_t count) {
  const warploom_argument argument = {name, values, count, 0, 0, WARPLOOM_INTEGERS};
  return argument;
}
static inline warploom_argument warploom_arg_text(const char* name, const char* text) {
  const warploom_argument argument = {name, text, 0, 0, 0, WARPLOOM_TEXT};
  return argument;
}
/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif

#endif
