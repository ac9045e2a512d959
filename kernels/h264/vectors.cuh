// Motion vectors, and how the decoder predicts them from their neighbours (8.4.1).
//
// Each reference list holds one picture, so a vector implies its reference index.
#pragma once

#include "cost.cuh"

// In quarter samples, as y × 65536 + x, so that vectors add and compare as integers.
using Vector = int;
// What stands in place of a vector for a list that a block doesn't use, and for a block outside the picture.
constexpr Vector UNUSED = 0x40000000;
constexpr Vector OUTSIDE = 0x50000000;

// A vector for each reference list.
struct alignas(8) Motion {
    Vector l0, l1;

    INLINE Vector in(int list) const { return list ? l1 : l0; }
};

// How a macroblock is partitioned. These are also the values of `mb_type` in a P slice.
enum Shape { SHAPE_16X16, SHAPE_16X8, SHAPE_8X16, SHAPE_8X8 };

INLINE Vector vector_of(int x, int y) { return y * 65536 + x; }
INLINE int x_of(Vector vector) { return s16(vector); }
INLINE int y_of(Vector vector) { return (vector + 0x8000) >> 16; }
INLINE bool is_vector(Vector vector) { return vector < UNUSED; }

// One step in each of eight ways: left, right, up, down, and then the diagonals. Opposite ways are in pairs.
INLINE Vector around(int way) { return vector_of((0x02201120 >> 4 * way & 3) - 1, (0x20202011 >> 4 * way & 3) - 1); }

INLINE int difference_bits(Vector difference) { return signed_bits(x_of(difference)) + signed_bits(y_of(difference)); }

// The bits of a vector that differs so from its prediction. One that doesn't may be inferred, and is favoured.
INLINE int vector_bits(Vector difference) { return difference ? difference_bits(difference) : 0; }

// The bits in which the numbers of a partition's quarters differ.
INLINE int partition_quarters(int shape) { return 3 & 0x0213 >> 4 * shape; }
INLINE bool starts_partition(int shape, int quarter) { return !(quarter & partition_quarters(shape)); }

INLINE int median(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

// One list's vectors in the quarters that touch a macroblock.
struct Neighbours {
    Vector left[2], above[2], above_left, above_right;

    // `look` gives the vector in a quarter of the macroblock that lies so far to the right and down.
    template <class Look> INLINE static Neighbours of(const Launch& job, Spot spot, Look look) {
        const auto at = [&](int dx, int dy, int quarter) {
            const int x = spot.x + dx;
            return x < 0 || spot.y + dy < 0 || x == job.columns ? OUTSIDE : look(dx, dy, quarter);
        };
        return {{at(-1, 0, 1), at(-1, 0, 3)}, {at(0, -1, 2), at(0, -1, 3)}, at(-1, -1, 3), at(1, -1, 2)};
    }

    // For the partition that starts at a quarter. `own` has the vectors of the macroblock's first three quarters.
    INLINE Vector predict(int shape, int quarter, Vector own0, Vector own1, Vector own2) const {
        const bool wide = shape <= SHAPE_16X8;
        Vector a = quarter == 0 ? left[0] : quarter == 1 ? own0 : quarter == 2 ? left[1] : own2;
        Vector b = quarter == 0 ? above[0] : quarter == 1 ? above[1] : quarter == 2 ? own0 : own1;
        Vector c = quarter == 0   ? (wide ? above_right : above[1])
                   : quarter == 1 ? above_right
                   : quarter == 2 ? (wide ? left[0] : own1)
                                  : own0;
        if (c == OUTSIDE && quarter < 2) c = quarter == 0 ? above_left : above[0];

        const Vector favoured = shape == SHAPE_16X8   ? (quarter ? a : b)
                                : shape == SHAPE_8X16 ? (quarter ? c : a)
                                                      : UNUSED;
        const bool alone = is_vector(a) + is_vector(b) + is_vector(c) == 1;
        a = is_vector(a) ? a : 0;
        b = is_vector(b) ? b : 0;
        c = is_vector(c) ? c : 0;
        const Vector middle = vector_of(median(x_of(a), x_of(b), x_of(c)), median(y_of(a), y_of(b), y_of(c)));
        return is_vector(favoured) ? favoured : alone ? a + b + c : middle;
    }

    INLINE Vector predict_whole() const { return predict(SHAPE_16X16, 0, 0, 0, 0); }

    // The vector of P_Skip (8.4.1.1), given `predict_whole`.
    INLINE Vector p_skip(Vector whole) const {
        return left[0] == OUTSIDE || above[0] == OUTSIDE || left[0] == 0 || above[0] == 0 ? 0 : whole;
    }

    // Whether spatial direct prediction takes up this list (8.4.1.2.2).
    INLINE bool use_list() const {
        return is_vector(left[0]) || is_vector(above[0]) ||
               is_vector(above_right == OUTSIDE ? above_left : above_right);
    }
};

// The vectors that a skipped macroblock gets, before `colZeroFlag`. Each half of the warp holds one list.
INLINE PerLane<Vector> infer_vectors(bool is_b, const PerLane<Neighbours>& neighbours, const PerLane<Vector>& whole) {
    const u32 used = lanes_where([&](int lane) { return neighbours[lane].use_list(); });
    return per_lane([&](int lane) {
        if (!is_b) return lane < 16 ? neighbours[lane].p_skip(whole[lane]) : UNUSED;
        return !used || has(used, lane) ? whole[lane] : UNUSED;
    });
}

// Direct prediction stands still in a quarter where the picture in list 1 does. `col_zero` has a bit for each.
INLINE Vector with_col_zero(Vector inferred, int col_zero, int quarter) {
    return is_vector(inferred) && has(col_zero, quarter) ? 0 : inferred;
}
