// Motion vectors, and how the decoder predicts them from their neighbours (8.4.1).
#pragma once

#include "blocks.cuh"

INLINE Vector vector_of(int x, int y) { return y * 65536 + x; }
INLINE int x_of(Vector vector) { return s16(vector); }
INLINE int y_of(Vector vector) { return (vector + 0x8000) >> 16; }
INLINE bool is_vector(Vector vector) { return vector < INTRA; }

INLINE bool in_reach(const Job& job, Vector vector) {
    return abs(x_of(vector)) < 4096 && abs(y_of(vector)) < job.reach;
}

INLINE int difference_bits(Vector difference) { return signed_bits(x_of(difference)) + signed_bits(y_of(difference)); }

// Whether a partition of this shape starts at this quarter.
INLINE bool starts_partition(int shape, int quarter) {
    return !(quarter & (shape == P_16X16 ? 3 : shape == P_16X8 ? 1 : shape == P_8X16 ? 2 : 0));
}

// The bits that say a shape: its `mb_type`, and any `sub_mb_type`s.
INLINE int shape_bits(int shape) { return shape == P_16X16 ? 1 : shape == P_8X8 ? 9 : 3; }

INLINE int median(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

// The vectors of the quarters that touch a macroblock.
struct Neighbours {
    Vector left[2], above[2], above_left, above_right;

    // `look` gives the vector of a macroblock's quarter.
    template <class Look> INLINE static Neighbours of(const Job& job, Spot spot, Look look) {
        const auto at = [&](int dx, int dy, int quarter) {
            const int x = spot.x + dx, y = spot.y + dy;
            return x < 0 || y < 0 || x == job.columns ? OUTSIDE : look(spot_at(job, x, y), quarter);
        };
        return {{at(-1, 0, 1), at(-1, 0, 3)}, {at(0, -1, 2), at(0, -1, 3)}, at(-1, -1, 3), at(1, -1, 2)};
    }

    // For the partition that starts at a quarter. `own` has the vectors of the macroblock's first three quarters.
    INLINE Vector predict(int shape, int quarter, Vector own0, Vector own1, Vector own2) const {
        const bool wide = shape <= P_16X8;
        Vector a = quarter == 0 ? left[0] : quarter == 1 ? own0 : quarter == 2 ? left[1] : own2;
        Vector b = quarter == 0 ? above[0] : quarter == 1 ? above[1] : quarter == 2 ? own0 : own1;
        Vector c = quarter == 0   ? (wide ? above_right : above[1])
                   : quarter == 1 ? above_right
                   : quarter == 2 ? (wide ? left[0] : own1)
                                  : own0;
        if (c == OUTSIDE && quarter < 2) c = quarter == 0 ? above_left : above[0];

        const Vector favoured = shape == P_16X8 ? (quarter ? a : b) : shape == P_8X16 ? (quarter ? c : a) : INTRA;
        const bool alone = is_vector(a) + is_vector(b) + is_vector(c) == 1;
        a = is_vector(a) ? a : 0, b = is_vector(b) ? b : 0, c = is_vector(c) ? c : 0;
        const Vector middle = vector_of(median(x_of(a), x_of(b), x_of(c)), median(y_of(a), y_of(b), y_of(c)));
        return is_vector(favoured) ? favoured : alone ? a + b + c : middle;
    }

    INLINE Vector predict_whole() const { return predict(P_16X16, 0, 0, 0, 0); }

    // The vector of a skipped macroblock, given `predict_whole`.
    INLINE Vector skip(Vector whole) const {
        return left[0] == OUTSIDE || above[0] == OUTSIDE || left[0] == 0 || above[0] == 0 ? 0 : whole;
    }
};
