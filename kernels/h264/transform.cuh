// The 4×4, 8×8 and DC transforms, with their scaling (8.5): from samples to coefficients, and from levels back.
//
// Coefficients are measured in 64ths of the quantiser step, whatever their block and QP. So their squares add up to
// the error in samples, and one lambda serves them all.
#pragma once

#include "macroblock.cuh"

constexpr int STEP = 64;

// Table 8-15.
TABLE u8 CHROMA_QPS[22] = {29, 30, 31, 32, 32, 33, 34, 34, 35, 35, 36, 36, 37, 37, 37, 38, 38, 38, 39, 39, 39, 39};
INLINE int chroma_qp(int qp) { return qp < 30 ? qp : CHROMA_QPS[qp - 30]; }

// `normAdjust4x4` (8.5.9), for places whose coordinates are both even, mixed, and both odd. Then their inverses times
// 2^15, with the gain of both transforms.
TABLE u8 STEPS_4X4[6][3] = {{10, 13, 16}, {11, 14, 18}, {13, 16, 20}, {14, 18, 23}, {16, 20, 25}, {18, 23, 29}};
TABLE u16 SCALES_4X4[6][3] = {{13107, 8066, 5243}, {11916, 7490, 4660}, {10082, 6554, 4194},
                              {9362, 5825, 3647},  {8192, 5243, 3355},  {7282, 4559, 2893}};

// `normAdjust8x8`, and its inverses times 2^16.
TABLE u8 STEPS_8X8[6][6] = {{20, 18, 32, 19, 25, 24}, {22, 19, 35, 21, 28, 26}, {26, 23, 42, 24, 33, 31},
                            {28, 25, 45, 26, 35, 33}, {32, 28, 51, 30, 40, 38}, {36, 32, 58, 34, 46, 43}};
TABLE u16 SCALES_8X8[6][6] = {{13107, 11428, 20972, 12222, 16777, 15481}, {11916, 10826, 19174, 11058, 14980, 14290},
                              {10082, 8943, 15978, 9675, 12710, 11985},   {9362, 8228, 14913, 8931, 11984, 11259},
                              {8192, 7346, 13159, 7740, 10486, 9777},     {7282, 6428, 11570, 6830, 9118, 8640}};

INLINE int class_4x4(int place) { return (place & 1) + (place >> 2 & 1); }
INLINE int class_8x8(int x, int y) { return (y % 2 ? 0x1513 : y % 4 ? 0x5254 : 0x3430) >> 4 * (x % 4) & 15; }

// The place of the `i`th coefficient of the 4×4 zigzag scan, as 4y + x.
INLINE int zigzag(int i) { return 0xFEB7ADC963258410ull >> 4 * i & 15; }

// Where each coefficient of an 8×8 block comes in its zigzag scan (table 8-14).
struct Scan8x8 {
    u8 at[8][8];

    __device__ constexpr Scan8x8() : at() {
        int count = 0;
        for (int diagonal = 0; diagonal < 15; diagonal++) {
            for (int i = 0; i <= diagonal; i++) {
                const int y = diagonal % 2 ? i : diagonal - i;
                if (y < 8 && diagonal - y < 8) at[y][diagonal - y] = count++;
            }
        }
    }
};
TABLE Scan8x8 SCAN_8X8;

// The squared error of a coefficient that is left out. It is bounded, so that a macroblock's sum can't overflow.
INLINE int energy_of(int coefficient) {
    const int bounded = min(abs(coefficient), 24 * STEP);
    return bounded * bounded;
}

// A block with no coefficient of this size is hardly ever worth any levels.
constexpr int LEAST_CODED = 46;

// One way to code a macroblock, or a part of it.
struct Coding {
    Levels levels[CODED_BLOCKS];
    // The prediction, and then the reconstruction.
    Block samples[BLOCKS];
    // Each block's squared error with no levels, and its squared error and bits with those that it has. An 8×8
    // transform has both under its first block.
    int energies[CODED_BLOCKS], costs[CODED_BLOCKS];
    u8 counts[CODED_BLOCKS];
};

// Transforms a macroblock's blocks. Sets of blocks have a bit for each, and an 8×8 block has its first block's.
struct Transformer {
    Block source[BLOCKS];
    // In the order of the scan. The odd length keeps lanes in their own banks.
    int coefficients[CODED_BLOCKS][17];
    // The blocks' DC coefficients: on their way to the lanes that transform them again, and then on their way back.
    int dcs[BLOCKS];

    INLINE void load(const Buffer<const Block>& picture, Spot spot) {
        each_lane([&](int lane) {
            if (lane < BLOCKS) source[lane] = picture[spot.index * BLOCKS + lane];
        });
    }

    // The forward transforms return the blocks that may be worth levels. A lane takes a block.
    INLINE u32 forward_4x4(Coding& coding, u32 blocks, u32 dc_apart, int qp) {
        auto worthy = per_lane([](int) { return false; });
        each_lane([&](int lane) {
            if (!has(blocks, lane)) return;
            Coefficients values = core_transform(source[lane], coding.samples[lane]);
            if (has(dc_apart, lane)) {
                dcs[lane] = values.at[0];
                values.at[0] = 0;
            }
            const int own_qp = lane < CHROMA ? qp : chroma_qp(qp);
            const int scales[3] = {SCALES_4X4[own_qp % 6][0], SCALES_4X4[own_qp % 6][1], SCALES_4X4[own_qp % 6][2]};
            worthy[lane] = keep<16>(coding, lane, [&](int i) {
                return values.at[zigzag(i)] * scales[class_4x4(zigzag(i))] >> (9 + own_qp / 6);
            });
        });
        return lanes_where([&](int lane) { return worthy[lane]; });
    }

    INLINE u32 forward_luma_dc(Coding& coding, int qp) {
        auto worthy = per_lane([](int) { return false; });
        each_lane([&](int lane) {
            if (lane != LUMA_DC) return;
            Coefficients values;
            UNROLL for (int i = 0; i < 16; i++) values.at[i] = dcs[block_at(i % 4, i / 4)];
            butterflies<0>(values);
            worthy[lane] = keep<16>(
                coding, lane, [&](int i) { return values.at[zigzag(i)] * SCALES_4X4[qp % 6][0] >> (11 + qp / 6); });
        });
        return lanes_where([&](int lane) { return worthy[lane]; });
    }

    INLINE u32 forward_chroma_dc(Coding& coding, int luma_qp) {
        const int qp = chroma_qp(luma_qp);
        auto worthy = per_lane([](int) { return false; });
        each_lane([&](int lane) {
            if (!has(CHROMA_DC_BLOCKS, lane)) return;
            int four[4];
            UNROLL for (int i = 0; i < 4; i++) four[i] = dcs[CHROMA + 4 * (lane - CHROMA_DC) + i];
            transform_2x2(four);
            worthy[lane] =
                keep<4>(coding, lane, [&](int i) { return four[i] * SCALES_4X4[qp % 6][0] >> (10 + qp / 6); });
        });
        return lanes_where([&](int lane) { return worthy[lane]; });
    }

    // Eight lanes take a block: each a row, and then each a column.
    INLINE u32 forward_8x8(Coding& coding, u32 blocks, int qp) {
        PerLane<Line> lines;
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane))) return;
            UNROLL for (int x = 0; x < 8; x++) {
                lines[lane].at[x] =
                    byte_of(row_of(source, lane, x / 4), x % 4) - byte_of(row_of(coding.samples, lane, x / 4), x % 4);
            }
            lines[lane].forward();
        });
        transpose(lines, blocks);
        auto energies = per_lane([](int) { return 0; });
        auto worthy = per_lane([](int) { return false; });
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane))) return;
            lines[lane].forward();
            UNROLL for (int y = 0; y < 8; y++) {
                const int value = lines[lane].at[y] * SCALES_8X8[qp % 6][class_8x8(lane % 8, y)] >> (10 + qp / 6);
                at_8x8(lane, SCAN_8X8.at[y][lane % 8]) = value;
                energies[lane] += energy_of(value);
                worthy[lane] |= abs(value) >= LEAST_CODED;
            }
        });
        energies = sum_over(energies, 7);
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane)) || lane % 8 >= 4) return;
            start(coding, first_of(lane) + lane % 8, lane % 8 ? 0 : energies[lane]);
        });
        const u32 lanes = lanes_where([&](int lane) { return worthy[lane]; });
        u32 set = 0;
        UNROLL for (int i = 0; i < 4; i++) set |= u32(byte_of(lanes, i) != 0) << 4 * i;
        return set;
    }

    INLINE void inverse_luma_dc(const Coding& coding, int qp) {
        once([&] {
            const int step = coding.counts[LUMA_DC] ? STEPS_4X4[qp % 6][0] << qp / 6 : 0;
            Coefficients values;
            UNROLL for (int i = 0; i < 16; i++) values.at[zigzag(i)] = coding.levels[LUMA_DC].at[i];
            butterflies<0>(values);
            UNROLL for (int i = 0; i < 16; i++) dcs[block_at(i % 4, i / 4)] = (values.at[i] * step + 2) >> 2;
        });
    }

    INLINE void inverse_chroma_dc(const Coding& coding, int luma_qp) {
        const int qp = chroma_qp(luma_qp);
        each_lane([&](int lane) {
            if (lane >= 2) return;
            const int step = coding.counts[CHROMA_DC + lane] ? STEPS_4X4[qp % 6][0] << qp / 6 : 0;
            const s16* levels = coding.levels[CHROMA_DC + lane].at;
            int four[4] = {levels[0], levels[1], levels[2], levels[3]};
            transform_2x2(four);
            UNROLL for (int i = 0; i < 4; i++) dcs[CHROMA + 4 * lane + i] = four[i] * step >> 1;
        });
    }

    // The inverse transforms add to the prediction, and return whether a decoder's arithmetic might overflow.
    INLINE bool inverse_4x4(Coding& coding, u32 blocks, u32 dc_apart, int qp) {
        auto overflows = per_lane([](int) { return false; });
        each_lane([&](int lane) {
            if (!has(blocks, lane)) return;
            const int own_qp = lane < CHROMA ? qp : chroma_qp(qp);
            int steps[3];
            UNROLL for (int i = 0; i < 3; i++) steps[i] =
                coding.counts[lane] ? STEPS_4X4[own_qp % 6][i] << own_qp / 6 : 0;
            const Levels levels = coding.levels[lane];
            Coefficients values;
            UNROLL for (int i = 0; i < 16; i++) values.at[zigzag(i)] = levels.at[i] * steps[class_4x4(zigzag(i))];
            if (has(dc_apart, lane)) values.at[0] = dcs[lane];
            butterflies<1>(values);
            Block& samples = coding.samples[lane];
            UNROLL for (int y = 0; y < 4; y++) samples.rows[y] =
                add_residual(samples.rows[y], &values.at[4 * y], overflows[lane]);
        });
        return lanes_where([&](int lane) { return overflows[lane]; });
    }

    INLINE bool inverse_8x8(Coding& coding, u32 blocks, int qp) {
        PerLane<Line> lines;
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane))) return;
            UNROLL for (int x = 0; x < 8; x++) {
                const int place = SCAN_8X8.at[lane % 8][x];
                const int step = STEPS_8X8[qp % 6][class_8x8(lane % 8, x)] << qp / 6;
                lines[lane].at[x] = (coding.levels[first_of(lane) + place / 16].at[place % 16] * step + 2) >> 2;
            }
            lines[lane].inverse();
        });
        transpose(lines, blocks);
        each_lane([&](int lane) {
            if (has(blocks, first_of(lane))) lines[lane].inverse();
        });
        transpose(lines, blocks);
        auto overflows = per_lane([](int) { return false; });
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane))) return;
            UNROLL for (int half = 0; half < 2; half++) {
                u32& word = row_of(coding.samples, lane, half);
                word = add_residual(word, &lines[lane].at[4 * half], overflows[lane]);
            }
        });
        return lanes_where([&](int lane) { return overflows[lane]; });
    }

   private:
    // A row or a column of an 8×8 block.
    struct Line {
        int at[8];

        INLINE void forward() {
            int sums[4];
            int steps[4];
            UNROLL for (int i = 0; i < 4; i++) {
                sums[i] = at[i] + at[7 - i];
                steps[i] = at[i] - at[7 - i];
            }
            const int even[4] = {sums[0] + sums[3], sums[1] + sums[2], sums[0] - sums[3], sums[1] - sums[2]};
            const int odd[4] = {
                steps[1] + steps[2] + steps[0] + (steps[0] >> 1),
                steps[0] - steps[3] - steps[2] - (steps[2] >> 1),
                steps[0] + steps[3] - steps[1] - (steps[1] >> 1),
                steps[1] - steps[2] + steps[3] + (steps[3] >> 1),
            };
            *this = {{even[0] + even[1], odd[0] + (odd[3] >> 2), even[2] + (even[3] >> 1), odd[1] + (odd[2] >> 2),
                      even[0] - even[1], odd[2] - (odd[1] >> 2), (even[2] >> 1) - even[3], (odd[0] >> 2) - odd[3]}};
        }

        // 8.5.13.2, under its names.
        INLINE void inverse() {
            const int* d = at;
            const int e[8] = {
                d[0] + d[4],        d[5] - d[3] - d[7] - (d[7] >> 1),
                d[0] - d[4],        d[1] + d[7] - d[3] - (d[3] >> 1),
                (d[2] >> 1) - d[6], d[7] - d[1] + d[5] + (d[5] >> 1),
                d[2] + (d[6] >> 1), d[3] + d[5] + d[1] + (d[1] >> 1),
            };
            const int f[8] = {
                e[0] + e[6], e[1] + (e[7] >> 2), e[2] + e[4], e[3] + (e[5] >> 2),
                e[2] - e[4], (e[3] >> 2) - e[5], e[0] - e[6], e[7] - (e[1] >> 2),
            };
            UNROLL for (int i = 0; i < 4; i++) {
                at[i] = f[2 * i] + f[7 - 2 * i];
                at[7 - i] = f[2 * i] - f[7 - 2 * i];
            }
        }
    };

    // The first 4×4 block of a lane's 8×8 one.
    INLINE static int first_of(int lane) { return lane / 8 * 4; }

    INLINE static u32& row_of(Block* blocks, int lane, int half) {
        return blocks[first_of(lane) + (lane & 4) / 2 + half].rows[lane % 4];
    }

    INLINE int& at_8x8(int lane, int place) { return coefficients[first_of(lane) + place / 16][place % 16]; }

    INLINE void transpose(PerLane<Line>& lines, u32 blocks) {
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane))) return;
            UNROLL for (int i = 0; i < 8; i++) at_8x8(lane, lane % 8 * 8 + i) = lines[lane].at[i];
        });
        each_lane([&](int lane) {
            if (!has(blocks, first_of(lane))) return;
            UNROLL for (int i = 0; i < 8; i++) lines[lane].at[i] = at_8x8(lane, 8 * i + lane % 8);
        });
    }

    INLINE static void start(Coding& coding, int block, int energy) {
        coding.energies[block] = energy;
        coding.costs[block] = energy;
        coding.counts[block] = 0;
    }

    // Keeps a block's coefficients, and returns whether any may be worth a level.
    template <int COUNT, class Coefficient> INLINE bool keep(Coding& coding, int block, Coefficient coefficient) {
        int energy = 0;
        int largest = 0;
        UNROLL for (int i = 0; i < 16; i++) {
            const int value = i < COUNT ? coefficient(i) : 0;
            coefficients[block][i] = value;
            energy += energy_of(value);
            largest = max(largest, energy_of(value));
        }
        start(coding, block, energy);
        return largest >= LEAST_CODED * LEAST_CODED;
    }

    INLINE static Coefficients core_transform(const Block& source, const Block& prediction) {
        Coefficients result;
        UNROLL for (int x = 0; x < 4; x++) {
            const int a = 1 + (x == 1);
            const int b = x < 2 ? 1 : 1 - x;
            const int sign = x % 2 ? -1 : 1;
            const u32 plus = weights(a, b, sign * b, sign * a);
            const u32 minus = weights(-a, -b, -sign * b, -sign * a);
            int column[4];
            UNROLL for (int y = 0; y < 4; y++) column[y] = dot(source.rows[y], plus, dot(prediction.rows[y], minus, 0));
            const int outer = column[0] + column[3];
            const int inner = column[1] + column[2];
            const int outer_slope = column[0] - column[3];
            const int inner_slope = column[1] - column[2];
            result.at[x] = outer + inner;
            result.at[4 + x] = 2 * outer_slope + inner_slope;
            result.at[8 + x] = outer - inner;
            result.at[12 + x] = outer_slope - 2 * inner_slope;
        }
        return result;
    }

    // The rows and then the columns of 8.5.12.2. Without the halving it is the Hadamard transform of 8.5.10.
    template <int HALVE> INLINE static void butterflies(Coefficients& values) {
        UNROLL for (int pass = 0; pass < 2; pass++) {
            UNROLL for (int line = 0; line < 4; line++) {
                const auto at = [&](int i) -> int& { return values.at[pass ? 4 * i + line : 4 * line + i]; };
                const int e[4] = {at(0) + at(2), at(0) - at(2), (at(1) >> HALVE) - at(3), at(1) + (at(3) >> HALVE)};
                UNROLL for (int i = 0; i < 2; i++) {
                    at(i) = e[i] + e[3 - i];
                    at(3 - i) = e[i] - e[3 - i];
                }
            }
        }
    }

    // 8.5.11.1, which is its own inverse.
    INLINE static void transform_2x2(int* values) {
        const int rows[4] = {values[0] + values[1], values[0] - values[1], values[2] + values[3],
                             values[2] - values[3]};
        UNROLL for (int i = 0; i < 2; i++) {
            values[i] = rows[i] + rows[2 + i];
            values[2 + i] = rows[i] - rows[2 + i];
        }
    }

    // Decoders do this in 16 bits. Only harsh noise at the highest QPs comes near their limit.
    INLINE static u32 add_residual(u32 prediction, const int* residual, bool& overflows) {
        constexpr int LIMIT = 416;
        return word_of([&](int x) {
            const int raised = residual[x] + 32 + 64 * LIMIT;
            overflows |= u32(raised) > 2 * 64 * LIMIT;
            return clip(byte_of(prediction, x) + (raised >> 6) - LIMIT);
        });
    }
};
