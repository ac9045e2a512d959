// Searches for motion in all macroblocks at once. A warp takes a macroblock, and tries two vectors at a time.
//
// A vector's price depends on its neighbours', which are not known yet. So the first pass guesses them from the
// lookahead, and each later pass from the pass before. The last also tries partitions and intra prediction.
#pragma once

#include "intra_nxn.cuh"
#include "reference.cuh"

// A shape is searched in stages: each list alone, and then each for what it adds to the other in a bi-prediction.
enum Stage { L0_ALONE, L1_ALONE, L1_WITH_L0, L0_WITH_L1 };

constexpr int SEEDS = 8;

// A macroblock that costs less than so many bits is not worth refining.
constexpr int EASY_BITS = 24;

struct SearchMemory {
    // For each list, the guesses for the 3×3 macroblocks around this one.
    Vector guesses[2][3][3];
    // The rest is for each quarter.
    Vector seeds[SEEDS][4];
    Vector predicted[2][4];
    // For each shape and stage.
    Vector vectors[4][4][4];
    // For each stage of the latest shape: the distortion of the quarter's partition.
    int distortions[4][4];
    Surround surround;
    IntraNxN nxn;
};

INLINE bool in_reach(const PictureJob& job, Vector vector) {
    return abs(x_of(vector)) < 4096 && abs(y_of(vector)) < job.reach;
}

// Searches one list for all the partitions of one shape together. Lane `16 * half + block` knows of its block's.
struct Search {
    const PictureJob& job;
    const Spot spot;
    const Prices prices;
    const PerLane<TrialTarget> targets;
    const bool with_chroma;
    int shape, list;
    // Whether each trial is blended with `partner`, from the other list.
    bool is_bi;
    PerLane<Trial> partner;
    // The one vector of a P macroblock that is free beside the predicted one.
    Vector skip;
    PerLane<Vector> predicted, best;
    PerLane<int> costs;

    INLINE static int quarter_of(int lane) { return lane % 16 / 4; }

    INLINE int price(int lane, Vector vector) const {
        return vector == skip ? 0 : prices.bit * vector_bits(vector - predicted[lane]);
    }

    // The bits in which the numbers of a partition's lanes differ.
    INLINE int partition_lanes() const { return 4 * partition_quarters(shape) + 3; }

    INLINE Trial trial(int lane, int from_list, Vector vector) const {
        return Trial::of(job, from_list, spot, lane % 16, vector, with_chroma);
    }

    // Whether nothing good has been found yet for some partition.
    INLINE bool is_hard() const {
        const u32 hard = lanes_where([&](int lane) { return costs[lane] > prices.bit * job.effort.hard_bits; });
        return hard & hard >> 16;
    }

    // Each half of the warp keeps its own best.
    INLINE void attempt(const PerLane<Vector>& vectors) {
        const auto distortions = sums_of(partition_lanes(), [&](int lane) {
            Trial own = trial(lane, list, vectors[lane]);
            if (is_bi) own = blend(partner[lane], own, list ? job.l1_weight : 64 - job.l1_weight);
            return targets[lane].cost(own, prices, with_chroma);
        });
        update_lanes([&](int lane) {
            const int cost = distortions[lane] + price(lane, vectors[lane]);
            if (cost >= costs[lane] || !in_reach(job, vectors[lane])) return;
            costs[lane] = cost;
            best[lane] = vectors[lane];
        });
    }

    INLINE void join_halves() {
        const auto other_costs = across(costs, 16);
        const auto others = across(best, 16);
        update_lanes([&](int lane) {
            if (other_costs[lane] >= costs[lane] + lane / 16) return;
            costs[lane] = other_costs[lane];
            best[lane] = others[lane];
        });
    }

    // Tries so many seeds, leaving out any that repeats an earlier one. A hard partition gets the rest too.
    INLINE void try_seeds(const Vector (&seeds)[SEEDS][4], int most) {
        u32 repeats = 0;
        UNROLL for (int i = 0; i < SEEDS - 1; i++) {
            const u32 same =
                lanes_where([&](int lane) { return lane / 4 > i && seeds[lane / 4][lane % 4] == seeds[i][lane % 4]; });
            repeats |= same & same >> 1 & same >> 2 & same >> 3;
        }
        best = per_lane([](int) { return 0; });
        costs = per_lane([](int) { return NEVER; });
        NO_UNROLL for (u32 rest = ~repeats & 0x11111111; rest; most -= 2) {
            if (most <= 0 && !is_hard()) break;
            const int first = low_bit(rest);
            rest &= rest - 1;
            const int second = rest ? low_bit(rest) : first;
            rest &= rest - 1;
            attempt(per_lane([&](int lane) { return seeds[(lane < 16 ? first : second) / 4][quarter_of(lane)]; }));
        }
        join_halves();
    }

    // Walks downhill in steps of `step` quarter samples, and then in ever smaller ones.
    INLINE void descend(int step, int rounds, bool diagonals) {
        NO_UNROLL for (int round = 1; step; round++) {
            const auto centres = best;
            NO_UNROLL for (int way = 0; way < (diagonals && step == 1 ? 8 : 4); way += 2) {
                attempt(per_lane([&](int lane) { return centres[lane] + step * around(way + lane / 16); }));
                if (way % 4 == 0) continue;
                join_halves();
                // The diagonals are for when the axes give no more.
                if (lanes_where([&](int lane) { return best[lane] != centres[lane]; })) break;
            }
            if (round == rounds || !lanes_where([&](int lane) { return best[lane] != centres[lane]; })) {
                step /= 2;
                round = 0;
            }
        }
    }
};

// The vector that goes on in a straight line from one into the other list.
INLINE Vector mirrored(const PictureJob& job, Vector vector, int into_list) {
    const int ratio = 64 * job.distances[into_list] / job.distances[1 - into_list];
    const auto scale = [&](int part) { return clamp((32 - part * ratio) >> 6, -4000, 4000); };
    return vector_of(scale(x_of(vector)), scale(y_of(vector)));
}

// The vector from a list in the best bi-prediction so far.
INLINE Vector bi_vector(const SearchMemory& memory, int shape, int stages_done, int list, int quarter) {
    const int stage = list ? L1_WITH_L0 : L0_WITH_L1;
    return memory.vectors[shape][stage < stages_done ? stage : list][quarter];
}

INLINE Vector seed_for(const Search& search, const SearchMemory& memory, int stage, int seed, int quarter) {
    const int list = search.list;
    const auto& guesses = memory.guesses[list];
    const Vector predicted = memory.predicted[list][quarter];
    if (seed == 0) return predicted;
    if (search.is_bi) {
        if (seed == 1) return memory.vectors[search.shape][list][quarter];
        if (search.shape != SHAPE_16X16) return memory.vectors[SHAPE_16X16][L1_WITH_L0][quarter];
        return seed == 2 ? guesses[1][1]
                         : mirrored(search.job, bi_vector(memory, SHAPE_16X16, stage, 1 - list, 0), list);
    }
    if (search.shape == SHAPE_16X16) {
        if (seed == 2) return list ? mirrored(search.job, memory.vectors[SHAPE_16X16][L0_ALONE][0], list) : 0;
        const Vector side = seed == 1 || seed == 7 ? 0 : around(0x0213 >> 4 * (seed - 3) & 3);
        return seed == 7 ? 0 : guesses[1 + y_of(side)][1 + x_of(side)];
    }
    if (seed == 1 || seed > 4) return memory.vectors[SHAPE_16X16][list][quarter];
    // Quarters start from the macroblocks that they touch, and halves from their two quarters.
    if (search.shape == SHAPE_8X8) return guesses[seed == 2 ? 1 : quarter & 2][seed == 3 ? 1 : quarter % 2 * 2];
    const int along = partition_quarters(search.shape);
    return memory.vectors[SHAPE_8X8][list][seed == 2 ? quarter & ~along : quarter | along];
}

INLINE void search_stage(Search& search, SearchMemory& memory, int stage) {
    const PictureJob& job = search.job;
    const int shape = search.shape;
    const int list = stage == L1_ALONE || stage == L1_WITH_L0;
    search.list = list;
    search.is_bi = stage >= L1_WITH_L0;
    if (search.is_bi) {
        search.partner = per_lane([&](int lane) {
            return search.trial(lane, 1 - list, bi_vector(memory, shape, stage, 1 - list, Search::quarter_of(lane)));
        });
    } else {
        const auto neighbours =
            Neighbours::of(job, search.spot, [&](int dx, int dy, int) { return memory.guesses[list][1 + dy][1 + dx]; });
        each_lane([&](int lane) {
            if (lane >= 4) return;
            const Vector whole = shape == SHAPE_16X16 ? 0 : memory.vectors[SHAPE_16X16][list][0];
            memory.predicted[list][lane] =
                neighbours.predict(shape, lane & ~partition_quarters(shape), whole, whole, whole);
        });
        search.skip = job.type == P_SLICE && shape == SHAPE_16X16 ? neighbours.p_skip(memory.predicted[0][0]) : OUTSIDE;
    }
    search.predicted = per_lane([&](int lane) { return memory.predicted[list][Search::quarter_of(lane)]; });
    each_lane(
        [&](int lane) { memory.seeds[lane / 4][lane % 4] = seed_for(search, memory, stage, lane / 4, lane % 4); });
    const Effort& effort = job.effort;
    search.try_seeds(memory.seeds, search.is_bi && !effort.bi_step ? 2 : effort.seeds);

    const bool is_whole = shape == SHAPE_16X16;
    int step = is_whole && job.pass == 0 ? effort.first_step : 1;
    if (shape == SHAPE_8X8) step = effort.split_rounds > 1 ? 2 : 1;
    if (search.is_bi) step = is_whole ? effort.bi_step : 0;
    if (is_whole && from_lane(search.costs, 0) < search.prices.bit * EASY_BITS) step = 0;
    const bool tries_harder = is_whole && !search.is_bi && search.is_hard();
    if (tries_harder) step = max(step, 2);
    search.descend(step, (is_whole ? effort.rounds : effort.split_rounds) + tries_harder, is_whole && effort.diagonals);
    each_lane([&](int lane) {
        if (lane >= 16 || lane % 4) return;
        memory.vectors[shape][stage][lane / 4] = search.best[lane];
        memory.distortions[stage][lane / 4] = search.costs[lane] - search.price(lane, search.best[lane]);
    });
}

// One way to predict a partition.
struct Option {
    Motion motion;
    int distortion, cost;

    // `way` is 0 or 1 for that list alone, and 2 for both.
    INLINE static Option of(const Search& search, const SearchMemory& memory, int stages, int way, int quarter) {
        if (way >= stages) return {{UNUSED, UNUSED}, NEVER, NEVER};
        const int stages_done = way == 2 ? stages : 0;
        const Vector l0 = way == 1 ? UNUSED : bi_vector(memory, search.shape, stages_done, 0, quarter);
        const Vector l1 = way == 0 ? UNUSED : bi_vector(memory, search.shape, stages_done, 1, quarter);
        const int distortion = memory.distortions[way == 2 ? stages - 1 : way][quarter];
        const int bits = (way == 1 ? 0 : difference_bits(l0 - memory.predicted[0][quarter])) +
                         (way == 0 ? 0 : difference_bits(l1 - memory.predicted[1][quarter]));
        return {{l0, l1}, distortion, distortion + search.prices.bit * bits};
    }
};

// Records the best way for each of a shape's partitions, or all three for 16×16. Returns the cost of the best.
INLINE int record_shape(const Search& search, const SearchMemory& memory, int stages) {
    const PictureJob& job = search.job;
    const int shape = search.shape;
    const auto options =
        per_lane([&](int lane) { return Option::of(search, memory, stages, min(lane / 4, 2), lane % 4); });
    const auto least = least_over(per_lane([&](int lane) { return tagged(options[lane].cost, min(lane / 4, 2)); }), 12);
    const auto wins = [&](int lane) { return lane < 12 && least[lane] % 8 == lane / 4; };
    const auto total = [&](auto part) {
        return sum_of([&](int lane) {
            return wins(lane) && starts_partition(shape, lane % 4) ? min(part(options[lane]), NEVER) : 0;
        });
    };
    const int distortion = total([](const Option& option) { return option.distortion; });
    each_lane([&](int lane) {
        const Option& option = options[lane];
        if (shape == SHAPE_16X16 && wins(lane) && lane % 4 == 0) {
            // A list that loses still has a best vector, which the neighbours may want.
            const Vector* alone = memory.vectors[shape][0];
            job.field[search.spot.index] =
                lane / 4 == 2 ? option.motion : Motion{alone[0], stages > 1 ? memory.vectors[shape][1][0] : 0};
        }
        if (job.passes_left || !(shape == SHAPE_16X16 ? lane < 12 && lane % 4 == 0 : wins(lane))) return;
        Found& found = job.found[search.spot.index];
        const int slot = shape == SHAPE_16X16 ? lane / 4 : lane % 4;
        found.vectors[0][shape][slot] = option.motion.l0;
        found.vectors[1][shape][slot] = option.motion.l1;
        if (shape == SHAPE_16X16 || slot == 0)
            found.distortions[Found::option(shape, slot)] = shape == SHAPE_16X16 ? option.distortion : distortion;
    });
    return total([](const Option& option) { return option.cost; });
}

// Most macroblocks of a B picture are predicted well by the guess that direct prediction will probably make, or by
// their own. Returns whether this is one, and then it needs no search.
INLINE bool settle_at_once(const Search& search, const SearchMemory& memory) {
    const PictureJob& job = search.job;
    const auto predicted = [&](int list) {
        return Neighbours::of(job, search.spot,
                              [&](int dx, int dy, int) { return memory.guesses[list][1 + dy][1 + dx]; })
            .predict_whole();
    };
    const Motion direct = {predicted(0), predicted(1)};
    const Motion own = {memory.guesses[0][1][1], memory.guesses[1][1][1]};
    const auto distortions = sums_of(15, [&](int lane) {
        const Motion motion = lane < 16 ? direct : own;
        const Trial trial = blend(search.trial(lane, 0, motion.l0), search.trial(lane, 1, motion.l1), job.l1_weight);
        return in_reach(job, motion.l0) && in_reach(job, motion.l1)
                   ? search.targets[lane].cost(trial, search.prices, search.with_chroma)
                   : NEVER / 16;
    });
    const int direct_distortion = from_lane(distortions, 0);
    const int own_distortion = from_lane(distortions, 16);
    const int own_bits = vector_bits(own.l0 - direct.l0) + vector_bits(own.l1 - direct.l1);
    const bool takes_own = own_distortion + search.prices.bit * own_bits < direct_distortion;
    const Motion motion = takes_own ? own : direct;
    const int distortion = takes_own ? own_distortion : direct_distortion;
    const int most_bits = job.analysis[search.spot.index].lists == 3 ? job.effort.settle_bits : EASY_BITS;
    if (distortion >= min(search.prices.bit * most_bits, NEVER / 2)) return false;
    once([&] {
        job.field[search.spot.index] = motion;
        if (job.passes_left) return;
        Found& found = job.found[search.spot.index];
        found.vectors[0][SHAPE_16X16][2] = motion.l0;
        found.vectors[1][SHAPE_16X16][2] = motion.l1;
        found.distortions[2] = distortion;
    });
    return true;
}

// The source stands in for the neighbours, which are not rebuilt yet.
INLINE int estimate_intra(const Search& search, SearchMemory& memory, int inter_cost) {
    const PictureJob& job = search.job;
    const Prices& prices = search.prices;
    memory.surround.load(job, job.source, search.spot);
    const auto targets = per_lane([&](int lane) { return search.targets[lane].luma; });
    // The second transform of its DCs will gain a little.
    int cost = memory.surround.best_luma(search.spot, targets, prices) / 8 / 16 * 15;
    if (job.is_high && job.preset != FAST && cost / 3 < inter_cost / 2) {
        cost = min(cost, memory.nxn.estimate_8x8(job, search.spot, memory.surround, prices));
    }
    if (cost >= inter_cost) return NEVER;
    if (search.with_chroma) cost += memory.surround.best_chroma(job, search.spot, prices) / 8;
    // The rebuilt neighbours will predict less well, and an intra header is long.
    return min(min(cost, NEVER) / 8 * 9 + 12 * prices.bit, NEVER);
}

INLINE void search(const PictureJob& job, int warp, SearchMemory& memory) {
    const Spot spot = spot_of(job, warp);
    each_lane([&](int lane) {
        if (lane < 9) {
            const int x = clamp(spot.x + lane % 3 - 1, 0, job.columns - 1);
            const int y = clamp(spot.y + lane / 3 - 1, 0, job.rows - 1);
            const Motion guess = job.field_before[y * job.columns + x];
            memory.guesses[0][lane / 3][lane % 3] = guess.l0;
            memory.guesses[1][lane / 3][lane % 3] = guess.l1;
        }
        if (job.passes_left) return;
        Found& found = job.found[spot.index];
        found.vectors[lane / 16][lane / 4 % 4][lane % 4] = UNUSED;
        if (lane < 6) found.distortions[lane] = NEVER;
        if (lane == 6) found.intra_cost = NEVER;
    });
    const auto targets =
        per_lane([&](int lane) { return TrialTarget::of(Trial::of_source(job, spot.index, lane % 16)); });
    const Prices prices = Prices::at(job.macroblocks[spot.index].ideal_qp);
    Search search = {job, spot, prices, targets, job.effort.chroma != 0, 0, 0, false, {}, OUTSIDE, {}, {}, {}};
    if (job.type == B_SLICE && settle_at_once(search, memory)) return;

    int whole_cost = 0;
    // 16×16, then 8×8, and the two kinds of halves only if quarters come close.
    NO_UNROLL for (int shape = SHAPE_16X16;; shape = (shape + 3) % 4) {
        search.shape = shape;
        // Halves are not bi-predicted, for the reason that syntax.cuh gives.
        const int stages = job.type == P_SLICE    ? 1
                           : shape == SHAPE_16X16 ? 2 + job.effort.bi_stages
                                                  : 2 + (shape == SHAPE_8X8);
        NO_UNROLL for (int stage = 0; stage < stages; stage++) search_stage(search, memory, stage);
        const int cost = record_shape(search, memory, stages);
        if (job.passes_left) return;
        if (shape == SHAPE_16X16) whole_cost = cost;
        if (shape == SHAPE_16X16 && cost / prices.bit < job.effort.split_bits) break;
        if (shape == SHAPE_8X8 && cost > whole_cost + 8 * prices.bit) break;
        if (shape == SHAPE_16X8) break;
    }

    // The lookahead has a fair idea of where intra prediction stands no chance, except in flat areas, where what
    // matters is the change of brightness that it overlooks.
    constexpr int FLAT = 160;
    const Analysis& analysis = job.analysis[spot.index];
    const bool is_hopeless =
        job.preset != BEST && analysis.intra_cost > FLAT && 4 * analysis.inter_cost < 3 * analysis.intra_cost;
    if (whole_cost / prices.bit < job.effort.intra_bits || is_hopeless) return;
    const int intra_cost = estimate_intra(search, memory, whole_cost);
    once([&] { job.found[spot.index].intra_cost = intra_cost; });
}
