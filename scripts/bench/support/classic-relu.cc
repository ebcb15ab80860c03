// A classic torch kernel for the CPU, with the schema of the Hub's relu. The benchmark gives it few elements.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

void relu(at::Tensor& out, const at::Tensor& input) {
  const float* from = input.data_ptr<float>();
  float* to = out.data_ptr<float>();
  for (int64_t i = 0; i < input.numel(); ++i) to[i] = std::max(from[i], 0.0f);
}

TORCH_LIBRARY(_classic_relu_0123abc, library) {
  library.def("relu(Tensor! out, Tensor input) -> ()");
  library.impl("relu", c10::kCPU, relu);
}
