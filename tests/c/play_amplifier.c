/* Plays a chord through the C that examples/amplifier.cpp writes, in blocks of changing size, and compares it with the
 * amplifier that the example learned from. */
#include <math.h>
#include <stdio.h>

#include "amplifier.h"

enum { length = 4000, silence = 100 };

int main(void) {
  static amplifier_memory memory;
  static float dry[length];
  static float wet[length];
  for (int t = silence; t < length; ++t) dry[t] = (float)(0.15 * (sin(0.11 * t) + sin(0.29 * t) + sin(0.47 * t)));
  amplifier_init(&memory);
  for (int start = 0, count = 0; start < length; start += count) {
    count = 1 + start % 97 < length - start ? 1 + start % 97 : length - start;
    if (amplifier_stream(&memory, dry + start, wet + start, count) != 0) return 1;
  }

  double bass = 0;
  double cone = 0;
  double error = 0;
  double signal = 0;
  for (int t = silence; t < length; ++t) {
    bass += 0.1 * (dry[t] - bass);
    cone += 0.3 * (tanh(6 * (dry[t] - bass) + 0.4) - tanh(0.4) - cone);
    error += (wet[t] - cone) * (wet[t] - cone);
    signal += cone * cone;
  }
  printf("error to signal %g\n", error / signal);
  return error / signal < 0.05 ? 0 : 1;
}
