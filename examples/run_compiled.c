/* Runs a compiled model through its C ABI, without ONNX Runtime.
 *
 *   cc run_compiled.c -I DIR DIR/model.so -pthread -o run_compiled
 *   ./run_compiled SHAPE FILE [SHAPE FILE]...
 *
 * Each input is a shape such as 1,3,224,224 and a file of raw elements. Output i is written to
 * output<i>.bin.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define MAX_RANK 8
#define MAX_STEPS 4096

static void exit_with_error(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static size_t count_bytes(const billhook_tensor *tensor, const billhook_tensor_info *info) {
  size_t byte_count = (size_t)info->element_bytes;
  for (int64_t axis = 0; axis < tensor->rank; axis++) byte_count *= (size_t)tensor->shape[axis];
  return byte_count;
}

static billhook_tensor read_input(const billhook_tensor_info *info, char *shape_text,
                                  const char *path, int64_t *shape) {
  billhook_tensor tensor = {info->element_type, 0, shape, NULL};
  while (*shape_text && tensor.rank < MAX_RANK) {
    shape[tensor.rank++] = strtoll(shape_text, &shape_text, 10);
    if (*shape_text == ',') shape_text++;
  }
  size_t byte_count = count_bytes(&tensor, info);
  void *data = malloc(byte_count + 1);
  FILE *file = fopen(path, "rb");
  if (!data || !file || fread(data, 1, byte_count, file) != byte_count)
    exit_with_error("An input file is missing, or shorter than its shape.");
  fclose(file);
  tensor.data = data;
  return tensor;
}

static void write_output(int index, const billhook_tensor *tensor,
                         const billhook_tensor_info *info) {
  char path[32];
  snprintf(path, sizeof path, "output%d.bin", index);
  FILE *file = fopen(path, "wb");
  size_t byte_count = count_bytes(tensor, info);
  if (!file || fwrite(tensor->data, 1, byte_count, file) != byte_count || fclose(file))
    exit_with_error("Cannot write an output file.");
  printf("%s:", info->name);
  for (int64_t axis = 0; axis < tensor->rank; axis++) printf(" %" PRId64, tensor->shape[axis]);
  printf("\n");
}

int main(int argc, char **argv) {
  if (argc != 1 + 2 * BILLHOOK_INPUT_COUNT) exit_with_error("Give a shape and a file per input.");
  billhook_model *model = billhook_load(0);
  if (!model) exit_with_error(billhook_last_error(NULL));
  const billhook_description *description = billhook_describe();

  int64_t shapes[BILLHOOK_INPUT_COUNT][MAX_RANK];
  billhook_tensor inputs[BILLHOOK_INPUT_COUNT], outputs[BILLHOOK_OUTPUT_COUNT];
  for (int i = 0; i < BILLHOOK_INPUT_COUNT; i++)
    inputs[i] = read_input(&description->inputs[i], argv[1 + 2 * i], argv[2 + 2 * i], shapes[i]);
  if (billhook_run(model, inputs, BILLHOOK_INPUT_COUNT, outputs, BILLHOOK_OUTPUT_COUNT))
    exit_with_error(billhook_last_error(model));
  for (int i = 0; i < BILLHOOK_OUTPUT_COUNT; i++)
    write_output(i, &outputs[i], &description->outputs[i]);

  static int64_t ticks[MAX_STEPS];
  int64_t step_count = billhook_get_step_ticks(model, ticks, MAX_STEPS);
  printf("step ticks:");
  for (int64_t step = 0; step < step_count && step < MAX_STEPS; step++)
    printf(" %" PRId64, ticks[step]);
  printf("\n");
  billhook_free(model);
  return 0;
}
