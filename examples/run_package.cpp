// Runs an AOTInductor package of a torchbgs Stream on a file of raw uint8 frames, channels first.
// Prints the number of foreground pixels and the median milliseconds of a frame.
#include <ATen/ops/empty.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 6 && argc != 7) {
    std::cerr << "usage: run_package PACKAGE FRAMES [BATCH] CHANNELS HEIGHT WIDTH\n";
    return 2;
  }
  setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", 1);  // otherwise a frame of another size is read out of bounds
  torch::inductor::AOTIModelPackageLoader stream(argv[1]);
  std::ifstream file(argv[2], std::ios::binary);
  std::vector<int64_t> shape;
  for (int index = 3; index < argc; index++) shape.push_back(std::stol(argv[index]));
  at::Tensor frame = at::empty(shape, at::kByte);

  int64_t foreground_count = 0;
  std::vector<double> times;
  while (file.read(static_cast<char*>(frame.data_ptr()), frame.numel())) {
    auto start = std::chrono::steady_clock::now();
    at::Tensor mask = stream.run({frame})[0];
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    foreground_count += mask.count_nonzero().item<int64_t>();
  }
  if (times.empty()) {
    std::cerr << argv[2] << " holds no complete frame\n";
    return 1;
  }
  std::sort(times.begin(), times.end());
  std::cout << foreground_count << " " << times[times.size() / 2] << "\n";
}
