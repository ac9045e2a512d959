// Turns each macroblock into bins (7.3.5, 9.3.2), all at once. A warp takes a macroblock.
//
// A bin's context depends on the neighbours' syntax, and not on the coder's state. So each lane takes one part of the
// syntax, counts its bins, learns from a running sum where they go, and writes them.
#pragma once

#include "job.cuh"

struct BinCounter {
    int count;

    INLINE void put_raw(int) { count++; }
};

struct BinWriter {
    const CabacJob& job;
    int count;

    INLINE void put_raw(int bin) { job.bins[count++] = bin; }
};

template <class Sink> struct Binariser {
    Sink& sink;
    const CabacJob& job;
    const Spot spot;
    const Macroblock& own;
    const LoadedLevels& loaded;

    INLINE void put_skipped() const {
        put_skip_flag();
        put_end_of_slice();
    }

    // A lane's part of a macroblock that is not skipped.
    INLINE void put_part(int lane) const {
        if (lane == 0) put_type();
        if (own.kind == I_PCM) {
            // Lanes 1 to 24 take 16 samples each.
            NO_UNROLL for (int i = 16 * (lane - 1); lane > 0 && i < min(16 * lane, 4 * PCM_WORDS); i++) {
                sink.put_raw(PCM_BYTE + byte_of(pcm_word(job, spot, i / 4), i % 4));
            }
        } else {
            if (lane > 0 && lane < LUMA_DC_LANE) put_prediction(lane - 1);
            if (lane == LUMA_DC_LANE) put_pattern_and_qp();
            const int block = block_for_lane(own, lane);
            if (block >= 0) put_block(block);
        }
        if (lane == 31) put_end_of_slice();
    }

   private:
    INLINE void put(int context, bool value) const { sink.put_raw(2 * context + value); }

    // 1 if the macroblock to the left, or the one above, exists and passes the test.
    template <class Test> INLINE int beside(bool up, Test test) const {
        return (up ? spot.y : spot.x) > 0 && test(job.macroblocks[spot.index - (up ? job.columns : 1)]);
    }

    template <class Test> INLINE int count_beside(Test test) const { return beside(false, test) + beside(true, test); }

    // `UEGk`'s suffix (9.3.2.3).
    INLINE void put_exp_golomb(int value, int order) const {
        const int code = value + (1 << order);
        NO_UNROLL for (int i = top_bit(code); i >= order; i--) put(BYPASS, i > order);
        NO_UNROLL for (int i = top_bit(code) - 1; i >= 0; i--) put(BYPASS, has(code, i));
    }

    INLINE void put_end_of_slice() const { put(TERMINATE, spot.index == job.macroblock_count() - 1); }

    INLINE void put_skip_flag() const {
        const int first = job.type == P_SLICE ? CTX_P_SKIP : CTX_B_SKIP;
        put(first + count_beside([](const Macroblock& other) { return !other.is_skipped(); }), own.is_skipped());
    }

    INLINE void put_type() const {
        if (job.type != I_SLICE) put_skip_flag();
        if (job.type == P_SLICE) put_p_type();
        if (job.type == B_SLICE) put_b_type();
        if (own.kind != INTER) put_intra_type();
        if (own.is_nxn()) put_transform_size();
    }

    // Table 9-37.
    INLINE void put_p_type() const {
        put(CTX_P_TYPE, own.kind != INTER);
        if (own.kind != INTER) return;
        const bool halves = own.shape == SHAPE_16X8 || own.shape == SHAPE_8X16;
        put(CTX_P_TYPE + 1, halves);
        put(CTX_P_TYPE + 2 + halves, own.shape == SHAPE_8X8 || own.shape == SHAPE_16X8);
        NO_UNROLL for (int i = 0; own.shape == SHAPE_8X8 && i < 4; i++) put(CTX_P_SUB_TYPE, true);
    }

    // 0 or 1 for that list alone, and 2 for both.
    INLINE int direction(int quarter) const {
        return is_vector(own.vectors[0][quarter]) + 2 * is_vector(own.vectors[1][quarter]) - 1;
    }

    // Table 7-14. Every intra type is 23.
    INLINE int b_type() const {
        if (own.kind != INTER) return 23;
        if (own.shape == DIRECT) return 0;
        if (own.shape == SHAPE_16X16) return 1 + direction(0);
        if (own.shape == SHAPE_8X8) return 22;
        // A half never uses both lists.
        const int pair = 0x3542 >> 4 * (2 * direction(0) + direction(3)) & 15;
        return 2 * pair + (own.shape == SHAPE_8X16);
    }

    INLINE void put_b_type() const {
        const int type = b_type();
        const auto states_motion = [](const Macroblock& other) { return other.kind != INTER || other.shape < DIRECT; };
        put(CTX_B_TYPE + count_beside(states_motion), type > 0);
        if (type == 0) return;
        put(CTX_B_TYPE + 3, type > 2);
        const int length = type <= 2 ? 1 : 4;
        const int code = type <= 2 ? type - 1 : type <= 10 ? type - 3 : type == 11 ? 14 : type == 22 ? 15 : 13;
        NO_UNROLL for (int i = length - 1; i >= 0; i--)
            put(CTX_B_TYPE + (type > 2 && i == length - 1 ? 4 : 5), has(code, i));

        // Table 9-38.
        NO_UNROLL for (int quarter = 0; type == 22 && quarter < 4; quarter++) {
            put(CTX_B_SUB_TYPE, !has(own.direct_quarters, quarter));
            if (has(own.direct_quarters, quarter)) continue;
            const int way = direction(quarter);
            put(CTX_B_SUB_TYPE + 1, way == 2);
            if (way == 2) {
                put(CTX_B_SUB_TYPE + 2, false);
                put(CTX_B_SUB_TYPE + 3, false);
            }
            put(CTX_B_SUB_TYPE + 3, way == 1);
        }
    }

    // Table 9-36. An I slice has more contexts for it than the others do.
    INLINE void put_intra_type() const {
        const bool is_i = job.type == I_SLICE;
        const int first = is_i ? CTX_I_TYPE : job.type == P_SLICE ? CTX_P_INTRA_TYPE : CTX_B_INTRA_TYPE;
        put(first + (is_i ? count_beside([](const Macroblock& other) { return !other.is_nxn(); }) : 0), !own.is_nxn());
        if (own.is_nxn()) return;
        put(TERMINATE, own.kind == I_PCM);
        if (own.kind == I_PCM) return;
        put(first + (is_i ? 3 : 1), own.pattern % 16);
        put(first + (is_i ? 4 : 2), own.pattern >= 16);
        if (own.pattern >= 16) put(first + (is_i ? 5 : 2), own.pattern >= 32);
        put(first + (is_i ? 6 : 3), own.luma_mode / 2);
        put(first + (is_i ? 7 : 3), own.luma_mode % 2);
    }

    INLINE void put_transform_size() const {
        put(CTX_TRANSFORM_8X8 + count_beside([](const Macroblock& other) { return other.transform_8x8; }),
            own.transform_8x8);
    }

    // A quarter of the intra modes, or half of one list's vectors.
    INLINE void put_prediction(int part) const {
        if (own.is_nxn()) {
            NO_UNROLL for (int block = 4 * part; block < 4 * part + (own.kind == I_4X4 ? 4 : 1); block++) {
                const int remaining = remaining_mode(job, spot, block);
                put(CTX_PREDICTED_MODE, remaining < 0);
                NO_UNROLL for (int i = 0; remaining >= 0 && i < 3; i++) put(CTX_REMAINING_MODE, has(remaining, i));
            }
        } else if (own.kind == INTER && own.shape != DIRECT) {
            NO_UNROLL for (int i = 0; i < 4; i++) {
                const int quarter = part % 2 * 2 + i / 2;
                const bool is_stated = is_vector(own.vectors[part / 2][quarter]) && !has(own.direct_quarters, quarter);
                if (is_stated && starts_partition(own.shape, quarter)) put_mvd(part / 2, quarter, i % 2);
            }
        }
    }

    INLINE void put_mvd(int list, int quarter, bool vertical) const {
        const auto part_of = [&](Vector mvd) { return vertical ? y_of(mvd) : x_of(mvd); };
        const auto look = [&](const Macroblock& other, int block) { return abs(part_of(other.mvds[list][block / 4])); };
        const int nearby = max(look_beside(job, spot, 4 * quarter, false, look), 0) +
                           max(look_beside(job, spot, 4 * quarter, true, look), 0);
        const int first = vertical ? CTX_MVD_Y : CTX_MVD_X;
        const int value = part_of(own.mvds[list][quarter]);
        const int size = abs(value);
        put(first + (nearby > 2) + (nearby > 32), size > 0);
        NO_UNROLL for (int i = 1; i <= min(size, 8); i++) put(first + min(2 + i, 6), i < size);
        if (size >= 9) put_exp_golomb(size - 9, 3);
        if (size) put(BYPASS, value < 0);
    }

    INLINE void put_pattern_and_qp() const {
        if (own.kind != INTER) {
            const auto is_not_dc = [](const Macroblock& other) {
                return other.kind != INTER && other.kind != I_PCM && other.chroma_mode;
            };
            put(CTX_CHROMA_MODE + count_beside(is_not_dc), own.chroma_mode > 0);
            NO_UNROLL for (int i = 1; i <= min(int(own.chroma_mode), 2); i++)
                put(CTX_CHROMA_MODE + 3, i < own.chroma_mode);
        }
        if (own.kind != I_16X16) {
            const auto look = [](const Macroblock& other, int block) { return has(other.pattern, block / 4); };
            UNROLL for (int quarter = 0; quarter < 4; quarter++) {
                const auto is_empty = [&](bool up) { return look_beside(job, spot, 4 * quarter, up, look) == 0; };
                put(CTX_LUMA_PATTERN + is_empty(false) + 2 * is_empty(true), has(own.pattern, quarter));
            }
            NO_UNROLL for (int i = 0; i <= (own.pattern >= 16); i++) {
                const auto has_more = [&](const Macroblock& other) { return other.pattern / 16 > i; };
                put(CTX_CHROMA_PATTERN + 4 * i + beside(false, has_more) + 2 * beside(true, has_more), has_more(own));
            }
            if (own.kind == INTER && own.pattern % 16) put_transform_size();
        }
        if (!own.states_qp()) return;
        const int code = 2 * abs(own.qp_delta) - (own.qp_delta > 0);
        put(CTX_QP_DELTA + (spot.index > 0 && job.macroblocks[spot.index - 1].qp_delta), code > 0);
        NO_UNROLL for (int i = 1; i <= code; i++) put(CTX_QP_DELTA + min(1 + i, 3), i < code);
    }

    // An 8×8 block is shared by four lanes: two take half of its significance map each, and two half of its levels.
    INLINE void put_block(int block) const {
        const BlockContexts contexts = BlockContexts::of(block, own.kind, own.transform_8x8);
        const bool is_8x8 = contexts.category == LUMA_8X8_BLOCK;
        const int first = is_8x8 ? block & ~3 : block;
        const u64 present = is_8x8 ? *reinterpret_cast<const u64*>(&loaded.present[first]) : loaded.present[first];
        const u64 large = is_8x8 ? *reinterpret_cast<const u64*>(&loaded.large[first]) : loaded.large[first];
        if (!is_8x8) {
            const auto look = [](const Macroblock& other, int block) { return has(other.coded, block); };
            const auto is_coded = [&](bool up) {
                const int flag = look_beside(job, spot, block, up, look);
                return flag < 0 ? own.kind != INTER : flag > 0;
            };
            put(contexts.coded(is_coded(false), is_coded(true)), present);
        }

        const int last = present >> 32 ? 32 + top_bit(present >> 32) : top_bit(present);
        const int part = block - first;
        const int from = part == 1 || part == 2 ? 32 : 0;
        const u32 own_present = present >> from;
        if (part < 2) {
            const int end = min(min(last + 1, contexts.last_place()), from + 32);
            NO_UNROLL for (int place = from + contexts.first_place(); place < end; place++) {
                put(contexts.significant(place), has(own_present, place - from));
                if (has(own_present, place - from)) put(contexts.last(place), place == last);
            }
        }
        if (is_8x8 && part < 2) return;

        int larger = from ? 0 : count_ones(large >> 32);
        int ones = from ? 0 : count_ones(present >> 32) - larger;
        NO_UNROLL for (u32 rest = own_present; rest; rest ^= 1u << top_bit(rest)) {
            const int place = from + top_bit(rest);
            const int level = loaded.levels[first + place / 16].at[place % 16];
            const int size = abs(level);
            put(contexts.above_one(ones, larger), size > 1);
            NO_UNROLL for (int i = 2; i <= min(size, 14); i++) put(contexts.above_more(larger), i < size);
            if (size >= 15) put_exp_golomb(size - 15, 0);
            put(BYPASS, level < 0);
            ones += size == 1;
            larger += size > 1;
        }
    }
};

INLINE void count_bins(const CabacJob& job, int warp, LoadedLevels& loaded) {
    const Spot spot = spot_of(job, warp);
    const Macroblock& macroblock = job.macroblocks[spot.index];
    // A skipped macroblock has its flag, and `end_of_slice_flag`.
    int total = 2;
    if (!macroblock.is_skipped()) {
        if (macroblock.kind != I_PCM) loaded.load(job, spot);
        const auto counts = per_lane([&](int lane) {
            BinCounter counter = {0};
            Binariser<BinCounter>{counter, job, spot, macroblock, loaded}.put_part(lane);
            return counter.count;
        });
        each_lane([&](int lane) { job.part_lengths[32 * spot.index + lane] = counts[lane]; });
        total = from_lane(sum_over(counts, 31), 0);
    }
    once([&] {
        job.lengths[spot.index] = total;
        add_to(job.row_summaries[spot.y].bins, total);
    });
}

INLINE void write_bins(const CabacJob& job, int warp, LoadedLevels& loaded) {
    const Spot spot = spot_of(job, warp);
    const int start = sum_of([&](int lane) {
        int sum = 0;
        NO_UNROLL for (int y = lane; y < spot.y; y += 32) sum += job.row_summaries[y].bins;
        NO_UNROLL for (int x = lane; x < spot.x; x += 32) sum += job.lengths[spot.y * job.columns + x];
        return sum;
    });
    const int end = start + job.lengths[spot.index];
    if (spot.index == job.macroblock_count() - 1) once([&] { job.counters[0].bins = end; });
    if (end > job.capacity) return;

    const Macroblock& macroblock = job.macroblocks[spot.index];
    if (macroblock.is_skipped()) {
        once([&] {
            BinWriter writer = {job, start};
            Binariser<BinWriter>{writer, job, spot, macroblock, loaded}.put_skipped();
        });
        return;
    }
    if (macroblock.kind != I_PCM) loaded.load(job, spot);
    const auto counts = per_lane([&](int lane) { return int(job.part_lengths[32 * spot.index + lane]); });
    const auto ends = running_sum(counts);
    each_lane([&](int lane) {
        BinWriter writer = {job, start + ends[lane] - counts[lane]};
        Binariser<BinWriter>{writer, job, spot, macroblock, loaded}.put_part(lane);
    });
}
