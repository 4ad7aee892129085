#include <cotan/engine/error.hpp>

extern "C" bool use_cotan(int width);

int main() {
  if (!use_cotan(4)) return 1;
  try {
    use_cotan(5);
  } catch (const cotan::Error&) {  // whose type information the plug-in does not share
    return 0;
  }
  return 1;
}
