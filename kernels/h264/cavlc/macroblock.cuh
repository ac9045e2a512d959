// Writes each macroblock's bits (7.3.5) into a slot of its own, all at once. A warp takes a macroblock.
//
// Each lane takes one part of the syntax. It counts its bits, learns from a running sum where they go, and writes them.
// Only the Baseline profile uses CAVLC, so there are no B slices and no 8×8 transforms here.
#pragma once

#include "../slice.cuh"
#include "block.cuh"

// A macroblock may take 3,200 bits (A.3.1).
constexpr int SLOT_WORDS = 100;

// The length of an I_PCM macroblock's samples, and the mark that is added to it.
constexpr int RAW_BITS = 32 * PCM_WORDS;
constexpr int RAW = 1 << 16;

// Where a coded macroblock goes in the slice, in bits.
struct alignas(16) Piece {
    // The code that goes before it, less its leading zeros.
    u32 head;
    int head_end, end, macroblock;
};

struct CavlcJob : SliceJob {
    Buffer<u32> slots;
    Buffer<Piece> pieces;
    // The room to leave for the slice header.
    int header_bits;
    int unused;
};

struct CavlcMemory {
    LoadedLevels loaded;
    u32 words[SLOT_WORDS];
};

template <class Sink> struct CavlcWriter {
    Sink& sink;
    const CavlcJob& job;
    const Spot spot;
    const Macroblock& own;
    const LoadedLevels& loaded;

    INLINE void put_part(int lane) const {
        if (lane == 0) put_type();
        if (lane > 0 && lane < LUMA_DC_LANE) put_prediction(lane - 1);
        if (lane == LUMA_DC_LANE) put_pattern_and_qp();
        const int block = block_for_lane(own, lane);
        if (block >= 0) put_block(sink, context_of(block), loaded.levels[block].at, loaded.present[block]);
    }

   private:
    INLINE void put_type() const {
        const int intra_type =
            own.kind == I_4X4 ? 0 : 1 + own.luma_mode + own.pattern / 16 * 4 + (own.pattern % 16 ? 12 : 0);
        put_unsigned(sink, own.kind == INTER ? own.shape : intra_type + (job.type == I_SLICE ? 0 : 5));
        if (own.kind == INTER && own.shape == SHAPE_8X8) sink.put(0b1111, 4);
    }

    INLINE void put_prediction(int quarter) const {
        if (own.kind == I_4X4) {
            NO_UNROLL for (int block = 4 * quarter; block < 4 * quarter + 4; block++) {
                const int remaining = remaining_mode(job, spot, block);
                sink.put(remaining < 0 ? 1 : remaining, remaining < 0 ? 1 : 4);
            }
        } else if (own.kind == INTER && starts_partition(own.shape, quarter)) {
            put_signed(sink, x_of(own.mvds[0][quarter]));
            put_signed(sink, y_of(own.mvds[0][quarter]));
        }
    }

    INLINE void put_pattern_and_qp() const {
        if (own.kind != INTER) put_unsigned(sink, own.chroma_mode);
        if (own.kind != I_16X16) put_unsigned(sink, PATTERN_CODES[own.kind == I_4X4][own.pattern]);
        if (own.states_qp()) put_signed(sink, own.qp_delta);
    }

    INLINE CavlcContext context_of(int block) const {
        if (block >= CHROMA_DC) return CavlcContext::of_chroma_dc();
        const auto look = [](const Macroblock& other, int block) { return other.counts[block]; };
        const int first = block != LUMA_DC && (block >= CHROMA || own.kind == I_16X16);
        const int place = block == LUMA_DC ? 0 : block;
        return CavlcContext::of(first, look_beside(job, spot, place, false, look),
                                look_beside(job, spot, place, true, look));
    }
};

// Returns the count of bits, which is 0 for a macroblock that is skipped.
INLINE int write_slot(const CavlcJob& job, Spot spot, CavlcMemory& memory) {
    const Macroblock& macroblock = job.macroblocks[spot.index];
    if (macroblock.is_skipped()) return 0;
    u32* slot = job.slots.range(spot.index * SLOT_WORDS, SLOT_WORDS);
    if (macroblock.kind == I_PCM) {
        each_lane([&](int lane) {
            for (int word = lane; word < PCM_WORDS; word += 32) slot[word] = byte_swapped(pcm_word(job, spot, word));
        });
        return RAW + RAW_BITS;
    }

    memory.loaded.load(job, spot);
    each_lane([&](int lane) {
        for (int word = lane; word < SLOT_WORDS; word += 32) memory.words[word] = 0;
    });
    const auto lengths = per_lane([&](int lane) {
        BitCounter counter = {0};
        CavlcWriter<BitCounter>{counter, job, spot, macroblock, memory.loaded}.put_part(lane);
        return counter.bits;
    });
    const auto ends = running_sum(lengths);
    const int bits = from_lane(ends, 31);
    require(bits <= 32 * SLOT_WORDS, "a macroblock of too many bits");
    each_lane([&](int lane) {
        BitWriter writer = {memory.words, ends[lane] - lengths[lane]};
        CavlcWriter<BitWriter>{writer, job, spot, macroblock, memory.loaded}.put_part(lane);
    });
    each_lane([&](int lane) {
        for (int word = lane; 32 * word < bits; word += 32) slot[word] = memory.words[word];
    });
    return bits;
}

INLINE void write_slots(const CavlcJob& job, int warp, CavlcMemory& memory) {
    const int length = write_slot(job, spot_of(job, warp), memory);
    once([&] { job.lengths[warp] = length; });
}
