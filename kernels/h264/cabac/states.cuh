// Finds the probability with which each bin is coded (9.3.3.2.1.1), for a whole slice in parallel.
//
// A context's state depends only on that context's own bins. So the bins are sorted by context, stably, each context's
// are run through its states, and the results go back to where the bins came from.
#pragma once

#include "job.cuh"

// Table 9-45: the next state for twice a state plus a bin's value. A state is twice `pStateIdx`, plus `valMPS`.
struct Transitions {
    u8 next[256];

    __device__ constexpr Transitions() : next() {
        constexpr u8 AFTER_LPS[64] = {0,  0,  1,  2,  2,  4,  4,  5,  6,  7,  8,  9,  9,  11, 11, 12,
                                      13, 13, 15, 15, 16, 16, 18, 18, 19, 19, 21, 21, 22, 22, 23, 24,
                                      24, 25, 26, 26, 27, 27, 28, 29, 29, 30, 30, 30, 31, 32, 32, 33,
                                      33, 33, 34, 34, 35, 35, 35, 36, 36, 36, 37, 37, 37, 38, 38, 63};
        for (int state = 0; state < 128; state++) {
            const int index = state / 2;
            const int mps = state % 2;
            next[2 * state + mps] = index < 62 ? state + 2 : state;
            next[2 * state + !mps] = 2 * AFTER_LPS[index] + (index == 0 ? !mps : mps);
        }
    }
};
alignas(4) TABLE Transitions TRANSITIONS;

struct TileMemory {
    int counts[CONTEXTS];
};

// Counts each context's bins in a tile.
INLINE void tally(const CabacJob& job, int tile, TileMemory& memory) {
    const int end = min(job.bin_count(), (tile + 1) * TILE_BINS);
    if (tile * TILE_BINS >= end) return;
    each_lane([&](int lane) {
        for (int context = lane; context < CONTEXTS; context += 32) memory.counts[context] = 0;
    });
    each_lane([&](int lane) {
        for (int i = tile * TILE_BINS + lane; i < end; i += 32) {
            const int context = job.bins[i] / 2;
            if (context < CONTEXTS) add_to(memory.counts[context], 1);
        }
    });
    each_lane([&](int lane) {
        for (int context = lane; context < CONTEXTS; context += 32)
            job.tile_counts[tile * CONTEXTS + context] = memory.counts[context];
    });
}

// The lists are read 16 bins at a time.
struct alignas(16) SortedBins {
    u32 words[4];
};

// Gives a context room in `sorted`, and each tile its place there. The lists lie in any order.
INLINE void allot(const CabacJob& job, int context, Nothing&) {
    const int tiles = (job.bin_count() + TILE_BINS - 1) / TILE_BINS;
    const int share = (tiles + 31) / 32;
    const auto each_tile = [&](int lane, auto work) {
        for (int tile = lane * share; tile < min((lane + 1) * share, tiles); tile++)
            work(job.tile_counts[tile * CONTEXTS + context]);
    };
    const auto counts = per_lane([&](int lane) {
        int sum = 0;
        each_tile(lane, [&](int count) { sum += count; });
        return sum;
    });
    const auto ends = running_sum(counts);
    each_lane([&](int lane) {
        int before = ends[lane] - counts[lane];
        each_tile(lane, [&](int& count) {
            before += count;
            count = before - count;
        });
        if (lane == 31) job.lists[context] = {add_to(job.counters[0].sorted_bytes, (before + 15) & ~15), before};
    });
}

// Calls `visit` with each of a tile's bins that has a context, and with its place in `sorted`.
template <class Visit> INLINE void visit_tile(const CabacJob& job, int tile, TileMemory& memory, Visit visit) {
    const int end = min(job.bin_count(), (tile + 1) * TILE_BINS);
    if (tile * TILE_BINS >= end) return;
    each_lane([&](int lane) {
        for (int context = lane; context < CONTEXTS; context += 32) {
            memory.counts[context] = job.lists[context].start + job.tile_counts[tile * CONTEXTS + context];
        }
    });
    const auto load = [&](int first) {
        return per_lane([&](int lane) { return first + lane < end ? int(job.bins[first + lane]) : 2 * BYPASS; });
    };
    auto next = load(tile * TILE_BINS);
    NO_UNROLL for (int first = tile * TILE_BINS; first < end; first += 32) {
        const auto bins = next;
        next = load(first + 32);
        const auto contexts = per_lane([&](int lane) { return min(bins[lane] / 2, CONTEXTS); });
        const auto alike = lanes_alike(contexts);
        const auto places = per_lane([&](int lane) {
            return contexts[lane] < CONTEXTS
                       ? memory.counts[contexts[lane]] + count_ones(alike[lane] & ((1u << lane) - 1))
                       : 0;
        });
        each_lane([&](int lane) {
            if (contexts[lane] == CONTEXTS) return;
            if (top_bit(alike[lane]) == lane) memory.counts[contexts[lane]] = places[lane] + 1;
            visit(first + lane, bins[lane], places[lane]);
        });
    }
}

INLINE void sort(const CabacJob& job, int tile, TileMemory& memory) {
    visit_tile(job, tile, memory, [&](int, int bin, int place) { job.sorted[place] = bin % 2; });
}

// A copy of the transitions, as each lookup waits for the one before.
struct AdaptMemory {
    alignas(4) u8 next[256];
};

// Runs a context's bins through its states, and leaves each as twice its state, plus its value.
//
// Each lane takes a share of the list. It guesses its first state from the bins just before, which is nearly always
// right, as a state soon forgets its past. A lane that guessed wrong goes again, until all join up.
INLINE void adapt(const CabacJob& job, int context, AdaptMemory& memory) {
    constexpr int RUN_UP = 128;
    const BinList list = job.lists[context];
    if (list.count == 0) return;
    each_lane([&](int lane) {
        UNROLL for (int i = 0; i < 2; i++) {
            reinterpret_cast<u32*>(memory.next)[32 * i + lane] =
                reinterpret_cast<const u32*>(TRANSITIONS.next)[32 * i + lane];
        }
    });
    const int share = (list.count + 511) / 512 * 16;
    const int initial = initial_state(job.type, job.slice_qp, context);
    const auto start_of = [&](int lane) { return min(lane * share, list.count); };
    // The last 16 of a list may hold rubbish past its end, whose states nobody reads.
    const auto run = [&](int from, int to, int state, bool writes, int& ones) {
        NO_UNROLL for (int first = from; first < to; first += 16) {
            auto& stored = *reinterpret_cast<SortedBins*>(job.sorted.range(list.start + first, 16));
            SortedBins bins = stored;
            UNROLL for (int i = 0; i < 4; i++) {
                const u32 values = bins.words[i];
                bins.words[i] = word_of([&](int j) {
                    const int value = has(values, 8 * j) && first + 4 * i + j < to;
                    const int entry = 2 * state + value;
                    state = memory.next[entry];
                    ones += value;
                    return entry;
                });
            }
            if (writes) stored = bins;
        }
        return state;
    };

    auto ones = per_lane([](int) { return 0; });
    const auto is_busy = [&](int lane) { return lane * share < list.count; };
    auto starts = per_lane([&](int lane) {
        int unused = 0;
        return is_busy(lane) ? run(max(start_of(lane) - RUN_UP, 0), start_of(lane), initial, false, unused) : 0;
    });
    auto ends = starts;
    for (u32 stale = lanes_where(is_busy); stale;) {
        each_lane([&](int lane) {
            if (!has(stale, lane)) return;
            ones[lane] = 0;
            ends[lane] = run(start_of(lane), start_of(lane + 1), starts[lane], true, ones[lane]);
        });
        const auto before = gather(ends, [](int lane) { return max(lane - 1, 0); });
        stale = lanes_where([&](int lane) { return lane > 0 && is_busy(lane) && before[lane] != starts[lane]; });
        starts = before;
    }

    if (!job.teaches) return;
    const int total_ones = from_lane(sum_over(ones, 31), 0);
    once([&] {
        // Older pictures fade, and no count grows so large that its cost would overflow.
        const int shift = max(top_bit(list.count) - 16, 0);
        BinCounts& history = job.history[context];
        history = {history.zeros / 2 + ((list.count - total_ones) >> shift), history.ones / 2 + (total_ones >> shift)};
    });
}

// Leaves each bin that has a context as twice its `pStateIdx`, plus 1 if it is the less probable symbol.
INLINE void resolve(const CabacJob& job, int tile, TileMemory& memory) {
    visit_tile(job, tile, memory,
               [&](int index, int bin, int place) { job.bins[index] = job.sorted[place] / 2 ^ bin % 2; });
}
