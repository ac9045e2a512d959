// Codes the macroblocks that are predicted from their neighbours: all of a keyframe's, and those that `inter` left.
//
// Each must wait until its neighbours are rebuilt. A few hundred warps draw macroblocks in the order of the diagonals.
#pragma once

#include "intra4x4.cuh"

struct IntraMemory {
    // A copy, as each fence empties the cache.
    Codes codes;
    Surround surround;
    Residual residual;
    Intra4x4 small;
};

// Chroma's modes are numbered the other way round.
INLINE int chroma_mode_code(int mode) { return mode == PLANE ? mode : DC - mode; }

INLINE int best_chroma_mode(const Job& job, Spot spot, const Surround& surround, const PerLane<Block>& source) {
    const Prices prices = prices_for(job);
    const auto costs = sums_of(7, [&](int lane) {
        return Target::of(source[lane]).cost(surround.predict<8>(spot, CHROMA + lane % 8, lane / 8), prices);
    });
    const auto tagged = per_lane([&](int lane) {
        const int mode = lane / 8, cost = costs[lane] + prices.bit * unsigned_bits(chroma_mode_code(mode));
        return 4 * (Surround::allows(spot, mode) ? cost : NEVER) + mode;
    });
    return from_lane(least_over(tagged, 24), 0) % 4;
}

INLINE void code_intra(const Job& job, Spot spot, IntraMemory& memory) {
    const auto source = load_source(job, spot);
    const auto targets = per_lane([&](int lane) { return Target::of(job.source[spot.index * BLOCKS + lane % 16]); });
    const auto chroma_source = per_lane([&](int lane) { return job.source[spot.index * BLOCKS + CHROMA + lane % 8]; });
    each_lane([&](int lane) {
        const int x = spot.x - (lane & 1), y = spot.y - (lane >> 1 & 1);
        if (lane > 0 && lane < 4 && x >= 0 && y >= 0) await(job.done[y * job.columns + x]);
    });
    fence();

    Surround& surround = memory.surround;
    surround.load(job, job.rebuilt, spot);
    const bool tries_small = job.keyframe || job.preset == BEST;
    if (tries_small) memory.small.load(job, spot, surround, source);
    const int luma_mode = surround.best_luma(spot, targets, prices_for(job)) % 4;
    const int chroma_mode = best_chroma_mode(job, spot, surround, chroma_source);
    const auto prediction = per_lane([&](int lane) {
        if (lane < CHROMA) return surround.predict<16>(spot, lane, luma_mode);
        return lane < BLOCKS ? surround.predict<8>(spot, lane, chroma_mode) : Block{};
    });
    Coded coded = code_residual(job, memory.residual, memory.codes, source, prediction, true, false);

    Macroblock& macroblock = job.macroblocks[spot.index];
    const int bit_price = Thrift::of(job, true).bit_price;
    const int cost =
        sum_of([&](int lane) { return lane < CHROMA || lane == LUMA_DC ? coded.outcomes[lane].cost(bit_price) : 0; });
    const bool small = tries_small && cost > 60 * bit_price && memory.small.code(job, memory.codes, cost);
    if (small) memory.small.take(memory.codes, coded, memory.residual, macroblock);
    each_lane([&](int lane) {
        if (lane < 4) macroblock.vectors[lane] = INTRA;
        if (lane) return;
        macroblock.kind = small ? I_4X4 : I_16X16;
        macroblock.luma_mode = luma_mode, macroblock.chroma_mode = chroma_mode_code(chroma_mode);
    });
    store_residual(job, spot, memory.residual, source, coded);
    fence();
    each_lane([&](int lane) {
        if (lane == 0) post(job.done[spot.index], 1);
    });
}

INLINE void intra(const Job& job, int, IntraMemory& memory) {
    each_lane([&](int lane) {
        for (int i = lane; i < int(sizeof CODES / 4); i += 32) {
            reinterpret_cast<u32*>(&memory.codes)[i] = reinterpret_cast<const u32*>(&CODES)[i];
        }
    });
    memory.small.start();
    NO_UNROLL for (;;) {
        const int ticket = draw_ticket(job.counters[0].intra_tickets);
        const int diagonal = ticket / job.rows, y = ticket % job.rows, x = diagonal - y;
        if (diagonal >= job.columns + job.rows - 1) return;
        if (x >= 0 && x < job.columns && !peek(job.done[y * job.columns + x])) {
            code_intra(job, spot_at(job, x, y), memory);
        }
    }
}
