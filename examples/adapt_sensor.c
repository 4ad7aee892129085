/* Plain C with no heap, which would fit a microcontroller. A sensor ages, and its model follows it. The model is the
 * file that export_sensor.cpp writes. */
#include <stdio.h>
#include <string.h>

#include "sensor.h"

/* From -1 to 1. */
static float next_random(uint32_t* state) {
  *state = *state * 1664525U + 1013904223U;
  return (float)(*state >> 8) / 8388608 - 1;
}

/* `age` goes from 0, as in the calibration, to 1. */
static float true_value(float reading, float temperature, float age) {
  return (1 + age / 2) * reading + 0.5F * reading * reading - 0.3F * reading * temperature + 0.2F * age;
}

static int fail(const char* cause) {
  fprintf(stderr, "error: %s\n", cause);
  return 1;
}

/* The exit status, once all is printed. */
static int finish(void) {
  if (fflush(stdout) == 0 && !ferror(stdout)) return 0;
  perror("error: cannot write to standard output");
  return 1;
}

int main(int argc, char** argv) {
  enum { steps = 4000 };
  static sensor_memory frozen;
  static sensor_memory adapted;
  uint32_t random = 1;
  float frozen_error = 0;
  float adapted_error = 0;
  if (argc > 1) {
    if (strcmp(argv[1], "--help") != 0) return fail("it takes no arguments but --help");
    printf("%s: adapts an exported model to a sensor that ages. It takes no arguments.\n", argv[0]);
    return finish();
  }

  sensor_init(&frozen);
  sensor_init(&adapted);
  for (int step = 0; step < steps; ++step) {
    float x[2];
    x[0] = next_random(&random);
    x[1] = next_random(&random);
    const float truth = true_value(x[0], x[1], (float)step / steps);
    float old_guess = 0;
    float new_guess = 0;
    float loss = 0;
    if (sensor_predict(&frozen, x, &old_guess) != 0 || sensor_predict(&adapted, x, &new_guess) != 0)
      return fail("a prediction failed");
    frozen_error += (old_guess - truth) * (old_guess - truth) / steps;
    adapted_error += (new_guess - truth) * (new_guess - truth) / steps;

    /* Now and then a true value is known. A step that fails has changed nothing, so the program could go on. */
    if (step % 2 == 0 && sensor_learn(&adapted, x, &truth, &loss) != 0) return fail("a step of learning failed");
  }
  printf("memory %d bytes, constants %d bytes\n", SENSOR_MEMORY_BYTES, SENSOR_CONSTANT_BYTES);
  printf("mean squared error: frozen %.4f, adapted %.4f\n", (double)frozen_error, (double)adapted_error);
  return finish();
}
