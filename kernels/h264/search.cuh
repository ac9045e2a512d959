// Searches for motion in all macroblocks at once. A warp takes a macroblock, and tries two vectors at a time.
//
// A vector's price depends on its neighbours', which are not known yet. So the first pass guesses them from the
// previous picture, and each later pass from the pass before. The last also tries partitions and intra prediction.
#pragma once

#include "coarse.cuh"
#include "reference.cuh"
#include "surround.cuh"

constexpr int SEEDS = 12;

struct SearchMemory {
    Vector seeds[SEEDS];
    Vector quarters[4];
    Surround surround;
};

// A macroblock that costs less than so many bits is not worth refining, trying as intra, or splitting.
constexpr int WORTH_REFINING = 24, WORTH_INTRA = 12, WORTH_SPLITTING = 40;

// Searches for all the partitions of one shape together. Lane `16 * half + block` knows of its block's partition.
struct Search {
    const Job& job;
    const Spot spot;
    const Prices prices;
    const PerLane<Target> targets;
    int shape;
    Vector skip;
    PerLane<Vector> predicted, best;
    PerLane<int> costs;

    INLINE int price(int lane, Vector vector) const {
        return vector == skip ? 0 : prices.bit * difference_bits(vector - predicted[lane]);
    }

    // The bits in which the numbers of a partition's lanes differ.
    INLINE int partition_lanes() const {
        return shape == P_16X16 ? 15 : shape == P_16X8 ? 7 : shape == P_8X16 ? 11 : 3;
    }

    template <class Predict> INLINE void start(int new_shape, Predict predict) {
        shape = new_shape;
        predicted = per_lane(predict);
        best = per_lane([](int) { return 0; });
        costs = per_lane([](int) { return NEVER; });
    }

    // Each half of the warp keeps its own best.
    template <class Choose> INLINE void attempt(Choose choose) {
        const auto vectors = per_lane(choose);
        const auto distortions = sums_of(partition_lanes(), [&](int lane) {
            return targets[lane].cost(predict_luma(job, spot, lane % 16, vectors[lane]), prices);
        });
        each_lane([&](int lane) {
            const int cost = distortions[lane] + price(lane, vectors[lane]);
            if (cost < costs[lane] && in_reach(job, vectors[lane])) costs[lane] = cost, best[lane] = vectors[lane];
        });
    }

    INLINE void join_halves() {
        const auto other_costs = across(costs, 16), others = across(best, 16);
        each_lane([&](int lane) {
            if (other_costs[lane] < costs[lane] + lane / 16) costs[lane] = other_costs[lane], best[lane] = others[lane];
        });
    }

    INLINE void try_seeds(const Vector* seeds, u32 chosen) {
        NO_UNROLL while (chosen) {
            const int first = low_bit(chosen), second = top_bit(chosen);
            chosen &= ~(1 << first | 1 << second);
            attempt([&](int lane) { return seeds[lane < 16 ? first : second]; });
        }
        join_halves();
    }

    // Walks downhill in steps of `step` quarter samples, and then in ever smaller ones.
    INLINE void descend(int step, int rounds, bool diagonals) {
        NO_UNROLL for (int round = 1; step; round++) {
            const auto centres = best;
            NO_UNROLL for (int way = 0; way < (diagonals && step == 1 ? 4 : 2); way++) {
                const Vector stride = step * (way == 0 ? vector_of(1, 0) : vector_of(way == 1 ? 0 : 2 * way - 5, 1));
                attempt([&](int lane) { return lane < 16 ? centres[lane] - stride : centres[lane] + stride; });
            }
            join_halves();
            if (round == rounds || !lanes_where([&](int lane) { return best[lane] != centres[lane]; })) {
                step /= 2, round = 0;
            }
        }
    }

    INLINE void record() const {
        const auto distortions = per_lane([&](int lane) { return costs[lane] - price(lane, best[lane]); });
        const auto total = sum_over(distortions, 15 & ~partition_lanes());
        each_lane([&](int lane) {
            Found& found = job.found[spot.index];
            if (lane < 16 && lane % 4 == 0) found.vectors[shape][lane / 4] = best[lane];
            if (lane == 0) found.distortions[shape] = total[lane];
        });
    }
};

// The latest guess at a macroblock's vector.
INLINE Vector guess(const Job& job, Spot spot, int quarter) {
    if (job.pass) return job.field_before[spot.index];
    const Vector before = job.macroblocks[spot.index].vectors[quarter];
    return is_vector(before) ? before : job.coarse[coarse_index(job, spot.x, spot.y)];
}

// Lists vectors that are worth a try, and returns a bit for each that differs from those before it.
INLINE u32 list_seeds(const Job& job, Spot spot, Vector predicted, Vector skip, Vector* seeds) {
    each_lane([&](int lane) {
        if (lane < 2) {
            seeds[lane] = lane ? predicted : skip;
        } else if (lane < 8) {
            // Its own guess, and those to the right, left, below, above, and above right.
            const int dx = (lane == 3 || lane == 7) - (lane == 4), dy = (lane == 5) - (lane >= 6);
            const int x = clamp(spot.x + dx, 0, job.columns - 1), y = clamp(spot.y + dy, 0, job.rows - 1);
            seeds[lane] = guess(job, spot_at(job, x, y), 0);
        } else if (lane < SEEDS) {
            // In the first pass only: the three nearest coarse vectors, and standing still.
            const int x = spot.x + (lane == 9) * (spot.x % 2 * 2 - 1), y = spot.y + (lane == 10) * (spot.y % 2 * 2 - 1);
            seeds[lane] = job.pass ? skip : lane < 11 ? job.coarse[coarse_index(job, x, y)] : 0;
        }
    });
    return lanes_where([&](int lane) {
        bool is_new = lane < SEEDS;
        UNROLL for (int i = 0; i < SEEDS - 1; i++) is_new &= i >= lane || seeds[i] != seeds[lane % SEEDS];
        return is_new;
    });
}

// The source stands in for the neighbours, which are not rebuilt yet.
INLINE int estimate_intra(const Search& search, Surround& surround) {
    surround.load(search.job, search.job.source, search.spot);
    const int best = surround.best_luma(search.spot, search.targets, search.prices) / 4;
    // The second transform of its DCs will gain a little, and its header is long.
    const int cost = best / 16 * 15 + 12 * search.prices.bit;
    // Intra macroblocks that touch must wait for each other. Some diagonals are wary of them, to cut long chains.
    return search.job.preset != BEST && (search.spot.x + search.spot.y) % 12 < 2 ? min(2 * cost, NEVER) : cost;
}

INLINE void search_partitions(Search& search, const Neighbours& neighbours, SearchMemory& memory, u32 seeds) {
    const Job& job = search.job;
    const Vector whole = from_lane(search.best, 0);
    const int whole_cost = from_lane(search.costs, 0);
    search.skip = OUTSIDE;
    bool promising = job.preset != FAST && whole_cost > search.prices.bit * WORTH_SPLITTING;
    NO_UNROLL for (int shape = P_8X8; shape > P_16X16; shape--) {
        if (!promising) {
            each_lane([&](int lane) {
                if (lane < 4) job.found[search.spot.index].vectors[shape][lane] = 0;
                if (lane == 0) job.found[search.spot.index].distortions[shape] = NEVER;
            });
            continue;
        }
        search.start(shape, [&](int lane) {
            const int first = (lane % 16 & ~search.partition_lanes()) / 4;
            return neighbours.predict(shape, first, whole, whole, whole);
        });
        // Quarters start from the seeds, and halves from their two quarters.
        const bool quarters = shape == P_8X8;
        search.attempt([&](int lane) {
            if (quarters) return lane < 16 ? whole : search.predicted[lane];
            const int along = shape == P_16X8 ? 1 : 2, quarter = lane % 16 / 4;
            return memory.quarters[lane < 16 ? quarter & ~along : quarter | along];
        });
        search.try_seeds(memory.seeds, quarters ? seeds : 0);
        const bool best = job.preset == BEST;
        search.descend((quarters ? 2 : 1) << best, best ? 4 : 2, best);
        search.record();
        if (quarters) {
            each_lane([&](int lane) {
                if (lane < 16 && lane % 4 == 0) memory.quarters[lane / 4] = search.best[lane];
            });
            promising = from_lane(sum_over(search.costs, 12), 0) < whole_cost + 8 * search.prices.bit;
        }
    }
}

INLINE void search(const Job& job, int warp, SearchMemory& memory) {
    const Spot spot = spot_of(job, warp);
    const auto neighbours = Neighbours::of(job, spot, [&](Spot at, int quarter) { return guess(job, at, quarter); });
    const Vector predicted = neighbours.predict_whole(), skip = neighbours.skip(predicted);
    const u32 seeds = list_seeds(job, spot, predicted, skip, memory.seeds);

    const auto targets = per_lane([&](int lane) { return Target::of(job.source[spot.index * BLOCKS + lane % 16]); });
    Search search = {job, spot, prices_for(job), targets, P_16X16, skip, {}, {}, {}};
    search.start(P_16X16, [&](int) { return predicted; });
    search.try_seeds(memory.seeds, seeds);
    if (from_lane(search.costs, 0) > search.prices.bit * WORTH_REFINING) {
        search.descend((job.pass ? 1 : 4) << (job.preset == BEST), job.preset == FAST ? 3 : 6, job.preset != FAST);
    }
    each_lane([&](int lane) {
        if (lane == 0) job.field[spot.index] = search.best[lane];
    });
    if (job.passes_left) return;

    search.record();
    const int intra_cost =
        from_lane(search.costs, 0) > search.prices.bit * WORTH_INTRA ? estimate_intra(search, memory.surround) : NEVER;
    each_lane([&](int lane) {
        if (lane == 0) job.found[spot.index].intra_cost = intra_cost;
    });
    search_partitions(search, neighbours, memory, seeds);
}
