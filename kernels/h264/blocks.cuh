// Blocks of 4×4 samples, and a quick estimate of what a prediction of one would cost.
#pragma once

#include "job.cuh"

// Luma blocks are numbered quarter by quarter (6.4.3). The first four numbers serve for chroma too.
INLINE int block_x(int block) { return (block & 1) | (block >> 1 & 2); }
INLINE int block_y(int block) { return (block >> 1 & 1) | (block >> 2 & 2); }
INLINE int block_at(int x, int y) { return (x & 1) | (y & 1) << 1 | (x & 2) << 1 | (y & 2) << 2; }

INLINE int byte_of(u32 word, int index) { return word >> 8 * index & 255; }
INLINE u32 repeated(int byte) { return byte * 0x01010101u; }
INLINE int clip(int sample) { return clamp(sample, 0, 255); }

// The mean of each pair of bytes, rounded up.
INLINE u32 average(u32 a, u32 b) { return (a | b) - ((a ^ b) >> 1 & 0x7F7F7F7F); }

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

// Table 8-15.
TABLE u8 CHROMA_QPS[22] = {29, 30, 31, 32, 32, 33, 34, 34, 35, 35, 36, 36, 37, 37, 37, 38, 38, 38, 39, 39, 39, 39};
INLINE int chroma_qp(int qp) { return qp < 30 ? qp : CHROMA_QPS[qp - 30]; }

// `normAdjust4x4` (8.5.9): for places whose coordinates are both even, mixed, and both odd.
TABLE u8 STEPS[6][3] = {{10, 13, 16}, {11, 14, 18}, {13, 16, 20}, {14, 18, 23}, {16, 20, 25}, {18, 23, 29}};

// The cost of a choice is its squared error plus a price for each bit. Here errors are of Hadamard coefficients, which
// are 4 times the size of samples.
//
// A small coefficient will be dropped, and costs its square. From the knee on it will be coded, and its cost grows
// only slowly. So one measure compares blocks that will be skipped with blocks that won't, as no sum of magnitudes can.
struct Prices {
    int knee, slope, bit;
};

INLINE Prices prices_for(const Job& job) {
    // 16 times the quantiser's step. Like every price in these kernels, the factors were tuned on natural footage.
    const int step = STEPS[job.qp % 6][0] << job.qp / 6;
    return {step * 3 / 16 + 1, step * 5 / 128 + 1, step * step * 3 / 512 + 1};
}

// More than any choice costs, with room for a price of bits and a tag of 2 bits.
constexpr int NEVER = 1 << 28;

// A source block, with the first half of its transform done.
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

    INLINE int cost(const Block& prediction, const Prices& prices) const {
        int squares = 0, magnitudes = 0;
        UNROLL for (int i = 0; i < 4; i++) {
            int column[4];
            UNROLL for (int y = 0; y < 4; y++) column[y] = dot(prediction.rows[y], basis(i), negated[y][i]);
            const int a = column[0] + column[1], b = column[2] + column[3];
            const int c = column[0] - column[1], d = column[2] - column[3];
            const int sizes[4] = {abs(a + b), abs(a - b), abs(c + d), abs(c - d)};
            UNROLL for (int y = 0; y < 4; y++) {
                const int dropped = min(sizes[y], prices.knee);
                squares += dropped * dropped, magnitudes += sizes[y];
            }
        }
        return squares + magnitudes * prices.slope;
    }
};

// The lengths of Exp-Golomb codes (9.1).
INLINE int unsigned_bits(int value) { return 2 * top_bit(value + 1) + 1; }
INLINE int signed_bits(int value) { return 2 * top_bit(2 * abs(value) + 1) + 1; }
