// What every kernel is handed, and the records that they leave for each other. src/h264/job.rs mirrors the sizes.
#pragma once

#ifdef __CUDACC__
#include "warp.cuh"
#else
#include "host/warp.cuh"
#endif

using s16 = short;
using u64 = unsigned long long;

// 4×4 samples, a row to a word. Most of the time a lane works on one of these.
struct alignas(16) Block {
    u32 rows[4];
};

// A macroblock's blocks, as lanes and arrays number them: 16 of luma in coding order, 4 of Cb and 4 of Cr. Then come
// the DC coefficients that are coded apart from their blocks.
constexpr int CHROMA = 16, BLOCKS = 24, LUMA_DC = 24, CHROMA_DC = 25, CODED_BLOCKS = 27;

// A motion vector in quarter samples, as y × 65536 + x, so that vectors add and compare as integers.
using Vector = int;
// What a neighbour has in place of a vector.
constexpr Vector INTRA = 0x40000000, OUTSIDE = 0x50000000;

// The first four are also the shapes of partitions, and their `mb_type`.
enum Kind { P_16X16, P_16X8, P_8X16, P_8X8, I_4X4, I_16X16, I_PCM };

struct alignas(16) Macroblock {
    // One for each 8×8 quarter.
    Vector vectors[4];
    // How many of each block's levels are not 0.
    u8 counts[28];
    // Intra4x4PredMode.
    u8 modes[16];
    u8 kind;
    // Whether it would be skipped if it had no levels.
    u8 skippable;
    u8 luma_mode, chroma_mode;
};

// A block's quantised coefficients, in zigzag order.
struct alignas(16) Levels {
    u32 pairs[8];
};

// The best that the search found for a macroblock, in each shape.
struct alignas(16) Found {
    Vector vectors[4][4];
    int distortions[4];
    int intra_cost, unused[3];
};

// How hard 2×2 macroblocks are to predict, for the host's rate control and its search for cuts.
struct alignas(8) Effort {
    int intra, inter;
};

// Where a coded macroblock goes in the slice, in bits.
struct alignas(16) Piece {
    // The code that goes before it, less its leading zeros.
    u32 head;
    int head_end, end, macroblock;
};

struct Counters {
    int decide_tickets, intra_tickets, pieces, bits;
};

// A macroblock may take 3,200 bits (A.3.1).
constexpr int SLOT_WORDS = 100;
// The reference's luma planes have this many samples around them.
constexpr int MARGIN = 16;

enum Preset : int { FAST, BALANCED, BEST };

struct Job {
    // The caller's NV12 picture.
    Buffer<const u8> luma, chroma;
    // The source, the previous one, and the unfiltered reconstruction, macroblock by macroblock.
    Buffer<Block> source, source_before, rebuilt;
    // Luma at a quarter of the width and height: this picture's and the previous one's.
    Buffer<u8> small;
    Buffer<const u32> small_before;
    // Luma at whole samples, and half a sample right, down, and both. Then Cb and Cr.
    Buffer<u32> reference, reference_chroma;
    // A vector for every 2×2 macroblocks, and the previous picture's.
    Buffer<Vector> coarse, coarse_before;
    // A vector for each macroblock, from this pass of the search and the one before it.
    Buffer<Vector> field, field_before;
    Buffer<Found> found;
    // The two lower vectors of each macroblock that is decided, and whether each one is rebuilt.
    Buffer<u64> decided;
    Buffer<int> done;
    Buffer<Macroblock> macroblocks;
    Buffer<Levels> levels;
    // How to filter each of a macroblock's 32 edges.
    Buffer<u8> edges;
    // Each macroblock's bits, and how many there are.
    Buffer<u32> slots;
    Buffer<int> lengths;
    Buffer<Piece> pieces;
    Buffer<Counters> counters;
    // These two are in the host's memory. The slice comes after a word that gives its length in bits.
    Buffer<Effort> efforts;
    Buffer<u32> slice;

    int width, height, luma_stride, chroma_stride;
    // In macroblocks.
    int columns, rows;
    // How far up or down the level lets a vector reach, in quarter samples.
    int reach;
    Preset preset;
    int keyframe, qp;
    // What the price of levels is multiplied by: 1, unless even the coarsest QP takes too many bits.
    int austerity;
    // The room to leave for the slice header.
    int header_bits;
    // The passes of the search before this one, and after it.
    int pass, passes_left;
    int warps, unused;
};

struct Nothing {};

// A macroblock's place.
struct Spot {
    int x, y, index;
};

INLINE Spot spot_at(const Job& job, int x, int y) { return {x, y, y * job.columns + x}; }
INLINE Spot spot_of(const Job& job, int index) {
    const int y = u32(index) / job.columns;
    return {index - y * job.columns, y, index};
}

INLINE int clamp(int value, int low, int high) { return max(min(value, high), low); }
INLINE int low_bit(u32 bits) { return top_bit(bits & (0 - bits)); }

// Each lane gets the sum over the lanes whose numbers differ from its own in no bits but these.
INLINE PerLane<int> sum_over(PerLane<int> values, int bits) {
    UNROLL for (int bit = 1; bit < 32; bit *= 2) {
        if (!(bits & bit)) continue;
        const auto others = across(values, bit);
        values = per_lane([&](int lane) { return values[lane] + others[lane]; });
    }
    return values;
}

// Likewise, the least.
INLINE PerLane<int> least_over(PerLane<int> values, int bits) {
    UNROLL for (int bit = 1; bit < 32; bit *= 2) {
        if (!(bits & bit)) continue;
        const auto others = across(values, bit);
        values = per_lane([&](int lane) { return min(values[lane], others[lane]); });
    }
    return values;
}

template <class Work> INLINE PerLane<int> sums_of(int bits, Work work) { return sum_over(per_lane(work), bits); }

// Over the whole warp.
template <class Work> INLINE int sum_of(Work work) { return from_lane(sums_of(31, work), 0); }
template <class Work> INLINE int least_of(Work work) { return from_lane(least_over(per_lane(work), 31), 0); }
