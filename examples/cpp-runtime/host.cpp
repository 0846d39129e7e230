// The host's program: sums = row_sum(0.5 * x * transpose(w)), one tile of rows at a time.
#include "chip.h"
#include "record.h" // argtape

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace {

constexpr uint32_t kTiles = 8, kTileRows = 64, kRows = kTiles * kTileRows, kColumns = 96;

// A new matrix on the chip, holding a pattern that depends on `seed`.
argtape_tensor matrix(Chip &chip, uint32_t rows, uint32_t columns, size_t seed) {
    std::vector<float> values(size_t{rows} * columns);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = static_cast<float>(i * seed % 251) / 251.0F;
    argtape_tensor tensor{};
    tensor.buffer_bytes = values.size() * sizeof(float);
    tensor.dtype = ARGTAPE_FLOAT32;
    tensor.ndim = 2;
    tensor.shape[0] = rows;
    tensor.shape[1] = tensor.strides[0] = columns;
    tensor.strides[1] = 1;
    if (chip.allocate(tensor.buffer_bytes, &tensor.buffer_addr) != 0 ||
        chip.copy_in(tensor.buffer_addr, values.data(), tensor.buffer_bytes) != 0)
        throw std::runtime_error("the chip is out of memory");
    return tensor;
}

argtape_tensor tile(argtape_tensor whole, uint32_t index) {
    whole.shape[0] = kTileRows;
    whole.start_offset = uint64_t{index} * kTileRows * whole.strides[0];
    return whole;
}

argtape_tensor transposed(argtape_tensor tensor) {
    std::swap(tensor.shape[0], tensor.shape[1]);
    std::swap(tensor.strides[0], tensor.strides[1]);
    return tensor;
}

Task &add_task(Launch &launch, uint32_t func, std::initializer_list<std::pair<argtape_tensor, Access>> args,
               const std::vector<uint64_t> &deps) {
    Task &task = launch.tasks[launch.task_count];
    task.id = launch.task_count++;
    task.func = func;
    task.blocks = 1;
    for (const auto &[tensor, access] : args) {
        task.tensors[task.tensor_count] = tensor;
        task.access[task.tensor_count++] = access;
    }
    std::copy(deps.begin(), deps.end(), task.deps);
    task.dep_count = static_cast<uint16_t>(deps.size());
    return task;
}

// Returns the tensor that will hold the result.
argtape_tensor plan(Chip &chip, Launch &launch) {
    const argtape_tensor x = matrix(chip, kRows, kColumns, 7), w = matrix(chip, kColumns, kColumns, 13);
    const argtape_tensor y = matrix(chip, kRows, kColumns, 0), sums = matrix(chip, kRows, 1, 0);
    std::vector<uint64_t> scaled;
    for (uint32_t index = 0; index < kTiles; index++) {
        const argtape_tensor out = tile(y, index);
        const Task &product =
            add_task(launch, 0, {{tile(x, index), kRead}, {transposed(w), kRead}, {out, kWrite}}, {});
        Task &scale = add_task(launch, 1, {{out, kUpdate}}, {product.id});
        scale.blocks = 4;
        scale.scalar_count = 1;
        scale.scalars[0] = argtape_float_bits(0.5F);
        scale.scalar_dtypes[0] = ARGTAPE_FLOAT32;
        scaled.push_back(scale.id);
    }
    add_task(launch, 2, {{y, kRead}, {sums, kWrite}}, scaled);
    return sums;
}

bool run(bool mappable, const char *tape) {
    Chip chip(mappable);
    Launch launch{};
    const argtape_tensor sums = plan(chip, launch);
    const std::string folder = std::filesystem::canonical("/proc/self/exe").parent_path();

    argtape_host *recording = tape != nullptr ? start_recording(chip, tape, launch) : nullptr; // argtape
    const bool ran = chip.run(folder, launch);
    const bool recorded = recording == nullptr || finish_recording(recording); // argtape

    std::vector<float> values(kRows);
    if (!ran || chip.copy_out(values.data(), sums.buffer_addr, sums.buffer_bytes) != 0)
        throw std::runtime_error("the device failed");
    std::printf("total %.17g\n", std::accumulate(values.begin(), values.end(), 0.0));
    return recorded;
}

} // namespace

int main(int argc, char **argv) {
    const std::string mode = argc == 2 || argc == 3 ? argv[1] : "";
    if (mode != "mapped" && mode != "copied") {
        std::fputs("usage: tiny-host mapped|copied [TAPE]\n", stderr);
        return 2;
    }
    try {
        return run(mode == "mapped", argc == 3 ? argv[2] : nullptr) ? 0 : 1;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "error: %s\n", error.what());
        return 1;
    }
}
