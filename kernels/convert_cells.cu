// Any change of layout, colour and chroma grid, at any alignment and up to any edge.
//
// A thread makes one cell: a chroma sample and the pixels that it covers. This kernel does what the span
// kernels leave: ragged edges, unaligned sources, tone mapping, and a new matrix on subsampled chroma.
#include "demosaic.cuh"
#include "samples.cuh"
#include "tone_map.cuh"

enum Front { SAMPLES, DEMOSAIC, TONE_MAP };

struct Shape {
    Pass pass;
    int front;
    ChromaFilter upsample[2], chroma[2];
    Demosaic demosaic;
    Mix to_rgb[3];
};

struct Arguments {
    Picture source, target;
    Region cells;
    Develop develop;
    ToneMap tone_map;
};

// What two filters make of one of the source's components, at their output (x, y).
INLINE int filtered(const Format& format, const Picture& source, int c, const ChromaFilter* filters, int x, int y) {
    if (c >= format.count) return 0;
    const Component& component = format.components[c];
    const int last_x = width_of(component, source.size) - 1, last_y = height_of(component, source.size) - 1;
    const Taps across = taps_of(filters[0], x), down = taps_of(filters[1], y);
    int sum = 0;
    UNROLL for (int j = 0; j < 3; j++) {
        if (j >= tap_count(filters[1])) break;
        const Address row = row_of(source.planes[c], clamp(down.first + j, 0, last_y));
        UNROLL for (int i = 0; i < 3; i++) {
            if (i >= tap_count(filters[0])) break;
            sum +=
                down.weights[j] * across.weights[i] * read_sample(row, component, clamp(across.first + i, 0, last_x));
        }
    }
    return sum;
}

// The front's three values at a pixel, or at the nearest pixel that the source has.
INLINE Triple pixel_at(const Shape& shape, const Arguments& args, int x, int y) {
    const Format& format = shape.pass.source;
    const Size size = args.source.size;
    x = clamp(x, 0, size.width - 1), y = clamp(y, 0, size.height - 1);
    const auto first = [&](int x, int y) {
        return read_sample(row_of(args.source.planes[0], y), format.components[0], x);
    };

    if (shape.front == DEMOSAIC) {
        return demosaic(shape.demosaic, args.develop, site_of(shape.demosaic, x, y), [&](int dx, int dy) {
            const int column = reflect(x + dx, size.width), row = reflect(y + dy, size.height);
            return balance(shape.demosaic, args.develop, site_of(shape.demosaic, column, row), first(column, row));
        });
    }
    const int gain = (shape.upsample[0].kind == KEEP ? 1 : 8) * (shape.upsample[1].kind == KEEP ? 1 : 8);
    const Triple pixel = {gain * first(x, y), filtered(format, args.source, 1, shape.upsample, x, y),
                          filtered(format, args.source, 2, shape.upsample, x, y)};
    return shape.front == TONE_MAP ? tone_map(args.tone_map, shape.to_rgb, pixel) : pixel;
}

KERNEL(256) void convert_cells(const Arguments args) {
    const Shape shape = loaded_shape<Shape>();
    const Pass& pass = shape.pass;
    const int cell_x = args.cells.left + thread_x(), cell_y = args.cells.top + thread_y();
    if (cell_x >= args.cells.right || cell_y >= args.cells.bottom) return;

    // Where chroma is filtered from whole pixels, a filter that smooths adds one to the left of the cell, or above it.
    const bool from_pixels = shape.front != SAMPLES;
    const int before_x = from_pixels && shape.chroma[0].kind == SMOOTH,
              before_y = from_pixels && shape.chroma[1].kind == SMOOTH;
    const int width = 1 << pass.target.components[1].shift_x, height = 1 << pass.target.components[1].shift_y;
    const Taps across = taps_of(shape.chroma[0], cell_x), down = taps_of(shape.chroma[1], cell_y);

    Triple sums = {};
    NO_UNROLL for (int j = -before_y; j < height; j++) {
        NO_UNROLL for (int i = -before_x; i < width; i++) {
            const int x = cell_x * width + i, y = cell_y * height + j;
            const Triple pixel = pixel_at(shape, args, x, y);
            if (i >= 0 && j >= 0 && x < args.target.size.width && y < args.target.size.height) {
                write_sample(pass, args.target, 0, x, y, pixel);
            }
            const int weight = across.weight(i + before_x) * down.weight(j + before_y);
            sums = {sums.a + weight * pixel.a, sums.b + weight * pixel.b, sums.c + weight * pixel.c};
        }
    }
    if (pass.target.count == 1) return;

    if (!from_pixels) {
        const auto sum = [&](int c) { return filtered(pass.source, args.source, c, shape.chroma, cell_x, cell_y); };
        sums = {sum(0), sum(1), sum(2)};
    }
    write_sample(pass, args.target, 1, cell_x, cell_y, sums);
    write_sample(pass, args.target, 2, cell_x, cell_y, sums);
}
