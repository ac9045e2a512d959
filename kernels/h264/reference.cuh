// The reference picture: its planes of half samples, and predictions from it (8.4.2.2).
#pragma once

#include "vectors.cuh"

INLINE int reference_stride(const Job& job) { return 4 * job.columns + MARGIN / 2; }

// The index of the word that holds a sample.
INLINE int reference_index(const Job& job, int plane, int x, int y) {
    return (plane * (16 * job.rows + 2 * MARGIN) + y + MARGIN) * reference_stride(job) + ((x + MARGIN) >> 2);
}

INLINE int six_taps(int a, int b, int c, int d, int e, int f) { return a + f - 5 * (b + e) + 20 * (c + d); }

// Fills the margin, and the planes of half samples. A lane takes 4×4 samples.
INLINE void interpolate(const Job& job, int warp, Nothing&) {
    const int width = 16 * job.columns, height = 16 * job.rows;
    each_lane([&](int lane) {
        const u32 block = 32 * warp + lane, stride = reference_stride(job);
        const int left = block % stride * 4 - MARGIN, top = block / stride * 4 - MARGIN;
        if (top >= height + MARGIN) return;

        u32 whole[9];
        int halves[9][4];
        UNROLL for (int y = 0; y < 9; y++) {
            u32 words[3];
            UNROLL for (int i = 0; i < 3; i++) {
                const int x = left + 4 * i - 4;
                const u32 word =
                    job.reference[reference_index(job, 0, clamp(x, 0, width - 4), clamp(top + y - 2, 0, height - 1))];
                words[i] = x < 0 ? repeated(byte_of(word, 0)) : x >= width ? repeated(byte_of(word, 3)) : word;
            }
            whole[y] = words[1];
            halves[y][0] = dot(words[0], weights(0, 0, 1, -5), dot(words[1], weights(20, 20, -5, 1), 0));
            halves[y][1] = dot(words[0], weights(0, 0, 0, 1), dot(words[1], weights(-5, 20, 20, -5), words[2] & 255));
            halves[y][2] = dot(words[1], weights(1, -5, 20, 20), dot(words[2], weights(-5, 1, 0, 0), 0));
            halves[y][3] = dot(words[1], weights(0, 1, -5, 20), dot(words[2], weights(20, -5, 1, 0), 0));
        }

        const bool in_margin = left < 0 || left >= width || top < 0 || top >= height;
        UNROLL for (int y = 0; y < 4; y++) {
            const auto plane = [&](int plane) -> u32& {
                return job.reference[reference_index(job, plane, left, top + y)];
            };
            const auto down = [&](auto at) { return six_taps(at(0), at(1), at(2), at(3), at(4), at(5)); };
            if (in_margin) plane(0) = whole[y + 2];
            plane(1) = word_of([&](int x) { return clip((halves[y + 2][x] + 16) >> 5); });
            plane(2) =
                word_of([&](int x) { return clip((down([&](int i) { return byte_of(whole[y + i], x); }) + 16) >> 5); });
            plane(3) =
                word_of([&](int x) { return clip((down([&](int i) { return halves[y + i][x]; }) + 512) >> 10); });
        }
    });
}

// The block at a place that is given in half samples.
INLINE Block half_sample_block(const Job& job, int x, int y) {
    // This far outside, the picture no longer changes with the distance.
    const int left = clamp(x >> 1, -8, 16 * job.columns + 4), top = clamp(y >> 1, -8, 16 * job.rows + 4);
    const int first = reference_index(job, (x & 1) + 2 * (y & 1), left, top);
    Block block;
    UNROLL for (int row = 0; row < 4; row++) {
        const int index = first + row * reference_stride(job);
        block.rows[row] = bytes_from(job.reference[index], job.reference[index + 1], left);
    }
    return block;
}

// A quarter sample is the mean of the two nearest half samples. On a diagonal, those are the two that are half in one
// direction only.
INLINE Block predict_luma(const Job& job, Spot spot, int block, Vector vector) {
    const int x = 64 * spot.x + 16 * block_x(block) + x_of(vector),
              y = 64 * spot.y + 16 * block_y(block) + y_of(vector);
    const int crossed = x & y & ~((x ^ y) >> 1) & 1;
    const Block a = half_sample_block(job, (x + crossed) >> 1, y >> 1);
    const Block b = half_sample_block(job, (x + 1 - crossed) >> 1, (y + 1) >> 1);
    Block mean;
    UNROLL for (int row = 0; row < 4; row++) mean.rows[row] = average(a.rows[row], b.rows[row]);
    return mean;
}

INLINE Block predict_chroma(const Job& job, Spot spot, int block, Vector vector) {
    const int width = 8 * job.columns, height = 8 * job.rows, plane = (block - CHROMA) / 4;
    const int left = 8 * spot.x + 4 * (block & 1) + (x_of(vector) >> 3), right = x_of(vector) & 7;
    const int top = 8 * spot.y + 2 * (block & 2) + (y_of(vector) >> 3), down = y_of(vector) & 7;
    const Buffer<const u8> samples = {reinterpret_cast<const u8*>(job.reference_chroma.items),
                                      job.reference_chroma.bytes};
    int mixed[5][4];
    UNROLL for (int y = 0; y < 5; y++) {
        const int first = (plane * height + clamp(top + y, 0, height - 1)) * width;
        int row[5];
        UNROLL for (int x = 0; x < 5; x++) row[x] = samples[first + clamp(left + x, 0, width - 1)];
        UNROLL for (int x = 0; x < 4; x++) mixed[y][x] = (8 - right) * row[x] + right * row[x + 1];
    }
    return block_of([&](int x, int y) { return ((8 - down) * mixed[y][x] + down * mixed[y + 1][x] + 32) >> 6; });
}
