// Blocks of 4×4 samples, and how a macroblock's are numbered.
#pragma once

#include "common.cuh"

// 4×4 samples, a row to a word. Most of the time a lane works on one of these.
struct alignas(16) Block {
    u32 rows[4];
};

// A macroblock's blocks, as lanes and arrays number them: 16 of luma in coding order, 4 of Cb and 4 of Cr. Then come
// the DC coefficients that are coded apart from their blocks.
constexpr int CHROMA = 16;
constexpr int BLOCKS = 24;
constexpr int LUMA_DC = 24;
constexpr int CHROMA_DC = 25;
constexpr int CODED_BLOCKS = 27;

// The same, as sets with a bit for each block.
constexpr u32 LUMA_BLOCKS = 0xFFFF;
constexpr u32 CHROMA_BLOCKS = 0xFF << CHROMA;
constexpr u32 CHROMA_DC_BLOCKS = 3 << CHROMA_DC;

INLINE bool has(u32 set, int member) { return set >> member & 1; }

// Luma blocks are numbered quarter by quarter (6.4.3). The first four numbers serve for chroma too.
INLINE int block_x(int block) { return (block & 1) | (block >> 1 & 2); }
INLINE int block_y(int block) { return (block >> 1 & 1) | (block >> 2 & 2); }
INLINE int block_at(int x, int y) { return (x & 1) | (y & 1) << 1 | (x & 2) << 1 | (y & 2) << 2; }

// The block to the left of another, or above it.
struct Adjacent {
    int block;
    bool in_other_macroblock;

    INLINE static Adjacent to(int block, bool up) {
        if (block >= BLOCKS) return {block, true};
        const int first = block < CHROMA ? 0 : block & ~3;
        const int last = block < CHROMA ? 3 : 1;
        const int x = block_x(block - first) - !up;
        const int y = block_y(block - first) - up;
        return {first + block_at(x & last, y & last), x < 0 || y < 0};
    }
};

INLINE int byte_of(u32 word, int index) { return word >> 8 * index & 255; }
INLINE u32 repeated(int byte) { return byte * 0x01010101u; }
INLINE u32 byte_swapped(u32 word) { return pick_bytes(word, 0, 0x0123); }
INLINE int clip(int sample) { return clamp(sample, 0, 255); }

// The mean of each pair of bytes, rounded up.
INLINE u32 average(u32 a, u32 b) { return (a | b) - ((a ^ b) >> 1 & 0x7F7F7F7F); }

// The weighted mean of each pair of bytes, rounded. `b` has so many 64ths of the weight.
INLINE u32 blend(u32 a, u32 b, int weight) {
    constexpr u32 EVEN = 0x00FF00FF;
    const u32 even = (a & EVEN) * (64 - weight) + (b & EVEN) * weight + 0x00200020;
    const u32 odd = (a >> 8 & EVEN) * (64 - weight) + (b >> 8 & EVEN) * weight + 0x00200020;
    return pick_bytes(even << 2, odd << 2, 0x7351);
}

__device__ constexpr u32 weights(int a, int b, int c, int d) {
    return u32(a & 255) | u32(b & 255) << 8 | u32(c & 255) << 16 | u32(d & 255) << 24;
}

template <class Sample> INLINE u32 word_of(Sample sample) {
    u32 word = 0;
    UNROLL for (int x = 0; x < 4; x++) word += u32(sample(x)) << 8 * x;
    return word;
}

template <class Sample> INLINE Block block_of(Sample sample) {
    Block block;
    UNROLL for (int y = 0; y < 4; y++) block.rows[y] = word_of([&](int x) { return sample(x, y); });
    return block;
}

INLINE int sum_of_samples(const Block& block) {
    int sum = 0;
    UNROLL for (int y = 0; y < 4; y++) sum = dot(block.rows[y], weights(1, 1, 1, 1), sum);
    return sum;
}

// A block's transform, row by row.
struct Coefficients {
    int at[16];
};

// A source block, with the first half of its Hadamard transform done, to be compared with many predictions.
class Target {
    int negated[4][4];

    INLINE static u32 basis(int i) {
        return i == 0   ? weights(1, 1, 1, 1)
               : i == 1 ? weights(1, 1, -1, -1)
               : i == 2 ? weights(1, -1, -1, 1)
                        : weights(1, -1, 1, -1);
    }

   public:
    INLINE static Target of(const Block& source) {
        Target target;
        UNROLL for (int y = 0; y < 4; y++) {
            UNROLL for (int i = 0; i < 4; i++) target.negated[y][i] = -dot(source.rows[y], basis(i), 0);
        }
        return target;
    }

    // The Hadamard transform of the prediction's error. Its coefficients are 4 times the size of samples.
    INLINE Coefficients error_of(const Block& prediction) const {
        Coefficients error;
        UNROLL for (int i = 0; i < 4; i++) {
            int column[4];
            UNROLL for (int y = 0; y < 4; y++) column[y] = dot(prediction.rows[y], basis(i), negated[y][i]);
            const int upper_sum = column[0] + column[1];
            const int lower_sum = column[2] + column[3];
            const int upper_step = column[0] - column[1];
            const int lower_step = column[2] - column[3];
            error.at[i] = upper_sum + lower_sum;
            error.at[4 + i] = upper_sum - lower_sum;
            error.at[8 + i] = upper_step - lower_step;
            error.at[12 + i] = upper_step + lower_step;
        }
        return error;
    }
};
