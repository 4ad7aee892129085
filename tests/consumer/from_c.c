/* Calls a generated file, with the output in the input's own memory. */
#include "model.h"

int main(void) {
  model_memory memory;
  float x[2] = {-1, 2};
  model_init(&memory);
  return model_run(&memory, x, x) != 0 || x[0] != 0 || x[1] != 2;
}
