// Moves a thread's span of a row between memory and registers, in the widest accesses that fit.
//
// Every loop runs to the longest span. What lies beyond the span in the `Shape` is never stored, so the
// driver's compiler drops it.
#pragma once

#include "samples.cuh"

// src/cuda/convert/spans.rs keeps to these limits, and to those of the loads and stores below.
constexpr int MAX_SPAN = 16;
constexpr int MAX_SPAN_WORDS = 16;

// One sample, or one sum of samples, for each column of a span; then for the columns to its left and right.
using Columns = int[MAX_SPAN + 2];
constexpr int LEFT = MAX_SPAN, RIGHT = MAX_SPAN + 1;

// Where one sample of a span lies among the span's words.
struct Wire {
    int word, next_word, selector, shift;
    int low_word, low_shift;
};

// Which of the `Columns` one chroma sample is filtered from.
struct Blend {
    int columns[3], weights[3];
};

// Loads span `index` of a row whose spans are `bytes` long. With no bytes, the words stay as they were.
INLINE void load_span(u32* words, Address row, int index, int bytes) {
    const Address from = row + u32(index * bytes);
    if (bytes % 16 == 0) {
        UNROLL for (int i = 0; i < 4; i++) {
            if (16 * i >= bytes) break;
            const uint4 v = load<uint4>(from + 16 * i);
            words[4 * i] = v.x, words[4 * i + 1] = v.y, words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
        }
    } else if (bytes % 8 == 0) {
        UNROLL for (int i = 0; i < 3; i++) {
            if (8 * i >= bytes) break;
            const uint2 v = load<uint2>(from + 8 * i);
            words[2 * i] = v.x, words[2 * i + 1] = v.y;
        }
    } else {
        UNROLL for (int i = 0; i < 5; i++) {
            if (4 * i >= bytes) break;
            words[i] = load<u32>(from + 4 * i);
        }
    }
}

// Only mono and Bayer samples straddle words or come in two parts, so only a `first` component may.
INLINE void unpack_span(int* samples, const u32 (&words)[MAX_SPAN_WORDS], const Component& c, const Wire* wires,
                        bool first) {
    const u32 mask = c.high.bits % 8 ? (1 << c.high.bits) - 1 : ~0;
    UNROLL for (int x = 0; x < MAX_SPAN; x++) {
        const u32 next = first && c.group_bits % 8 ? pick(words, wires[x].next_word) : 0;
        samples[x] = permute(pick(words, wires[x].word), next, wires[x].selector) >> wires[x].shift & mask;
    }
    if (!first || !c.low.bits) return;
    UNROLL for (int x = 0; x < MAX_SPAN; x++) {
        const u32 low = pick(words, wires[x].low_word) >> wires[x].low_shift & ((1 << c.low.bits) - 1);
        samples[x] = samples[x] << c.low.bits | low;
    }
}

INLINE void blend_span(int* sums, const Columns& columns, const Blend* blends) {
    UNROLL for (int x = 0; x < MAX_SPAN; x++) {
        sums[x] = 0;
        UNROLL for (int t = 0; t < 3; t++) sums[x] += blends[x].weights[t] * pick(columns, blends[x].columns[t]);
    }
}

// Mixes a span that starts at sample `x` of row `y`.
INLINE void mix_span(int* samples, const Mix& mix, const Columns (&operands)[3], int x, int y) {
    int round[4];
    UNROLL for (int i = 0; i < 4; i++) round[i] = rounding(mix, x + i, y);
    UNROLL for (int i = 0; i < MAX_SPAN; i++) {
        samples[i] = apply(mix, {operands[0][i], operands[1][i], operands[2][i]}, round[i % 4]);
    }
}

// Stores `count` samples as span `index` of a target's row.
INLINE void store_span(Address row, const Component& c, int index, const int* samples, int count) {
    u32 words[MAX_SPAN / 2];
    UNROLL for (int i = 0; i < MAX_SPAN / 2; i++) {
        words[i] = permute(samples[2 * i], samples[2 * i + 1], c.group_bits == 8 ? 0x0040 : 0x5410);
    }
    UNROLL for (int i = 0; i < MAX_SPAN / 2; i++) {
        const bool bytes = c.group_bits == 8 && i < MAX_SPAN / 4;
        words[i] = bytes ? permute(words[2 * i], words[2 * i + 1], 0x5410) : words[i] << c.high.offset;
    }
    const int bytes = count * c.group_bits / 8;
    const Address to = row + u32(index * bytes);
    if (bytes % 16 == 0) {
        store(to, uint4{words[0], words[1], words[2], words[3]});
        if (bytes > 16) store(to + 16, uint4{words[4], words[5], words[6], words[7]});
    } else if (bytes % 8 == 0) {
        UNROLL for (int i = 0; i < 3; i++) {
            if (8 * i < bytes) store(to + 8 * i, uint2{words[2 * i], words[2 * i + 1]});
        }
    } else if (bytes % 4 == 0) {
        UNROLL for (int i = 0; i < 3; i++) {
            if (4 * i < bytes) store(to + 4 * i, words[i]);
        }
    } else {
        UNROLL for (int i = 0; i < 3; i++) {
            if (2 * i < bytes) store<u16>(to + 2 * i, words[i / 2] >> i % 2 * 16);
        }
    }
}

// Mixes and stores the luma of span `index`, which is `span` pixels long.
INLINE void write_luma(const Pass& pass, const Picture& target, int span, int index, int y, const Columns (&pixels)[3]) {
    int luma[MAX_SPAN];
    mix_span(luma, pass.mixes[0], pixels, index * span, y);
    store_span(row_of(target.planes[0], y), pass.target.components[0], index, luma, span);
}

// Filters across, mixes and stores the chroma of the same span, from sums down its columns.
INLINE void write_chroma(const Pass& pass, const Picture& target, int span, int index, int y, const Columns (&sums)[3],
                         const Blend* blends) {
    const Component &blue = pass.target.components[1], &red = pass.target.components[2];
    const int count = span >> blue.shift_x;
    Columns filtered[3];
    UNROLL for (int c = 0; c < 3; c++) blend_span(filtered[c], sums[c], blends);
    int cb[MAX_SPAN], cr[MAX_SPAN];
    mix_span(cb, pass.mixes[1], filtered, index * count, y);
    mix_span(cr, pass.mixes[2], filtered, index * count, y);

    if (blue.step == 2) {
        int pairs[MAX_SPAN];
        UNROLL for (int i = 0; i < MAX_SPAN; i++) pairs[i] = i % 2 == blue.first ? cb[i / 2] : cr[i / 2];
        store_span(row_of(target.planes[1], y), blue, index, pairs, 2 * count);
    } else {
        store_span(row_of(target.planes[1], y), blue, index, cb, count);
        store_span(row_of(target.planes[2], y), red, index, cr, count);
    }
}
