# Turns the C++ blocks of Markdown files into one source file. A whole program keeps its lines, a struct goes into the
# namespace, and anything else becomes the body of a function that is given the names that the docs take for granted.
# With -v joined=1, all blocks together are the body of main.
BEGIN {
  split(joined ? "cotan/cotan.hpp iostream" : "cotan/cotan.hpp cotan/io/c.hpp cotan/io/npz.hpp cotan/io/onnx.hpp cotan/train/mpi.hpp cotan/eigen.hpp cotan/xtensor.hpp iostream", headers)
  for (i in headers) print "#include <" headers[i] ">"
  print "using namespace cotan;"
  if (joined) print "int main() {"
}
/^```cpp$/ {
  getline
  inside = 1
  body = !joined && $0 !~ /^(#include|struct)/
  if (body) print "void snippet" ++count "(Layer net, Dataset train_set, Dataset test_set, Tensor images, Tensor labels) {"
  print "#line " FNR " \"" FILENAME "\""
}
inside && /^```$/ {
  inside = 0
  if (body) print "}"
}
inside
END { if (joined) print "}" }
