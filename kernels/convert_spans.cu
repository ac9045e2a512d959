// The plain conversions, at the speed of memory: any YUV, RGB or mono format to any target.
//
// A thread makes one span of one chroma row, and of the one or two luma rows that go with it. It needs
// aligned rows and whole spans; convert_cells.cu does the rest.
#define STREAMING
#include "spans.cuh"

struct Shape {
    Pass pass;
    ChromaFilter across, down;
    Wiring wirings[3];
    Blend blends[SPAN];
};

struct Arguments {
    Picture source, target;
    Size spans;
};

// Unpacks each component's span of the upper or the lower row, with the chroma on both sides of it.
INLINE void read_row(Columns (&samples)[3], const Shape& shape, const Picture& source, int index, int luma_y,
                     int chroma_y, bool has_luma, bool has_chroma) {
    const Format& format = shape.pass.source;
    const int count = SPAN >> format.components[1].shift_x;
    const int left = max(index * count - 1, 0);
    const int right = min((index + 1) * count, width_of(format.components[1], source.size) - 1);

    Words words = {};
    UNROLL for (int c = 0; c < 3; c++) {
        const Component& component = format.components[c];
        const Address row = row_of(source.planes[c], c == 0 ? luma_y : chroma_y);
        const Wiring& wiring = shape.wirings[c];
        const bool wanted = c < format.count && (c == 0 ? has_luma : has_chroma);
        if (wanted && !wiring.shares_words) load_span(words, row, component, wiring.bytes, index);
        unpack_span(samples[c], words, component, wiring, c == 0);

        const bool has_sides = wanted && format.count == 3 && shape.across.kind >= SMOOTH;
        samples[c][LEFT] = has_sides ? read_field(row, component, component.high, left) : 0;
        samples[c][RIGHT] = has_sides ? read_field(row, component, component.high, right) : 0;
    }
}

KERNEL(256) void convert_spans(const Arguments args) {
    const Shape shape = loaded_shape<Shape>();
    const Pass& pass = shape.pass;
    const int index = thread_x(), y = thread_y();
    if (index >= args.spans.width || y >= args.spans.height) return;

    const int two_luma_rows = pass.target.components[1].shift_y, luma_y = y << two_luma_rows;
    const Taps down = taps_of(shape.down, y);
    int upper_y = shape.down.kind == AVERAGE ? luma_y : y, lower_y = upper_y + 1;
    if (shape.down.kind == INTERPOLATE) {
        upper_y = max(down.first, 0);
        lower_y = min(down.first + 1, height_of(pass.source.components[1], args.source.size) - 1);
    }

    Columns upper[3], lower[3];
    read_row(upper, shape, args.source, index, luma_y, upper_y, true, true);
    read_row(lower, shape, args.source, index, luma_y + 1, lower_y, two_luma_rows, shape.down.kind != KEEP);

    write_luma(pass, args.target, index, luma_y, upper);
    if (two_luma_rows) write_luma(pass, args.target, index, luma_y + 1, lower);
    if (pass.target.count == 1) return;

    Columns sums[3];
    UNROLL for (int c = 0; c < 3; c++) {
        UNROLL for (int x = 0; x <= RIGHT; x++) {
            sums[c][x] = down.weights[0] * upper[c][x] + down.weights[1] * lower[c][x];
        }
    }
    write_chroma(pass, args.target, index, y, sums, shape.blends);
}
