// The macroblock tree: lowers the QP of the macroblocks that later pictures are predicted from.
//
// A macroblock passes its importance back to its references, in the share that they explain of it. Integer sums come
// out the same in any order, so the result doesn't depend on the GPU's timing. A lane takes a macroblock.
#pragma once

#include "job.cuh"

// What a macroblock's quality is worth in its own picture: a little more with more detail, and more with a finer QP.
INLINE u32 own_importance(const Analysis& analysis) {
    return times_exp2(256, log2_of(analysis.intra_cost) / 4 - analysis.aq_offset / 6) + 1;
}

// The share of a macroblock's quality that it owes to its references, in 256ths.
INLINE int inherited_share(const PropagateJob& job, const Analysis& analysis) {
    if (!analysis.lists) return 0;
    // An error that is small beside the quantiser step is never coded, so the reference shows through it.
    const int uncoded = times_exp2(5, job.qp / 6) / 2;
    return UNIT - UNIT * analysis.inter_cost / (analysis.intra_cost + uncoded);
}

// Its own importance with that of all that depends on it. This uses up what came from the next P picture.
INLINE u32 take_importance(const PropagateJob& job, Analysis& analysis) {
    constexpr u32 MOST = 1 << 22;
    const u32 own = own_importance(analysis);
    const u32 near = own + min(analysis.from_b, MOST);
    // A keyframe may start a scene, and then the past says nothing of what follows it.
    const int share = max(inherited_share(job, analysis), job.is_keyframe ? UNIT * 7 / 8 : 0);
    u32 total = near;
    for (int i = 0; i < job.unseen; i++) total = min(near + total * share / UNIT, MOST);
    total += min(analysis.from_p, MOST);
    analysis.from_p = 0;
    return min(total, MOST);
}

INLINE void propagate(const PropagateJob& job, int warp, Nothing&) {
    each_lane([&](int lane) {
        if (32 * warp + lane >= job.macroblock_count()) return;
        const Spot spot = spot_of(job, 32 * warp + lane);
        Analysis& analysis = job.analysis[spot.index];
        const u32 amount = take_importance(job, analysis) * inherited_share(job, analysis) / UNIT;
        NO_UNROLL for (int list = 0; list < 2; list++) {
            if (!has(analysis.lists, list)) continue;
            const int weight = analysis.lists != 3 ? 64 : list ? job.l1_weight : 64 - job.l1_weight;
            const Vector vector = job.motion[spot.index].in(list);
            const int x = clamp(64 * spot.x + x_of(vector), 0, 64 * (job.columns - 1));
            const int y = clamp(64 * spot.y + y_of(vector), 0, 64 * (job.rows - 1));
            // The prediction overlaps up to four macroblocks.
            UNROLL for (int i = 0; i < 4; i++) {
                const int area = (i % 2 ? x % 64 : 64 - x % 64) * (i / 2 ? y % 64 : 64 - y % 64);
                if (area == 0) continue;
                Analysis& target = job.references[list][(y / 64 + i / 2) * job.columns + x / 64 + i % 2];
                add_to(job.is_b ? target.from_b : target.from_p, u32(u64(amount) * (weight * area) >> 18));
            }
        }
    });
}

// Settles each macroblock's QP offset, just before its picture is coded.
INLINE void settle_offsets(const PropagateJob& job, int warp, Nothing&) {
    PerLane<int> offsets;
    PerLane<int> costs;
    each_lane([&](int lane) {
        offsets[lane] = costs[lane] = 0;
        if (32 * warp + lane >= job.macroblock_count()) return;
        Analysis& analysis = job.analysis[32 * warp + lane];
        const int gain = log2_of(take_importance(job, analysis)) - log2_of(own_importance(analysis));
        offsets[lane] = job.strength ? analysis.aq_offset - gain * job.strength / UNIT : 0;
        costs[lane] = times_exp2(job.is_keyframe ? analysis.intra_cost : analysis.inter_cost, -offsets[lane] / 6);
        analysis.qp_offset = offsets[lane];
    });
    const OffsetSums sums = {from_lane(sum_over(offsets, 31), 0), from_lane(sum_over(costs, 31), 0)};
    once([&] { job.sums[warp] = sums; });
}
