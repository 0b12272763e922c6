/* Paged attention on a device with a matrix unit and a vector unit, as its orchestrator is written:
 * a plain loop over sequences and pages. The runtime finds the order, feeds both units, and holds
 * the loop back while the heap or the window is full.
 *
 *   cc orchestrator.c $(tensormap info --cflags --libs) -pthread && ./a.out trace.json
 *
 * The matrix unit is asynchronous. Its task only starts the work, which a thread that stands for
 * the hardware does and reports. The result has the bits of the same calls made in order. */
#include <float.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensormap/tensormap.h>

enum { SEQUENCES = 8, HEADS = 8, DIM = 32, PAGE = 16, PAGES = 96, MOST_PAGES = 12 };

static float queries[SEQUENCES][HEADS][DIM], keys[PAGES][PAGE][DIM], values[PAGES][PAGE][DIM];
static int lengths[SEQUENCES], page_table[SEQUENCES][MOST_PAGES];

static void check(tm_status status) {
  if (status == TM_OK) return;
  fprintf(stderr, "%s\n", tm_last_error());
  exit(EXIT_FAILURE);
}

/* Kernels. Each takes matrices, and writes the last `outputs` of them. */

typedef struct Call {
  void (*kernel)(const tm_tensor*);
  tm_tensor operands[4];
} Call;

static float* at(const tm_tensor* t, int64_t row, int64_t column) {
  return (float*)((char*)t->base + t->offset + row * t->strides[0] + column * t->strides[1]);
}

static void multiply(const tm_tensor* operands) {
  const tm_tensor *a = &operands[0], *b = &operands[1], *product = &operands[2];
  for (int i = 0; i < a->shape[0]; ++i) {
    for (int j = 0; j < b->shape[1]; ++j) {
      float sum = 0;
      for (int k = 0; k < a->shape[1]; ++k) sum += *at(a, i, k) * *at(b, k, j);
      *at(product, i, j) = sum;
    }
  }
}

static float larger(float a, float b) { return a > b ? a : b; }

/* For x <= 0, as a unit with no library has it: (1 + x / 1024) to the power of 1024. */
static float exponential(float x) {
  float power = larger(1 + x / 1024, 0);
  for (int i = 0; i < 10; ++i) power *= power;
  return power;
}

/* A running softmax keeps, for each head, the largest score and the sum of the weights. */
enum { LARGEST, SUM };

static void start(const tm_tensor* operands) {
  const tm_tensor *state = &operands[0], *result = &operands[1];
  for (int head = 0; head < HEADS; ++head) {
    *at(state, head, LARGEST) = -FLT_MAX;
    *at(state, head, SUM) = 0;
    for (int i = 0; i < DIM; ++i) *at(result, head, i) = 0;
  }
}

static void weigh(const tm_tensor* operands) {
  const tm_tensor *scores = &operands[0], *page_state = &operands[1];
  for (int head = 0; head < HEADS; ++head) {
    float largest = -FLT_MAX, sum = 0;
    for (int i = 0; i < scores->shape[1]; ++i) largest = larger(largest, *at(scores, head, i));
    for (int i = 0; i < scores->shape[1]; ++i) {
      sum += *at(scores, head, i) = exponential(*at(scores, head, i) - largest);
    }
    *at(page_state, head, LARGEST) = largest;
    *at(page_state, head, SUM) = sum;
  }
}

static void merge(const tm_tensor* operands) {
  const tm_tensor *page_state = &operands[0], *part = &operands[1];
  const tm_tensor *state = &operands[2], *result = &operands[3];
  for (int head = 0; head < HEADS; ++head) {
    const float largest = larger(*at(state, head, LARGEST), *at(page_state, head, LARGEST));
    const float old = *at(state, head, SUM) * exponential(*at(state, head, LARGEST) - largest);
    const float scale = exponential(*at(page_state, head, LARGEST) - largest);
    const float sum = old + *at(page_state, head, SUM) * scale;
    for (int i = 0; i < DIM; ++i) {
      *at(result, head, i) = (*at(result, head, i) * old + *at(part, head, i) * scale) / sum;
    }
    *at(state, head, LARGEST) = largest;
    *at(state, head, SUM) = sum;
  }
}

/* The two units. */

static tm_outcome on_vector_unit(void* argument, const tm_turn* turn) {
  (void)turn;
  const Call* call = argument;
  call->kernel(call->operands);
  return TM_DONE;
}

/* It holds one command at a time. Only the matrix queue's one worker starts commands. */
static struct {
  const Call* call;
  tm_turn turn;
  pthread_t hardware;
  bool started;
} matrix_unit;

static void* matrix_hardware(void* unused) {
  matrix_unit.call->kernel(matrix_unit.call->operands);
  check(tm_runtime_complete(matrix_unit.turn.runtime, matrix_unit.turn.task, TM_DONE));
  return unused;
}

static void wait_for_matrix_unit(void) {
  if (matrix_unit.started) pthread_join(matrix_unit.hardware, NULL);
}

static tm_outcome on_matrix_unit(void* argument, const tm_turn* turn) {
  wait_for_matrix_unit();
  matrix_unit.call = argument;
  matrix_unit.turn = *turn;
  matrix_unit.started = pthread_create(&matrix_unit.hardware, NULL, matrix_hardware, NULL) == 0;
  return matrix_unit.started ? TM_PENDING : TM_FAILED;
}

/* The orchestrator. */

static tm_runtime* runtime;
static bool in_order; /* make each call at once, for comparison */

static void submit(const char* name, Call call, int inputs, int outputs) {
  if (in_order) {
    call.kernel(call.operands);
    return;
  }
  tm_view views[4];
  for (int i = 0; i < inputs + outputs; ++i) views[i] = tm_view_of(&call.operands[i]);
  const bool matrix = call.kernel == multiply;
  const tm_task task = {.struct_size = sizeof task,
                        .priority = call.kernel == merge, /* it frees the page's buffers */
                        .name = name,
                        .queue = matrix ? "matrix" : "vector",
                        .function = matrix ? on_matrix_unit : on_vector_unit,
                        .argument = &call,
                        .argument_size = sizeof call,
                        .reads = views,
                        .read_count = (size_t)inputs,
                        .writes = views + inputs,
                        .write_count = (size_t)outputs};
  check(tm_runtime_submit_task(runtime, &task, NULL));
}

static tm_tensor matrix_at(void* data, int64_t rows, int64_t columns) {
  tm_tensor t;
  check(tm_tensor_init(&t, data, 2, (int64_t[]){rows, columns}, sizeof(float)));
  return t;
}

static tm_tensor temporary(tm_scope scope, int64_t rows, int64_t columns) {
  void* data;
  check(tm_runtime_alloc(runtime, scope, (size_t)(rows * columns) * sizeof(float), &data));
  return matrix_at(data, rows, columns);
}

static tm_tensor rows_of(tm_tensor t, int64_t first, int64_t count) {
  check(tm_tensor_view(&t, &t, (int64_t[]){first, 0}, (int64_t[]){count, t.shape[1]}, NULL));
  return t;
}

static void attend(float results[SEQUENCES][HEADS][DIM]) {
  const tm_tensor all_keys = matrix_at(keys, PAGES * PAGE, DIM);
  const tm_tensor all_values = matrix_at(values, PAGES * PAGE, DIM);
  for (int sequence = 0; sequence < SEQUENCES; ++sequence) {
    tm_scope outer, inner;
    check(tm_runtime_open_scope(runtime, &outer));
    const tm_tensor query = matrix_at(queries[sequence], HEADS, DIM);
    const tm_tensor result = matrix_at(results[sequence], HEADS, DIM);
    const tm_tensor state = temporary(outer, HEADS, 2);
    submit("start", (Call){start, {state, result}}, 0, 2);

    for (int token = 0; token < lengths[sequence]; token += PAGE) {
      const int first = page_table[sequence][token / PAGE] * PAGE;
      const int count = lengths[sequence] - token < PAGE ? lengths[sequence] - token : PAGE;
      tm_tensor page_keys = rows_of(all_keys, first, count);
      check(tm_tensor_transpose(&page_keys, &page_keys, (int32_t[]){1, 0}));

      check(tm_runtime_open_scope(runtime, &inner));
      const tm_tensor scores = temporary(inner, HEADS, count);
      const tm_tensor page_state = temporary(inner, HEADS, 2);
      const tm_tensor part = temporary(inner, HEADS, DIM);
      submit("scores", (Call){multiply, {query, page_keys, scores}}, 2, 1);
      submit("weigh", (Call){weigh, {scores, page_state}}, 0, 2);
      submit("values", (Call){multiply, {scores, rows_of(all_values, first, count), part}}, 2, 1);
      submit("merge", (Call){merge, {page_state, part, state, result}}, 2, 2);
      check(tm_runtime_close_scope(runtime, inner));
    }
    check(tm_runtime_close_scope(runtime, outer));
  }
}

static void fill(void* array, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i) {
    ((float*)array)[i] = (float)(rand() % 2001 - 1000) / 1000;
  }
}

int main(int argc, char** argv) {
  fill(queries, sizeof queries);
  fill(keys, sizeof keys);
  fill(values, sizeof values);
  for (int sequence = 0; sequence < SEQUENCES; ++sequence) {
    lengths[sequence] = 1 + rand() % (MOST_PAGES * PAGE);
    for (int i = 0; i < MOST_PAGES; ++i) page_table[sequence][i] = rand() % PAGES;
  }

  const tm_queue queues[] = {{.struct_size = sizeof *queues, .name = "matrix", .workers = 1},
                             {.struct_size = sizeof *queues, .name = "vector", .workers = 2}};
  const tm_runtime_config config = {.struct_size = sizeof config,
                                    .queues = queues,
                                    .queue_count = 2,
                                    .heap_size = 16 << 10, /* about ten pages at a time */
                                    .trace = argc > 1};
  check(tm_runtime_create_with(&config, &runtime));

  static float results[SEQUENCES][HEADS][DIM], expected[SEQUENCES][HEADS][DIM];
  attend(results);
  check(tm_runtime_wait(runtime));
  if (argc > 1) check(tm_runtime_save_trace(runtime, argv[1]));

  in_order = true;
  attend(expected);
  check(tm_runtime_destroy(runtime));
  wait_for_matrix_unit();
  const bool same = memcmp(results, expected, sizeof results) == 0;
  printf("%d sequences: %s the calls in order\n", SEQUENCES,
         same ? "the bits of" : "DIFFERENT from");
  return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
