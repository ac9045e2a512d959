// Records a camera in crash-safe segments, as an ingest program would around its vendor's SDK.
//
//   scripts/c-library ~/.local && export PKG_CONFIG_PATH=~/.local/lib/pkgconfig LD_LIBRARY_PATH=~/.local/lib
//   cc examples/camera.c $(pkg-config --cflags --libs vidlane) -o camera && ./camera recordings
//
// The camera here is made up. It fills a ring of its own buffers, and changes its format after two seconds.

#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <vidlane.h>

enum { RING = 16, LARGEST_FRAME = 960 * 540 * 2, RATE = 25, SAMPLE_RATE = 48000 };

struct app {
    vidlane_pipeline* pipeline;
    vidlane_buffer* buffer;
    uint8_t* ring;
    atomic_bool in_use[RING];
};

static void check(vidlane_status status) {
    if (status == VIDLANE_OK) return;
    fprintf(stderr, "error: %s\n", vidlane_last_error());
    exit(1);
}

static vidlane_input input_of(uint32_t width, uint32_t height) {
    return (vidlane_input){
        .size = sizeof(vidlane_input),
        .format = "uyvy422",
        .width = width,
        .height = height,
        .rate_num = RATE,
        .sound_channels = 2,
        .sound_rate = SAMPLE_RATE,
    };
}

// What the SDK calls. None of it waits.

static void on_format_change(struct app* app, uint32_t width, uint32_t height) {
    vidlane_input input = input_of(width, height);
    check(vidlane_reconfigure(app->pipeline, &input));
}

static void on_frame(struct app* app, size_t slot, ptrdiff_t stride, int64_t micros, uint64_t number) {
    vidlane_buffer_frame frame = {
        .size = sizeof frame,
        .buffer = app->buffer,
        .offset = {slot * LARGEST_FRAME},
        .stride = {stride},
        .token = &app->in_use[slot],
        .ticks = micros,
        .has_id = true,
        .id = number,
    };
    // A refused frame is counted and released, so there is nothing to do about one.
    vidlane_try_push_buffer(app->pipeline, &frame);
}

// What vidlane calls.

static void on_release(void* user, void* token) {
    (void)user;
    atomic_store((atomic_bool*)token, false);
}

static void on_log(void* user, uint32_t level, const char* message) {
    fprintf(user, "%s: %s\n", level == 1 ? "error" : "warning", message);
}

// What the SDK does.

static void run_camera(struct app* app) {
    static const int16_t silence[SAMPLE_RATE / RATE][2];
    uint32_t width = 640, height = 360;
    for (int number = 0; number < 3 * RATE; number++) {
        if (number == 2 * RATE) on_format_change(app, width = 960, height = 540);
        const int64_t micros = (int64_t)number * 1000000 / RATE;
        const size_t slot = number % RING;
        // Like any camera, it loses a frame that it has no buffer for.
        if (!atomic_exchange(&app->in_use[slot], true)) {
            memset(app->ring + slot * LARGEST_FRAME, 90 + number, width * height * 2);
            on_frame(app, slot, width * 2, micros, number);
        }
        vidlane_try_push_sound(app->pipeline, silence, sizeof silence, micros);
        nanosleep(&(struct timespec){.tv_nsec = 1000000000 / RATE}, NULL);
    }
}

int main(int argc, char** argv) {
    if (argc != 2) return fprintf(stderr, "usage: %s FOLDER\n", argv[0]), 2;
    struct app app = {.ring = calloc(RING, LARGEST_FRAME)};
    vidlane_engine* engine;
    check(vidlane_set_log(2, on_log, stderr));
    check(vidlane_engine_new(NULL, &engine));
    check(vidlane_register(engine, app.ring, RING * LARGEST_FRAME, on_release, NULL, &app.buffer));

    vidlane_input input = input_of(640, 360);
    vidlane_segments segments = {
        .size = sizeof segments,
        .folder = argv[1],
        .name = "camera",
        .seconds = 60,
        .max_bytes = UINT64_C(10) << 30,
    };
    vidlane_output recording = {.size = sizeof recording, .segments = &segments, .frame_log = true};
    check(vidlane_pipeline_new(engine, &input, (const vidlane_output*[]){&recording}, 1, &app.pipeline));
    puts(vidlane_pipeline_plan(app.pipeline));

    run_camera(&app);

    check(vidlane_finish(app.pipeline));
    vidlane_output_stats stats = {.size = sizeof stats};
    check(vidlane_get_output_stats(app.pipeline, 0, &stats));
    printf("%" PRIu64 " files: %" PRIu64 " encoded, %" PRIu64 " dropped, %" PRIu64 " failed\n", stats.files,
           stats.encoded, stats.dropped, stats.failed);

    vidlane_pipeline_free(app.pipeline);
    vidlane_buffer_free(app.buffer);
    vidlane_engine_free(engine);
    free(app.ring);
    return 0;
}
