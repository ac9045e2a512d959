// What the kernels that write a picture's slice data are handed.
#pragma once

#include "cabac/contexts.cuh"

// What the host learns of a slice, beside its data.
struct SliceStatus {
    int bytes;
    // If there are more bins than the buffers hold, nothing is coded. The host then makes room, and tries again.
    int bins;
    int unused[2];
};

// What CABAC's and CAVLC's jobs share.
struct SliceJob : Launch {
    Buffer<const Block> source;
    Buffer<const Macroblock> macroblocks;
    Buffer<const Levels> levels;
    // How many bins or bits each macroblock takes.
    Buffer<int> lengths;
    Buffer<RowSummary> row_summaries;
    Buffer<Counters> counters;
    // These two are in the host's memory.
    Buffer<SliceStatus> status;
    Buffer<u32> data;
    SliceType type;
    int slice_qp;
};

// The lanes of a warp each take a part of a macroblock's syntax, in order. Lane 0 takes the type, and lanes 1 to 4 the
// modes or vectors. Then come these. The first of them also takes the pattern and the QP.
constexpr int LUMA_DC_LANE = 5;
constexpr int LUMA_LANE = 6;
constexpr int CHROMA_DC_LANE = 22;
constexpr int CHROMA_LANE = 24;

// The block whose levels a lane codes, or -1.
INLINE int block_for_lane(const Macroblock& macroblock, int lane) {
    if (lane >= CHROMA_LANE) return macroblock.pattern >= 32 ? CHROMA + lane - CHROMA_LANE : -1;
    if (lane >= CHROMA_DC_LANE) return macroblock.pattern >= 16 ? CHROMA_DC + lane - CHROMA_DC_LANE : -1;
    if (lane >= LUMA_LANE) return has(macroblock.pattern, (lane - LUMA_LANE) / 4) ? lane - LUMA_LANE : -1;
    return lane == LUMA_DC_LANE && macroblock.kind == I_16X16 ? LUMA_DC : -1;
}

// A macroblock's levels in shared memory, with a bit for each that is not 0, and for each that is more than 1.
struct LoadedLevels {
    Levels levels[CODED_BLOCKS];
    alignas(8) u16 present[28];
    alignas(8) u16 large[28];

    INLINE void load(const SliceJob& job, Spot spot) {
        each_lane([&](int lane) {
            if (lane >= CODED_BLOCKS) return;
            present[lane] = 0;
            large[lane] = 0;
            if (!job.macroblocks[spot.index].counts[lane]) return;
            const Levels own = job.levels[spot.index * CODED_BLOCKS + lane];
            levels[lane] = own;
            present[lane] = own.larger_than(0);
            large[lane] = own.larger_than(1);
        });
    }
};
