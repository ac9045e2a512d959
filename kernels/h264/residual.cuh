// What inter and intra macroblocks share: giving up groups of blocks, coding chroma, and storing the result.
#pragma once

#include "cavlc/block.cuh"
#include "quantise.cuh"

struct ResidualMemory {
    Transformer transformer;
    // The best so far, and another way to code luma.
    Coding best, rival;
};

INLINE u32 blocks_with_levels(const Coding& coding, u32 among) {
    return lanes_where([&](int lane) { return has(among, lane) && coding.counts[lane]; });
}

// The first block of each quarter of luma that has any of these blocks.
INLINE u32 quarters_of(u32 blocks) { return (blocks | blocks >> 1 | blocks >> 2 | blocks >> 3) & 0x1111; }

INLINE int cost_of(const Coding& coding, u32 blocks) {
    return sum_of([&](int lane) { return has(blocks, lane) ? coding.costs[lane] : 0; });
}

INLINE int energy_of(const Coding& coding, u32 blocks) {
    return sum_of([&](int lane) { return has(blocks, lane) ? coding.energies[lane] : 0; });
}

INLINE void drop_levels(Coding& coding, u32 blocks) {
    each_lane([&](int lane) {
        if (!has(blocks, lane)) return;
        coding.counts[lane] = 0;
        coding.costs[lane] = coding.energies[lane];
    });
}

// Drops a group's levels unless they earn what it costs to say that they are there. Returns that cost, if they stay.
INLINE int keep_if_worth(Coding& coding, u32 blocks, int price) {
    if (!blocks_with_levels(coding, blocks)) return 0;
    if (cost_of(coding, blocks) + price < energy_of(coding, blocks)) return price;
    drop_levels(coding, blocks);
    return 0;
}

// The same for each quarter of luma. Returns the cost of all luma.
INLINE int keep_worthy_quarters(Coding& coding, int price) {
    const auto gains =
        sums_of(3, [&](int lane) { return lane < CHROMA ? coding.energies[lane] - coding.costs[lane] : 0; });
    const u32 kept = lanes_where([&](int lane) { return gains[lane] > price; });
    drop_levels(coding, LUMA_BLOCKS & ~kept);
    return cost_of(coding, LUMA_BLOCKS) + price * count_ones(kept) / 4;
}

// Gives chroma its levels, after its 4×4 transforms have found the `worthy` blocks. Returns the price of its pattern.
INLINE int quantise_chroma(ResidualMemory& memory, const Quantiser& quantiser, u32 worthy) {
    worthy |= memory.transformer.forward_chroma_dc(memory.best, quantiser.qp);
    if (!worthy) return 0;
    quantiser.quantise<4>(memory.transformer, memory.best, worthy, worthy);
    const int ac_price = keep_if_worth(memory.best, CHROMA_BLOCKS, quantiser.price(4 * BIT));
    return ac_price + keep_if_worth(memory.best, CHROMA_BLOCKS | CHROMA_DC_BLOCKS, ac_price + quantiser.price(3 * BIT));
}

INLINE void take_rival_luma(ResidualMemory& memory) {
    each_lane([&](int lane) {
        if (lane == LUMA_DC) memory.best.counts[lane] = 0;
        if (lane >= CHROMA) return;
        memory.best.levels[lane] = memory.rival.levels[lane];
        memory.best.samples[lane] = memory.rival.samples[lane];
        memory.best.energies[lane] = memory.rival.energies[lane];
        memory.best.costs[lane] = memory.rival.costs[lane];
        memory.best.counts[lane] = memory.rival.counts[lane];
    });
}

// Whether the stream can't carry these levels: one is too large, or they may pass a macroblock's 3,200 bits (A.3.1).
INLINE bool is_too_large(const Coding& coding) {
    // CAVLC's count stands in for CABAC's too. It may be 10 short for each block, and a header takes up to 250.
    constexpr int MOST_BITS = 3200 - 10 * CODED_BLOCKS - 250;
    // So many levels stay below that, whatever their size.
    constexpr int SURELY_FEW = MOST_BITS / 50;
    const auto count = [&](int lane) { return lane < CODED_BLOCKS ? coding.counts[lane] : 0; };
    if (lanes_where([&](int lane) { return count(lane) && coding.levels[lane].larger_than(MAX_LEVEL); })) return true;
    if (sum_of(count) <= SURELY_FEW) return false;
    const int bits = sum_of([&](int lane) {
        if (!count(lane)) return 0;
        BitCounter counter = {0};
        put_block(counter, CavlcContext::of(0, count(lane), -1), coding.levels[lane].at,
                  coding.levels[lane].larger_than(0));
        return counter.bits;
    });
    return bits > MOST_BITS;
}

// Leaves a macroblock's samples, levels and pattern for the kernels that follow. One that the stream can't carry
// becomes I_PCM: its samples as they are. Returns the word to post in `done`.
INLINE int store_macroblock(const PictureJob& job, Spot spot, const ResidualMemory& memory, int kind,
                            bool transform_8x8, bool overflows) {
    const Coding& coding = memory.best;
    const u32 with_levels = blocks_with_levels(coding, (1 << CODED_BLOCKS) - 1);
    const bool is_pcm = overflows || (with_levels && is_too_large(coding));
    const u32 quarters = quarters_of(with_levels);
    const int luma_pattern = kind == I_16X16 && quarters ? 15 : quarters * 0x1248 >> 12 & 15;
    const int chroma_pattern = with_levels & CHROMA_BLOCKS ? 2 : (with_levels & CHROMA_DC_BLOCKS) != 0;
    const bool states_qp = !is_pcm && (with_levels || kind == I_16X16);
    Macroblock& macroblock = job.macroblocks[spot.index];
    const int qp = macroblock.qp;
    each_lane([&](int lane) {
        if (lane >= CODED_BLOCKS) return;
        macroblock.counts[lane] = is_pcm ? 16 : coding.counts[lane];
        if (lane < BLOCKS)
            job.rebuilt[spot.index * BLOCKS + lane] = (is_pcm ? memory.transformer.source : coding.samples)[lane];
        if (has(with_levels, lane)) job.levels[spot.index * CODED_BLOCKS + lane] = coding.levels[lane];
        if (lane < 8 && (is_pcm || kind != INTER)) macroblock.vectors[lane / 4][lane % 4] = UNUSED;
        if (lane) return;
        macroblock.kind = is_pcm ? I_PCM : kind;
        macroblock.coded = is_pcm ? ~0u : with_levels | (transform_8x8 ? 15 * quarters : 0);
        macroblock.pattern = is_pcm ? 47 : luma_pattern + 16 * chroma_pattern;
        macroblock.transform_8x8 = transform_8x8 && !is_pcm && (quarters || kind == I_8X8);
        if (states_qp) raise_to(job.row_summaries[spot.y].last_qp, 256 * (spot.x + 1) + qp);
    });
    return states_qp ? 2 + qp : 1;
}
