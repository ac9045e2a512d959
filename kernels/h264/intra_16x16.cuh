// Predicts a whole macroblock from the samples around it: Intra_16x16 (8.3.3) and chroma (8.3.4).
#pragma once

#include "job.cuh"

// As luma numbers them.
enum Mode { VERTICAL, HORIZONTAL, DC, PLANE };

// Chroma's modes are numbered the other way round.
INLINE int chroma_mode_code(int mode) { return mode == PLANE ? mode : DC - mode; }

struct Surround {
    // For each plane. The samples start at `FIRST`, and the corner comes just before those above. Luma's row goes on
    // over half of the next macroblock.
    static constexpr int FIRST = 4;
    alignas(4) u8 above[3][FIRST + 24], left[3][FIRST + 16];

    template <class Picture> INLINE void load(const Launch& job, const Picture& picture, Spot spot) {
        each_lane([&](int lane) {
            // Eight lanes take each side: above, left, above left, and above right. Of each side's blocks, 4 are of
            // luma, 2 of Cb and 2 of Cr.
            const int side = lane / 8;
            const int plane = lane % 8 < 4 ? 0 : lane % 8 / 2 - 1;
            const int along = lane % (plane ? 2 : 4);
            const int last = plane ? 1 : 3;
            if ((side == 2 && along) || (side == 3 && lane % 8 >= 2)) return;
            const bool up = side != 1;
            const bool back = side == 1 || side == 2;
            const int x = spot.x - back + (side == 3);
            const int y = spot.y - up;
            const int index = (plane ? CHROMA + 4 * plane - 4 : 0) + block_at(back ? last : along, up ? last : along);
            const Block block =
                x >= 0 && x < job.columns && y >= 0 ? picture[(y * job.columns + x) * BLOCKS + index] : Block{};
            if (side == 2) {
                above[plane][FIRST - 1] = byte_of(block.rows[3], 3);
            } else {
                const u32 samples = up ? block.rows[3] : word_of([&](int y) { return byte_of(block.rows[y], 3); });
                reinterpret_cast<u32*>(up ? above[plane] : left[plane])[(side == 3 ? 5 : 1) + along] = samples;
            }
        });
    }

    INLINE static bool allows(Spot spot, int mode) {
        return (spot.y > 0 || mode == HORIZONTAL || mode == DC) && (spot.x > 0 || mode == VERTICAL || mode == DC);
    }

    // `SIDE` is 16 for luma, and 8 for chroma.
    template <int SIDE> INLINE Block predict(Spot spot, int block, int mode) const {
        const int plane = SIDE == 16 ? 0 : block / 4 - 3;
        const int column = block_x(block % (SIDE * SIDE / 16));
        const int row = block_y(block % (SIDE * SIDE / 16));
        const u8* top = above[plane] + FIRST;
        const u8* side = left[plane] + FIRST;
        const u32* top_words = reinterpret_cast<const u32*>(top);
        const u32* side_words = reinterpret_cast<const u32*>(side);

        if (mode == PLANE) {
            constexpr int MIDDLE = SIDE / 2 - 1;
            constexpr int GAIN = SIDE == 16 ? 5 : 34;
            int rightward = -SIDE / 2 * top[-1];
            int downward = rightward;
            UNROLL for (int i = 0; i < SIDE / 4; i++) {
                const int lever = 4 * i - MIDDLE;
                const u32 levers = weights(lever, lever + 1, lever + 2, lever + 3);
                rightward = dot(top_words[i], levers, rightward);
                downward = dot(side_words[i], levers, downward);
            }
            const int b = (GAIN * rightward + 32) >> 6;
            const int c = (GAIN * downward + 32) >> 6;
            const int first =
                16 * (top[SIDE - 1] + side[SIDE - 1] + 1) + b * (4 * column - MIDDLE) + c * (4 * row - MIDDLE);
            return block_of([&](int x, int y) { return clip((first + b * x + c * y) >> 5); });
        }

        // Each chroma block has its own mean. Those off the diagonal take only the side that they touch, if it exists.
        const bool from_top = spot.y > 0 && !(SIDE == 8 && row > column && spot.x > 0);
        const bool from_side = spot.x > 0 && !(SIDE == 8 && column > row && spot.y > 0);
        int sum = 0;
        UNROLL for (int i = 0; i < (SIDE == 16 ? 4 : 1); i++) {
            if (from_top) sum = dot(top_words[SIDE == 16 ? i : column], weights(1, 1, 1, 1), sum);
            if (from_side) sum = dot(side_words[SIDE == 16 ? i : row], weights(1, 1, 1, 1), sum);
        }
        const int shift = (SIDE == 16 ? 3 : 1) + from_top + from_side;
        const int mean = from_top || from_side ? (sum + (1 << shift) / 2) >> shift : 128;
        Block flat;
        UNROLL for (int y = 0; y < 4; y++) {
            flat.rows[y] = mode == VERTICAL ? top_words[column] : repeated(mode == DC ? mean : side[4 * row + y]);
        }
        return flat;
    }

    // The least cost of luma, tagged with its mode. Each half of the warp holds the 16 targets.
    INLINE int best_luma(Spot spot, const PerLane<Target>& targets, const Prices& prices) const {
        int best = tagged(NEVER, DC);
        NO_UNROLL for (int first = 0; first < 4; first += 2) {
            const auto costs = sums_of(15, [&](int lane) {
                return prices.of(targets[lane].error_of(predict<16>(spot, lane % 16, first + lane / 16)));
            });
            UNROLL for (int half = 0; half < 2; half++) {
                const int mode = first + half;
                const int cost = from_lane(costs, 16 * half) + prices.bit * unsigned_bits(1 + mode);
                if (allows(spot, mode)) best = min(best, tagged(cost, mode));
            }
        }
        return best;
    }

    // The same for chroma.
    INLINE int best_chroma(const PictureJob& job, Spot spot, const Prices& prices) const {
        const auto costs = sums_of(7, [&](int lane) {
            const int block = CHROMA + lane % 8;
            return prices.of(
                Target::of(job.source[spot.index * BLOCKS + block]).error_of(predict<8>(spot, block, lane / 8)));
        });
        const auto choices = per_lane([&](int lane) {
            const int mode = lane / 8;
            return tagged(
                allows(spot, mode) ? costs[lane] + prices.bit * (unsigned_bits(chroma_mode_code(mode)) - 1) : NEVER,
                mode);
        });
        return from_lane(least_over(choices, 24), 0);
    }
};
