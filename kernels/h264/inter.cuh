// Codes the macroblocks that are predicted by motion, all at once. A warp takes a macroblock.
#pragma once

#include "reference.cuh"
#include "residual.cuh"

INLINE void inter(const Job& job, int warp, Residual& memory) {
    const Spot spot = spot_of(job, warp);
    const Macroblock& macroblock = job.macroblocks[spot.index];
    if (macroblock.kind > P_8X8) return;
    const auto source = load_source(job, spot);
    const auto prediction = per_lane([&](int lane) {
        if (lane < CHROMA) return predict_luma(job, spot, lane, macroblock.vectors[lane / 4]);
        return lane < BLOCKS ? predict_chroma(job, spot, lane, macroblock.vectors[lane % 4]) : Block{};
    });
    store_residual(job, spot, memory, source,
                   code_residual(job, memory, CODES, source, prediction, false, macroblock.skippable));
    each_lane([&](int lane) {
        if (lane == 0) job.done[spot.index] = 1;
    });
}
