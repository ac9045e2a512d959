// Estimates what a picture would cost as a P or a B picture, at half the width and height. A lane takes a macroblock.
//
// A vector to a distant reference starts from the sum of the vectors between neighbouring pictures, along its path.
#pragma once

#include "coarse.cuh"

// A macroblock at half size. Vectors keep their full-size units, so 8 of them make a sample.
struct Patch {
    u32 words[8][2];

    INLINE Block block(int quarter) const {
        Block block;
        UNROLL for (int y = 0; y < 4; y++) block.rows[y] = words[quarter / 2 * 4 + y][quarter % 2];
        return block;
    }

    template <class Word> INLINE static Patch of(Word word) {
        Patch patch;
        UNROLL for (int i = 0; i < 16; i++) patch.words[i / 2][i % 2] = word(i % 2, i / 2);
        return patch;
    }

    template <class Add> INLINE int fold(const Patch& other, Add add) const {
        int sum = 0;
        UNROLL for (int i = 0; i < 16; i++) sum = add(words[i / 2][i % 2], other.words[i / 2][i % 2], sum);
        return sum;
    }

    INLINE int dot_with(const Patch& other) const {
        return fold(other, [](u32 a, u32 b, int sum) { return dot_unsigned(a, b, sum); });
    }

    INLINE int total() const {
        return fold(*this, [](u32 a, u32, int sum) { return dot(a, weights(1, 1, 1, 1), sum); });
    }

    // The squared error that is left once the means are matched, less the part that is the source's alone. So a fade
    // doesn't pass for motion. An error in the mean keeps a sixteenth of its weight.
    INLINE int relative_error(const Patch& prediction, int own_total) const {
        const int bias = prediction.total() - own_total;
        return prediction.dot_with(prediction) - 2 * dot_with(prediction) - (bias * bias >> 6) / 16 * 15;
    }

    // An error in the mean counts for little, as weighted prediction or one level will mend it.
    INLINE int satd_from(const Patch& prediction) const {
        int sum = 0;
        int means[4];
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            const Coefficients error = Target::of(block(quarter)).error_of(prediction.block(quarter));
            UNROLL for (int i = 1; i < 16; i++) sum += abs(error.at[i]);
            means[quarter] = error.at[0];
        }
        const int mean = (means[0] + means[1] + means[2] + means[3]) / 4;
        UNROLL for (int quarter = 0; quarter < 4; quarter++) sum += abs(means[quarter] - mean);
        return (sum + abs(mean)) / 2;
    }
};

// Samples between whole ones are bilinear. The plane has a word to spare at its end for that.
template <bool WHOLE>
INLINE Patch load_patch(const Launch& job, const Buffer<const u32>& plane, Spot spot, Vector vector) {
    // This far outside, the picture no longer changes with the distance.
    const int x = clamp(64 * spot.x + x_of(vector), -64, 64 * job.columns);
    const int y = 64 * spot.y + y_of(vector);
    u32 rows[9][2];
    UNROLL for (int row = 0; row < (WHOLE ? 8 : 9); row++) {
        const int first = half_index(job, x >> 5, clamp((y >> 3) + row, 0, 8 * job.rows - 1));
        const u32 last = plane[first + 2];
        const u32 left = bytes_from(plane[first], plane[first + 1], x >> 3);
        const u32 right = bytes_from(plane[first + 1], last, x >> 3);
        rows[row][0] = WHOLE ? left : blend(left, bytes_from(left, right, 1), (x & 7) * 8);
        rows[row][1] = WHOLE ? right : blend(right, bytes_from(right, bytes_from(last, 0, x >> 3), 1), (x & 7) * 8);
    }
    return Patch::of(
        [&](int i, int row) { return WHOLE ? rows[row][i] : blend(rows[row][i], rows[row + 1][i], (y & 7) * 8); });
}

// What an intra mode costs, and each bit of a vector while it is searched for.
constexpr int MODE_COST = 12;
constexpr int VECTOR_BIT_COST = 2;

// The best of four predictions from the samples above and to the left.
INLINE int estimate_intra_cost(const EstimateJob& job, Spot spot, const Patch& source) {
    const auto word = [&](int i, int row) {
        return job.half[half_index(job, 2 * spot.x + i, max(8 * spot.y + row, 0))];
    };
    const Patch vertical = Patch::of([&](int i, int) { return spot.y ? word(i, -1) : repeated(128); });
    const Patch horizontal =
        Patch::of([&](int, int row) { return repeated(spot.x ? byte_of(word(-1, row), 3) : 128); });
    const u32 mean = repeated((vertical.total() + horizontal.total() + 64) / 128);
    int best = NEVER;
    NO_UNROLL for (int mode = 0; mode < 4; mode++) {
        const Patch prediction = Patch::of([&](int i, int row) {
            return mode == 3 ? mean : blend(vertical.words[row][i], horizontal.words[row][i], 32 * mode);
        });
        best = min(best, source.satd_from(prediction));
    }
    return best + MODE_COST;
}

// Where the content of a macroblock lies in a reference, by way of the pictures between.
INLINE Vector follow_steps(const EstimateJob& job, int x, int y, int list) {
    Vector sum = 0;
    NO_UNROLL for (int i = 0; i < job.distances[list]; i++) {
        const int slot = (list ? job.slot + 1 + i : job.slot + job.slots - i) % job.slots;
        const int column = clamp(x + ((x_of(sum) + 32) >> 6), 0, job.columns - 1);
        const int row = clamp(y + ((y_of(sum) + 32) >> 6), 0, job.rows - 1);
        const Vector step = job.steps[slot * job.macroblock_count() + row * job.columns + column];
        sum = list ? sum - step : sum + step;
        sum = vector_of(clamp(x_of(sum), -4000, 4000), clamp(y_of(sum), -4000, 4000));
    }
    return sum;
}

// Both coarse vectors of the macroblock's own patch and of the two nearest, and then standing still.
INLINE Vector coarse_seed(const EstimateJob& job, Spot spot, int seed) {
    if (seed == 6) return 0;
    const int x = spot.x + (seed / 2 == 1) * (spot.x % 2 * 2 - 1);
    const int y = spot.y + (seed / 2 == 2) * (spot.y % 2 * 2 - 1);
    const CoarseVectors vectors = job.coarse[coarse_index(job, x, y)];
    return seed % 2 ? vectors.near : vectors.far;
}

// The path of the macroblock, those of its four neighbours, and then standing still.
INLINE Vector chained_seed(const EstimateJob& job, Spot spot, int list, int seed) {
    const Vector side = seed == 0 ? 0 : around(seed - 1);
    return seed == 5 ? 0 : follow_steps(job, spot.x + x_of(side), spot.y + y_of(side), list);
}

// One lane's search in one reference.
struct PatchSearch {
    Vector expected;
    Vector best;
    int cost;
    // The sums of the source's samples, and of their squares.
    int total, energy;

    template <bool WHOLE>
    INLINE void attempt(const EstimateJob& job, int list, Spot spot, const Patch& source, Vector vector) {
        const Vector rounded = WHOLE ? vector_of((x_of(vector) + 4) & ~7, (y_of(vector) + 4) & ~7) : vector;
        const int error =
            energy + source.relative_error(load_patch<WHOLE>(job, job.references[list], spot, rounded), total);
        // Its root is on the scale of a SAD.
        const int own_cost =
            times_exp2(6, log2_of(error + 1) / 2) + VECTOR_BIT_COST * difference_bits(rounded - expected);
        if (own_cost >= cost) return;
        cost = own_cost;
        best = rounded;
    }
};

INLINE PerLane<Vector> search_patches(const EstimateJob& job, int list, const PerLane<Spot>& spots,
                                      const PerLane<Patch>& sources) {
    PerLane<PatchSearch> searches = per_lane([&](int lane) {
        const Spot spot = spots[lane];
        PatchSearch search = {0, 0, NEVER, sources[lane].total(), sources[lane].dot_with(sources[lane])};
        NO_UNROLL for (int seed = 0; seed < 6 + job.is_first; seed++) {
            const Vector vector = job.is_first ? coarse_seed(job, spot, seed) : chained_seed(job, spot, list, seed);
            if (seed == 0) search.expected = vector;
            search.attempt<true>(job, list, spot, sources[lane], vector);
        }
        NO_UNROLL for (int round = 0; round < job.by_preset(3, 3, 6); round++) {
            const Vector centre = search.best;
            NO_UNROLL for (int way = 0; way < job.by_preset(4, 8, 8); way++)
                search.attempt<true>(job, list, spot, sources[lane], centre + 8 * around(way));
            if (search.best == centre) break;
        }
        return search;
    });

    const auto found = per_lane([&](int lane) { return searches[lane].best; });
    const auto left = gather(found, [](int lane) { return max(lane - 1, 0); });
    const auto right = gather(found, [](int lane) { return min(lane + 1, 31); });
    return per_lane([&](int lane) {
        PatchSearch search = searches[lane];
        NO_UNROLL for (int i = 0; i < 2; i++)
            search.attempt<true>(job, list, spots[lane], sources[lane], i ? left[lane] : right[lane]);
        Vector centre = search.best;
        NO_UNROLL for (int i = 0; i < job.by_preset(4, 8, 8); i++) {
            if (i % 2 == 0) centre = search.best;
            search.attempt<false>(job, list, spots[lane], sources[lane], centre + (i < 4 ? 4 : 2) * around(i % 4));
        }
        return search.best;
    });
}

// Tells the host how the brightness and colour of matched macroblocks differ from the reference's.
INLINE void sum_moments(const EstimateJob& job, const PerLane<Spot>& spots, const PerLane<Vector>& vectors,
                        const PerLane<Patch>& sources, const PerLane<Patch>& predictions, u32 matched, CostSums& sums) {
    const auto sum_matched = [&](auto value) {
        return sum_of([&](int lane) { return has(matched, lane) ? value(lane) : 0; });
    };
    sums.matched = count_ones(matched);
    sums.squared_error = sum_matched([&](int lane) {
        const Patch& source = sources[lane];
        const Patch& prediction = predictions[lane];
        return source.dot_with(source) + prediction.dot_with(prediction) - 2 * source.dot_with(prediction);
    });
    UNROLL for (int plane = 0; plane < 3; plane++) {
        const auto x = per_lane([&](int lane) {
            const int column = clamp(spots[lane].x + ((x_of(vectors[lane]) + 32) >> 6), 0, job.columns - 1);
            const int row = clamp(spots[lane].y + ((y_of(vectors[lane]) + 32) >> 6), 0, job.rows - 1);
            return plane ? 4 * job.reference_analysis[row * job.columns + column].chroma[plane - 1]
                         : (predictions[lane].total() + 8) / 16;
        });
        const auto y = per_lane([&](int lane) {
            return plane ? 4 * job.analysis[spots[lane].index].chroma[plane - 1] : (sources[lane].total() + 8) / 16;
        });
        sums.planes[plane] = {
            sum_matched([&](int lane) { return x[lane]; }),
            sum_matched([&](int lane) { return y[lane]; }),
            sum_matched([&](int lane) { return x[lane] * x[lane]; }),
            sum_matched([&](int lane) { return y[lane] * y[lane]; }),
            sum_matched([&](int lane) { return x[lane] * y[lane]; }),
        };
    }
}

INLINE void estimate(const EstimateJob& job, int warp, Nothing&) {
    const u32 inside = lanes_where([&](int lane) { return 32 * warp + lane < job.macroblock_count(); });
    const auto spots =
        per_lane([&](int lane) { return spot_of(job, min(32 * warp + lane, job.macroblock_count() - 1)); });
    const auto sources = per_lane([&](int lane) { return load_patch<true>(job, job.half, spots[lane], 0); });
    const auto intra = per_lane([&](int lane) {
        return job.is_first ? estimate_intra_cost(job, spots[lane], sources[lane])
                            : int(job.analysis[spots[lane].index].intra_cost);
    });
    const auto sum_inside = [&](const PerLane<int>& values) {
        return sum_of([&](int lane) { return has(inside, lane) ? values[lane] : 0; });
    };

    CostSums sums = {};
    sums.intra = sum_inside(intra);
    sums.forward = sums.intra;
    auto best = intra;
    auto lists = per_lane([](int) { return 0; });
    auto motion = per_lane([](int) { return Motion{0, 0}; });
    auto vector_costs = per_lane([](int) { return 0; });
    // List 0, list 1, and both.
    NO_UNROLL for (int way = 0; way < (job.distances[1] ? 3 : job.distances[0] ? 1 : 0); way++) {
        auto costs = vector_costs;
        if (way < 2) {
            const auto vectors = search_patches(job, way, spots, sources);
            const auto left = gather(vectors, [](int lane) { return max(lane - 1, 0); });
            each_lane([&](int lane) {
                motion[lane] = {way ? motion[lane].l0 : vectors[lane], way ? vectors[lane] : 0};
                costs[lane] = vector_bits(vectors[lane] - left[lane]);
                vector_costs[lane] += costs[lane];
            });
        }
        const auto predictions = per_lane([&](int lane) {
            const int list = way == 1;
            const Patch first = load_patch<false>(job, job.references[list], spots[lane], motion[lane].in(list));
            if (way < 2) return first;
            const Patch second = load_patch<false>(job, job.references[1], spots[lane], motion[lane].l1);
            return Patch::of(
                [&](int i, int row) { return blend(first.words[row][i], second.words[row][i], job.l1_weight); });
        });
        each_lane([&](int lane) {
            costs[lane] += sources[lane].satd_from(predictions[lane]);
            if (costs[lane] >= best[lane]) return;
            best[lane] = costs[lane];
            lists[lane] = way + 1;
        });
        if (way > 0) continue;
        sums.forward = sum_inside(best);
        const u32 matched = inside & lanes_where([&](int lane) { return costs[lane] < intra[lane] * 5 / 4; });
        sum_moments(job, spots, per_lane([&](int lane) { return motion[lane].l0; }), sources, predictions, matched,
                    sums);
    }
    sums.best = sum_inside(best);

    each_lane([&](int lane) {
        if (lane == 0) job.sums[warp] = sums;
        if (!has(inside, lane)) return;
        const int index = spots[lane].index;
        if (job.is_first) {
            job.steps[job.slot * job.macroblock_count() + index] = motion[lane].l0;
            job.analysis[index].intra_cost = intra[lane];
        }
        if (job.keeps) {
            job.analysis[index].inter_cost = best[lane];
            job.analysis[index].lists = lists[lane];
            job.motion[index] = motion[lane];
        }
    });
}
