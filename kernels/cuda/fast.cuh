// The kernels that run at memory bandwidth. A thread starts all its loads before it uses any, and
// nothing is read twice. The region is a flat array of fragments.
#pragma once

#include "kernels/cuda/convert.cuh"

// One thread's share of the input. Fragments outside the region are zeros.
template <Fp8Walk Walk, int In, int Out, int Swiglu,
          int Fragments = FP8_THREAD_FRAGMENTS(Walk, In, Out, Swiglu)>
struct Share {
    static constexpr int COUNT = FP8_FRAGMENT_ELEMENTS(Out);
    static constexpr int FRAGMENTS = Fragments;

    uint32_t index[FRAGMENTS];
    bool inside[FRAGMENTS];
    Fragment<In, COUNT> fragments[FRAGMENTS] = {};

    __device__ void place_in_order(const Fp8Op &op) {
        for (int k = 0; k < FRAGMENTS; k++) {
            index[k] = (blockIdx.x * FRAGMENTS + k) * FP8_THREADS + threadIdx.x;
            inside[k] = index[k] < op.rows * op.cols / COUNT;
        }
    }

    __device__ void load(const Task &task) {
        Fragment<In, COUNT> ups[FRAGMENTS] = {};
        const bool interleaved = Swiglu == FP8_ANY_SWIGLU && task.op.in.interleaved;
        for (int k = 0; k < FRAGMENTS; k++)
            if (inside[k]) {
                fragments[k].load(task.op.in.data, index[k] << interleaved);
                if constexpr (Swiglu)
                    ups[k].load(task.op.second.data, (index[k] << interleaved) + interleaved);
            }
#pragma unroll
        for (int k = 0; k < FRAGMENTS; k++)
            if constexpr (Swiglu == FP8_ANY_SWIGLU) {
                if (interleaved)
                    separate(fragments[k], ups[k]);
                apply_any_swiglu(fragments[k], task, ups[k]);
            } else if constexpr (Swiglu) {
                apply_swiglu(fragments[k], task, ups[k]);
            }
    }

    // Moves the other fragments up by one.
    __device__ void drop_first() {
        for (int k = 1; k < FRAGMENTS; k++) {
            index[k - 1] = index[k];
            inside[k - 1] = inside[k];
            fragments[k - 1] = fragments[k];
        }
    }
};

FP8_INLINE uint32_t scale_index(const Task &task, const Fp8Scales &scales, uint32_t element) {
    const Fp8Geometry &geometry = task.geometry;
    const uint32_t row = element / geometry.by_cols;
    const uint32_t col = element - row * task.op.cols;
    return (row + scales.row_offset) / geometry.by_block_rows * scales.pitch +
           (col + scales.col_offset) / geometry.by_block_cols;
}

// The loops are inside the branches, which the compiler would otherwise repeat for each fragment.
template <typename Share>
FP8_INLINE void load_scale_codes(uint32_t (&codes)[Share::FRAGMENTS], const Task &task,
                                 const Fp8Scales &scales, const Share &share) {
    const auto for_each_fragment = [&](auto step) {
        for (int k = 0; k < Share::FRAGMENTS; k++)
            codes[k] = step(codes[k]);
    };
    for (int k = 0; k < Share::FRAGMENTS; k++)
        codes[k] = share.inside[k] ? share.index[k] * Share::COUNT : 0;
    if (task.geometry.scales_in_order)
        for_each_fragment([&](uint32_t element) { return element / task.geometry.by_block_cols; });
    else
        for_each_fragment([&](uint32_t element) { return scale_index(task, scales, element); });
    if (scales.codec.width == 8)
        for_each_fragment([&](uint32_t index) { return load_word(scales.data, 8, index); });
    else
        for_each_fragment(
            [&](uint32_t index) { return load_word(scales.data, scales.codec.width, index); });
}

// Loads a placed share. A quantized one becomes f32, so that the rest need not know.
template <Fp8Walk Walk, int In, int Out, int Swiglu>
FP8_INLINE auto load_wide(Tally &tally, const Task &task, Share<Walk, In, Out, Swiglu> share) {
    share.load(task);
    if constexpr (In >= 16) {
        return share;
    } else {
        const Fp8Scales &scales = task.op.in.scales;
        uint32_t codes[share.FRAGMENTS] = {};
        if (scales.data)
            load_scale_codes(codes, task, scales, share);
        Share<Walk, 32, Out, Swiglu, share.FRAGMENTS> wide;
#pragma unroll
        for (int k = 0; k < share.FRAGMENTS; k++) {
            const float factor = !share.inside[k] ? 0
                                 : scales.data    ? scale_value(scales, codes[k])
                                                  : 1.0F;
            float values[share.COUNT];
            decode(values, tally, task, share.fragments[k]);
            for (int i = 0; i < share.COUNT; i++)
                wide.fragments[k].words[i] = fp8_bits(values[i] * factor);
            wide.index[k] = share.index[k];
            wide.inside[k] = share.inside[k];
        }
        return wide;
    }
}

// Orders as magnitudes do: a code of 16 bits, or an f32's bits.
template <int Width, int Count>
FP8_INLINE uint32_t largest_key(const Task &task, const Fragment<Width, Count> &fragment) {
    if constexpr (Width == 16)
        return largest_code(fragment);
    else
        return fp8_bits(largest_magnitude(task, fragment));
}

template <int In> FP8_INLINE float magnitude_of_key(const Task &task, uint32_t key) {
    return In == 16 ? decode_half(task.op.in.codec, key) : fp8_float(key);
}

template <int In, int Out, int Swiglu> FP8_INLINE void walk_fragments(const Task &task) {
    Share<FP8_WALK_FRAGMENTS, In, Out, Swiglu> share;
    share.place_in_order(task.op);
    share.load(task);
    const Fp8Scales &scales = In < 16 ? task.op.in.scales : task.op.out.scales;
    const bool scaled = !Swiglu && scales.data;
    uint32_t codes[share.FRAGMENTS] = {};
    if (scaled)
        load_scale_codes(codes, task, scales, share);

    Tally tally = {};
#pragma unroll
    for (int k = 0; k < share.FRAGMENTS; k++)
        if (share.inside[k])
            convert<Out>(tally, task, share.fragments[k],
                         scaled ? scale_value(scales, codes[k]) : 1.0F, share.index[k]);
    report(task, tally);
}

// Chooses a block's scale; `owner` stores it.
FP8_INLINE float choose_scale(const Task &task, float amax, bool owner, uint32_t index) {
    const Fp8Op &op = task.op;
    const uint32_t code = plain_scale_code(op, fp8_bits(amax));
    if (owner)
        store_word(op.out.scales.data, op.out.scales.codec.width, index, code);
    // Zeros come out alike under any scale, and E8M0's scale for them is not a moderate one.
    return amax != 0 ? scale_value(op.out.scales, code) : 1.0F;
}

struct GroupScale {
    float amax, scale;
};

// Where lanes share their groups, the even ones choose the first fragment's scale and the odd ones
// the second's.
template <int In, typename Share>
FP8_INLINE void choose_group_scales(GroupScale (&groups)[2], const Task &task, const Share &share) {
    const uint32_t lanes = task.geometry.lanes;
    const auto choose = [&](uint32_t largest, bool owner, uint32_t index) {
        const float amax = magnitude_of_key<In>(task, largest);
        return GroupScale{
            amax, choose_scale(task, amax, owner, index / task.geometry.by_block_fragments)};
    };
    const uint32_t first = largest_key(task, share.fragments[0]);
    const uint32_t second = largest_key(task, share.fragments[1]);
    if (lanes == 1) {
        groups[0] = choose(first, share.inside[0], share.index[0]);
        groups[1] = choose(second, share.inside[1], share.index[1]);
        return;
    }
    const bool odd = threadIdx.x & 1;
    uint32_t largest =
        max(odd ? second : first, __shfl_xor_sync(WHOLE_WARP, odd ? first : second, 1));
#pragma unroll 1
    for (uint32_t distance = 2; distance < lanes; distance *= 2)
        largest = max(largest, __shfl_xor_sync(WHOLE_WARP, largest, distance));
    const GroupScale own = choose(
        largest, (odd ? share.inside[1] : share.inside[0]) && (threadIdx.x & (lanes - 1)) < 2,
        odd ? share.index[1] : share.index[0]);
    for (int k = 0; k < 2; k++)
        groups[k] = {__shfl_sync(WHOLE_WARP, own.amax, k, 2),
                     __shfl_sync(WHOLE_WARP, own.scale, k, 2)};
}

template <int In, int Out, int Swiglu> FP8_INLINE void walk_groups(const Task &task) {
    Share<FP8_WALK_GROUPS, In, Out, Swiglu> placed;
    placed.place_in_order(task.op);
    Tally tally = {};
    const auto share = load_wide(tally, task, placed);
    GroupScale groups[share.FRAGMENTS];
    choose_group_scales<In>(groups, task, share);
#pragma unroll
    for (int k = 0; k < share.FRAGMENTS; k++)
        if (share.inside[k])
            convert<Out>(tally, task, share.fragments[k], groups[k].scale, share.index[k],
                         &groups[k].amax);
    report(task, tally);
}

template <int In, int Out, int Swiglu> FP8_INLINE void walk_blocks(const Task &task) {
    __shared__ uint32_t of_warps[FP8_MAX_THREADS / FP8_WARP];
    const Fp8Op &op = task.op;
    const Fp8Geometry &geometry = task.geometry;
    const uint32_t block_row = blockIdx.x / geometry.by_blocks_across;
    const uint32_t block_col = blockIdx.x - block_row * geometry.blocks_across;
    const uint32_t first_row = block_row * op.out.scales.block_rows;
    const uint32_t rows = min(op.out.scales.block_rows, op.rows - first_row);

    Share<FP8_WALK_BLOCKS, In, Out, Swiglu> placed;
    const uint32_t across = op.cols / placed.COUNT;
    for (int k = 0; k < placed.FRAGMENTS; k++) {
        const uint32_t fragment = k * blockDim.x + threadIdx.x;
        const uint32_t row = fragment / geometry.by_block_fragments;
        const uint32_t col = fragment + (block_col - row) * geometry.block_fragments;
        placed.index[k] = (first_row + row) * across + col;
        placed.inside[k] = row < rows && col < across;
    }
    Tally tally = {};
    auto share = load_wide(tally, task, placed);

    uint32_t largest = 0;
    for (int k = 0; k < share.FRAGMENTS; k++)
        largest = max(largest, largest_key(task, share.fragments[k]));
    const uint32_t lane = threadIdx.x % FP8_WARP;
    largest = warp_max(largest);
    if (lane == 0)
        of_warps[threadIdx.x / FP8_WARP] = largest;
    __syncthreads();
    largest = warp_max(lane < blockDim.x / FP8_WARP ? of_warps[lane] : 0);

    const float amax = magnitude_of_key<In>(task, largest);
    const float scale =
        choose_scale(task, amax, threadIdx.x == 0, block_row * op.out.scales.pitch + block_col);
    // The fragments take turns in the same registers, since unrolled code would be slower to fetch.
#pragma unroll 1
    for (int k = 0; k < share.FRAGMENTS; k++, share.drop_first())
        if (share.inside[0])
            convert<Out>(tally, task, share.fragments[0], scale, share.index[0], &amax);
    report(task, tally);
}
