// A run of a ResNet's blocks as one operator: its description, and where its activations lie.
#pragma once

#include <optional>

#include "norm_streams.h"

// How a block ends, or for a unit, what it is in its block. `Role` in fused.py has the same numbers.
enum Role { INNER, PROJECTION, PLAIN_END, POOLED_END, SHORTCUT_END };

// The first row of the table. Then follows a `UnitRow` for each unit, a block's projection first.
struct Options {
  int32_t half, batch_statistics, has_backward, wants_dx;
};

struct UnitRow {
  int32_t role, filters, size, stride;
};

// A convolution and its batch norm.
template <class Number>
struct Unit {
  int index;
  Window window;
  long filters;
  Number* z;
  Affine affine;

  long numbers() const { return window.pixels() * filters; }
  Activated<Number> activated() const { return {z, filters, affine}; }
  Window output(long size, long stride) const {
    const int64_t shape[] = {window.images, window.out_height, window.out_width, filters};
    return {shape, size, stride};
  }
};

template <class Number>
struct Block {
  std::vector<Unit<Number>> branch;
  std::optional<Unit<Number>> projection;
  Role end;
  Number *x, *y;
  Number* winners;  // of max pooling: which of the nine taps

  const Unit<Number>& last() const { return branch.back(); }
  Stored<Number> input() const { return {x, branch[0].window.channels}; }
  Window pooling() const { return end == POOLED_END ? last().output(3, 2) : last().output(1, 1); }
};

// Lays the tensors out in `memory`. For a backward pass all are kept. Otherwise each block overwrites
// the one before the last. With null, it only counts the bytes.
template <class Number>
struct Network {
  Options options;
  std::vector<Block<Number>> blocks;
  long bytes = 0, largest = 0;

  Network(const int32_t* table, long units, const int64_t* input, void* memory)
      : options(*reinterpret_cast<const Options*>(table)) {
    long area = 0;
    if (!options.has_backward) area = lay_out(table, units, input, nullptr, 0);
    lay_out(table, units, input, static_cast<char*>(memory), area);
  }

 private:
  // Returns the most bytes that a block takes. With an `area`, blocks take turns in two of that size.
  long lay_out(const int32_t* table, long units, const int64_t* input, char* memory, long area) {
    const UnitRow* rows = reinterpret_cast<const UnitRow*>(table) + 1;
    long used = 0, start = 0, most = 0;
    auto take = [&](long size) { return memory + std::exchange(used, used + round_up(size, 64)); };
    auto tensor = [&](long numbers) {
      largest = std::max(largest, numbers);
      return reinterpret_cast<Number*>(take(numbers * sizeof(Number)));
    };
    blocks.clear();
    int64_t shape[] = {input[0], input[1], input[2], input[3]};
    Block<Number> block{};
    block.x = tensor(elements(shape, 4));
    for (int index = 0; index < units; ++index) {
      const UnitRow row = rows[index];
      const Window window = block.branch.empty() ? Window(shape, row.size, row.stride) : block.last().output(row.size, row.stride);
      const Affine affine(reinterpret_cast<float*>(take(Affine::ROWS * row.filters * 4)), row.filters);
      const Unit<Number> unit{index, window, row.filters, tensor(window.pixels() * row.filters), affine};
      if (row.role == PROJECTION)
        block.projection = unit;
      else
        block.branch.push_back(unit);
      if (row.role == PROJECTION || row.role == INNER) continue;
      block.end = Role(row.role);
      const Window out = block.pooling();
      block.y = tensor(out.pixels() * row.filters);
      if (block.end == POOLED_END) block.winners = tensor(out.pixels() * row.filters);
      shape[1] = out.out_height, shape[2] = out.out_width, shape[3] = row.filters;
      blocks.push_back(std::exchange(block, {}));
      block.x = blocks.back().y;
      most = std::max(most, used - start);
      if (area) used = blocks.size() % 2 * area;
      start = used;
    }
    bytes = area ? 2 * area : used;
    return most;
  }
};

template <class From, class To>
void convert_tensor(const From* from, long count, To* to) {
  in_pieces(count, 1 << 16, [=](long first, long some) { convert(from + first, some, to + first); });
}
