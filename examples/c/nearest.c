/* Finds the points nearest to a query, then shows what a mistake looks like.
 *
 *     cc -std=c99 nearest.c $(pkg-config --cflags --libs warploom) -o nearest
 */
#include <stdio.h>
#include <stdlib.h>
#include <warploom/warploom.h>

static void check(warploom_status status) {
  if (status == WARPLOOM_OK) return;
  fprintf(stderr, "%s\n", warploom_last_error());
  exit(1);
}

int main(void) {
  const float points[4][2] = {{0, 0}, {3, 4}, {1, 0}, {6, 8}}, query[2] = {3, 0};
  const int64_t shape[] = {4, 2};
  warploom_array *base, *queries, *found[2], *product;
  check(warploom_array_from_host(points, sizeof points, "float32", shape, 2, NULL, &base));
  check(warploom_array_from_host(query, sizeof query, "float32", shape + 1, 1, NULL, &queries));

  /* As in Python: search.knn(queries, base, k=3). */
  const warploom_argument arguments[] = {warploom_arg_array(NULL, queries), warploom_arg_array(NULL, base),
                                         warploom_arg_int("k", 3)};
  check(warploom_call("search.knn", arguments, 3, found, 2));

  float distances[3];
  int64_t rows[3];
  check(warploom_array_to_host(found[0], distances, sizeof distances));
  check(warploom_array_to_host(found[1], rows, sizeof rows));
  for (int i = 0; i < 3; ++i) printf("point %d is %.1f away\n", (int)rows[i], distances[i]);

  /* These shapes do not fit. The call gives a status and a message, and nothing to free. */
  const warploom_argument unfit[] = {warploom_arg_array("a", base), warploom_arg_array("b", base)};
  if (warploom_call("matmul", unfit, 2, &product, 1) == WARPLOOM_INVALID_ARGUMENT) puts(warploom_last_error());

  warploom_array_free(found[0]);
  warploom_array_free(found[1]);
  warploom_array_free(queries);
  warploom_array_free(base);
  return 0;
}
