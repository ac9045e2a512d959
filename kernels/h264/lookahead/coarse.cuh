// Finds large motion from one picture to the next, by trying every shift of the quarter-size picture within a window.
// A warp takes 2×2 macroblocks.
//
// It first tries a narrow window around standing still, and a wide one only if nothing there matches well.
// The wide one spans 256×256 samples of the full picture. It moves once the last answer nears its edge, and so keeps up
// with a pan that gathers speed. It moves no sooner, so that it also finds motion that stops or turns back.
#pragma once

#include "job.cuh"

// The shifts across and down the wide window.
constexpr int WIDE = 64;

struct CoarseMemory {
    u32 window[WIDE + 7][WIDE / 4 + 3];
    u32 patch[8][2];
};

INLINE int coarse_index(const Launch& job, int x, int y) {
    return clamp(y, 0, job.rows - 1) / 2 * ((job.columns + 1) / 2) + clamp(x, 0, job.columns - 1) / 2;
}

INLINE u32 quarter_word(const Launch& job, const Buffer<const u32>& plane, int word, int y) {
    const u32 nearest = plane[clamp(y, 0, 4 * job.rows - 1) * job.columns + clamp(word, 0, job.columns - 1)];
    return word < 0 ? repeated(byte_of(nearest, 0)) : word >= job.columns ? repeated(byte_of(nearest, 3)) : nearest;
}

// How far each macroblock's samples are from their mean.
INLINE int spread(const CoarseMemory& memory) {
    return sum_of([&](int lane) {
        if (lane >= 16) return 0;
        const int top = lane / 8 * 4;
        int sum = 8;
        UNROLL for (int y = 0; y < 4; y++) sum = dot(memory.patch[top + y][lane % 2], weights(1, 1, 1, 1), sum);
        return sad(memory.patch[lane / 2][lane % 2], repeated(sum / 16), 0);
    });
}

struct Match {
    // In samples of the quarter-size picture.
    int x, y;
    int sad;
};

// The best of `ACROSS`×`DOWN` shifts from a first one, whose `x` is a multiple of 4. Each step away from standing
// still costs `toll`.
template <int ACROSS, int DOWN> INLINE Match best_match(const SourceJob& job, CoarseMemory& memory, int first_word,
                                                        int top, int from_x, int from_y, int toll) {
    constexpr int WORDS = ACROSS / 4 + 2;
    each_lane([&](int lane) {
        for (int i = lane; i < (DOWN + 7) * WORDS; i += 32) {
            memory.window[i / WORDS][i % WORDS] =
                quarter_word(job, job.quarter_before, first_word + from_x / 4 + i % WORDS, top + from_y + i / WORDS);
        }
    });
    // A lane tries columns of 16 shifts.
    const int best = least_of([&](int lane) {
        int best = 0x7FFFFFFF;
        NO_UNROLL for (int column = lane; column < ACROSS * DOWN / 16; column += 32) {
            const int x = column % ACROSS;
            const int first_y = column / ACROSS * 16;
            int sums[16];
            UNROLL for (int i = 0; i < 16; i++) sums[i] = toll * (abs(from_x + x) + abs(from_y + first_y + i));
            UNROLL for (int y = 0; y < 16 + 7; y++) {
                const u32* row = &memory.window[first_y + y][x / 4];
                const u32 left = bytes_from(row[0], row[1], x);
                const u32 right = bytes_from(row[1], row[2], x);
                UNROLL for (int line = 0; line < 8; line++) {
                    const int i = y - line;
                    if (i < 0 || i >= 16) continue;
                    sums[i] = sad(left, memory.patch[line][0], sad(right, memory.patch[line][1], sums[i]));
                }
            }
            UNROLL for (int i = 0; i < 16; i++) best = min(best, (sums[i] * DOWN + first_y + i) * ACROSS + x);
        }
        return best;
    });
    const int x = from_x + best % ACROSS;
    const int y = from_y + best / ACROSS % DOWN;
    return {x, y, best / (ACROSS * DOWN) - toll * (abs(x) + abs(y))};
}

INLINE void coarse(const SourceJob& job, int warp, CoarseMemory& memory) {
    const int across = (job.columns + 1) / 2;
    const int first_word = warp % across * 2;
    const int top = warp / across * 8;
    each_lane([&](int lane) {
        const Buffer<const u32> own = {reinterpret_cast<const u32*>(job.quarter.items), job.quarter.bytes};
        if (lane < 16) memory.patch[lane / 2][lane % 2] = quarter_word(job, own, first_word + lane % 2, top + lane / 2);
    });
    const int flat_sad = spread(memory);
    // A match that is no better than a flat patch is chance, and would lead the next window astray.
    const auto vector_for = [&](Match match) {
        return match.sad < flat_sad ? vector_of(16 * match.x, 16 * match.y) : 0;
    };

    const Match near = best_match<32, 16>(job, memory, first_word, top, -16, -8, 1 + flat_sad / 32);
    Match far = near;
    if (near.sad > flat_sad * job.by_preset(8, 7, 5) / 16 + 96) {
        const Vector before = job.coarse_before[warp].far;
        const auto beyond = [](int shift) { return shift - clamp(shift, -WIDE * 3 / 8, WIDE * 3 / 8); };
        const int from_x = clamp(beyond(x_of(before) / 16) / 4, -48, 48) * 4 - WIDE / 2;
        const int from_y = clamp(beyond(y_of(before) / 16), -96, 96) - WIDE / 2;
        far = best_match<WIDE, WIDE>(job, memory, first_word, top, from_x, from_y, 1);
    }
    once([&] { job.coarse[warp] = {vector_for(near), vector_for(far)}; });
}
