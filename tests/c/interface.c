/* Every function of warploom.h, used rightly and wrongly. test_c.py runs it under AddressSanitizer, in an empty folder.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warploom/warploom.h>
#ifdef HAVE_DLPACK
#include <dlpack/dlpack.h>
#endif

#define EXPECT(condition) expect(condition, __LINE__, #condition)
#define OK(call) EXPECT((call) == WARPLOOM_OK)
#define FAILS(call, status, words) EXPECT((call) == WARPLOOM_##status && strstr(warploom_last_error(), words))
#define REFUSED(call, words) FAILS(call, INVALID_ARGUMENT, words)
#define COUNTED(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define ARGS(...) COUNTED(warploom_argument, __VA_ARGS__)
#define VECTOR(...) vector(COUNTED(float, __VA_ARGS__))
#define HOLDS(x, ...) EXPECT(holds(x, COUNTED(double, __VA_ARGS__)))
#define ARRAY(x) warploom_arg_array(NULL, x)

static void expect(int condition, int line, const char* text) {
  if (condition) return;
  fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, text, warploom_last_error());
  _Exit(1);
}

static warploom_array* kept[256];
static size_t kept_count;

/* Freed when main ends. */
static warploom_array* keep(warploom_array* x) { return kept[kept_count++] = x; }

static warploom_array* call(const char* op, const warploom_argument* arguments, size_t count) {
  warploom_array* result;
  OK(warploom_call(op, arguments, count, &result, 1));
  return keep(result);
}

static warploom_array* vector(const float* values, size_t count) {
  const int64_t length = (int64_t)count;
  warploom_array* x;
  OK(warploom_array_from_host(values, count * sizeof(float), "float32", &length, 1, NULL, &x));
  return keep(x);
}

static warploom_array* rows_of(const warploom_array* x, int64_t columns) {
  return call("reshape", ARGS(ARRAY(x), warploom_arg_ints("shape", (int64_t[]){-1, columns}, 2)));
}

static warploom_array* as(const warploom_array* x, const char* dtype) {
  return call("astype", ARGS(ARRAY(x), warploom_arg_text("dtype", dtype)));
}

static int holds(const warploom_array* x, const double* expected, size_t count) {
  float values[16];
  OK(warploom_array_to_host(as(x, "float32"), values, count * sizeof(float)));
  for (size_t i = 0; i < count; ++i) {
    if (!(fabs(values[i] - expected[i]) <= 1e-5 * (1 + fabs(expected[i])))) return 0;
  }
  return 1;
}

static void devices(void) {
  const warploom_device_info *info, *cpu;
  int64_t before, after, cached;
  EXPECT(strcmp(warploom_last_error(), "") == 0 && strchr(warploom_version(), '.'));
  OK(warploom_set_default_device("cpu"));
  OK(warploom_device_find(NULL, &cpu));
  EXPECT(strcmp(cpu->device, "cpu") == 0 && !cpu->is_gpu && cpu->has_float64 && cpu->memory_bytes > 0);
  REFUSED(warploom_device_find("gpu", &info), "is not a back end");
  EXPECT(info == NULL);
  REFUSED(warploom_device_find("cpu", NULL), "warploom_device_find: the place for a result is null");
  REFUSED(warploom_set_default_device(NULL), "the device is null");

  OK(warploom_memory_stats("cpu", &before, &cached));
  warploom_array* x;
  OK(warploom_call("zeros", ARGS(warploom_arg_int("shape", 1024), warploom_arg_text("device", "cpu")), &x, 1));
  OK(warploom_memory_stats("cpu", &after, &cached));
  EXPECT(after == before + 4096);
  warploom_array_free(x);
  OK(warploom_synchronize(NULL));
  OK(warploom_empty_cache(NULL));
  OK(warploom_memory_stats(NULL, &after, &cached));
  EXPECT(after == before && cached == 0);
}

static void arrays(void) {
  const warploom_array* x = rows_of(VECTOR(1, 2, 3, 4, 5, 6), 3);
  EXPECT(warploom_array_ndim(x) == 2 && warploom_array_shape(x)[0] == 2 && warploom_array_strides(x)[0] == 3);
  EXPECT(warploom_array_nbytes(x) == 24 && !strcmp(warploom_array_dtype(x), "float32"));
  warploom_array *y, *z;
  OK(warploom_array_slice(x, -1, INT64_MAX, INT64_MIN, -2, &y));
  OK(warploom_array_share(y, &z));
  warploom_array_free(y);
  OK(warploom_array_to_device(keep(z), "cpu:narrow", &y));
  EXPECT(!strcmp(warploom_array_device(y), "cpu:narrow"));
  HOLDS(keep(y), 3, 1, 6, 4);

  float values[6] = {0};
  const int64_t six = 6, negative = -6;
  REFUSED(warploom_array_from_host(values, 20, "float32", &six, 1, NULL, &y), "takes 24 bytes; got 20");
  EXPECT(y == NULL);
  REFUSED(warploom_array_from_host(NULL, 24, "float32", &six, 1, NULL, &y), "the data is null");
  REFUSED(warploom_array_from_host(values, 24, "float33", &six, 1, NULL, &y), "float33");
  REFUSED(warploom_array_from_host(values, 24, NULL, &six, 1, NULL, &y), "the dtype is null");
  REFUSED(warploom_array_from_host(values, 24, "float32", &negative, 1, NULL, &y), "-6");
  REFUSED(warploom_array_from_host(values, 24, "float32", &six, (size_t)-1, NULL, &y), "at most 8 axes");
  REFUSED(warploom_array_from_host(values, 24, "float32", NULL, 1, NULL, &y), "the shape is null");
  REFUSED(warploom_array_to_host(x, values, 8), "takes 24 bytes; got 8");
  REFUSED(warploom_array_to_host(NULL, values, 24), "x is null");
  REFUSED(warploom_array_slice(x, 2, 0, 1, 1, &y), "axis");
  EXPECT(!warploom_array_ndim(NULL) && !warploom_array_shape(NULL) && !warploom_array_strides(NULL));
  EXPECT(!warploom_array_nbytes(NULL) && !warploom_array_dtype(NULL) && !warploom_array_device(NULL));
  warploom_array_free(NULL);
}

static void ops(void) {
  warploom_array *x = rows_of(VECTOR(1, 2, 3, 4), 2), *y, *two[2];
  HOLDS(call("sum", ARGS(ARRAY(x), warploom_arg_int("axis", 0), warploom_arg_bool("keepdims", 1))), 4, 6);
  HOLDS(call("sum", ARGS(ARRAY(x), warploom_arg_none("axis"))), 10);
  HOLDS(call("abs", ARGS(ARRAY(call("multiply", ARGS(ARRAY(x), warploom_arg_complex(NULL, 3, 4)))))), 5, 10, 15, 20);
  HOLDS(call("concat", ARGS(warploom_arg_arrays(NULL, (warploom_array*[]){VECTOR(1), VECTOR(2, 3)}, 2))), 1, 2, 3);
  const warploom_argument greatest = {"value", NULL, -1, 0, 0, WARPLOOM_UNSIGNED};
  HOLDS(call("fill", ARGS(ARRAY(as(VECTOR(0), "uint64")), greatest)), 18446744073709551615.0);
  OK(warploom_call("topk", ARGS(ARRAY(x), warploom_arg_int(NULL, 1)), two, 2));
  HOLDS(keep(two[0]), 2, 4);
  HOLDS(keep(two[1]), 1, 1);
  const warploom_array* q = call("reshape", ARGS(ARRAY(x), warploom_arg_ints(NULL, (int64_t[]){1, 1, 1, 4}, 4)));
  OK(warploom_call("attention", ARGS(ARRAY(q), ARRAY(q), ARRAY(q)), two, 2));
  HOLDS(keep(two[0]), 1, 2, 3, 4);
  EXPECT(two[1] == NULL);

  warploom_list* parts;
  OK(warploom_call_list("unstack", ARGS(ARRAY(x)), &parts));
  EXPECT(warploom_list_size(parts) == 2 && !warploom_list_at(parts, 2) && !warploom_list_name(parts, 2));
  HOLDS(warploom_list_at(parts, 1), 3, 4);
  warploom_list_free(parts);
  EXPECT(!warploom_list_size(NULL) && !warploom_list_at(NULL, 0) && !warploom_list_find(NULL, "x"));
  call("negative", ARGS(ARRAY(x), warploom_arg_array("out", x)));
  HOLDS(x, -1, -2, -3, -4);

  FAILS(warploom_call("softmux", NULL, 0, &y, 1), KERNEL_NOT_FOUND, "did you mean 'softmax'");
  EXPECT(y == NULL);
  FAILS(warploom_call("zeros", ARGS(warploom_arg_int(NULL, (int64_t)1 << 50)), &y, 1), OUT_OF_MEMORY, "bytes");
  REFUSED(warploom_call(NULL, NULL, 0, &y, 1), "the op's name is null");
  REFUSED(warploom_call("sum", NULL, 1, &y, 1), "the list of arguments is null");
  REFUSED(warploom_call("sum", NULL, 0, &y, 1), "'x' is missing");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x)), NULL, 1), "is null");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x)), NULL, 0), "result_count must be at least 1; got 0");
  REFUSED(warploom_call("unstack", ARGS(ARRAY(x)), &y, 1), "at least 2; got 1");
  REFUSED(warploom_call("sum", ARGS(ARRAY(NULL)), &y, 1), "got None");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x), warploom_arg_int("axes", 0)), &y, 1), "no parameter 'axes'");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x), warploom_arg_real("axis", 0.5)), &y, 1), "the number 0.5");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x), warploom_arg_array("x", x)), &y, 1), "'x' is given twice");
  REFUSED(warploom_call("exp", ARGS(ARRAY(x), ARRAY(x)), &y, 1), "may go without a name");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x), warploom_arg_ints("axis", NULL, 2)), &y, 1), "is null");
  REFUSED(warploom_call("sum", ARGS(ARRAY(x), warploom_arg_ints("axis", (int64_t[]){0}, -1)), &y, 1), "length -1");
  REFUSED(warploom_call("concat", ARGS(warploom_arg_arrays(NULL, (warploom_array*[]){x, NULL}, 2)), &y, 1), "array 1");
  const warploom_argument odd = {"x", NULL, 0, 0, 0, 99};
  REFUSED(warploom_call("sum", &odd, 1, &y, 1), "the kind 99");

  /* What only a kernel can see comes with the next wait. */
  call("take", ARGS(ARRAY(x), ARRAY(as(VECTOR(0), "int32"))));
  warploom_status status = warploom_call("take", ARGS(ARRAY(x), ARRAY(as(VECTOR(9), "int32"))), &y, 1);
  keep(y);
  REFUSED(status != WARPLOOM_OK ? status : warploom_synchronize(NULL), "take");
}

static void formulas(void) {
  const warploom_array* x = VECTOR(1, 2, 3);
  warploom_array *y, *two[2];
  OK(warploom_fuse("gate", "x, y -> where(x >= 2, -x ** 2 / 4, 2 ** -1.0 - y - 1e-1) + cos(pi)"));
  HOLDS(call("gate", ARGS(ARRAY(x), warploom_arg_real("y", 0.25))), -0.85, -2, -3.25);
  OK(warploom_fuse("divmod", "a,b->a//b,a%b*2**3**2"));
  OK(warploom_call("divmod", ARGS(ARRAY(x), warploom_arg_int(NULL, 2)), two, 2));
  HOLDS(keep(two[0]), 0, 1, 1);
  HOLDS(keep(two[1]), 512, 0, 512);
  const char* json;
  OK(warploom_describe_ops(&json));
  EXPECT(strstr(json, "\"name\":\"gate\"") && strstr(json, "\"name\":\"fft.rfft\""));

  const char* const mistakes[][2] = {{"x * x", "expected '->'"},           {"x, x -> x", "'x' is taken"},
                                     {"x -> y", "'y' is not listed"},      {"x -> x ^ 2", "written **"},
                                     {"x -> (x", "expected ')'"},          {"x -> sum(x)", "not an elementwise op"},
                                     {"x -> sin(x, x)", "takes 1"},        {"x -> 0 < x < 1", "cannot be chained"},
                                     {"x -> 2x", "expected a number"},     {"x -> x +", "at the formula's end"},
                                     {"x -> x x", "expected an operator"}, {"", "expected a name"}};
  for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; ++i)
    REFUSED(warploom_fuse("mistaken", mistakes[i][0]), mistakes[i][1]);
  char deep[4096] = "x -> ";
  memset(deep + 5, '(', 4000);
  REFUSED(warploom_fuse("deep", deep), "nest at most");
  REFUSED(warploom_fuse("gate", "x -> x"), "already an op");
  REFUSED(warploom_fuse("a b", "x -> x"), "letters, digits");
  FAILS(warploom_call("mistaken", ARGS(ARRAY(x)), &y, 1), KERNEL_NOT_FOUND, "mistaken");

  /* Two springs, x = cos(w t), and a clock, c = t * t / 2. */
  const char* springs = "x, v, c; w -> v, -w * w * x, t";
  const warploom_array* start = rows_of(VECTOR(1, 0, 0, 1, 0, 0), 3);
  warploom_list* solution;
  OK(warploom_ode_solve(springs, start, 0, 1,
                        ARGS(warploom_arg_array("params", rows_of(VECTOR(1, 2), 1)), warploom_arg_text("method", "rk4"),
                             warploom_arg_real("dt", 0.01), warploom_arg_array("t_eval", VECTOR(0))),
                        &solution));
  HOLDS(warploom_list_find(solution, "y"), cos(1), -sin(1), 0.5, cos(2), -2 * sin(2), 0.5);
  HOLDS(warploom_list_find(solution, "ys"), 1, 0, 0, 1, 0, 0);
  HOLDS(warploom_list_find(solution, "status"), 0, 0);
  EXPECT(!warploom_list_find(solution, "dy_dy0"));
  warploom_list_free(solution);
  REFUSED(warploom_ode_solve(springs, start, 0, 1, NULL, 0, &solution), "params 0");
  REFUSED(warploom_ode_solve("x, k -> -k * x", start, 0, 1, NULL, 0, &solution), "follow a semicolon");
  REFUSED(warploom_ode_solve("x -> x", x, 0, 1, ARGS(warploom_arg_int("tol", 1)), &solution), "no parameter 'tol'");
}

static void files(void) {
  warploom_array* x;
  warploom_list* dict;
  OK(warploom_save("x.npy", VECTOR(1, 2)));
  OK(warploom_load("x.npy", NULL, &x));
  HOLDS(keep(x), 1, 2);
  OK(warploom_save_dict("d.safetensors", ARGS(warploom_arg_array("b", x), warploom_arg_array("a", VECTOR(3)))));
  OK(warploom_load_dict("d.safetensors", "cpu", &dict));
  EXPECT(warploom_list_size(dict) == 2 && !strcmp(warploom_list_name(dict, 0), "a"));
  HOLDS(warploom_list_find(dict, "b"), 1, 2);
  warploom_list_free(dict);

  REFUSED(warploom_save_dict("d.safetensors", ARGS(ARRAY(x))), "needs a name");
  REFUSED(warploom_save_dict("d.safetensors", ARGS(warploom_arg_int("a", 1))), "not an array");
  REFUSED(warploom_save(NULL, x), "the path is null");
  FAILS(warploom_load("absent.npy", NULL, &x), FILE_NOT_FOUND, "absent.npy");
  FAILS(warploom_load("d.safetensors", NULL, &x), FILE_ERROR, "d.safetensors");
}

static void optimizers(void) {
  warploom_array *params[] = {VECTOR(1, 2), VECTOR(5)}, *grads[] = {VECTOR(3, 4), NULL};
  warploom_optimizer *sgd, *other;
  double lr;
  OK(warploom_optimizer_create("SGD", params, 2, ARGS(warploom_arg_real("lr", 0.5), warploom_arg_int("seed", 1)),
                               &sgd));
  OK(warploom_optimizer_step(sgd, grads, 2, NULL, 0));
  HOLDS(params[0], -0.5, 0);
  HOLDS(params[1], 5);
  OK(warploom_optimizer_save(sgd, "sgd.safetensors"));
  OK(warploom_optimizer_set(sgd, ARGS(warploom_arg_int("lr", 1))));
  OK(warploom_optimizer_step(sgd, grads, 2, ARGS(warploom_arg_real("max_grad_norm", 1))));
  HOLDS(params[0], -1.1, -0.8);
  OK(warploom_optimizer_load(sgd, "sgd.safetensors"));
  OK(warploom_optimizer_get(sgd, "lr", &lr));
  EXPECT(lr == 0.5);
  HOLDS(params[0], -0.5, 0);

  REFUSED(warploom_optimizer_step(sgd, grads, 1, NULL, 0), "SGD");
  REFUSED(warploom_optimizer_step(NULL, grads, 2, NULL, 0), "the optimizer is null");
  REFUSED(warploom_optimizer_get(sgd, "beta1", &lr), "no setting 'beta1'");
  REFUSED(warploom_optimizer_set(sgd, ARGS(warploom_arg_text("lr", "1"))), "real number");
  REFUSED(warploom_optimizer_create("Adam", grads, 2, NULL, 0, &other), "a parameter is null");
  REFUSED(warploom_optimizer_create("Adam", params, 2, ARGS(warploom_arg_int("rate", 1)), &other), "rate");
  REFUSED(warploom_optimizer_create("Adam", params, 2, ARGS(warploom_arg_int("seed", -1)), &other), "seed");
  warploom_optimizer_free(other);
  warploom_optimizer_free(sgd);
}

static void indices(void) {
  warploom_index *built, *index;
  warploom_array *offsets, *scores, *ids, *rows;
  int64_t size;
  OK(warploom_index_create(rows_of(VECTOR(0, 0, 3, 4), 2), ARGS(warploom_arg_text("metric", "sqeuclidean")), &built));
  OK(warploom_index_add(built, VECTOR(1, 0), as(VECTOR(70), "int64")));
  OK(warploom_index_remove(built, as(VECTOR(0), "int64")));
  OK(warploom_index_save(built, "index.safetensors"));
  warploom_index_free(built);
  OK(warploom_index_load("index.safetensors", NULL, &index));
  OK(warploom_index_size(index, &size));
  EXPECT(size == 2);
  const warploom_array* query = rows_of(VECTOR(0, 0), 2);
  OK(warploom_index_search(index, query, 3, ARGS(warploom_arg_bool("pad", 1)), &scores, &ids));
  keep(scores);
  HOLDS(keep(ids), 70, 1, -1);
  OK(warploom_index_range_search(index, query, 2, NULL, 0, &offsets, &scores, &ids));
  HOLDS(keep(offsets), 0, 1);
  HOLDS(keep(scores), 1);
  OK(warploom_index_reconstruct(index, keep(ids), &rows));
  HOLDS(keep(rows), 1, 0);

  REFUSED(warploom_index_search(index, query, 3, NULL, 0, &scores, &ids), "k");
  EXPECT(scores == NULL && ids == NULL);
  REFUSED(warploom_index_search(index, query, 1, NULL, 0, &scores, NULL), "is null");
  REFUSED(warploom_index_add(NULL, query, NULL), "the index is null");
  FAILS(warploom_index_load("sgd.safetensors", NULL, &built), FILE_ERROR, "sgd.safetensors");
  warploom_index_free(index);
}

#ifdef HAVE_DLPACK
static int deletions;
static void count_deletion(DLManagedTensorVersioned* tensor) { deletions += tensor != NULL; }

static void dlpack(void) {
  float values[] = {1, 2, 3, 4, 5};
  int64_t shape = 2, stride = 2;
  DLManagedTensorVersioned *lent,
      tensor = {.version = {1, 0},
                .deleter = count_deletion,
                .dl_tensor = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &shape, &stride, 4}};
  warploom_array *x, *y;
  OK(warploom_array_from_dlpack(&tensor, &x));
  OK(warploom_call("fill", ARGS(ARRAY(x), warploom_arg_int(NULL, 9)), &y, 1));
  EXPECT(values[1] == 9 && values[2] == 3 && values[3] == 9);
  OK(warploom_array_to_dlpack(x, &lent));
  warploom_array_free(x);
  warploom_array_free(y);
  const DLTensor* view = &lent->dl_tensor;
  EXPECT(lent->version.major == 1 && view->data == values + 1 && view->strides[0] == 2 && view->dtype.code == kDLFloat);
  EXPECT(deletions == 0);
  lent->deleter(lent);
  EXPECT(deletions == 1);

  tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  OK(warploom_array_from_dlpack(&tensor, &x));
  REFUSED(warploom_call("fill", ARGS(ARRAY(x), warploom_arg_int(NULL, 0)), &y, 1), "read-only");
  warploom_array_free(x);
  REFUSED(warploom_array_from_dlpack(&tensor, NULL), "is null");
  tensor.dl_tensor.dtype.lanes = 4;
  FAILS(warploom_array_from_dlpack(&tensor, &x), UNSUPPORTED, "4 lanes");
  tensor.version.major = 2;
  FAILS(warploom_array_from_dlpack(&tensor, &x), UNSUPPORTED, "version 2");
  EXPECT(deletions == 5);
  REFUSED(warploom_array_from_dlpack(NULL, &x), "the tensor is null");
  OK(warploom_array_to_device(VECTOR(1), "cpu:narrow", &x));
  FAILS(warploom_array_to_dlpack(keep(x), &lent), UNSUPPORTED, "cannot be shared");
}
#endif

int main(void) {
  devices();
  arrays();
  ops();
  formulas();
  files();
  optimizers();
  indices();
#ifdef HAVE_DLPACK
  dlpack();
#endif
  while (kept_count > 0) {
    warploom_array_free(kept[--kept_count]);
    kept[kept_count] = NULL;
  }
  return 0;
}
