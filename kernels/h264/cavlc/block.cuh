// Codes one block of levels (9.2). The same source counts the bits, and writes them.
#pragma once

#include "../cost.cuh"
#include "codes.cuh"

struct BitCounter {
    int bits;

    INLINE void put(u32, int length) { bits += length; }
};

// Writes into words of zeros that other lanes write too, from the top bit down.
struct BitWriter {
    u32* words;
    int bits;

    INLINE void put(u32 value, int length) {
        bits += length;
        if (!value) return;
        const u64 placed = u64(value) << (31 - (bits - 1) % 32);
        set_bits(words[(bits - 1) / 32], u32(placed));
        if (placed >> 32) set_bits(words[(bits - 1) / 32 - 1], u32(placed >> 32));
    }
};

template <class Sink> INLINE void put_code(Sink& sink, Code code) { sink.put(code & 255, code >> 8); }
template <class Sink> INLINE void put_unsigned(Sink& sink, int value) { sink.put(value + 1, unsigned_bits(value)); }
template <class Sink> INLINE void put_signed(Sink& sink, int value) {
    sink.put(2 * abs(value) + (value <= 0), signed_bits(value));
}

// What a block's codes depend on, beside its levels.
struct CavlcContext {
    // 1 if its DC is coded apart.
    int first;
    // 16 levels, 15, or the 4 of chroma DC.
    int size;
    int table;

    // A count is negative if that neighbour is outside the picture.
    INLINE static CavlcContext of(int first, int left_count, int above_count) {
        const int nearby = left_count < 0    ? above_count
                           : above_count < 0 ? left_count
                                             : (left_count + above_count + 1) / 2;
        return {first, 16 - first, (nearby >= 2) + (nearby >= 4) + (nearby >= 8)};
    }

    INLINE static CavlcContext of_chroma_dc() { return {0, 4, 4}; }
};

// 9.2.2.1, backwards.
template <class Sink> INLINE void put_level(Sink& sink, int code, int suffix_bits) {
    const int escape = suffix_bits ? 15 << suffix_bits : 30;
    if (code >= escape) {
        sink.put(4096 + code - escape, 28);
    } else if (suffix_bits == 0 && code >= 14) {
        sink.put(16 + code - 14, 19);
    } else {
        sink.put(1 << suffix_bits | (code & ((1 << suffix_bits) - 1)), (code >> suffix_bits) + 1 + suffix_bits);
    }
}

// `present` has a bit for each level that is not 0.
template <class Sink> INLINE void put_block(Sink& sink, CavlcContext context, const s16* levels, u32 present) {
    const int count = count_ones(present);
    u32 rest = present;
    int ones = 0;
    int signs = 0;
    NO_UNROLL for (; rest && ones < 3; ones++) {
        const int place = top_bit(rest);
        const int level = levels[place];
        if (abs(level) != 1) break;
        signs = 2 * signs + (level < 0);
        rest ^= 1 << place;
    }
    put_code(sink, CODES.tokens[context.table][count][ones]);
    if (!count) return;
    sink.put(signs, ones);

    // The first of the other levels can't be ±1, unless there were three.
    int suffix_bits = count > 10 && ones < 3;
    int known = ones < 3 ? 2 : 0;
    NO_UNROLL while (rest) {
        const int place = top_bit(rest);
        const int level = levels[place];
        put_level(sink, 2 * abs(level) - 2 + (level < 0) - known, suffix_bits);
        suffix_bits = max(suffix_bits, 1);
        suffix_bits += suffix_bits < 6 && abs(level) > 3 << (suffix_bits - 1);
        rest ^= 1 << place;
        known = 0;
    }

    if (count == context.size) return;
    int place = top_bit(present);
    int zeros = place + 1 - context.first - count;
    put_code(sink, CODES.zeros[count - 1 + (context.size == 4 ? 15 : 0)][zeros]);
    NO_UNROLL for (rest = present ^ 1 << place; rest && zeros; rest ^= 1 << place) {
        const int run = place - 1 - top_bit(rest);
        put_code(sink, CODES.runs[min(zeros, 7) - 1][run]);
        zeros -= run;
        place -= run + 1;
    }
}
