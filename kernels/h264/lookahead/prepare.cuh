// Copies the caller's picture into whole macroblocks, shrinks its luma, and sets each macroblock's adaptive
// quantisation. A warp takes a macroblock.
#pragma once

#include "job.cuh"

INLINE Block read_block(const SourceJob& job, Spot spot, int block) {
    const int chroma = block >= CHROMA;
    const int left = 4 * (spot.x * (4 >> chroma) + block_x(chroma ? block % 4 : block));
    const int top = 4 * (spot.y * (4 >> chroma) + block_y(chroma ? block % 4 : block));
    const int right = (job.width >> chroma) - 1;
    const int bottom = (job.height >> chroma) - 1;
    const int component = block >= CHROMA + 4;
    const Buffer<const u8> luma = job.luma;
    const Buffer<const u8> pairs = job.chroma;
    const Buffer<const u8> plane = {chroma ? pairs.items : luma.items, chroma ? pairs.bytes : luma.bytes};
    const int stride = job.luma_stride + chroma * (job.chroma_stride - job.luma_stride);
    // Past the picture's edge its last samples repeat, which is cheap to code.
    return block_of([&](int x, int y) {
        return plane[min(top + y, bottom) * stride + (min(left + x, right) << chroma) + component];
    });
}

// The means of the two squares of 2×2 samples in two rows, as two bytes.
INLINE int halved(u32 upper, u32 lower) {
    const int left = dot(upper, weights(1, 1, 0, 0), dot(lower, weights(1, 1, 0, 0), 2)) / 4;
    const int right = dot(upper, weights(0, 0, 1, 1), dot(lower, weights(0, 0, 1, 1), 2)) / 4;
    return left | right << 8;
}

// Errors show most where there is least texture to hide them. The QP rises by 5/8 as the variance doubles, and is the
// picture's own at a variance of 64. Each lane has the variance of its quarter, times 64.
INLINE int aq_offset(const PerLane<int>& variances) {
    // Below this, a flatter block gets no finer.
    constexpr int LEAST_VARIANCE = 8;
    const auto logs = sums_of(12, [&](int lane) { return log2_of(variances[lane] + 64 * LEAST_VARIANCE); });
    return (from_lane(logs, 0) / 4 - 12 * UNIT) * 5 / 8;
}

INLINE void prepare(const SourceJob& job, int warp, Nothing&) {
    const Spot spot = spot_of(job, warp);
    const auto blocks = per_lane([&](int lane) { return read_block(job, spot, min(lane, BLOCKS - 1)); });
    const auto sums = per_lane([&](int lane) { return sum_of_samples(blocks[lane]); });
    const auto halves = per_lane([&](int lane) {
        const u32* rows = blocks[lane].rows;
        return halved(rows[0], rows[1]) | halved(rows[2], rows[3]) << 16;
    });
    const auto beside = across(halves, 1);
    each_lane([&](int lane) {
        if (lane < BLOCKS) job.source[spot.index * BLOCKS + lane] = blocks[lane];
        if (lane >= CHROMA) return;
        const int column = 4 * spot.x + block_x(lane);
        const int row = 4 * spot.y + block_y(lane);
        job.quarter[row * 4 * job.columns + column] = (sums[lane] + 8) / 16;
        // Of two blocks side by side, the left one writes their upper row and the right one their lower.
        const u32 word = pick_bytes(halves[lane], beside[lane], lane % 2 ? 0x3276 : 0x5410);
        const int index = half_index(job, column / 2, 2 * row + lane % 2);
        job.half[index] = word;
        UNROLL for (int i = 1; i <= 2; i++) {
            if (column / 2 == 0) job.half[index - i] = repeated(byte_of(word, 0));
            if (column / 2 == 2 * job.columns - 1) job.half[index + i] = repeated(byte_of(word, 3));
        }
    });

    const auto totals = sum_over(sums, 3);
    const auto squares = sums_of(3, [&](int lane) {
        int sum = 0;
        UNROLL for (int y = 0; y < 4; y++) sum = dot_unsigned(blocks[lane].rows[y], blocks[lane].rows[y], sum);
        return sum;
    });
    Analysis analysis = {};
    analysis.aq_offset =
        aq_offset(per_lane([&](int lane) { return squares[lane] - totals[lane] * totals[lane] / 64; }));
    analysis.chroma[0] = (from_lane(totals, CHROMA) + 32) / 64;
    analysis.chroma[1] = (from_lane(totals, CHROMA + 4) + 32) / 64;
    once([&] { job.analysis[spot.index] = analysis; });
}
