// Joins the macroblocks' bits into one slice (7.3.4), in the host's memory.
#pragma once

#include "macroblock.cuh"

// Gives each coded macroblock its place, after the count of those skipped before it. One warp does it all, and a lane
// takes a few macroblocks at a time.
INLINE void place(const CavlcJob& job, int, Nothing&) {
    constexpr int SHARE = 8;
    const int total = job.macroblock_count();
    const bool is_i = job.type == I_SLICE;
    int position = job.header_bits;
    int pieces = 0;
    int previous = -1;

    struct Share {
        int lengths[SHARE];
    };
    const auto load = [&](int first) {
        Share share;
        UNROLL for (int i = 0; i < SHARE; i++) share.lengths[i] = first + i < total ? job.lengths[first + i] : 0;
        return share;
    };
    // Lays out a share from `start`, after the coded macroblock `before`. Returns where it ends.
    const auto walk = [&](const Share& share, int first, int before, int start, auto visit) {
        UNROLL for (int i = 0; i < SHARE; i++) {
            const int length = share.lengths[i];
            const int run = first + i - before - 1;
            if (!length) continue;
            Piece piece = {is_i ? 0u : run + 1, start + (is_i ? 0 : unsigned_bits(run)), 0, first + i};
            // I_PCM's type takes 9 bits, and its samples start on a byte.
            if (length & RAW) {
                piece.head = piece.head << 9 | (is_i ? 26 : 31);
                piece.head_end += 9;
            }
            piece.end = length & RAW ? (piece.head_end + 7) / 8 * 8 + RAW_BITS : piece.head_end + length;
            visit(piece);
            start = piece.end;
            before = first + i;
        }
        return start;
    };

    auto next = per_lane([&](int lane) { return load(SHARE * lane); });
    NO_UNROLL for (int base = 0; base < total; base += 32 * SHARE) {
        const auto shares = next;
        next = per_lane([&](int lane) { return load(base + SHARE * (32 + lane)); });
        const auto first = [&](int lane) { return base + SHARE * lane; };
        PerLane<int> counts, lasts, marks;
        each_lane([&](int lane) {
            counts[lane] = 0;
            marks[lane] = 0;
            lasts[lane] = -1;
            UNROLL for (int i = 0; i < SHARE; i++) {
                if (!shares[lane].lengths[i]) continue;
                counts[lane]++;
                lasts[lane] = first(lane) + i;
                marks[lane] |= shares[lane].lengths[i];
            }
        });
        const u32 coded = lanes_where([&](int lane) { return counts[lane]; });
        const auto nearest = per_lane([&](int lane) { return top_bit(coded & ((1u << lane) - 1)); });
        const auto theirs = from_lanes(lasts, per_lane([&](int lane) { return max(nearest[lane], 0); }));
        const auto befores = per_lane([&](int lane) { return nearest[lane] < 0 ? previous : theirs[lane]; });
        const auto end_from = [&](int lane, int start) {
            return walk(shares[lane], first(lane), befores[lane], start, [](Piece) {});
        };

        const auto lengths = per_lane([&](int lane) { return end_from(lane, 0); });
        const auto sums = running_sum(lengths);
        const auto piece_sums = running_sum(counts);
        auto starts = per_lane([&](int lane) { return position + sums[lane] - lengths[lane]; });
        position += from_lane(sums, 31);
        // The length of a share with I_PCM in it depends on where it starts, so those are put right one by one.
        for (u32 raw = lanes_where([&](int lane) { return marks[lane] & RAW; }); raw; raw &= raw - 1) {
            const auto errors =
                per_lane([&](int lane) { return end_from(lane, starts[lane]) - starts[lane] - lengths[lane]; });
            const int error = from_lane(errors, low_bit(raw));
            starts = per_lane([&](int lane) { return starts[lane] + (lane > low_bit(raw) ? error : 0); });
            position += error;
        }
        each_lane([&](int lane) {
            int index = pieces + piece_sums[lane] - counts[lane];
            walk(shares[lane], first(lane), befores[lane], starts[lane],
                 [&](Piece piece) { job.pieces[index++] = piece; });
        });
        pieces += from_lane(piece_sums, 31);
        if (coded) previous = from_lane(lasts, top_bit(coded));
    }

    // The last piece is any skips that are left, and the bit that ends the slice.
    const int run = total - 1 - previous;
    const int end = position + (run ? unsigned_bits(run) : 0) + 1;
    each_lane([&](int lane) {
        if (lane) return;
        job.pieces[pieces] = {run ? 2u * (run + 1) + 1 : 1u, end, end, -1};
        job.counters[0].pieces = pieces + 1;
        job.counters[0].bits = end;
        job.status[0] = {(end + 7) / 8, 0, {}};
    });
}

// The part of a word that falls within the 32 bits from 0, if the word starts at bit `offset`.
INLINE u32 shifted(u32 word, int offset) {
    return abs(offset) >= 32 ? 0 : offset < 0 ? word << abs(offset) : word >> offset;
}

// A lane gathers a word of the slice from the pieces that touch it, so that whole lines cross the bus, and only once.
INLINE void pack(const CavlcJob& job, int warp, Nothing&) {
    const Counters counters = job.counters[0];
    each_lane([&](int lane) {
        for (int at = 32 * (32 * warp + lane); at < counters.bits; at += 32 * 32 * job.warps) {
            int index = 0;
            for (int last = counters.pieces - 1; index < last;) {
                const int middle = (index + last) / 2;
                if (job.pieces[middle].end > at) {
                    last = middle;
                } else {
                    index = middle + 1;
                }
            }
            u32 word = 0;
            for (int end = at; end < at + 32 && index < counters.pieces; index++) {
                const Piece piece = job.pieces[index];
                end = piece.end;
                word |= shifted(piece.head, piece.head_end - 32 - at);
                if (piece.macroblock < 0) break;
                const int length = job.lengths[piece.macroblock] % RAW;
                const int start = end - length;
                const int first = max(at - start, 0) / 32;
                for (int i = first; i < first + 2 && 32 * i < length; i++) {
                    word |= shifted(job.slots[piece.macroblock * SLOT_WORDS + i], start + 32 * i - at);
                }
            }
            job.data[at / 32] = byte_swapped(word);
        }
    });
}
