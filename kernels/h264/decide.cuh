// Picks each macroblock's type and vectors, knowing its neighbours' and so the true prices.
//
// A skip is free only with exactly the vector that the decoder infers, so this has to go in the decoder's order: a warp
// takes a row, and stays two macroblocks behind the row above. To keep that chain short, the picture is cut into tiles
// that go at once. Across a tile's edge a neighbour's vector is a guess, which can cost bits but never correctness.
#pragma once

#include "search.cuh"

// src/h264/job.rs counts the warps from the first. The best preset's tiles are as tall as the picture.
constexpr int TILE_COLUMNS = 32, TILE_ROWS = 24;

// The bits that any other macroblock takes over a skipped one, beside those of its type and vectors.
constexpr int OVER_SKIP = 1;

// The lower two vectors of a macroblock, in a word that is never 0.
struct LowerVectors {
    static constexpr u64 MARK = 1ull << 63;
    u64 word;

    INLINE static LowerVectors of(Vector left, Vector right) { return {(u64(u32(right)) << 32 | u32(left)) ^ MARK}; }
    INLINE Vector left() const { return Vector(word); }
    INLINE Vector right() const { return Vector((word ^ MARK) >> 32); }
};

// What a lane needs for one macroblock. It is loaded a step ahead, as nothing in it depends on a decision.
struct Options {
    Block source;
    // Lane `4 * shape + quarter` prices that partition.
    Vector vectors[4];
    int distortion, intra_cost;

    INLINE static Options load(const Job& job, int index, int lane) {
        const Found& found = job.found[index];
        const Vector* vectors = found.vectors[lane / 4 % 4];
        return {job.source[index * BLOCKS + lane % 16],
                {vectors[0], vectors[1], vectors[2], vectors[3]},
                found.distortions[lane / 4 % 4],
                found.intra_cost};
    }

    INLINE Vector vector(int quarter) const {
        return quarter == 0 ? vectors[0] : quarter == 1 ? vectors[1] : quarter == 2 ? vectors[2] : vectors[3];
    }
};

INLINE void decide(const Job& job, int, Nothing&) {
    const int ticket = draw_ticket(job.counters[0].decide_tickets), tiles = (job.columns - 1) / TILE_COLUMNS + 1;
    const int y = ticket / tiles, begin = ticket % tiles * TILE_COLUMNS, end = min(begin + TILE_COLUMNS, job.columns);
    const bool is_top = job.preset == BEST ? y == 0 : y % TILE_ROWS == 0;
    const Prices prices = prices_for(job);

    const auto guessed = [&](int x, int y) {
        return x < 0 || y < 0 || x >= job.columns ? OUTSIDE : job.field[y * job.columns + x];
    };
    // Gives 0 if the row above has not got there yet, unless it is told to wait.
    const auto above = [&](int x, bool wait) -> LowerVectors {
        if (is_top || x < begin || x >= end) return LowerVectors::of(guessed(x, y - 1), guessed(x, y - 1));
        const u64& word = job.decided[(y - 1) * job.columns + x];
        return {wait ? await(word) : peek(word)};
    };

    Neighbours neighbours;
    neighbours.left[0] = neighbours.left[1] = guessed(begin - 1, y);
    neighbours.above[1] = guessed(begin - 1, y - 1);
    auto next_options = per_lane([&](int lane) { return Options::load(job, y * job.columns + begin, lane); });
    auto up = per_lane([&](int) { return above(begin, true); });
    auto ahead = per_lane([&](int) { return above(begin + 1, false); });

    NO_UNROLL for (int x = begin; x < end; x++) {
        const Spot spot = spot_at(job, x, y);
        const auto options = next_options;
        next_options = per_lane([&](int lane) { return Options::load(job, spot.index + (x + 1 < end), lane); });
        neighbours.above_left = neighbours.above[1];
        neighbours.above[0] = from_lane(per_lane([&](int lane) { return up[lane].left(); }), 0);
        neighbours.above[1] = from_lane(per_lane([&](int lane) { return up[lane].right(); }), 0);
        up = per_lane([&](int lane) { return ahead[lane].word ? ahead[lane] : above(x + 1, true); });
        ahead = per_lane([&](int) { return above(x + 2, false); });
        neighbours.above_right = from_lane(per_lane([&](int lane) { return up[lane].left(); }), 0);

        // Two vectors that the search could not know to try: the skip's, and the cheapest other one.
        const Vector predicted = neighbours.predict_whole(), skip = neighbours.skip(predicted);
        const Vector beside = neighbours.left[0] != skip ? neighbours.left[0] : neighbours.above[0];
        const Vector other = predicted != skip || !is_vector(beside) ? predicted : beside;
        const auto fresh = sums_of(15, [&](int lane) {
            const Block prediction = predict_luma(job, spot, lane % 16, lane < 16 ? skip : other);
            return Target::of(options[lane].source).cost(prediction, prices);
        });

        const auto bits = sums_of(3, [&](int lane) {
            const int shape = lane / 4 % 4, quarter = lane % 4;
            const Vector* own = options[lane].vectors;
            const Vector difference =
                options[lane].vector(quarter) - neighbours.predict(shape, quarter, own[0], own[1], own[2]);
            return starts_partition(shape, quarter) ? difference_bits(difference) : 0;
        });
        // Each cost is tagged with its choice: a shape, or one of these.
        constexpr int SKIP = 4, OTHER = 5, NO_MOTION = 6;
        const auto tagged = [](int cost, int choice) { return (min(cost, NEVER - 1) << 3) + choice; };
        const auto costs = per_lane([&](int lane) {
            const int shape = lane / 4 % 4;
            const int searched = options[lane].distortion + prices.bit * (bits[lane] + shape_bits(shape) + OVER_SKIP);
            const int other_bits = difference_bits(other - predicted) + shape_bits(P_16X16) + OVER_SKIP;
            const int tried =
                lane < 16 ? tagged(fresh[lane], SKIP) : tagged(fresh[lane] + prices.bit * other_bits, OTHER);
            return min(min(tagged(searched, shape), tried), tagged(options[lane].intra_cost, NO_MOTION));
        });
        const int choice = from_lane(least_over(costs, 28), 0) & 7;

        const auto chosen = per_lane([&](int lane) {
            if (choice < SKIP) return options[lane].vector(lane % 4);
            return choice == SKIP ? skip : choice == OTHER ? other : INTRA;
        });
        Vector vectors[4];
        UNROLL for (int quarter = 0; quarter < 4; quarter++) vectors[quarter] = from_lane(chosen, 4 * choice + quarter);
        neighbours.left[0] = vectors[1], neighbours.left[1] = vectors[3];
        each_lane([&](int lane) {
            if (lane) return;
            post(job.decided[spot.index], LowerVectors::of(vectors[2], vectors[3]).word);
            Macroblock& macroblock = job.macroblocks[spot.index];
            UNROLL for (int quarter = 0; quarter < 4; quarter++) macroblock.vectors[quarter] = vectors[quarter];
            macroblock.kind = choice == NO_MOTION ? I_16X16 : choice < SKIP ? choice : P_16X16;
            macroblock.skippable = macroblock.kind == P_16X16 && vectors[0] == skip;
        });
    }
}
