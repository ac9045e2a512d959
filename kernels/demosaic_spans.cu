// Bayer to any target in one pass.
//
// A thread makes one span of two rows, from the six rows around them. It needs aligned rows and whole
// spans; convert_cells.cu does the rest.
#include "demosaic.cuh"
#include "spans.cuh"

struct Shape {
    Pass pass;
    Demosaic demosaic;
    Wiring wiring;
    Blend blends[SPAN];
};

struct Arguments {
    Picture source, target;
    Size spans;
    Develop develop;
};

// The filters reach two samples to each side, and chroma needs the pixel to the left of the span too.
constexpr int BEFORE = 3, AFTER = 2;
using RawRow = int[BEFORE + SPAN + AFTER];

// Spans start on even columns and rows, so `dy` tells the colours.
INLINE void read_raw(RawRow& raw, const Shape& shape, const Arguments& args, int index, int y, int dy) {
    const Component& component = shape.pass.source.components[0];
    const Address row = row_of(args.source.planes[0], reflect(y + dy, args.source.size.height));
    const auto beyond = [&](int x) {
        return read_sample(row, component, reflect(index * SPAN + x, args.source.size.width));
    };

    Words words = {};
    load_span(words, row, component, shape.wiring.bytes, index);
    unpack_span(raw + BEFORE, words, component, shape.wiring, true);
    UNROLL for (int x = -BEFORE; x < 0; x++) raw[BEFORE + x] = beyond(x);
    UNROLL for (int x = SPAN; x < SPAN + AFTER; x++) raw[BEFORE + x] = beyond(x);
    if (!shape.demosaic.develops) return;
    UNROLL for (int x = -BEFORE; x < SPAN + AFTER; x++) {
        raw[BEFORE + x] = balance(shape.demosaic, args.develop, site_of(shape.demosaic, x, dy), raw[BEFORE + x]);
    }
}

KERNEL(256) void demosaic_spans(const Arguments args) {
    const Shape shape = loaded_shape<Shape>();
    const int index = thread_x(), y = 2 * thread_y();
    if (index >= args.spans.width || thread_y() >= args.spans.height) return;

    RawRow raw[6];
    UNROLL for (int r = 0; r < 6; r++) read_raw(raw[r], shape, args, index, y, r - 2);

    const int halves_rows = shape.pass.target.components[1].shift_y;
    Columns sums[3] = {};
    UNROLL for (int r = 0; r < 2; r++) {
        Columns pixels[3] = {};
        UNROLL for (int x = -1; x < SPAN; x++) {
            const auto at = [&](int dx, int dy) { return raw[2 + r + dy][BEFORE + x + dx]; };
            const Triple rgb = demosaic(shape.demosaic, args.develop, site_of(shape.demosaic, x, r), at);
            const int column = x < 0 ? LEFT : x;
            pixels[0][column] = rgb.a, pixels[1][column] = rgb.b, pixels[2][column] = rgb.c;
        }
        write_luma(shape.pass, args.target, index, y + r, pixels);
        if (shape.pass.target.count == 1) continue;

        UNROLL for (int c = 0; c < 3; c++) {
            if (index == 0) pixels[c][LEFT] = pixels[c][0];
            UNROLL for (int x = 0; x <= LEFT; x++) sums[c][x] = pixels[c][x] + (halves_rows ? sums[c][x] : 0);
        }
        if (r >= halves_rows) write_chroma(shape.pass, args.target, index, (y + r) >> halves_rows, sums, shape.blends);
    }
}
