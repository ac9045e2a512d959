// Picks each macroblock's type and vectors, knowing its neighbours' and so the true prices.
//
// A skip is free only with exactly the vectors that the decoder infers, so this has to go in the decoder's order: a
// warp takes a row, and stays two macroblocks behind the row above. Each half of the warp looks after one list.
#pragma once

#include "reference.cuh"

// A macroblock's lower two vectors in one list, in a word that is never 0.
struct LowerVectors {
    static constexpr u64 MARK = 1ull << 63;
    u64 word;

    INLINE static LowerVectors of(Vector left, Vector right) { return {(u64(u32(right)) << 32 | u32(left)) ^ MARK}; }
    INLINE Vector left() const { return Vector(word); }
    INLINE Vector right() const { return Vector((word ^ MARK) >> 32); }
};

// Intra macroblocks that touch must wait for each other, so their chains are kept short. While a picture is decided, an
// intra macroblock's vectors are `UNUSED` plus the length of the chain that ends with it.
INLINE int chain_length(Vector vector) { return is_vector(vector) || vector == OUTSIDE ? 0 : vector - UNUSED; }
INLINE Vector plain_vector(Vector vector) { return is_vector(vector) ? vector : UNUSED; }

// What lane `16 * list + 4 * shape + slot` needs for one macroblock. It is loaded a step ahead, as nothing in it
// depends on a decision.
struct Candidates {
    Trial source;
    Vector vectors[4];
    int distortion, intra_cost, ideal_qp, col_zero;

    INLINE static Candidates load(const PictureJob& job, int index, int lane) {
        const Found& found = job.found[index];
        const Vector* vectors = found.vectors[lane / 16][lane / 4 % 4];
        return {Trial::of_source(job, index, lane % 16),
                {vectors[0], vectors[1], vectors[2], vectors[3]},
                found.distortions[Found::option(lane / 4 % 4, lane % 4)],
                found.intra_cost,
                job.macroblocks[index].ideal_qp,
                job.type == B_SLICE ? job.col_zero[index] : 0};
    }

    INLINE Vector vector(int slot) const {
        return slot == 0 ? vectors[0] : slot == 1 ? vectors[1] : slot == 2 ? vectors[2] : vectors[3];
    }
};

// The choices beside those that the search found, which are numbered as `Found::option` does.
constexpr int INFERRED_CHOICE = 6;
constexpr int OTHER_CHOICE = 7;

// About how many more bits a macroblock of this shape takes than a skipped one, beside those of its vectors.
INLINE int shape_bits(const PictureJob& job, int shape) {
    if (job.type == P_SLICE) return 2 + (shape == SHAPE_16X16 ? 0 : shape == SHAPE_8X8 ? 5 : 2);
    return 5 + (shape == SHAPE_16X16 ? 0 : shape == SHAPE_8X8 ? 12 : 4);
}

// What was chosen for a macroblock. Each lane has the vector of its list for quarter `lane % 4`.
struct Decision {
    PerLane<Vector> vectors;
    bool is_intra, skippable, skips_at_once;
};

INLINE Decision decide_macroblock(const PictureJob& job, Spot spot, const PerLane<Neighbours>& neighbours,
                                  const PerLane<Candidates>& candidates) {
    const auto first_lane = [&](auto part) {
        return from_lane(per_lane([&](int lane) { return part(candidates[lane]); }), 0);
    };
    const Prices prices = Prices::at(first_lane([](const Candidates& own) { return own.ideal_qp; }));
    const bool with_chroma = job.effort.chroma;

    // Two motions that the search could not know to try: the inferred one, and the cheapest other one.
    const auto predicted = per_lane([&](int lane) { return neighbours[lane].predict_whole(); });
    const auto inferred = infer_vectors(job.type == B_SLICE, neighbours, predicted);
    const auto inferred_for = [&](int lane, int quarter) {
        return with_col_zero(inferred[lane], candidates[lane].col_zero, quarter);
    };
    const auto is_new = [&](auto vector) {
        return lanes_where([&](int lane) { return is_vector(vector(lane)); }) &&
               lanes_where([&](int lane) { return plain_vector(vector(lane)) != inferred_for(lane, lane % 4); });
    };
    const auto plain = [&](int lane) { return lane / 16 < job.list_count() ? predicted[lane] : UNUSED; };
    const bool plain_is_new = is_new(plain);
    const bool left_is_new = is_new([&](int lane) { return neighbours[lane].left[0]; });
    const bool above_is_new = is_new([&](int lane) { return neighbours[lane].above[0]; });
    const auto other = per_lane([&](int lane) {
        if (plain_is_new || !(left_is_new || above_is_new)) return plain(lane);
        return plain_vector(left_is_new ? neighbours[lane].left[0] : neighbours[lane].above[0]);
    });
    const auto from_other_half =
        across(per_lane([&](int lane) { return lane < 16 ? other[lane] : inferred_for(lane, lane % 16 / 4); }), 16);
    const auto fresh = sums_of(15, [&](int lane) {
        const Motion motion = lane < 16 ? Motion{inferred_for(lane, lane / 4), from_other_half[lane]}
                                        : Motion{from_other_half[lane], other[lane]};
        const Trial trial = predict_motion(job, motion, [&](int list, Vector vector) {
            return Trial::of(job, list, spot, lane % 16, vector, with_chroma);
        });
        return TrialTarget::of(candidates[lane].source).cost(trial, prices, with_chroma);
    });

    const auto own_bits = sums_of(16, [&](int lane) {
        const int shape = lane / 4 % 4;
        const int slot = lane % 4;
        const Vector* own = candidates[lane].vectors;
        // The slot that 16×16 leaves free prices the other motion.
        const Vector vector = lane % 16 == 3 ? other[lane] : candidates[lane].vector(slot);
        const Vector prediction =
            neighbours[lane].predict(shape, shape == SHAPE_16X16 ? 0 : slot, own[0], own[1], own[2]);
        return is_vector(vector) && (shape == SHAPE_16X16 || starts_partition(shape, slot))
                   ? difference_bits(vector - prediction)
                   : 0;
    });
    const auto shape_totals = sum_over(own_bits, 3);
    const auto costs = per_lane([&](int lane) {
        const int shape = lane / 4 % 4;
        const int price =
            prices.bit * ((shape == SHAPE_16X16 ? own_bits[lane] : shape_totals[lane]) + shape_bits(job, shape));
        if (lane == 3) return tagged(min(fresh[lane], NEVER - 1), INFERRED_CHOICE);
        if (lane == 19) return tagged(fresh[lane] + price, OTHER_CHOICE);
        return tagged(candidates[lane].distortion + price, Found::option(shape, lane % 4));
    });
    const int least = from_lane(least_over(costs, 31), 0);
    const int choice = least % 8;

    Decision decision;
    const auto chains = per_lane([&](int lane) {
        const Neighbours& own = neighbours[lane];
        return max(max(chain_length(own.left[0]), chain_length(own.above[0])),
                   max(chain_length(own.above_left), chain_length(own.above_right)));
    });
    decision.is_intra = lanes_where(
        [&](int lane) { return candidates[lane].intra_cost < least / 8 && chains[lane] < job.effort.intra_depth; });
    decision.skips_at_once = choice == INFERRED_CHOICE && least / 8 < prices.bit * job.effort.skip_bits;
    const auto found = gather(per_lane([&](int lane) { return candidates[lane].vector(lane % 4); }), [&](int lane) {
        return (lane & 16) + (choice < 3 ? choice : (4 * (choice - 2) + lane % 4) % 16);
    });
    decision.vectors = per_lane([&](int lane) {
        if (decision.is_intra) return UNUSED + chains[lane] + 1;
        return choice == INFERRED_CHOICE ? inferred_for(lane, lane % 4)
               : choice == OTHER_CHOICE  ? other[lane]
                                         : found[lane];
    });
    decision.skippable = !lanes_where([&](int lane) { return decision.vectors[lane] != inferred_for(lane, lane % 4); });
    return decision;
}

INLINE void decide(const PictureJob& job, int, Nothing&) {
    const int y = draw_ticket(job.counters[0].decide_tickets);
    // Gives 0 if the row above has not got there yet, unless it is told to wait.
    const auto above = [&](int lane, int x, bool wait) -> LowerVectors {
        if (y == 0 || x >= job.columns) return LowerVectors::of(OUTSIDE, OUTSIDE);
        const u64& word = job.decided[2 * ((y - 1) * job.columns + x) + lane / 16];
        return {wait ? await(word) : peek(word)};
    };

    auto neighbours =
        per_lane([](int) { return Neighbours{{OUTSIDE, OUTSIDE}, {OUTSIDE, OUTSIDE}, OUTSIDE, OUTSIDE}; });
    auto next = per_lane([&](int lane) { return Candidates::load(job, y * job.columns, lane); });
    auto up = per_lane([&](int lane) { return above(lane, 0, true); });
    auto ahead = per_lane([&](int lane) { return above(lane, 1, false); });

    NO_UNROLL for (int x = 0; x < job.columns; x++) {
        const Spot spot = spot_at(job, x, y);
        const auto candidates = next;
        next = per_lane([&](int lane) { return Candidates::load(job, spot.index + (x + 1 < job.columns), lane); });
        each_lane([&](int lane) {
            Neighbours& own = neighbours[lane];
            own.above_left = own.above[1];
            own.above[0] = up[lane].left();
            own.above[1] = up[lane].right();
            up[lane] = ahead[lane].word ? ahead[lane] : above(lane, x + 1, true);
            ahead[lane] = above(lane, x + 2, false);
            own.above_right = up[lane].left();
        });

        const Decision decision = decide_macroblock(job, spot, neighbours, candidates);
        const auto upper_right = gather(decision.vectors, [](int lane) { return (lane & 16) + 1; });
        const auto lower_right = gather(decision.vectors, [](int lane) { return (lane & 16) + 3; });
        each_lane([&](int lane) {
            const Vector own = decision.vectors[lane];
            if (lane % 16 == 2)
                post(job.decided[2 * spot.index + lane / 16], LowerVectors::of(own, lower_right[lane]).word);
            neighbours[lane].left[0] = upper_right[lane];
            neighbours[lane].left[1] = lower_right[lane];
            Macroblock& macroblock = job.macroblocks[spot.index];
            if (lane % 16 < 4) macroblock.vectors[lane / 16][lane % 4] = plain_vector(own);
            if (lane) return;
            macroblock.kind = decision.is_intra ? I_16X16 : INTER;
            macroblock.skippable = decision.skippable;
            macroblock.skips_at_once = decision.skips_at_once;
        });
    }
}
