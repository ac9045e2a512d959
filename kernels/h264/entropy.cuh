// Writes each macroblock's bits (7.3.5) into a slot of its own, all at once. A warp takes a macroblock.
//
// Each lane takes one part of the syntax. It counts its bits, learns from a running sum where they go, and writes them.
#pragma once

#include "deblock.cuh"
#include "intra4x4.cuh"

// Lanes 0 to 3 take the modes or vectors of a quarter each, and the first also the type. Then come these.
constexpr int PATTERN_LANE = 4, LUMA_DC_LANE = 5, LUMA_LANE = 6, CHROMA_DC_LANE = 22, CHROMA_LANE = 24;

// The length of an I_PCM macroblock's samples, and the mark that is added to it.
constexpr int RAW_BITS = 8 * 16 * BLOCKS, RAW = 1 << 16;

struct EntropyMemory {
    u32 words[SLOT_WORDS];
    Draft drafts[32];
};

struct Syntax {
    const Job& job;
    const Spot spot;
    const Macroblock& macroblock;
    const int kind;
    const Neighbours neighbours;
    int luma_pattern, chroma_pattern;

    // What `look` says of the block to the left of or above one, or -1 if that is outside the picture.
    template <class Look> INLINE int beside(int block, bool up, Look look) const {
        const int first = block < CHROMA ? 0 : block & ~3, last = block < CHROMA ? 3 : 1;
        const int x = block_x(block - first) - !up, y = block_y(block - first) - up;
        if (x < 0 ? spot.x == 0 : y < 0 && spot.y == 0) return -1;
        const int back = x < 0 ? 1 : y < 0 ? job.columns : 0;
        return look(job.macroblocks[spot.index - back], first + block_at(x & last, y & last));
    }

    template <class Sink> INLINE void put_type(Sink& sink) const {
        const int intra_type =
            kind == I_4X4 ? 0 : 1 + macroblock.luma_mode + 4 * chroma_pattern + (luma_pattern ? 12 : 0);
        put_unsigned(sink, kind <= P_8X8 ? kind : intra_type + (job.keyframe ? 0 : 5));
        if (kind == P_8X8) sink.put(0b1111, 4);
    }

    template <class Sink> INLINE void put_quarter(Sink& sink, int quarter) const {
        if (kind == I_4X4) {
            NO_UNROLL for (int block = 4 * quarter; block < 4 * quarter + 4; block++) {
                const auto look = [](const Macroblock& other, int block) { return seen_mode(other, block); };
                const int mode = macroblock.modes[block],
                          likely = likely_mode(beside(block, false, look), beside(block, true, look));
                sink.put(mode == likely ? 1 : mode - (mode > likely), mode == likely ? 1 : 4);
            }
        } else if (kind <= P_8X8 && starts_partition(kind, quarter)) {
            const Vector* own = macroblock.vectors;
            const Vector difference = own[quarter] - neighbours.predict(kind, quarter, own[0], own[1], own[2]);
            put_signed(sink, x_of(difference));
            put_signed(sink, y_of(difference));
        }
    }

    template <class Sink> INLINE void put_pattern(Sink& sink) const {
        if (kind > P_8X8) put_unsigned(sink, macroblock.chroma_mode);
        if (kind != I_16X16) put_unsigned(sink, PATTERN_CODES[kind == I_4X4][luma_pattern + 16 * chroma_pattern]);
        // The QP never changes within a picture.
        if (kind == I_16X16 || luma_pattern || chroma_pattern) put_signed(sink, 0);
    }

    // The block that a lane codes, or -1.
    INLINE int block_for(int lane) const {
        if (lane >= CHROMA_LANE) return chroma_pattern == 2 ? CHROMA + lane - CHROMA_LANE : -1;
        if (lane >= CHROMA_DC_LANE) return chroma_pattern ? CHROMA_DC + lane - CHROMA_DC_LANE : -1;
        if (lane >= LUMA_LANE) return luma_pattern >> (lane - LUMA_LANE) / 4 & 1 ? lane - LUMA_LANE : -1;
        return lane == LUMA_DC_LANE && kind == I_16X16 ? LUMA_DC : -1;
    }

    INLINE Context context_of(int block) const {
        if (block >= CHROMA_DC) return Context::of_chroma_dc();
        const auto look = [](const Macroblock& other, int block) { return other.counts[block]; };
        const int first = block != LUMA_DC && (block >= CHROMA || kind == I_16X16),
                  place = block == LUMA_DC ? 0 : block;
        return Context::of(first, beside(place, false, look), beside(place, true, look));
    }
};

// Returns which of the levels are not 0.
INLINE u32 load_levels(Draft& draft, const Levels levels) {
    draft.unpack(levels);
    u32 present = 0;
    UNROLL for (int i = 0; i < 8; i++) {
        present |= u32((levels.pairs[i] & 0xFFFF) != 0) << 2 * i | u32(levels.pairs[i] > 0xFFFF) << (2 * i + 1);
    }
    return present;
}

INLINE u32 byte_swapped(u32 word) {
    return word_of([&](int i) { return byte_of(word, 3 - i); });
}

INLINE int write_samples(const Job& job, Spot spot) {
    each_lane([&](int lane) {
        for (int word = lane; word < RAW_BITS / 32; word += 32) {
            const int across = word < 64 ? 4 : 2, first = word < 64 ? 0 : word / 16 * 4,
                      y = (word - 4 * first) / across;
            const Block& block = job.source[spot.index * BLOCKS + first + block_at(word % across, y / 4)];
            job.slots[spot.index * SLOT_WORDS + word] = byte_swapped(block.rows[y % 4]);
        }
    });
    return RAW + RAW_BITS;
}

// Returns the count of bits, which is 0 for a macroblock that is skipped.
INLINE int write_macroblock(const Job& job, Spot spot, EntropyMemory& memory) {
    const Macroblock& macroblock = job.macroblocks[spot.index];
    if (macroblock.kind == I_PCM) return write_samples(job, spot);
    const auto neighbours =
        Neighbours::of(job, spot, [&](Spot at, int quarter) { return job.macroblocks[at.index].vectors[quarter]; });
    const u32 coded = lanes_where([&](int lane) { return lane < CODED_BLOCKS && macroblock.counts[lane]; });
    if (!coded && macroblock.kind == P_16X16 && macroblock.vectors[0] == neighbours.skip(neighbours.predict_whole())) {
        return 0;
    }

    Syntax syntax = {
        job, spot, macroblock, macroblock.kind, neighbours, 0, coded >> CHROMA & 255 ? 2 : coded >> CHROMA_DC != 0};
    UNROLL for (int i = 0; i < 4; i++) syntax.luma_pattern |= ((coded >> 4 * i & 15) != 0) << i;
    if (syntax.kind == I_16X16 && syntax.luma_pattern) syntax.luma_pattern = 15;

    PerLane<Context> contexts;
    PerLane<u32> present;
    each_lane([&](int lane) {
        for (int word = lane; word < SLOT_WORDS; word += 32) memory.words[word] = 0;
        const int block = syntax.block_for(lane);
        if (block < 0) return;
        contexts[lane] = syntax.context_of(block);
        present[lane] =
            coded >> block & 1 ? load_levels(memory.drafts[lane], job.levels[spot.index * CODED_BLOCKS + block]) : 0;
    });
    const auto put_part = [&](auto& sink, int lane) {
        if (lane == 0) syntax.put_type(sink);
        if (lane < PATTERN_LANE) syntax.put_quarter(sink, lane);
        if (lane == PATTERN_LANE) syntax.put_pattern(sink);
        if (syntax.block_for(lane) >= 0) {
            put_block(sink, CODES, contexts[lane], memory.drafts[lane].levels, present[lane]);
        }
    };
    const auto lengths = per_lane([&](int lane) {
        BitCounter counter = {0};
        put_part(counter, lane);
        return counter.bits;
    });
    const auto ends = running_sum(lengths);
    const int bits = from_lane(ends, 31);
    require(bits <= 32 * SLOT_WORDS, "a macroblock of too many bits");
    each_lane([&](int lane) {
        BitWriter writer = {memory.words, ends[lane] - lengths[lane]};
        put_part(writer, lane);
    });
    each_lane([&](int lane) {
        for (int word = lane; 32 * word < bits; word += 32) {
            job.slots[spot.index * SLOT_WORDS + word] = memory.words[word];
        }
    });
    return bits;
}

INLINE void entropy(const Job& job, int warp, EntropyMemory& memory) {
    const Spot spot = spot_of(job, warp);
    const int length = write_macroblock(job, spot, memory);
    each_lane([&](int lane) {
        job.edges[32 * spot.index + lane] = classify_edge(job, spot, lane);
        if (lane) return;
        job.lengths[spot.index] = length;
        // Ready for the next picture.
        job.decided[spot.index] = job.done[spot.index] = 0;
    });
}
