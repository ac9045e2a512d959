// Copies the caller's picture into whole macroblocks, and makes a small copy of its luma. A warp takes a macroblock.
#pragma once

#include "blocks.cuh"

INLINE void prepare(const Job& job, int warp, Nothing&) {
    const Spot spot = spot_of(job, warp);
    each_lane([&](int lane) {
        if (lane >= BLOCKS) return;
        // Past the picture's edge its last samples repeat, which is cheap to code.
        const int chroma = lane >= CHROMA, block = chroma ? lane % 4 : lane, across = 4 >> chroma;
        const int column = spot.x * across + block_x(block), row = spot.y * across + block_y(block);
        const int right = (job.width >> chroma) - 1, bottom = (job.height >> chroma) - 1;
        const Buffer<const u8> plane = chroma ? job.chroma : job.luma;
        const int stride = chroma ? job.chroma_stride : job.luma_stride, first = lane >= CHROMA + 4;
        const Block samples = block_of([&](int x, int y) {
            return plane[min(4 * row + y, bottom) * stride + (min(4 * column + x, right) << chroma) + first];
        });
        job.source[spot.index * BLOCKS + lane] = samples;
        if (chroma) return;
        int sum = 8;
        UNROLL for (int y = 0; y < 4; y++) sum = dot(samples.rows[y], weights(1, 1, 1, 1), sum);
        job.small[row * 4 * job.columns + column] = sum / 16;
    });
}
