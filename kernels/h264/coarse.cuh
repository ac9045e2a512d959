// Finds large motion, by trying every shift of the small picture within a window. A warp takes 2×2 macroblocks.
//
// The window spans 256×256 samples of the full picture. It moves once the last picture's answer nears its edge, and so
// keeps up with a pan that gathers speed. It moves no sooner, so that it also finds motion that stops or turns back.
#pragma once

#include "vectors.cuh"

constexpr int SHIFTS_X = 64, SHIFTS_Y = 64, WINDOW_WORDS = SHIFTS_X / 4 + 2;

struct CoarseMemory {
    u32 window[SHIFTS_Y + 7][WINDOW_WORDS + 1];
    u32 patch[8][2];
};

INLINE int coarse_index(const Job& job, int x, int y) {
    return clamp(y, 0, job.rows - 1) / 2 * ((job.columns + 1) / 2) + clamp(x, 0, job.columns - 1) / 2;
}

INLINE u32 small_word(const Job& job, const Buffer<const u32>& small, int word, int y) {
    const u32 nearest = small[clamp(y, 0, 4 * job.rows - 1) * job.columns + clamp(word, 0, job.columns - 1)];
    return word < 0 ? repeated(byte_of(nearest, 0)) : word >= job.columns ? repeated(byte_of(nearest, 3)) : nearest;
}

// How far each macroblock's samples are from their mean.
INLINE int spread(const CoarseMemory& memory) {
    return sum_of([&](int lane) {
        if (lane >= 16) return 0;
        const int top = lane / 8 * 4;
        int sum = 8;
        UNROLL for (int y = 0; y < 4; y++) sum = dot(memory.patch[top + y][lane % 2], weights(1, 1, 1, 1), sum);
        return distance(memory.patch[lane / 2][lane % 2], repeated(sum / 16), 0);
    });
}

INLINE void coarse(const Job& job, int warp, CoarseMemory& memory) {
    const int across = (job.columns + 1) / 2, first_word = warp % across * 2, top = warp / across * 8;
    const Vector before = job.coarse_before[warp];
    // The first shift, in small samples.
    const auto beyond = [](int shift, int shifts) { return shift - clamp(shift, -shifts * 3 / 8, shifts * 3 / 8); };
    const int from_x = clamp(beyond(x_of(before) / 16, SHIFTS_X) / 4, -48, 48) * 4 - SHIFTS_X / 2;
    const int from_y = clamp(beyond(y_of(before) / 16, SHIFTS_Y), -96, 96) - SHIFTS_Y / 2;
    each_lane([&](int lane) {
        for (int i = lane; i < (SHIFTS_Y + 7) * WINDOW_WORDS; i += 32) {
            const int y = i / WINDOW_WORDS, word = i % WINDOW_WORDS;
            memory.window[y][word] =
                small_word(job, job.small_before, first_word + from_x / 4 + word, top + from_y + y);
        }
        const Buffer<const u32> small = {reinterpret_cast<const u32*>(job.small.items), job.small.bytes};
        if (lane < 16) memory.patch[lane / 2][lane % 2] = small_word(job, small, first_word + lane % 2, top + lane / 2);
    });

    // A lane tries columns of 16 shifts. Short ones are favoured, so that flat areas stand still.
    const int best = least_of([&](int lane) {
        const int word = lane % 16;
        int best = 0x7FFFFFFF;
        NO_UNROLL for (int column = 0; column < SHIFTS_Y / 8; column++) {
            const int byte = column % 4, x = 4 * word + byte, first_y = column / 4 * 32 + lane / 16 * 16;
            int sums[16];
            UNROLL for (int i = 0; i < 16; i++) sums[i] = abs(from_x + x) + abs(from_y + first_y + i);
            UNROLL for (int y = 0; y < 16 + 7; y++) {
                const u32* row = &memory.window[first_y + y][word];
                const u32 left = bytes_from(row[0], row[1], byte), right = bytes_from(row[1], row[2], byte);
                UNROLL for (int line = 0; line < 8; line++) {
                    const int i = y - line;
                    if (i < 0 || i >= 16) continue;
                    sums[i] = distance(left, memory.patch[line][0], distance(right, memory.patch[line][1], sums[i]));
                }
            }
            UNROLL for (int i = 0; i < 16; i++) best = min(best, (sums[i] * SHIFTS_Y + first_y + i) * SHIFTS_X + x);
        }
        return best;
    });

    const int x = from_x + best % SHIFTS_X, y = from_y + best / SHIFTS_X % SHIFTS_Y;
    const int intra = spread(memory), inter = best / (SHIFTS_X * SHIFTS_Y) - abs(x) - abs(y);
    each_lane([&](int lane) {
        if (lane) return;
        // A match that is no better than a flat patch is chance, and would lead the next window astray.
        job.coarse[warp] = inter < intra ? vector_of(16 * x, 16 * y) : 0;
        job.efforts[warp] = {intra, min(intra, inter)};
    });
}
