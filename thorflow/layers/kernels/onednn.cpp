// Convolutions and matrix products by oneDNN. A few images at a time go from the source, through
// oneDNN and into the sink, so that they stay in the cache and batch norm is still folded in.
#include <array>
#include <map>
#include <mutex>
#include <optional>

#include "convolution.h"
#include "onednn_api.h"

using dnnl::Handle;

namespace {

// As `Kind` in processor.py.
enum Kind { POINTWISE = 1, THREE_BY_THREE = 2, OTHER = 4 };

constexpr long BYTES_FOR_A_THREAD = 1 << 20;

std::optional<dnnl::Api> api;
dnnl::Threads threads;
Handle engine, stream, attributes;
int chosen_kinds[2];  // in float32 and in bfloat16
long layers_run;
std::mutex in_use;

struct Operand {
  dnnl::Slot slot;
  Handle layout;
  const void* data;
};

struct Primitive {
  Handle description = nullptr, code = nullptr;

  // oneDNN's reference kernels are for checking, and far slower than ours.
  bool build() {
    const char* name = "";
    if (!description || api->primitive_desc_query(description, dnnl::NAME, 0, &name)) return false;
    return !std::strstr(name, "ref") && !api->primitive_create(&code, description);
  }

  Handle layout(dnnl::Query what) const { return api->primitive_desc_query_md(description, what, 0); }

  void run(std::vector<Operand> operands) const {
    const Handle pad = layout(dnnl::SCRATCHPAD_LAYOUT);
    if (const long bytes = api->memory_desc_get_size(pad)) operands.push_back({dnnl::SCRATCHPAD, pad, scratch<char>(LEFT, bytes)});
    std::vector<dnnl::Argument> arguments;
    int status = 0;
    for (const Operand& each : operands) {
      arguments.push_back({each.slot, nullptr});
      status |= api->memory_create(&arguments.back().memory, each.layout, engine, each.data);
    }
    if (status || (status = api->primitive_execute(code, stream, arguments.size(), arguments.data()))) {
      std::fprintf(stderr, "oneDNN failed with status %d.\n", status);
      std::_Exit(EXIT_FAILURE);
    }
    for (const dnnl::Argument& each : arguments) api->memory_destroy(each.memory);
  }
};

// Between our layout of the weights and the one that a primitive wants.
struct Reorder {
  Handle from, to;
  Primitive primitive;

  bool build(Handle source, Handle target) {
    from = source, to = target;
    return !api->reorder_primitive_desc_create(&primitive.description, from, engine, to, engine, attributes) &&
           !api->primitive_create(&primitive.code, primitive.description);
  }
  void run(const void* source, void* target) const { primitive.run({{dnnl::SRC, from, source}, {dnnl::DST, to, target}}); }
  void* into_scratch(const float* weights) const {
    void* target = scratch<char>(WEIGHTS, api->memory_desc_get_size(to));
    run(weights, target);
    return target;
  }
};

Handle layout_of(dnnl::Type type, std::array<int64_t, 4> sizes, std::array<int64_t, 4> strides = {}) {
  Handle layout = nullptr;
  if (strides[0])
    api->memory_desc_create_with_strides(&layout, 4, sizes.data(), type, strides.data());
  else
    api->memory_desc_create_with_tag(&layout, 4, sizes.data(), type, dnnl::ANY_FORMAT);
  return layout;
}

// oneDNN's kernels for one shape of layer, and for so many images at a time.
struct Plan {
  long images;
  Handle x, dy, y, dx;  // the results are float32
  Primitive forward, to_input, to_weights;
  Reorder for_forward, for_backward, of_gradient;
  bool has_forward, has_backward;

  Plan(const Convolution& layer, dnnl::Type type) : images(images_at_once(layer)) {
    const Window& window = layer.window;
    const long channels = window.channels, filters = layer.filters, size = window.size;
    auto image = [&](dnnl::Type of, long depth, long height, long width) {
      return layout_of(of, {images, depth, height, width}, {height * width * depth, 1, width * depth, depth});
    };
    x = image(type, channels, window.height, window.width);
    dx = image(dnnl::F32, channels, window.height, window.width);
    dy = image(type, filters, window.out_height, window.out_width);
    y = image(dnnl::F32, filters, window.out_height, window.out_width);
    const std::array<int64_t, 4> sizes{filters, channels, size, size};
    const Handle ours = layout_of(dnnl::F32, sizes, {channels * size * size, size * size, size, 1});
    const Handle weights = layout_of(type, sizes), dweights = layout_of(dnnl::F32, sizes);
    const int64_t strides[] = {window.stride, window.stride}, gaps[] = {0, 0}, pads[] = {window.padding, window.padding};
    api->convolution_forward_primitive_desc_create(&forward.description, engine, dnnl::FORWARD_TRAINING, dnnl::DIRECT, x,
                                                   weights, nullptr, y, strides, gaps, pads, pads, attributes);
    has_backward = has_forward = forward.build() && for_forward.build(ours, forward.layout(dnnl::WEIGHTS_LAYOUT));
    if (!has_forward) return;
    api->convolution_backward_data_primitive_desc_create(&to_input.description, engine, dnnl::DIRECT, dx, weights, dy,
                                                         strides, gaps, pads, pads, forward.description, attributes);
    api->convolution_backward_weights_primitive_desc_create(&to_weights.description, engine, dnnl::DIRECT, x, dweights,
                                                            nullptr, dy, strides, gaps, pads, pads, forward.description,
                                                            attributes);
    has_backward = to_input.build() && for_backward.build(ours, to_input.layout(dnnl::WEIGHTS_LAYOUT)) &&
                   to_weights.build() && of_gradient.build(to_weights.layout(dnnl::DIFF_WEIGHTS_LAYOUT), ours);
  }

  // Every piece reads the weights and adds to their gradient, so large weights call for large pieces.
  static long images_at_once(const Convolution& layer) {
    const Window& window = layer.window;
    const long budget = omp_get_max_threads() * std::max(BYTES_FOR_A_THREAD, 8 * layer.filters * window.depth());
    const long image = 4 * (window.height * window.width * window.channels + window.positions() * layer.filters);
    long images = std::clamp(budget / image, 1L, window.images);
    while (window.images % images) --images;
    return images;
  }
};

template <class Number>
bool is_chosen(const Window& window) {
  const Kind kind = window.size == 1 ? POINTWISE : window.size == 3 && window.stride == 1 ? THREE_BY_THREE : OTHER;
  // On an image narrower than its window, oneDNN 3.10's weight gradient in bfloat16 is wrong.
  const bool fits = std::min(window.height, window.width) >= window.size;
  return chosen_kinds[PER_WORD<Number> - 1] & kind && fits && window.images;
}

template <class Number>
const Plan& plan_for(const Convolution& layer) {
  static std::map<std::array<long, 8>, Plan> plans;
  const Window& window = layer.window;
  api->threadpool_interop_set_max_concurrency(threads.count());
  const std::array<long, 8> key{window.images, window.height, window.width,  window.channels,
                                window.size,   window.stride, layer.filters, threads.count()};
  return plans.try_emplace(key, layer, PER_WORD<Number> == 2 ? dnnl::BF16 : dnnl::F32).first->second;
}

template <class Number>
Number* stage(const Source& source, long origin, long pixels, long channels, Use use) {
  Number* staged = scratch<Number>(use, pixels * channels);
  in_pieces(pixels, 256, [&](long first, long count) { source.read(origin + first, count, staged + first * channels, channels); });
  return staged;
}

void deliver(const float* results, long origin, long pixels, long channels, Sink& sink) {
  in_pieces(pixels, 256, [&](long first, long count) { sink.write(origin + first, count, results + first * channels, channels); });
}

}  // namespace

template <class Number>
bool OneDnn<Number>::forward(const Convolution& layer, const Source& x, Sink& y) {
  const Window& window = layer.window;
  if (!is_chosen<Number>(window)) return false;
  const std::lock_guard lock(in_use);
  const Plan& plan = plan_for<Number>(layer);
  if (!plan.has_forward) return false;
  const long inputs = plan.images * window.height * window.width, outputs = plan.images * window.positions();
  const void* weights = plan.for_forward.into_scratch(layer.weights);
  float* results = scratch(OUTPUT, outputs * layer.filters);
  for (long piece = 0; piece < window.images / plan.images; ++piece) {
    const Number* staged = stage<Number>(x, piece * inputs, inputs, window.channels, INPUT);
    plan.forward.run({{dnnl::SRC, plan.x, staged}, {dnnl::WEIGHTS, plan.for_forward.to, weights}, {dnnl::DST, plan.y, results}});
    deliver(results, piece * outputs, outputs, layer.filters, y);
  }
  return ++layers_run;
}

template <class Number>
bool OneDnn<Number>::backward(const Convolution& layer, const Source& x, const Source& dy, Sink* dx, float* dweights) {
  const Window& window = layer.window;
  if (!is_chosen<Number>(window)) return false;
  const std::lock_guard lock(in_use);
  const Plan& plan = plan_for<Number>(layer);
  if (!plan.has_backward) return false;
  const long inputs = plan.images * window.height * window.width, outputs = plan.images * window.positions();
  const long numbers = api->memory_desc_get_size(plan.of_gradient.from) / 4;
  const void* weights = dx ? plan.for_backward.into_scratch(layer.weights) : nullptr;
  float *sums = scratch(SUMS, numbers), *results = scratch(OUTPUT, inputs * window.channels);
  for (long piece = 0; piece < window.images / plan.images; ++piece) {
    const Operand gradient{dnnl::DIFF_DST, plan.dy, stage<Number>(dy, piece * outputs, outputs, layer.filters, GRADIENT)};
    if (dweights) {
      float* part = piece ? scratch(RIGHT, numbers) : sums;
      const Number* staged = stage<Number>(x, piece * inputs, inputs, window.channels, INPUT);
      plan.to_weights.run({{dnnl::SRC, plan.x, staged}, gradient, {dnnl::DIFF_WEIGHTS, plan.of_gradient.from, part}});
#pragma omp parallel for simd schedule(static)
      for (long i = 0; i < (piece ? numbers : 0); ++i) sums[i] += part[i];
    }
    if (!dx) continue;
    plan.to_input.run({gradient, {dnnl::WEIGHTS, plan.for_backward.to, weights}, {dnnl::DIFF_SRC, plan.dx, results}});
    deliver(results, piece * inputs, inputs, window.channels, *dx);
  }
  if (dweights) plan.of_gradient.run(sums, dweights);
  return ++layers_run;
}

template struct OneDnn<float>;
template struct OneDnn<Bfloat16>;

// Gives the kinds of layer in two masks to the oneDNN at `path`. Returns null, or why it can't.
EXPORTED const char* UseOneDnn(const char* path, int float32_kinds, int bfloat16_kinds) {
  if (!stream) {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (!library) return dlerror();
    if (!api.emplace(library).is_whole || *api->version() != 3) return "it is not oneDNN 3 with a thread pool";
    api->set_max_cpu_isa(dnnl::ALL_INSTRUCTIONS);
    if (api->engine_create(&engine, dnnl::CPU, 0) || api->primitive_attr_create(&attributes) ||
        api->primitive_attr_set_deterministic(attributes, true) ||
        api->primitive_attr_set_scratchpad_mode(attributes, dnnl::USER_SCRATCHPAD) ||
        api->threadpool_interop_stream_create(&stream, engine, &threads))
      return "it did not start";
  }
  chosen_kinds[0] = float32_kinds;
  chosen_kinds[1] = bfloat16_kinds;
  return nullptr;
}

// A layer for which oneDNN has no kernel falls to ours in silence, so tests and benchmarks count.
EXPORTED long LayersRunByOneDnn() { return layers_run; }
