// Readies a picture for coding: gives each macroblock its QP, and works out what bins will cost. A warp takes a row.
#pragma once

#include "job.cuh"

// The scale goes on past the standard's end, where levels are given up ever more readily.
constexpr int MAX_IDEAL_QP = 69 * UNIT;

// The rows share the work.
INLINE void fill_cost_tables(const PictureJob& job, int y) {
    const auto costs_of = [&](int context) {
        return BinCosts::of(initial_state(job.type, job.slice_qp, context), job.history[context]);
    };
    CostTables& tables = job.costs[0];
    each_lane([&](int lane) {
        NO_UNROLL for (int i = 32 * y + lane; i < 64 * CATEGORIES; i += 32 * job.rows) {
            if (i < CONTEXTS) tables.flags[i] = costs_of(i).one - costs_of(i).zero;
            const BlockContexts contexts = {i / 64};
            const int place = i % 64;
            PlaceCosts& entry = tables.places[i / 64][place];
            entry = {};
            if (place >= contexts.first_place() && place < contexts.last_place()) {
                const BinCosts significant = costs_of(contexts.significant(place));
                const BinCosts last = costs_of(contexts.last(place));
                entry = {s16(significant.zero), s16(significant.one + last.zero), s16(last.one - last.zero)};
            }
            if (place >= 8) continue;
            const int larger = place > 3 ? place - 3 : 0;
            const BinCosts above_one = costs_of(contexts.above_one(place, larger));
            const BinCosts above_more = costs_of(contexts.above_more(larger));
            tables.levels[i / 64][place] = {s16(BIT + above_one.zero), s16(BIT + above_one.one + above_more.zero),
                                            s16(above_more.one)};
        }
    });
}

INLINE void begin(const PictureJob& job, int y, Nothing&) {
    fill_cost_tables(job, y);
    once([&] {
        job.row_summaries[y] = {};
        if (y == 0) job.counters[0] = {};
    });

    // A change of QP takes bits, so the QP stays until the ideal has moved this far from it.
    const int slack = job.type == B_SLICE ? UNIT * 5 / 2 : UNIT * 2;
    int qp = job.slice_qp;
    NO_UNROLL for (int first = 0; first < job.columns; first += 32) {
        const auto ideals = per_lane([&](int lane) {
            const int index = y * job.columns + min(first + lane, job.columns - 1);
            return clamp(job.base_qp + job.analysis[index].qp_offset, 0, MAX_IDEAL_QP);
        });
        const auto reachable = per_lane([&](int lane) { return min(ideals[lane], MAX_QP * UNIT); });
        auto qps = per_lane([&](int) { return qp; });
        for (u32 rest = ~0u;;) {
            const u32 far = rest & lanes_where([&](int lane) { return abs(reachable[lane] - UNIT * qp) > slack; });
            if (!far) break;
            const int from = low_bit(far);
            qp = (from_lane(reachable, from) + UNIT / 2) / UNIT;
            qps = per_lane([&](int lane) { return lane < from ? qps[lane] : qp; });
            rest = ~1u << from;
        }
        each_lane([&](int lane) {
            if (first + lane >= job.columns) return;
            const int index = y * job.columns + first + lane;
            job.macroblocks[index].ideal_qp = ideals[lane];
            job.macroblocks[index].qp = qps[lane];
            job.done[index] = 0;
            job.decided[2 * index] = 0;
            job.decided[2 * index + 1] = 0;
        });
    }
}
