// Codes the macroblocks that are predicted by motion, all at once. A warp takes a macroblock.
#pragma once

#include "reference.cuh"
#include "residual.cuh"

INLINE void predict_inter(const PictureJob& job, Spot spot, const Macroblock& macroblock, ResidualMemory& memory) {
    each_lane([&](int lane) {
        if (lane >= BLOCKS) return;
        const int quarter = lane < CHROMA ? lane / 4 : lane % 4;
        const Motion motion = {macroblock.vectors[0][quarter], macroblock.vectors[1][quarter]};
        const Block prediction = predict_motion(job, motion, [&](int list, Vector vector) {
            return lane < CHROMA ? predict_luma(job, list, spot, lane, vector)
                                 : predict_chroma(job, list, spot, lane, vector);
        });
        memory.best.samples[lane] = prediction;
        memory.rival.samples[lane] = prediction;
    });
}

struct InterOutcome {
    bool transform_8x8, overflows;
};

// Gives the macroblock its levels, and turns the prediction into the reconstruction.
INLINE InterOutcome code_residual(const PictureJob& job, Spot spot, const Macroblock& macroblock,
                                  ResidualMemory& memory) {
    Transformer& transformer = memory.transformer;
    Coding& best = memory.best;
    const Quantiser quantiser = Quantiser::of(job, macroblock, INTER);
    const int qp = quantiser.qp;
    transformer.load(job.source, spot);

    const u32 worthy = transformer.forward_4x4(best, LUMA_BLOCKS | CHROMA_BLOCKS, CHROMA_BLOCKS, qp);
    const int chroma_price = quantise_chroma(memory, quantiser, worthy & CHROMA_BLOCKS);
    quantiser.quantise<4>(transformer, best, worthy & LUMA_BLOCKS, worthy);
    // A quarter with levels costs its bit in the pattern, and with 4×4 transforms also a flag for each block.
    const int energy = energy_of(best, LUMA_BLOCKS);
    int luma_gain = worthy & LUMA_BLOCKS ? energy - keep_worthy_quarters(best, quantiser.price(5 * BIT)) : 0;
    bool transform_8x8 = false;
    const u32 worthy_8x8 = job.is_high ? transformer.forward_8x8(memory.rival, 0x1111, qp) : 0;
    if (worthy_8x8) {
        quantiser.quantise<8>(transformer, memory.rival, worthy_8x8, 0);
        const int cost = keep_worthy_quarters(memory.rival, quantiser.price(BIT));
        const int flag_price = quantiser.flag_price(CTX_TRANSFORM_8X8 + 1);
        transform_8x8 = cost + flag_price < energy - luma_gain;
        if (transform_8x8) {
            luma_gain = energy_of(memory.rival, LUMA_BLOCKS) - cost;
            take_rival_luma(memory);
        }
    }

    // Any level at all brings a QP, and ends a skip.
    constexpr u32 ALL_CHROMA = CHROMA_BLOCKS | CHROMA_DC_BLOCKS;
    const int chroma_gain = chroma_price ? energy_of(best, ALL_CHROMA) - cost_of(best, ALL_CHROMA) - chroma_price : 0;
    const int header_bits = !macroblock.skippable ? 2 : job.type == B_SLICE ? 6 : 7;
    if (luma_gain + chroma_gain <= quantiser.price(header_bits * BIT)) drop_levels(best, LUMA_BLOCKS | ALL_CHROMA);

    const u32 coded = blocks_with_levels(best, LUMA_BLOCKS | ALL_CHROMA);
    bool overflows = false;
    if (coded & ALL_CHROMA) transformer.inverse_chroma_dc(best, qp);
    const u32 blocks_4x4 = (transform_8x8 ? 0 : coded & LUMA_BLOCKS) | (coded & ALL_CHROMA ? CHROMA_BLOCKS : 0);
    if (blocks_4x4) overflows = transformer.inverse_4x4(best, blocks_4x4, CHROMA_BLOCKS, qp);
    if (transform_8x8 && coded & LUMA_BLOCKS) overflows |= transformer.inverse_8x8(best, quarters_of(coded), qp);
    return {transform_8x8, overflows};
}

INLINE void inter(const PictureJob& job, int warp, ResidualMemory& memory) {
    const Spot spot = spot_of(job, warp);
    const Macroblock& macroblock = job.macroblocks[spot.index];
    if (macroblock.kind != INTER) return;
    each_lane([&](int lane) {
        if (lane < CODED_BLOCKS) memory.best.counts[lane] = 0;
    });
    // A skipped macroblock's samples matter only to later pictures and to intra neighbours.
    const bool is_needed = job.is_reference || job.effort.intra_depth;
    if (is_needed || !macroblock.skips_at_once) predict_inter(job, spot, macroblock, memory);
    const InterOutcome outcome =
        macroblock.skips_at_once ? InterOutcome{} : code_residual(job, spot, macroblock, memory);
    const int done = store_macroblock(job, spot, memory, INTER, outcome.transform_8x8, outcome.overflows);
    once([&] { job.done[spot.index] = done; });
}
