// The arithmetic of src/plan/picture/mix.rs and chroma.rs.
#pragma once

#include "common.cuh"

// What is added to a sum before it is shifted: a half, or a threshold of the 4x4 ordered dither.
INLINE int rounding(const Mix& mix, int x, int y) {
    if (!mix.dither) return (1 << mix.shift) >> 1;
    const u32 rows = y & 2 ? 0x5D7F91B3 : 0x6E4CA280;
    const u32 level = rows >> (y & 1) * 16 >> (x & 3) * 4 & 15;
    return ((2 * level + 1) << mix.shift) >> 5;
}

// Three components at one place: Y, Cb and Cr, or red, green and blue.
struct Triple {
    int a, b, c;
};

INLINE int apply(const Mix& mix, Triple operands, int round) {
    const int sum = mix.bias + round + mix.weights[0] * (operands.a >> mix.narrow) +
                    mix.weights[1] * (operands.b >> mix.narrow) + mix.weights[2] * (operands.c >> mix.narrow);
    return mix.clips ? clamp(sum >> mix.shift, 0, mix.max) : sum >> mix.shift;
}

enum ChromaKind { KEEP, AVERAGE, SMOOTH, INTERPOLATE };

// `step` and `origin` count eighths of a source sample.
struct ChromaFilter {
    int kind, step, origin;
};

struct Taps {
    int first;
    int weights[3];

    INLINE int weight(int tap) const { return tap == 0 ? weights[0] : tap == 1 ? weights[1] : weights[2]; }
};

INLINE int tap_count(const ChromaFilter& filter) { return filter.kind == KEEP ? 1 : filter.kind == SMOOTH ? 3 : 2; }

INLINE Taps taps_of(const ChromaFilter& filter, int index) {
    const int at = index * filter.step + filter.origin, first = at >> 3;
    if (filter.kind == INTERPOLATE) return {first, {8 - (at & 7), at & 7, 0}};
    return {first, {1, filter.kind == KEEP ? 0 : filter.kind == AVERAGE ? 1 : 2, filter.kind == SMOOTH}};
}
