// Codes the macroblocks that are predicted from their neighbours: all of an I picture's, and those that `inter` left.
//
// Each must wait until its neighbours are rebuilt. A few hundred warps draw macroblocks in the order of the wavefront.
#pragma once

#include "intra_nxn.cuh"
#include "residual.cuh"

struct IntraMemory {
    ResidualMemory residual;
    Surround surround;
    IntraNxN nxn;
};

// The best way so far to code a macroblock's luma.
struct IntraChoice {
    int kind;
    // Its squared error and bits, and what the quick measure made of its prediction.
    int cost, estimate;
    bool overflows;
};

// Codes luma in blocks of side N, and takes that if it is better. It gives up as soon as it can't be.
template <int N> INLINE void try_nxn(const PictureJob& job, Macroblock& macroblock, const Prices& prices,
                                     IntraMemory& memory, IntraChoice& choice) {
    Transformer& transformer = memory.residual.transformer;
    Coding& coding = memory.residual.rival;
    const Quantiser quantiser = Quantiser::of(job, macroblock, N == 4 ? I_4X4 : I_8X8);
    const int qp = quantiser.qp;
    IntraChoice own = {quantiser.kind, quantiser.price((N == 4 ? 8 : 2) * BIT), 0, false};
    // The neighbours in other macroblocks probably have levels.
    u32 coded = LUMA_BLOCKS;
    NO_UNROLL for (int i = 0; i < IntraNxN::STEPS<N>; i++) {
        const IntraStep step =
            memory.nxn.predict<N>(transformer.source, i, prices,
                                  [&](int block, const Block& prediction) { coding.samples[block] = prediction; });
        const u32 blocks = N == 4 ? step.blocks : 15 * step.blocks;
        const u32 worthy =
            N == 4 ? transformer.forward_4x4(coding, blocks, 0, qp) : transformer.forward_8x8(coding, step.blocks, qp);
        quantiser.quantise<N>(transformer, coding, worthy, coded);
        const u32 with_levels = blocks_with_levels(coding, blocks);
        coded = (coded & ~blocks) | with_levels;
        if (with_levels)
            own.overflows |= N == 4 ? transformer.inverse_4x4(coding, with_levels, 0, qp)
                                    : transformer.inverse_8x8(coding, step.blocks, qp);
        memory.nxn.take(coding.samples, blocks);
        own.cost += coding.costs[low_bit(step.blocks)] + quantiser.price(step.mode_bits);
        if (step.blocks & (step.blocks - 1)) own.cost += coding.costs[top_bit(step.blocks)];
        own.estimate += step.cost;
        if (own.cost >= choice.cost) return;
        // By these steps, 4×4 blocks have covered one and two quarters.
        if (N == 4 && choice.kind != I_16X16 && (i == 3 || i == 5) && job.preset != BEST) {
            const u32 covered = i == 3 ? 0xF : 0xFF;
            const int mode_price = quantiser.price((i == 3 ? 8 : 16) * BIT);
            if (cost_of(coding, covered) + mode_price > cost_of(memory.residual.best, covered) / 16 * 17) return;
        }
    }
    choice = own;
    take_rival_luma(memory.residual);
    each_lane([&](int lane) {
        if (lane < 16) macroblock.modes[lane] = memory.nxn.modes[1 + block_y(lane)][1 + block_x(lane)];
    });
}

INLINE void try_16x16(const PictureJob& job, Spot spot, const Prices& prices, IntraMemory& memory,
                      IntraChoice& choice) {
    Transformer& transformer = memory.residual.transformer;
    Coding& coding = memory.residual.rival;
    Macroblock& macroblock = job.macroblocks[spot.index];
    const auto targets = per_lane([&](int lane) { return Target::of(transformer.source[lane % 16]); });
    const int best = memory.surround.best_luma(spot, targets, prices);
    // The quick measure overrates its cost, as it knows nothing of the second transform.
    if (best / 8 > choice.estimate / 4 * 5) return;

    const Quantiser quantiser = Quantiser::of(job, macroblock, I_16X16);
    const int qp = quantiser.qp;
    each_lane([&](int lane) {
        if (lane < CHROMA) coding.samples[lane] = memory.surround.predict<16>(spot, lane, best % 8);
    });
    u32 worthy = transformer.forward_4x4(coding, LUMA_BLOCKS, LUMA_BLOCKS, qp);
    worthy |= transformer.forward_luma_dc(coding, qp);
    quantiser.quantise<4>(transformer, coding, worthy, worthy);
    const int price = keep_if_worth(coding, LUMA_BLOCKS, quantiser.price(8 * BIT)) + quantiser.price(5 * BIT);
    const int cost = cost_of(coding, LUMA_BLOCKS | 1 << LUMA_DC) + price;
    if (cost >= choice.cost) return;

    transformer.inverse_luma_dc(coding, qp);
    choice = {I_16X16, cost, best / 8, transformer.inverse_4x4(coding, LUMA_BLOCKS, LUMA_BLOCKS, qp)};
    take_rival_luma(memory.residual);
    once([&] {
        memory.residual.best.levels[LUMA_DC] = coding.levels[LUMA_DC];
        memory.residual.best.counts[LUMA_DC] = coding.counts[LUMA_DC];
        macroblock.luma_mode = best % 8;
    });
}

// Returns whether a decoder's arithmetic might overflow.
INLINE bool code_intra_chroma(const PictureJob& job, Spot spot, const Prices& prices, IntraMemory& memory) {
    Transformer& transformer = memory.residual.transformer;
    Coding& coding = memory.residual.best;
    Macroblock& macroblock = job.macroblocks[spot.index];
    const Quantiser quantiser = Quantiser::of(job, macroblock, I_16X16);
    const int mode = memory.surround.best_chroma(job, spot, prices) % 8;
    each_lane([&](int lane) {
        if (has(CHROMA_BLOCKS, lane)) coding.samples[lane] = memory.surround.predict<8>(spot, lane, mode);
        if (lane == 0) macroblock.chroma_mode = chroma_mode_code(mode);
    });
    quantise_chroma(memory.residual, quantiser,
                    transformer.forward_4x4(coding, CHROMA_BLOCKS, CHROMA_BLOCKS, quantiser.qp));
    if (!blocks_with_levels(coding, CHROMA_BLOCKS | CHROMA_DC_BLOCKS)) return false;
    transformer.inverse_chroma_dc(coding, quantiser.qp);
    return transformer.inverse_4x4(coding, CHROMA_BLOCKS, CHROMA_BLOCKS, quantiser.qp);
}

INLINE void code_intra(const PictureJob& job, Spot spot, IntraMemory& memory) {
    Macroblock& macroblock = job.macroblocks[spot.index];
    const Prices prices = Prices::at(macroblock.ideal_qp);
    const int bit = Quantiser::of(job, macroblock, I_4X4).lambda;
    memory.residual.transformer.load(job.source, spot);
    each_lane([&](int lane) {
        const int x = spot.x + lane % 3 - 1;
        const int y = spot.y + lane / 3 - 1;
        if (lane < 4 && x >= 0 && x < job.columns && y >= 0) await(job.done[y * job.columns + x]);
    });
    fence();

    memory.surround.load(job, job.rebuilt, spot);
    memory.nxn.load(job, spot, memory.surround, [&](int block, bool up) {
        return look_beside(job, spot, block, up,
                           [](const Macroblock& other, int block) { return other.mode_of(block); });
    });
    IntraChoice choice = {I_16X16, 0x7FFFFFFF, NEVER, false};
    if (job.is_high) try_nxn<8>(job, macroblock, prices, memory, choice);
    try_16x16(job, spot, prices, memory, choice);
    // Small blocks take the longest, and pay only in a macroblock that costs many bits.
    if (choice.cost / bit > job.effort.intra_4x4_bits) try_nxn<4>(job, macroblock, prices, memory, choice);
    const bool chroma_overflows = code_intra_chroma(job, spot, prices, memory);

    const int done = store_macroblock(job, spot, memory.residual, choice.kind, choice.kind == I_8X8,
                                      choice.overflows || chroma_overflows);
    fence();
    once([&] { post(job.done[spot.index], done); });
}

INLINE void intra(const PictureJob& job, int, IntraMemory& memory) {
    // A wavefront has a macroblock in every other column, and no more than one in a row.
    const int width = min(job.rows, (job.columns + 1) / 2);
    NO_UNROLL for (;;) {
        const int ticket = draw_ticket(job.counters[0].intra_tickets);
        const int front = ticket / width;
        if (front >= job.columns + 2 * (job.rows - 1)) return;
        const int y = min(front / 2, job.rows - 1) - ticket % width;
        const int x = front - 2 * y;
        if (y >= 0 && x < job.columns && !peek(job.done[y * job.columns + x]))
            code_intra(job, spot_at(job, x, y), memory);
    }
}
