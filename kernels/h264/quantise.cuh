// Rate-distortion optimised quantisation: weighs each level against its bits.
//
// A warp takes an 8×8 block, or two smaller ones. Every coefficient picks between its two nearest levels at once, with
// contexts that are guessed from plain rounding. A running sum then finds where the block is best cut off, and whether
// it is worth coding at all. Bits are CABAC's, which are near enough to CAVLC's too.
#pragma once

#include "job.cuh"
#include "transform.cuh"

// The Baseline profile has no code for much more.
constexpr int MAX_LEVEL = 2047;

struct Quantiser {
    const PictureJob& job;
    int qp;
    // What a bit is worth in squared coefficients.
    int lambda;
    int kind;

    INLINE static Quantiser of(const PictureJob& job, const Macroblock& macroblock, int kind) {
        // Every later picture gains from a keyframe's quality, so its bits are cheaper.
        const int lambda = job.type == I_SLICE ? 270 : 400;
        return {job, macroblock.qp, times_exp2(lambda, (macroblock.ideal_qp - UNIT * macroblock.qp) / 3), kind};
    }

    INLINE int price(int bits) const { return lambda * bits / BIT; }

    // What a flag costs more when it is set.
    INLINE int flag_price(int context) const { return price(job.costs[0].flags[context]); }

    // Gives levels to a set of blocks of side N. `likely_coded` stands in for their neighbours.
    template <int N>
    INLINE void quantise(const Transformer& transformer, Coding& coding, u32 blocks, u32 likely_coded) const {
        NO_UNROLL while (blocks) {
            const int first = low_bit(blocks);
            const int second = N == 8 ? first : top_bit(blocks);
            blocks &= ~(1 << first | 1 << second);
            quantise_together<N>(transformer, coding, first, second, likely_coded);
        }
    }

   private:
    static constexpr int NO_END = 1 << 30;

    // A coefficient's level, and what that adds to the cost of leaving it out.
    struct Pick {
        int level;
        int going_on;
        // What it adds more if it has a level and the block ends with it.
        int ending;
    };

    INLINE Pick pick(int coefficient, PlaceCosts place, LevelCosts levels) const {
        const int size = abs(coefficient);
        const auto cost_of = [&](int level) {
            const int error = size - level * STEP;
            return error * error - energy_of(size) + price(place.level + levels.of(level));
        };
        const int upper = u32(size + STEP / 2) / STEP + (size < STEP / 2);
        const int upper_cost = cost_of(upper);
        const int lower_cost = upper > 1 ? cost_of(upper - 1) : price(place.zero);
        const int level = upper - (lower_cost <= upper_cost || size < STEP / 2);
        return {coefficient < 0 ? -level : level, level == upper ? upper_cost : lower_cost, price(place.last)};
    }

    template <int N> INLINE void quantise_together(const Transformer& transformer, Coding& coding, int first,
                                                   int second, u32 likely_coded) const {
        // The lanes for each block, and the coefficients for each lane.
        constexpr int LANES = 4 * N;
        constexpr int WIDTH = N / 4;
        const auto block_of = [&](int lane) { return lane < LANES ? first : second; };
        const auto place_of = [](int lane) { return lane % LANES * WIDTH; };
        const auto coefficients_of = [&](int lane) {
            return &transformer.coefficients[block_of(lane) + place_of(lane) / 16][place_of(lane) % 16];
        };
        const auto contexts_of = [&](int lane) {
            return N == 8 ? BlockContexts{LUMA_8X8_BLOCK} : BlockContexts::of(block_of(lane), kind, false);
        };
        const auto of_own_block = [](u32 lanes, int lane) { return N == 8 ? lanes : lanes >> (lane & 16) & 0xFFFF; };
        const CostTables& tables = job.costs[0];

        const auto largest = per_lane(
            [&](int lane) { return max(abs(coefficients_of(lane)[0]), abs(coefficients_of(lane)[WIDTH - 1])); });
        const u32 ones = lanes_where([&](int lane) { return largest[lane] > STEP * 11 / 16; });
        const u32 larger = lanes_where([&](int lane) { return largest[lane] > STEP * 26 / 16; });
        PerLane<Pick> picks[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++) {
            picks[i] = per_lane([&](int lane) {
                const auto later = [&](u32 lanes) {
                    return count_ones(of_own_block(lanes, lane) >> lane % LANES >> 1);
                };
                const int category = contexts_of(lane).category;
                const LevelCosts levels = tables.levels[category][LevelCosts::situation(later(ones), later(larger))];
                return pick(coefficients_of(lane)[i], tables.places[category][place_of(lane) + i], levels);
            });
        }

        // The cost of the block if it ends with the lane's first coefficient, and with its last.
        const auto sums = running_sum(
            per_lane([&](int lane) { return picks[0][lane].going_on + (WIDTH - 1) * picks[WIDTH - 1][lane].going_on; }),
            LANES);
        const auto ending_with = [&](int lane, int i) {
            const int after = i + 1 < WIDTH ? picks[WIDTH - 1][lane].going_on : 0;
            return picks[i][lane].level ? sums[lane] - after + picks[i][lane].ending : NO_END;
        };
        const auto endings =
            per_lane([&](int lane) { return min(ending_with(lane, 0), ending_with(lane, WIDTH - 1)); });
        const auto best = least_over(endings, LANES - 1);
        const u32 last_lanes = lanes_where([&](int lane) { return endings[lane] == best[lane]; });
        const auto changes = per_lane([&](int lane) {
            // An 8×8 block has no flag of its own.
            if (N == 8) return best[lane];
            const auto is_coded = [&](bool up) { return has(likely_coded, Adjacent::to(block_of(lane), up).block); };
            return best[lane] + flag_price(contexts_of(lane).coded(is_coded(false), is_coded(true)));
        });

        u32 with_levels[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++) {
            update_lanes([&](int lane) {
                const int last_lane = low_bit(of_own_block(last_lanes, lane));
                const bool is_past_end = lane % LANES > last_lane ||
                                         (i > 0 && lane % LANES == last_lane && ending_with(lane, 0) == best[lane]);
                if (is_past_end || changes[lane] >= 0) picks[i][lane].level = 0;
            });
            with_levels[i] = lanes_where([&](int lane) { return picks[i][lane].level; });
        }
        each_lane([&](int lane) {
            if (lane >= LANES && second == first) return;
            const int block = block_of(lane) + place_of(lane) / 16;
            int count = 0;
            UNROLL for (int i = 0; i < WIDTH; i++) {
                coding.levels[block].at[place_of(lane) % 16 + i] = picks[i][lane].level;
                count += count_ones(with_levels[i] >> lane & ((1 << 16 / WIDTH) - 1));
            }
            if (place_of(lane) % 16 == 0) coding.counts[block] = count;
            if (place_of(lane) == 0) coding.costs[block] = coding.energies[block] + min(changes[lane], 0);
        });
    }
};
