// Codes a macroblock's luma as Intra_4x4 (8.3.1).
//
// A block needs its neighbours rebuilt, so the 16 take 10 steps, of up to two blocks. In a step, nine lanes code each
// block in full, one for each mode, and the cheapest wins.
#pragma once

#include "residual.cuh"
#include "surround.cuh"

constexpr int MODES = 9;

// The samples around a block are numbered 0 to 12: up its left side, over the corner, and along the top. Every mode
// picks from a palette of those, the means of each two, the weighted means of each three, and the DC.
constexpr int OF_TWO = 16, OF_THREE = 32, OF_ALL = 15;

INLINE int palette_index(int mode, int x, int y) {
    switch (mode) {
        case 0:
            return 5 + x;
        case 1:
            return 3 - y;
        case 2:
            return OF_ALL;
        case 3:
            return OF_THREE + 6 + x + y;
        case 4:
            return OF_THREE + 4 + x - y;
        case 5:
            return 2 * x - y < -1 ? OF_THREE + 5 - y : (y % 2 ? OF_THREE : OF_TWO) + 4 + x - y / 2;
        case 6:
            return 2 * y - x < -1 ? OF_THREE + 3 + x : (x % 2 ? OF_THREE + 4 : OF_TWO + 3) - y + x / 2;
        case 7:
            return (y % 2 ? OF_THREE + 6 : OF_TWO + 5) + x + y / 2;
        default:
            return x + 2 * y > 5 ? 0 : (x % 2 ? OF_THREE : OF_TWO) + 2 - y - x / 2;
    }
}

// A block's mode as its neighbours see it.
INLINE int seen_mode(const Macroblock& macroblock, int block) {
    return macroblock.kind == I_4X4 ? macroblock.modes[block] : int(DC);
}

// A mode is negative if that neighbour is outside the picture.
INLINE int likely_mode(int left, int above) { return left < 0 || above < 0 ? DC : min(left, above); }

struct Intra4x4 {
    // These start at [1][1], after the neighbours. The samples start at [1][4].
    alignas(4) u8 samples[17][20];
    signed char modes[5][5], counts[5][5];
    u8 palettes[2][48];
    Block picks[MODES], sources[16];
    Draft trials[2 * MODES], drafts[16];
    Outcome outcomes[16];

    INLINE u32& word_at(int block_x, int y) { return *reinterpret_cast<u32*>(&samples[1 + y][4 + 4 * block_x]); }

    // Once for each warp.
    INLINE void start() {
        each_lane([&](int lane) {
            for (int i = lane; i < 16 * MODES; i += 32) {
                reinterpret_cast<u8*>(picks)[i] = palette_index(i / 16, i % 4, i / 4 % 4);
            }
        });
    }

    INLINE void load(const Job& job, Spot spot, const Surround& surround, const PerLane<Block>& source) {
        each_lane([&](int lane) {
            if (lane < 16) sources[lane] = source[lane];
            if (lane < 17) samples[0][3 + lane] = surround.above[0][Surround::FIRST - 1 + lane];
            if (lane < 16) samples[1 + lane][3] = surround.left[0][Surround::FIRST + lane];
            if (lane >= 8) return;
            const int up = lane / 4, along = lane % 4, block = up ? block_at(along, 3) : block_at(3, along);
            const int x = up ? 1 + along : 0, y = up ? 0 : 1 + along;
            modes[y][x] = counts[y][x] = -1;
            if (up ? spot.y == 0 : spot.x == 0) return;
            const Macroblock& neighbour = job.macroblocks[spot.index - (up ? job.columns : 1)];
            modes[y][x] = seen_mode(neighbour, block), counts[y][x] = neighbour.counts[block];
        });
    }

    INLINE void mix_palette(u8* palette, int i, int x, int y) const {
        const u8* corner = &samples[4 * y][4 * x + 3];
        // The last sample above stands in for those to its right, if they are coded later.
        const int last = x < 3 && (y == 0 || block_at(x + 1, y - 1) < block_at(x, y)) ? 12 : 8;
        const auto around = [&](int i) -> int {
            return i < 4 ? corner[(4 - max(i, 0)) * 20] : corner[min(i, last) - 4];
        };
        if (i == OF_ALL) {
            const bool left = modes[y + 1][x] >= 0, above = modes[y][x + 1] >= 0;
            int sum = 0;
            UNROLL for (int j = 0; j < 4; j++) sum += left * around(j) + above * around(5 + j);
            palette[OF_ALL] = left && above ? (sum + 4) >> 3 : left || above ? (sum + 2) >> 2 : 128;
        } else {
            const int before = around(i - 1), here = around(i), after = around(i + 1);
            palette[i] = here, palette[OF_TWO + i] = (here + after + 1) >> 1;
            palette[OF_THREE + i] = (before + 2 * here + after + 2) >> 2;
        }
    }

    INLINE bool allows(int mode, int x, int y) const {
        constexpr int FROM_LEFT = 0b101110010, FROM_ABOVE = 0b011111001, FROM_ABOVE_RIGHT = 0b010001000;
        // Doing without the macroblock above and to the right shortens the picture's chain of waits by a quarter.
        const int barred = (modes[y + 1][x] < 0 ? FROM_LEFT : 0) | (modes[y][x + 1] < 0 ? FROM_ABOVE : 0) |
                           (x == 3 && y == 0 ? FROM_ABOVE_RIGHT : 0);
        return !(barred >> mode & 1);
    }

    INLINE Context context_at(int x, int y) const { return Context::of(0, counts[y + 1][x], counts[y][x + 1]); }

    // Returns whether the 16 blocks cost less than `budget`, and gives up once they don't.
    INLINE bool code(const Job& job, const Codes& codes, int budget) {
        const Thrift thrift = Thrift::of(job, true);
        const Quantiser quantiser = Quantiser::of(job.qp);
        NO_UNROLL for (int step = 0; step < 10; step++) {
            const auto ys = per_lane([&](int lane) { return step / 2 - lane / 16; });
            const auto xs = per_lane([&](int lane) { return step % 2 + lane / 16 * 2; });
            const auto busy = [&](int lane) { return ys[lane] >= 0 && ys[lane] < 4; };
            each_lane([&](int lane) {
                if (busy(lane)) mix_palette(palettes[lane / 16], lane % 16, xs[lane], ys[lane]);
            });

            PerLane<Block> prediction;
            PerLane<Outcome> outcome;
            PerLane<int> costs;
            each_lane([&](int lane) {
                const int mode = lane % 16, x = xs[lane], y = ys[lane];
                costs[lane] = 0x7FFFFFFF;
                if (!busy(lane) || mode >= MODES || !allows(mode, x, y)) return;
                const Block picked = picks[mode];
                prediction[lane] =
                    block_of([&](int x, int y) { return palettes[lane / 16][byte_of(picked.rows[y], x)]; });
                const Coefficients values = transform(sources[block_at(x, y)], prediction[lane]);
                Draft& draft = trials[lane / 16 * MODES + mode];
                outcome[lane] = quantise(draft, thrift.rounding, [&](int i) {
                    return values.at[zigzag(i)] * quantiser.scales[Quantiser::kind(zigzag(i))] >> quantiser.shift;
                });
                economise_roughly(outcome[lane], codes, context_at(x, y), thrift.bit_price);
                const int mode_bits = mode == likely_mode(modes[y + 1][x], modes[y][x + 1]) ? 1 : 4;
                costs[lane] = 16 * (outcome[lane].cost(thrift.bit_price) + thrift.bit_price * mode_bits) + mode;
            });

            const auto least = least_over(costs, 15);
            each_lane([&](int lane) {
                if (!busy(lane) || costs[lane] != least[lane]) return;
                const int mode = lane % 16, x = xs[lane], y = ys[lane];
                Draft& draft = trials[lane / 16 * MODES + mode];
                if (thrift.thorough) economise(outcome[lane], draft, codes, context_at(x, y), thrift.bit_price, true);
                const Block block = rebuild(prediction[lane], dequantise(draft, outcome[lane].present, quantiser),
                                            outcome[lane].overflows);
                UNROLL for (int row = 0; row < 4; row++) word_at(x, 4 * y + row) = block.rows[row];
                drafts[block_at(x, y)].unpack(draft.packed());
                outcomes[block_at(x, y)] = outcome[lane];
                modes[y + 1][x + 1] = mode, counts[y + 1][x + 1] = count_ones(outcome[lane].present);
            });
            budget -= (step < 8 ? from_lane(least, 0) / 16 : 0) + (step >= 2 ? from_lane(least, 16) / 16 : 0);
            if (budget <= 0) return false;
        }
        return true;
    }

    // Puts this luma in place of Intra_16x16's.
    INLINE void take(const Codes& codes, Coded& coded, Residual& residual, Macroblock& macroblock) {
        each_lane([&](int lane) {
            if (lane == LUMA_DC) coded.outcomes[lane] = {};
            if (lane >= 16) return;
            const int x = block_x(lane), y = block_y(lane);
            UNROLL for (int row = 0; row < 4; row++) coded.rebuilt[lane].rows[row] = word_at(x, 4 * y + row);
            coded.outcomes[lane] = outcomes[lane];
            // The limit on a macroblock's bits needs better than a guess.
            coded.outcomes[lane].bits =
                block_bits(codes, context_at(x, y), drafts[lane].levels, outcomes[lane].present);
            residual.drafts[lane].unpack(drafts[lane].packed());
            macroblock.modes[lane] = modes[y + 1][x + 1];
        });
    }
};
