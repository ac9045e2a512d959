// Calls every function of the C library's camera, on a test pattern that it records into the current folder.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vidlane.h>

#include "expect.h"

int main(void) {
    vidlane_engine* engine;
    OK(vidlane_engine_new(NULL, &engine));
    vidlane_camera* camera;
    INVALID(vidlane_camera_open(engine, "door", "test:", &(vidlane_option){"pre-rol", "1"}, 1, &camera), "pre-roll");
    INVALID(vidlane_camera_open(engine, "door", "test:", NULL, 1, &camera), "NULL");
    const vidlane_option options[] = {{"output", "events"}, {"pre-roll", "5min"}};
    OK(vidlane_camera_open(engine, "door", "test:64x48", options, 2, &camera));
    vidlane_engine_free(engine);

    const vidlane_transform small = {.size = sizeof small, .width = 32, .height = 24};
    const vidlane_read_options picture = {.size = sizeof picture, .transform = &small};
    vidlane_camera_tap* tap;
    INVALID(vidlane_camera_tap_open(camera, NULL, -1, 0, &tap), "rate");
    OK(vidlane_camera_tap_open(camera, &picture, 0, 1000, &tap));
    const vidlane_frames* frames;
    OK(vidlane_camera_tap_next(tap, 60, &frames));
    EXPECT(frames->count == 1 && frames->frame_bytes == 32 * 24 * 3 && frames->times[0] > 1e9);
    const vidlane_finished_segment* segment;
    OK(vidlane_camera_next_segment(camera, 0, &segment));
    EXPECT(segment == NULL);

    OK(vidlane_camera_trigger(camera));
    OK(vidlane_camera_finish(camera));
    const vidlane_camera_stats* stats;
    OK(vidlane_camera_get_stats(camera, &stats));
    EXPECT(strcmp(stats->state, "ended") == 0 && stats->encoded == stats->offered && stats->warning_count == 0);
    OK(vidlane_camera_next_segment(camera, 0, &segment));
    EXPECT(strcmp(segment->path, stats->file) == 0 && segment->frames == stats->encoded);
    EXPECT(segment->start <= frames->times[0] + 1e-3 && segment->duration > 0);
    vidlane_finished_segment_free(segment);
    EXPECT(vidlane_camera_next_segment(camera, 0, &segment) == VIDLANE_CLOSED);
    vidlane_camera_stats_free(stats);
    vidlane_camera_free(camera);

    vidlane_status status;
    do {
        vidlane_frames_free(frames);
    } while ((status = vidlane_camera_tap_next(tap, 0, &frames)) == VIDLANE_OK);
    EXPECT(status == VIDLANE_CLOSED && vidlane_camera_tap_dropped(tap) == 0);
    vidlane_camera_tap_free(tap);
}
