// Predicts luma as Intra_4x4 (8.3.1) or Intra_8x8 (8.3.2), trying the modes side by side.
//
// A block needs its neighbours rebuilt. So the four 8×8 blocks take four steps, with four lanes for each mode, and the
// sixteen 4×4 blocks take ten steps of up to two blocks, with half a warp for each and a lane for each mode.
#pragma once

#include "intra_16x16.cuh"

constexpr int MODES = 9;

// The samples around a block of side N are numbered 0 to 3N: up its left side, over the corner, and along the top.
// Every mode picks from a palette of those, the means of each two, the weighted means of each three, and the DC.
constexpr int OF_ALL = 31;
constexpr int OF_TWO = 32;
constexpr int OF_THREE = 64;

template <int N> struct PalettePicks {
    // For each mode and 4×4 block.
    Block at[MODES][N * N / 16];

    __device__ constexpr PalettePicks() : at() {
        for (int mode = 0; mode < MODES; mode++) {
            for (int y = 0; y < N; y++) {
                for (int x = 0; x < N; x++)
                    at[mode][y / 4 * 2 + x / 4].rows[y % 4] |= u32(pick(mode, x, y)) << x % 4 * 8;
            }
        }
    }

    __device__ static constexpr int pick(int mode, int x, int y) {
        switch (mode) {
            case 0:
                return N + 1 + x;
            case 1:
                return N - 1 - y;
            case 2:
                return OF_ALL;
            case 3:
                return OF_THREE + N + 2 + x + y;
            case 4:
                return OF_THREE + N + x - y;
            case 5:
                return 2 * x - y < -1 ? OF_THREE + N + 1 + 2 * x - y : (y % 2 ? OF_THREE : OF_TWO) + N + x - y / 2;
            case 6:
                return 2 * y - x < -1 ? OF_THREE + N - 1 + x - 2 * y : (x % 2 ? OF_THREE : OF_TWO - 1) + N - y + x / 2;
            case 7:
                return (y % 2 ? OF_THREE + 2 : OF_TWO + 1) + N + x + y / 2;
            default:
                return x + 2 * y > 2 * N - 3 ? 0 : (x % 2 ? OF_THREE : OF_TWO) + N - 2 - y - x / 2;
        }
    }
};
TABLE PalettePicks<4> PICKS_4X4;
TABLE PalettePicks<8> PICKS_8X8;

// What a step came to.
struct IntraStep {
    // The first 4×4 block of each block that it predicted.
    u32 blocks;
    int cost;
    // In 32nds.
    int mode_bits;
};

struct IntraNxN {
    static constexpr int STRIDE = 28;
    // The macroblock starts at [1][4], after its neighbours.
    alignas(4) u8 samples[17][STRIDE];
    // Its blocks start at [1][1]. A mode is negative outside the picture.
    s8 modes[5][5];
    u8 edges[2][32];
    u8 palettes[2][96];
    bool has_above_right;

    // `mode_beside` gives the mode of the block to the left of or above one, as `look_beside` does.
    template <class Look> INLINE void load(const Launch& job, Spot spot, const Surround& surround, Look mode_beside) {
        each_lane([&](int lane) {
            if (lane < 25) samples[0][3 + lane] = surround.above[0][Surround::FIRST - 1 + lane];
            if (lane < 16) samples[1 + lane][3] = surround.left[0][Surround::FIRST + lane];
            if (lane < 4) modes[1 + lane][0] = mode_beside(block_at(0, lane), false);
            if (lane / 4 == 1) modes[0][lane - 3] = mode_beside(block_at(lane - 4, 0), true);
            if (lane == 0) has_above_right = spot.x + 1 < job.columns;
        });
    }

    // Lets later blocks be predicted from these.
    INLINE void take(const Block* rebuilt, u32 blocks) {
        each_lane([&](int lane) {
            if (!has(blocks, lane)) return;
            UNROLL for (int y = 0; y < 4; y++) {
                *reinterpret_cast<u32*>(&samples[1 + 4 * block_y(lane) + y][4 + 4 * block_x(lane)]) =
                    rebuilt[lane].rows[y];
            }
        });
    }

    template <int N> static constexpr int STEPS = N == 4 ? 10 : 4;

    // Picks the modes of a step's blocks, and hands `keep` each 4×4 block's number and prediction.
    template <int N, class Keep>
    INLINE IntraStep predict(const Block* source, int step, const Prices& prices, Keep keep) {
        // In 4×4 blocks.
        const auto x_of = [&](int lane) { return N == 8 ? step % 2 * 2 : step % 2 + lane / 16 * 2; };
        const auto y_of = [&](int lane) { return N == 8 ? step / 2 * 2 : step / 2 - lane / 16; };
        const auto is_busy = [&](int lane) { return y_of(lane) >= 0 && y_of(lane) < 4; };
        const auto half_of = [](int lane) { return N == 8 ? 0 : lane / 16; };
        constexpr int LANES = 4 * N;
        each_lane([&](int lane) {
            if (is_busy(lane))
                edges[half_of(lane)][lane % LANES] = edge_sample<N>(x_of(lane), y_of(lane), min(lane % LANES, 3 * N));
        });
        each_lane([&](int lane) {
            if (is_busy(lane)) mix_palette<N>(half_of(lane), lane % LANES, x_of(lane), y_of(lane));
        });

        const auto likely = per_lane([&](int lane) {
            return is_busy(lane) ? predicted_mode(modes[1 + y_of(lane)][x_of(lane)], modes[y_of(lane)][1 + x_of(lane)])
                                 : 0;
        });
        // Eight modes of 8×8 fit in a warp. The last two are the rarest, and take turns unless one is predicted.
        const auto tried = per_lane([&](int lane) {
            if (N == 4) return min(lane % 16, MODES - 1);
            return lane < 28 ? lane / 4 : likely[lane] >= 7 ? likely[lane] : 7 + step % 2;
        });
        const auto block_of_lane = [&](int lane) {
            return is_busy(lane) ? block_at(x_of(lane), y_of(lane)) + (N == 8 ? lane % 4 : 0) : 0;
        };
        const auto predictions = per_lane([&](int lane) {
            if (!is_busy(lane)) return Block{};
            const Block picks = N == 8 ? PICKS_8X8.at[tried[lane]][lane % 4] : PICKS_4X4.at[tried[lane]][0];
            return block_of([&](int x, int y) { return palettes[half_of(lane)][byte_of(picks.rows[y], x)]; });
        });
        auto errors =
            per_lane([&](int lane) { return Target::of(source[block_of_lane(lane)]).error_of(predictions[lane]); });
        if (N == 8) widen_to_8x8(errors);
        const auto distortions = sums_of(N == 8 ? 3 : 0, [&](int lane) { return prices.of(errors[lane]); });

        const auto bits_of = [&](int lane, int mode) { return mode == likely[lane] ? 1 : 4; };
        const auto costs = per_lane([&](int lane) {
            if (!is_busy(lane) || !allows(tried[lane], x_of(lane), y_of(lane))) return 0x7FFFFFFF;
            return min(distortions[lane] + prices.bit * bits_of(lane, tried[lane]), NEVER / 4) * 16 + tried[lane];
        });
        const auto least = least_over(costs, N == 8 ? 28 : 15);
        each_lane([&](int lane) {
            if (!is_busy(lane) || costs[lane] != least[lane] || (N == 4 && lane % 16 >= MODES)) return;
            const int block = block_of_lane(lane);
            modes[1 + block_y(block)][1 + block_x(block)] = tried[lane];
            keep(block, predictions[lane]);
        });

        IntraStep result = {};
        UNROLL for (int lane = 0; lane < 32; lane += LANES) {
            if (!is_busy(lane)) continue;
            const int winner = from_lane(least, lane);
            result.blocks |= 1 << block_at(x_of(lane), y_of(lane));
            result.cost += winner / 16;
            result.mode_bits += winner % 16 == from_lane(likely, lane) ? BIT : 4 * BIT;
        }
        return result;
    }

    // What Intra_8x8 would cost if every block were rebuilt exactly.
    INLINE int estimate_8x8(const PictureJob& job, Spot spot, const Surround& surround, const Prices& prices) {
        const Block* source = job.source.range(spot.index * BLOCKS, BLOCKS);
        load(job, spot, surround, [&](int, bool up) { return (up ? spot.y : spot.x) ? DC_MODE : -1; });
        take(source, LUMA_BLOCKS);
        int cost = 0;
        NO_UNROLL for (int step = 0; step < STEPS<8>; step++) cost +=
            predict<8>(source, step, prices, [](int, const Block&) {}).cost;
        return cost;
    }

   private:
    INLINE bool has_left(int x, int y) const { return modes[1 + y][x] >= 0; }
    INLINE bool has_above(int x, int y) const { return modes[y][1 + x] >= 0; }

    INLINE bool allows(int mode, int x, int y) const {
        constexpr int FROM_LEFT = 0b101110010;
        constexpr int FROM_ABOVE = 0b011111001;
        return !has((has_left(x, y) ? 0 : FROM_LEFT) | (has_above(x, y) ? 0 : FROM_ABOVE), mode);
    }

    template <int N> INLINE int edge_sample(int x, int y, int i) const {
        const u8* corner = &samples[0][0] + 4 * y * STRIDE + 4 * x + 3;
        // The last sample above stands in for those to its right, if they are coded later or are outside.
        const int next = x + N / 4;
        const bool goes_on = y == 0 ? next < 4 || has_above_right : next < 4 && block_at(next, y - 1) < block_at(x, y);
        const auto at = [&](int i) -> int {
            return i < N ? corner[(N - max(i, 0)) * STRIDE] : corner[min(i, goes_on ? 3 * N : 2 * N) - N];
        };
        if (N == 4) return at(i);
        // 8.3.2.2.1 smooths them. A sample beside a corner that is outside stands in for it.
        const bool has_corner = has_left(x, y) && has_above(x, y);
        const int before = i - 1 == N && !has_corner ? i : i - 1;
        const int after = i + 1 == N && !has_corner ? i : i + 1;
        return (at(before) + 2 * at(i) + at(after) + 2) >> 2;
    }

    template <int N> INLINE void mix_palette(int half, int i, int x, int y) {
        const u8* edge = edges[half];
        u8* palette = palettes[half];
        if (i <= 3 * N) {
            palette[i] = edge[i];
            palette[OF_TWO + i] = (edge[i] + edge[i + 1] + 1) >> 1;
            palette[OF_THREE + i] = (edge[max(i - 1, 0)] + 2 * edge[i] + edge[i + 1] + 2) >> 2;
        } else if (i == 3 * N + 1) {
            const int left = has_left(x, y);
            const int above = has_above(x, y);
            int sum = 0;
            UNROLL for (int j = 0; j < N; j++) sum += left * edge[j] + above * edge[N + 1 + j];
            palette[OF_ALL] = left && above ? (sum + N) / (2 * N) : left || above ? (sum + N / 2) / N : 128;
        }
    }

    // Turns four lanes' 4×4 Hadamard transforms into one of 8×8, on the same scale.
    INLINE static void widen_to_8x8(PerLane<Coefficients>& errors) {
        UNROLL for (int i = 0; i < 16; i++) {
            auto values = per_lane([&](int lane) { return errors[lane].at[i]; });
            UNROLL for (int bit = 1; bit <= 2; bit++) {
                const auto others = across(values, bit);
                values = per_lane([&](int lane) { return others[lane] + (lane & bit ? -1 : 1) * values[lane]; });
            }
            update_lanes([&](int lane) { errors[lane].at[i] = values[lane] >> 1; });
        }
    }
};
