// Runs kernels under an emulator. It reads a name, the threads and the tensors, and writes the tensors back.
#include <dlfcn.h>
#include <omp.h>

#include <cstdint>
#include <cstdio>
#include <vector>

static int64_t number() {
  int64_t value = 0;
  return std::fread(&value, 8, 1, stdin) ? value : 0;
}

int main(int, char** arguments) {
  using Kernel = int (*)(int, void**, int*, int64_t**, void*, void*, void*);
  void* library = dlopen(arguments[1], RTLD_NOW);
  for (char name[64]; std::fread(name, 64, 1, stdin);) {
    omp_set_num_threads(number());
    const int count = number();
    std::vector<std::vector<float>> data(count);
    std::vector<std::vector<int64_t>> sizes(count);
    std::vector<void*> tensors;
    std::vector<int64_t*> shapes;
    std::vector<int> dimensions;
    for (int i = 0; i < count; ++i) {
      long elements = 1;
      sizes[i].resize(number());
      for (int64_t& size : sizes[i]) elements *= size = number();
      data[i].resize(elements);
      if (std::fread(data[i].data(), 4, elements, stdin) != data[i].size()) return 1;
      tensors.push_back(data[i].data());
      shapes.push_back(sizes[i].data());
      dimensions.push_back(sizes[i].size());
    }
    reinterpret_cast<Kernel>(dlsym(library, name))(count, tensors.data(), dimensions.data(), shapes.data(), 0, 0, 0);
    for (const auto& tensor : data) std::fwrite(tensor.data(), 4, tensor.size(), stdout);
    std::fflush(stdout);
  }
}
