// Reads and writes single samples of any format, at any alignment.
#pragma once

#include "mix.cuh"

INLINE int width_of(const Component& c, Size size) { return ((size.width - 1) >> c.shift_x) + 1; }
INLINE int height_of(const Component& c, Size size) { return ((size.height - 1) >> c.shift_y) + 1; }

INLINE Address row_of(const Plane& plane, int y) { return plane.first_row + static_cast<long long>(plane.stride) * y; }

// Reads the one or two bytes that hold a field of sample x, and no other.
INLINE int read_field(Address row, const Component& c, const Field& field, int x) {
    // Groups have one to four slots. The driver's compiler folds these forms, but never a division.
    const u32 slot = c.first + x * c.step;
    const u32 group = c.per_group == 3 ? slot * 43691 >> 17 : slot >> (c.per_group >> 1);
    const u32 within = slot - group * c.per_group;

    // Whole bytes are summed apart from odd bits, which most formats then turn out not to have.
    const u32 odd_bits = group * (c.group_bits & 7) + within * (field.step & 7) + (field.offset & 7);
    const u32 byte = group * (c.group_bits >> 3) + within * (field.step >> 3) + (field.offset >> 3) + odd_bits / 8;
    u32 bits = load<u8>(row + (byte ^ c.byte_swap));
    if (odd_bits % 8 + field.bits > 8) bits |= load<u8>(row + ((byte + 1) ^ c.byte_swap)) << 8;
    return bits >> odd_bits % 8 & ((1 << field.bits) - 1);
}

INLINE int read_sample(Address row, const Component& c, int x) {
    const int high = read_field(row, c, c.high, x);
    return c.low.bits ? high << c.low.bits | read_field(row, c, c.low, x) : high;
}

// Mixes and writes one sample of component `index`. Targets keep each in a byte or an aligned word.
INLINE void write_sample(const Pass& pass, const Picture& target, int index, int x, int y, Triple operands) {
    const Component& c = pass.target.components[index];
    const int value = apply(pass.mixes[index], operands, rounding(pass.mixes[index], x, y));
    const Address row = row_of(target.planes[index], y);
    const u32 slot = c.first + x * c.step;
    if (c.group_bits == 8) {
        store<u8>(row + slot, value);
    } else {
        store<u16>(row + 2 * slot, value << c.high.offset);
    }
}
