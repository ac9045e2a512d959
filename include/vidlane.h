/* vidlane's C interface. docs/embedding.md shows how it is used, and examples/camera.c is a whole program.
 *
 * Errors. A function that can fail returns a vidlane_status, and vidlane_last_error() then says why. A null pointer
 * where one is needed is such an error. No Rust panic ever leaves a function.
 *
 * Structs. Start each from zero with its size set, as in `vidlane_input input = {.size = sizeof input};`. Zero and NULL
 * always mean the default. Later versions add fields only at the end, so a program keeps working with them. Nothing
 * that a struct points to is used after the call, other than callbacks and their `user` pointers.
 *
 * The library may be older than this header. Before reading a field that was added to vidlane_packet or vidlane_picture
 * after version 0.1.0, check that the struct's `size` reaches its end. In the counts, `size` stays as you set it, and a
 * field that the library lacks is 0.
 *
 * Threads. Any thread may call any function, with or without a CUDA context of its own, which is left as it was. Calls
 * may overlap, except that nothing may use a handle while it is freed, and that a lease is for one thread at a time.
 * Each function is marked as one of these:
 *
 *   [capture]  It never waits and never calls the driver. Fit for a camera's callback, and for vidlane's.
 *   [slow]     It may take a tenth of a second or more. Allowed in a packet or tap callback, which it holds up.
 *   [waits]    It waits for the pipeline, so that pipeline's own callbacks must not call it.
 *
 * Callbacks run on vidlane's threads, and must return: no exception, longjmp or pthread_exit may leave one. Each packet
 * or tap callback has a thread to itself. None is called once vidlane_finish() or vidlane_abort() has returned.
 */

#ifndef VIDLANE_H
#define VIDLANE_H

/* Made by scripts/c-header from the sources in capi/. Change those, not this. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Asks for a real 0 where 0 would mean the default. Only the fields that name it take it.
#define VIDLANE_ZERO -1

// The length of the arrays that have an entry for each plane.
#define VIDLANE_PLANES 4

// How a call went. Later versions may add errors.
typedef enum {
    VIDLANE_OK = 0,
    // A frame was refused and counted, as the outputs are behind.
    VIDLANE_FULL = 1,
    // A frame was refused and counted, as it doesn't fit the input's format and size.
    VIDLANE_BAD_FRAME = 2,
    // The pipeline has ended, and vidlane_finish() tells why. A frame that was offered is refused and counted.
    VIDLANE_CLOSED = 3,
    // An argument or a setting is wrong.
    VIDLANE_ERROR_CONFIG = 4,
    // This machine lacks the GPU, the encoder or the ability that was asked for.
    VIDLANE_ERROR_UNAVAILABLE = 5,
    // A call to the CUDA driver failed.
    VIDLANE_ERROR_CUDA = 6,
    // A kernel crashed or the GPU failed. CUDA won't work again in this process: finish the pipelines, and exec().
    VIDLANE_ERROR_GPU_FAULT = 7,
    VIDLANE_ERROR_ENCODER = 8,
    // A file or a live address can't be written, or a packet callback has failed.
    VIDLANE_ERROR_OUTPUT = 9,
    // The system refused a thread or memory.
    VIDLANE_ERROR_SYSTEM = 10,
    // A bug in vidlane was caught.
    VIDLANE_ERROR_PANIC = 11,
    VIDLANE_ERROR_ABORTED = 12,
    VIDLANE_ERROR_OTHER = 13,
    // No GPU has room, or NVENC has no session left. What was refused, or has ended, may work once a pipeline is freed.
    VIDLANE_ERROR_BUSY = 14,
    // An input can't be read as video, or a strict job found it damaged.
    VIDLANE_ERROR_INPUT = 15,
    // A reader was asked for a frame or a time that its video doesn't have.
    VIDLANE_ERROR_OUT_OF_RANGE = 16,
    // Never returned. It keeps this type 32 bits wide, and later errors within its range in C++.
    VIDLANE_STATUS_MAX = 2147483647,
} vidlane_status;

// Memory of the caller's, from which frames are read with no copy. It serves any of its engine's pipelines.
typedef struct vidlane_buffer vidlane_buffer;

// Any source of `vidlane record`, which is recorded and gives RGB frames over one connection. It connects again for
// ever. It needs a library that was built with FFmpeg. Any thread may call it.
typedef struct vidlane_camera vidlane_camera;

// A camera's frames as RGB.
typedef struct vidlane_camera_tap vidlane_camera_tap;

// Holds each GPU's context and makes pipelines. A process needs only one.
typedef struct vidlane_engine vidlane_engine;

// A slot for the camera to fill, which spares the copy. It may outlive its pipeline. On the GPU backend it is pinned,
// except for a moment after vidlane_reconfigure().
typedef struct vidlane_lease vidlane_lease;

// One camera's way to its outputs.
typedef struct vidlane_pipeline vidlane_pipeline;

// Reads a video's frames as RGB: in order, by index or by time. It needs a library that was built with FFmpeg.
//
// Calls on one reader take turns.
typedef struct vidlane_reader vidlane_reader;

// Makes one video file of another, as `vidlane transcode` does. It needs a library that was built with FFmpeg.
typedef struct vidlane_transcode vidlane_transcode;

// `level` is 1 for an error, 2 for a warning, 3 for information and 4 for detail. Any thread may call it, several at
// once, and it must not call vidlane.
typedef void (*vidlane_log_callback)(void *user, uint32_t level, const char *message);

// A C string, or NULL for the default. Letter case doesn't matter in one that names a choice.
typedef const char *vidlane_string;

typedef struct {
    size_t size;
    // Where frames are converted: "auto" (the GPU if one works), "gpu" or "cpu".
    vidlane_string backend;
    // How much of closed pipelines' GPU memory is kept for new ones, and as much again pinned, or VIDLANE_ZERO.
    // The default is 1 GiB.
    ptrdiff_t cache_bytes;
    // The GPUs that may be used, by CUDA's numbers. By default all may, and each pipeline goes to the least loaded.
    const uint32_t *gpus;
    size_t gpu_count;
} vidlane_engine_config;

// How a Bayer sensor's raw samples become colour. By default they are only demosaiced.
typedef struct {
    size_t size;
    // The code value that the sensor gives in the dark.
    uint16_t black_level;
    // The gains for red, green and blue.
    float white_balance[3];
    // From the sensor's red, green and blue to the picture's, row by row.
    float colour_matrix[3][3];
    // A power such as 2.2, in place of `curve`.
    float gamma;
    // What is applied last: "none", "srgb" or "bt709".
    vidlane_string curve;
} vidlane_sensor;

// The frames that a pipeline will be given. Only the format, the width and the height are needed.
typedef struct {
    size_t size;
    // FFmpeg's name, a FourCC or a GenICam name, such as "uyvy422", "v210" or "BayerRG8". docs/formats.md lists them.
    vidlane_string format;
    uint32_t width;
    uint32_t height;
    // About so many frames a second: a hint for the encoder. The default is 30. A denominator of 0 counts as 1.
    uint32_t rate_num;
    uint32_t rate_den;
    // The seconds in a tick of the frames' clock. The default is a microsecond.
    uint32_t time_base_num;
    uint32_t time_base_den;
    // A pixel's width and height, in any unit. By default it is square.
    uint32_t pixel_width;
    uint32_t pixel_height;
    // "progressive", "top-first" (or "tff") or "bottom-first" (or "bff").
    vidlane_string field_order;
    // "bt601", "bt709" or "bt2020". Colour that neither these nor the format's name state is guessed as players do.
    vidlane_string matrix;
    // "limited" or "full".
    vidlane_string range;
    // "bt709", "bt470bg", "smpte170m", "bt2020" or "p3".
    vidlane_string primaries;
    // "bt709", "linear", "srgb", "pq" or "hlg".
    vidlane_string transfer;
    // Where chroma samples sit: "left", "centre" or "top-left".
    vidlane_string siting;
    const vidlane_sensor *sensor;
    // How many frames may wait or be on lease. The default is 8.
    uint32_t queue_depth;
    // What a full queue loses: "drop-newest" (the default) for the frame that is offered, or "drop-oldest".
    vidlane_string when_full;
    // For sound: 1 to 16 interleaved channels.
    uint32_t sound_channels;
    // Samples a second. The default is 48000.
    uint32_t sound_rate;
    // "s16" (the default) or "s32": signed samples in the machine's byte order.
    vidlane_string sample_format;
    // The stride of a lease's buffer. By default its rows have no padding.
    ptrdiff_t lease_stride;
} vidlane_input;

// A recording in crash-safe files such as FOLDER/NAME_20260301T142500Z_000017.mp4.
typedef struct {
    size_t size;
    // It is made if it is missing.
    vidlane_string folder;
    vidlane_string name;
    // "mp4" or "mkv" (or "matroska").
    vidlane_string format;
    // From 1 second to 6 hours. The default is a minute.
    double seconds;
    // Either limit deletes this recording's oldest segments. By default all are kept.
    double max_age_seconds;
    uint64_t max_bytes;
} vidlane_segments;

// One encoded frame. H.264 and HEVC are in Annex B form, and each keyframe carries the parameter sets.
typedef struct {
    size_t size;
    const uint8_t *data;
    size_t bytes;
    // Its frame's.
    uint64_t id;
    bool is_keyframe;
    // When it is shown, and when it is decoded. For an output that is only a callback, `pts` is the frame's own time.
    int64_t pts;
    int64_t dts;
    // The seconds in a tick of both.
    uint32_t time_base_num;
    uint32_t time_base_den;
} vidlane_packet;

// Packets come in decoding order, and last until this returns.
//
// It returns 0 for success. After anything else it is not called again, and vidlane_finish() gives
// VIDLANE_ERROR_OUTPUT. Its output fails, and counts that frame and the later ones as failed. A tee only misses them.
typedef int (*vidlane_packet_callback)(void *user, const vidlane_packet *packet);

// What is done to the picture: it is deinterlaced, cropped, rotated, flipped and then scaled.
typedef struct {
    size_t size;
    // "auto", "off", "frame", or "field" for a picture from each field.
    vidlane_string deinterlace;
    uint32_t crop_x;
    uint32_t crop_y;
    uint32_t crop_width;
    uint32_t crop_height;
    // Degrees clockwise: 0, 90, 180 or 270.
    uint32_t rotate;
    bool flip_horizontal;
    bool flip_vertical;
    // Leaves out the dither that hides banding where bits are lost.
    bool no_dither;
    // Scales to exactly this size.
    uint32_t width;
    uint32_t height;
    // Or else to square pixels with so many on the shorter side.
    uint32_t short_side;
    // Bits in a sample: 8 or 10.
    uint8_t depth;
    // The brightness of a PQ source, in cd/m2, that tone mapping takes to white. The default is 1000.
    float hdr_peak;
    // "bilinear", "bicubic" (the default) or "lanczos".
    vidlane_string filter;
    // As in vidlane_input. The default is the source's matrix, in limited range.
    vidlane_string matrix;
    vidlane_string range;
    // "420", "422" or "444".
    vidlane_string chroma;
    // "auto", "always" or "never".
    vidlane_string tone_mapping;
    // "on" or "off". By default only a lossless output keeps a Bayer mosaic.
    vidlane_string demosaic;
    // "packed" (the default) or "planar". Any of these four fields asks for RGB, which only taps and readers take.
    vidlane_string rgb_layout;
    // "u8" (the default), "f16" or "f32". Floats run from 0 to 1, and then become (x - mean) / deviation.
    vidlane_string rgb_sample;
    // For red, green and blue.
    float mean[3];
    float deviation[3];
} vidlane_transform;

// One encoding of the frames. It needs one of `path`, `segments` and `live`, or else `on_packet`.
typedef struct {
    size_t size;
    // A file, whose extension picks the container.
    vidlane_string path;
    const vidlane_segments *segments;
    // An rtsp:// or srt:// address, or the path of an .m3u8 playlist. It is tried for ever, and holds nothing back.
    vidlane_string live;
    // Alone, it gets every packet. Beside another destination it is a tee, which misses packets rather than hold it
    // up.
    vidlane_packet_callback on_packet;
    void *user;
    // Live addresses that get the same packets, as further tees.
    const vidlane_string *live_tees;
    size_t live_tee_count;
    const vidlane_transform *transform;
    // "h264" (the default, but for WebM and IVF), "hevc" (or "h265"), "av1", "ffv1" or "raw" (or "rawvideo").
    vidlane_string codec;
    // "auto", "nvenc", or another name that the command's --encoder takes, such as "libx264".
    vidlane_string encoder;
    // "fast", "balanced" (the default) or "best".
    vidlane_string preset;
    // The longest time between keyframes. The default is 5.
    double keyframe_seconds;
    // Set at most one of the next five. Bits a second on average, and in every second.
    uint64_t bitrate;
    uint64_t constant_bitrate;
    // On x264's CRF scale, from 1 (best) to 51. The default is 20.
    float quality;
    // A constant quantiser, or VIDLANE_ZERO.
    int32_t qp;
    bool lossless;
    // Asks for each frame's packet before the next frame is encoded.
    bool low_latency;
    // Lets `path` replace a file.
    bool overwrite;
    // Makes `path` play after a kill or a power cut, with at most the last 2 seconds missing.
    bool crash_safe;
    // Lists every offered frame's id, time, fate and place in FILE.frames.csv. It implies `crash_safe`.
    bool frame_log;
    // After vidlane_reconfigure(), fits the new frames to this output's size, and doesn't start afresh.
    bool keep_format;
    // Numbers of frames, or VIDLANE_ZERO. By default the preset decides, but with `on_packet`, `live` or
    // `live_tees` both are 0.
    int32_t b_frames;
    int32_t lookahead;
    // How many bytes of packets may wait for a slow disk or callback, or VIDLANE_ZERO for one packet at a time. The
    // default is 32 MiB.
    ptrdiff_t buffer_bytes;
    // H.264's: "baseline" for Constrained Baseline, which WebRTC needs, or "high". By default the encoder picks it.
    vidlane_string profile;
} vidlane_output;

// A frame to be copied.
typedef struct {
    size_t size;
    // A buffer for each plane. Or give only the first, and the other planes follow it directly, with strides in
    // proportion: the same for NV12, and half for I420.
    const void *data[VIDLANE_PLANES];
    // Each buffer's length, which is checked.
    size_t bytes[VIDLANE_PLANES];
    // Bytes from one row to the row below it. It is negative if the bottom row comes first. 0 means packed rows: they
    // have no padding, other than what v210 and r210 always have.
    ptrdiff_t stride[VIDLANE_PLANES];
    // Its time, in the input's time base.
    int64_t ticks;
    // Whether `id` is to come back with its packet. Without one, frames are numbered from 0.
    bool has_id;
    uint64_t id;
} vidlane_frame;

// Says that the frame with this token may be written again. It runs on the pipeline's thread or within a push, maybe
// on both at once. It must be quick, and may call only [capture] functions. A deinterlacer keeps two frames until more
// come.
typedef void (*vidlane_release_callback)(void *user, void *token);

// A frame in a registered buffer.
typedef struct {
    size_t size;
    const vidlane_buffer *buffer;
    // Where each plane starts in the buffer, and its stride, where 0 means packed rows. Or leave both at 0 for every
    // plane but the first, and the others follow it as in vidlane_frame.
    size_t offset[VIDLANE_PLANES];
    ptrdiff_t stride[VIDLANE_PLANES];
    // What the release callback is given.
    void *token;
    // For a frame on the GPU: a recorded cudaEvent_t or CUevent, after which it is written. Leave the event alone
    // until the frame is released.
    void *event;
    // As in vidlane_frame.
    int64_t ticks;
    bool has_id;
    uint64_t id;
} vidlane_buffer_frame;

// A converted frame that a tap has been lent. It is completely written, so any CUDA stream may read it at once.
typedef struct {
    size_t size;
    // Its frame's.
    uint64_t id;
    // Its frame's too, but a later field that became a picture lies halfway to the next frame, rounded down to a tick.
    int64_t ticks;
    // "nv12", or "p010le" at a depth of 10, unless the transform asks for more chroma or for RGB. Packed RGB is
    // "rgb24", "rgbf16le" or "rgbf32le", and planar RGB "rgbp8", "rgbpf16le" or "rgbpf32le". RGB has no padding, so
    // the whole picture is one tensor that starts at its first plane.
    const char *format;
    // As in vidlane_input.
    const char *matrix;
    const char *range;
    uint32_t width;
    uint32_t height;
    // Each plane's CUDA address, on the GPU backend.
    uint64_t device[VIDLANE_PLANES];
    // Each plane's bytes, on the CPU backend.
    const uint8_t *host[VIDLANE_PLANES];
    size_t stride[VIDLANE_PLANES];
} vidlane_picture;

// The picture is the callback's until it calls vidlane_picture_release(), which it may do later and on any thread.
typedef void (*vidlane_tap_callback)(void *user, const vidlane_picture *picture);

// A pipeline's counts at one moment. offered = accepted + the three kinds of refusal.
typedef struct {
    size_t size;
    uint64_t offered;
    uint64_t accepted;
    uint64_t refused_full;
    uint64_t refused_bad_frame;
    uint64_t refused_closed;
    // Accepted frames that "drop-oldest" took out of the queue again.
    uint64_t evicted;
    // Frames whose time repeated or stepped back, and was replaced.
    uint64_t rebased;
    // Samples of sound. One sample of every channel counts once.
    uint64_t sound_offered;
    uint64_t sound_refused;
    // Those that have been stopped included.
    size_t output_count;
} vidlane_stats;

// One output's counts. At every moment, offered = encoded + dropped + failed + in_flight.
//
// Its strings last until this thread next asks for an output's or a tee's counts.
typedef struct {
    size_t size;
    // The frames offered while it ran, and one more for each later field that became a frame of its own.
    uint64_t offered;
    // Frames that the file or callback has taken. In a crash-safe file, they have reached the disk.
    uint64_t encoded;
    // Frames that were refused, evicted or skipped.
    uint64_t dropped;
    // Accepted frames that an error, a full disk or an abort kept from it.
    uint64_t failed;
    uint64_t in_flight;
    // Accepted frames that it had no room for.
    uint64_t skipped;
    // Pauses that were longer than the container can store.
    uint64_t shortened_pauses;
    uint64_t bytes;
    // Accepted samples of sound that it left out.
    uint64_t sound_dropped;
    // What the encoder aims at, or 0.
    uint64_t bitrate;
    const char *encoder;
    // How many crash-safe files or segments it has started, and the latest, or NULL.
    uint64_t files;
    const char *file;
    // How often it has been unable to write, as with a full disk, and why it is now, or NULL. It keeps trying.
    uint64_t outages;
    const char *outage;
    size_t tee_count;
    // Whether vidlane_stop_output() has been called.
    bool stopped;
    // VIDLANE_OK and NULL, unless it has failed.
    vidlane_status status;
    const char *error;
} vidlane_output_stats;

// One tee's counts. An `on_packet` tee comes before the live ones.
typedef struct {
    size_t size;
    // The packets that it missed.
    uint64_t missed;
    // As in vidlane_output_stats.
    const char *outage;
} vidlane_tee_stats;

// How far a transcode has come.
typedef struct {
    size_t size;
    // About how many frames there will be, or 0 if the input doesn't tell.
    uint64_t expected_frames;
    // How many have been written. For a ladder, it is those that every rung has.
    uint64_t frames;
    // The size of the encoded video, in all rungs together.
    uint64_t video_bytes;
} vidlane_progress;

// It is called on the thread that runs the transcode: once there is a plan, after each frame, and at the end.
typedef void (*vidlane_progress_callback)(void *user, const vidlane_progress *progress);

// Something that a job could not keep or read, although it went on.
typedef struct {
    size_t size;
    // "damaged", "left-out", "inexact" (a lossless output may differ) or "caveat". Later versions may add kinds.
    const char *kind;
    // A line for people.
    const char *text;
    // For damage: how often it was met, and where first and last, in seconds.
    uint64_t count;
    double first;
    double last;
} vidlane_warning;

// What a transcode did. Each string is NULL if it ended before that was chosen.
typedef struct {
    size_t size;
    // Every file that it makes. For a ladder, these are all the rungs and playlists.
    const char *const *files;
    size_t file_count;
    // Whether "skip-existing" found them all there already.
    bool skipped;
    // "gpu" or "cpu".
    const char *backend;
    const char *decoder;
    const char *encoder;
    // Why that encoder, and what becomes of each stream. Both are text for people.
    const char *reason;
    const char *plan;
    // As in vidlane_progress.
    uint64_t expected_frames;
    uint64_t frames;
    uint64_t video_bytes;
    // The frames that the pipeline refused, and those that an error kept from the output.
    uint64_t dropped;
    uint64_t failed;
    const vidlane_warning *const *warnings;
    size_t warning_count;
    // The size of all the files together, and how many seconds they play.
    uint64_t bytes;
    double duration;
    // The output's size in pixels. For a ladder, it is that of the largest rung that was made.
    uint32_t width;
    uint32_t height;
} vidlane_report;

// A video to read. Set either `path` or `data`.
typedef struct {
    size_t size;
    vidlane_string path;
    // The contents of a file, which are copied. They can't name other files.
    const uint8_t *data;
    size_t bytes;
} vidlane_source;

typedef struct {
    size_t size;
    // The frames' size and RGB format, and any crop, turn or flip. The default is packed 8-bit RGB, as it is shown.
    const vidlane_transform *transform;
    // Leaves the frames in the memory of the engine's first GPU.
    bool on_gpu;
    // The most cores that it keeps busy. The default is all of them.
    uint32_t threads;
} vidlane_read_options;

typedef struct {
    size_t size;
    // Its stream's number in the file.
    uint32_t stream;
    bool is_default;
    // "video", "audio", "subtitle", "attachment" or "data".
    const char *kind;
    const char *codec;
    // Each is NULL if the file doesn't say.
    const char *language;
    const char *title;
    // Both are 0 unless it is audio.
    uint32_t sample_rate;
    uint32_t channels;
} vidlane_track;

// The facts of a file and of its video.
typedef struct {
    size_t size;
    // FFmpeg's names.
    const char *container;
    const char *codec;
    // As it is shown: cropped, upright, and with square pixels.
    uint32_t width;
    uint32_t height;
    // As it is decoded, and a pixel's shape there.
    uint32_t stored_width;
    uint32_t stored_height;
    uint32_t pixel_width;
    uint32_t pixel_height;
    // The degrees clockwise that set it upright, and whether it is mirrored before that.
    uint32_t rotate;
    bool mirrored;
    // If not, `frames` is what the packets suggest, and vidlane_reader_frame_count() decodes to find out.
    bool frames_are_exact;
    uint8_t depth;
    uint64_t frames;
    // When the first frame is shown, and the seconds from then to the last one's end.
    double start;
    double duration;
    uint32_t rate_num;
    uint32_t rate_den;
    // As in vidlane_input.
    const char *format;
    const char *field_order;
    const char *matrix;
    const char *range;
    const char *primaries;
    const char *transfer;
    const vidlane_track *const *tracks;
    size_t track_count;
    const vidlane_warning *const *warnings;
    size_t warning_count;
} vidlane_info;

// RGB frames, one after another with no padding. They are completely written, so any CUDA stream may read them at
// once.
typedef struct {
    size_t size;
    size_t count;
    uint32_t width;
    uint32_t height;
    // As in vidlane_transform.
    const char *rgb_layout;
    const char *rgb_sample;
    size_t frame_bytes;
    // Their bytes, or NULL if they are on a GPU.
    uint8_t *host;
    // Their CUDA address, or 0 if they are on the host, and CUDA's number for their GPU.
    uint64_t device;
    uint32_t gpu;
    // Each one's index in its video, and when it is shown, in seconds.
    const size_t *indices;
    const double *times;
    // What their reader had found to be damaged or left out by then.
    const vidlane_warning *const *warnings;
    size_t warning_count;
} vidlane_frames;

// Which sound to read, and in what form. The default is all of the main track, as it is stored.
typedef struct {
    size_t size;
    // Whether `stream` picks the track, by its number in vidlane_track.
    bool has_stream;
    uint32_t stream;
    uint32_t rate;
    uint32_t channels;
    // In seconds, on the clock of the frames' times.
    double start;
    double duration;
} vidlane_sound_options;

// An unbroken stretch of sound. It is silent where the track starts late or has a gap.
typedef struct {
    size_t size;
    // `count` samples of each channel, interleaved. Full scale is -1 to 1.
    const float *samples;
    size_t count;
    uint32_t rate;
    uint32_t channels;
    // When the first one sounds, in seconds.
    double start;
    // As in vidlane_frames.
    const vidlane_warning *const *warnings;
    size_t warning_count;
} vidlane_sound;

// Some frames of one video, by index.
typedef struct {
    size_t size;
    const vidlane_source *source;
    const size_t *indices;
    size_t count;
} vidlane_clip;

// One of a camera's options, named as `vidlane record` names it, without the dashes.
typedef struct {
    vidlane_string name;
    vidlane_string value;
} vidlane_option;

// How a camera is faring. At every moment, offered = encoded + dropped + failed + idle + in_flight.
typedef struct {
    size_t size;
    // "connecting", "recording", "stalled", "failing", "ended" or "failed". Later versions may add states.
    const char *state;
    // Why it is not recording, or NULL.
    const char *trouble;
    uint64_t offered;
    // Frames that are safe on the disk, whether they were copied or encoded again.
    uint64_t encoded;
    uint64_t dropped;
    uint64_t failed;
    // Frames that belonged to no event.
    uint64_t idle;
    uint64_t in_flight;
    // Frames that never reached the recording, and those that came with errors.
    uint64_t lost;
    uint64_t damaged;
    uint64_t connections;
    uint64_t segments;
    // The latest segment, and what does the work. Each is NULL if there is none.
    const char *file;
    const char *decoder;
    const char *encoder;
    // What it has had to leave out or do otherwise, as lines for people.
    const char *const *warnings;
    size_t warning_count;
} vidlane_camera_stats;

// A segment that is whole and synced, and that will not change again.
typedef struct {
    size_t size;
    const char *path;
    // When its first frame was captured, in seconds since 1970, and the seconds from then to its end.
    double start;
    double duration;
    uint64_t frames;
} vidlane_finished_segment;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// [capture] The library's version, such as "0.1.0".
const char *vidlane_version(void);

// [capture] Why this thread's latest call that failed did so, with the fix where there is one.
//
// It is never NULL, and lasts until the thread's next call to vidlane.
const char *vidlane_last_error(void);

// [capture] Sends the messages up to this level to a callback, once and for the rest of the process.
//
// Without one, nothing is logged. FFmpeg's own messages go where av_log_set_callback() says.
vidlane_status vidlane_set_log(uint32_t level, vidlane_log_callback callback, void *user);

// [slow] Finds the GPUs and opens the first one's primary context. `config` may be NULL.
vidlane_status vidlane_engine_new(const vidlane_engine_config *config, vidlane_engine **engine);

// [capture] Whether frames are converted on the GPU.
bool vidlane_engine_uses_gpu(const vidlane_engine *engine);

// [capture] The GPUs' names, or why the CPU is used. It lasts as long as the engine.
const char *vidlane_engine_describe(const vidlane_engine *engine);

// [slow] Its pipelines and buffers may outlive it. Like every function that frees, this takes NULL.
void vidlane_engine_free(vidlane_engine *engine);

// [slow] Opens the encoders, creates the files and starts the threads. `outputs` is an array of pointers, and the
// outputs are numbered from 0 in its order.
vidlane_status vidlane_pipeline_new(const vidlane_engine *engine,
                                    const vidlane_input *input,
                                    const vidlane_output *const *outputs,
                                    size_t output_count,
                                    vidlane_pipeline **pipeline);

// [capture] The backend, conversions and encoders that it started with, and why. It lasts as long as the pipeline.
const char *vidlane_pipeline_plan(const vidlane_pipeline *pipeline);

// [capture] The number of the GPU that it was placed on, where its taps' pictures are, or -1 on the CPU.
int32_t vidlane_pipeline_gpu(const vidlane_pipeline *pipeline);

// [capture] Says that the camera has changed its size, format, rate or field order. Later frames must be as stated.
//
// Each output starts afresh, unless it has `keep_format`: a.mp4 is followed by a.2.mp4, and a segment by the next.
// Meanwhile up to a second's frames are kept. The time base and the sound can't change, nor the queue get deeper.
vidlane_status vidlane_reconfigure(const vidlane_pipeline *pipeline, const vidlane_input *input);

// [capture] Makes the next accepted frame a keyframe in every output.
vidlane_status vidlane_request_keyframe(const vidlane_pipeline *pipeline);

// [capture] Changes the `bitrate` or `constant_bitrate` of an output that has one, from the next accepted frame on.
vidlane_status vidlane_set_bitrate(const vidlane_pipeline *pipeline, size_t output, uint64_t bits);

// [slow] Starts another output with the next accepted frame, and stores its number unless `number` is NULL.
vidlane_status vidlane_add_output(const vidlane_pipeline *pipeline, const vidlane_output *output, size_t *number);

// [waits] Ends one output or tap after the frames accepted so far. On return its file is whole and its callback is
// done with. The others go on.
vidlane_status vidlane_stop_output(const vidlane_pipeline *pipeline, size_t output);

// [waits] Refuses further frames, encodes those that were accepted, and ends the files.
//
// If any output failed, this gives the first error; the others are whole all the same. If frames were offered and
// none fitted the input, it gives VIDLANE_ERROR_CONFIG, with the reason. The counts stay readable.
vidlane_status vidlane_finish(const vidlane_pipeline *pipeline);

// [waits] Stops at once, even while another thread is in vidlane_finish(), and deletes unfinished files that are not
// crash-safe. Frames under way count as failed.
vidlane_status vidlane_abort(const vidlane_pipeline *pipeline);

// [waits] Finishes the pipeline if it is still running. Stop the camera's callback first.
void vidlane_pipeline_free(vidlane_pipeline *pipeline);

// [capture] Copies a frame and returns, without allocating. A refused frame is counted, so the status may be ignored.
vidlane_status vidlane_try_push(const vidlane_pipeline *pipeline, const vidlane_frame *frame);

// [waits] Copies a frame, first waiting for room. It then reaches every output, however slow.
vidlane_status vidlane_push(const vidlane_pipeline *pipeline, const vidlane_frame *frame);

// [capture] Copies sound, in the input's format. `ticks` is the first sample's time, on the frames' clock.
vidlane_status vidlane_try_push_sound(const vidlane_pipeline *pipeline,
                                      const void *samples,
                                      size_t bytes,
                                      int64_t ticks);

// [waits] Copies sound, first waiting for room.
vidlane_status vidlane_push_sound(const vidlane_pipeline *pipeline, const void *samples, size_t bytes, int64_t ticks);

// [capture] Lends a slot. Only the small handle is allocated.
vidlane_status vidlane_try_lease(const vidlane_pipeline *pipeline, vidlane_lease **lease);

// [waits] Lends a slot, first waiting for one. Its frame then reaches every output, however slow.
vidlane_status vidlane_wait_for_lease(const vidlane_pipeline *pipeline, vidlane_lease **lease);

// [capture] The lease's buffer, with its planes one after another. `bytes` and `stride` may be NULL.
void *vidlane_lease_data(vidlane_lease *lease, size_t *bytes, ptrdiff_t *stride);

// [capture] Sends the frame, and frees the lease whatever the status. `id` may be NULL.
vidlane_status vidlane_lease_submit(vidlane_lease *lease, int64_t ticks, const uint64_t *id);

// [capture] Returns the slot unused.
void vidlane_lease_free(vidlane_lease *lease);

// [slow] Registers a camera SDK's buffer, or a whole ring of them. On the GPU backend this pins it, so do it once.
//
// The memory must stay allocated until the handle has been freed and each of its frames released.
vidlane_status vidlane_register(const vidlane_engine *engine,
                                const void *start,
                                size_t bytes,
                                vidlane_release_callback on_release,
                                void *user,
                                vidlane_buffer **buffer);

// [slow] The same for memory on one of the engine's GPUs. This only asks the driver to check the address.
vidlane_status vidlane_register_device(const vidlane_engine *engine,
                                       uint64_t address,
                                       size_t bytes,
                                       vidlane_release_callback on_release,
                                       void *user,
                                       vidlane_buffer **buffer);

// [capture] Takes a frame where it lies, without allocating. Don't write it until it is released.
//
// The release callback is called exactly once: when the frame has been read or, if it is refused, before this returns.
// Only after VIDLANE_ERROR_CONFIG, for a null handle or a wrong `size`, is it not called.
vidlane_status vidlane_try_push_buffer(const vidlane_pipeline *pipeline, const vidlane_buffer_frame *frame);

// [waits] The same, first waiting for room.
vidlane_status vidlane_push_buffer(const vidlane_pipeline *pipeline, const vidlane_buffer_frame *frame);

// [slow] Frames that are under way are still read and released. Unpinning then stalls running pipelines for a moment.
void vidlane_buffer_free(vidlane_buffer *buffer);

// [slow] Gives converted frames to a callback, for inference or a preview. `transform` and `number` may be NULL.
//
// A tap is numbered, counted and stopped as an output is. Nothing waits for it: while it holds three pictures, it
// skips.
vidlane_status vidlane_add_tap(const vidlane_pipeline *pipeline,
                               const vidlane_transform *transform,
                               vidlane_tap_callback on_picture,
                               void *user,
                               size_t *number);

// [capture] Gives a picture back to be written again, so first wait for the work that reads it. It may outlive its
// pipeline, and this may then be slow.
void vidlane_picture_release(const vidlane_picture *picture);

// [capture] Fills in the counts so far. Set the struct's `size` first. It allocates a little.
vidlane_status vidlane_get_stats(const vidlane_pipeline *pipeline, vidlane_stats *stats);

// [capture] The same for one output.
vidlane_status vidlane_get_output_stats(const vidlane_pipeline *pipeline, size_t output, vidlane_output_stats *stats);

// [capture] The same for one of an output's tees.
vidlane_status vidlane_get_tee_stats(const vidlane_pipeline *pipeline,
                                     size_t output,
                                     size_t tee,
                                     vidlane_tee_stats *stats);

// [capture] Opens nothing yet. The output's extension picks its container.
vidlane_status vidlane_transcode_new(vidlane_string input, vidlane_string output, vidlane_transcode **transcode);

// [capture] Sets one of the command's options, by its name without the leading dashes, such as "size" to "720p".
//
// An option that takes no value takes "true" here, or "false" to leave it out. A later value replaces an earlier one,
// except that "ladder" and "encoder-option" add up. After an error, nothing has changed.
vidlane_status vidlane_transcode_set(const vidlane_transcode *transcode, vidlane_string name, vidlane_string value);

// [slow] Returns once the files are whole, synced and under their names. After an error, none is half written.
//
// With no `engine`, a GPU is started and stopped again if the work repays that. `on_progress` and `report` may be NULL
// too. The report is the caller's to free, and is NULL after an error.
vidlane_status vidlane_transcode_run(const vidlane_transcode *transcode,
                                     const vidlane_engine *engine,
                                     vidlane_progress_callback on_progress,
                                     void *user,
                                     const vidlane_report **report);

// [slow] Reports what a run would do and leave out, as `--dry-run` does. It writes nothing.
vidlane_status vidlane_transcode_plan(const vidlane_transcode *transcode,
                                      const vidlane_engine *engine,
                                      const vidlane_report **report);

// [capture] Makes its run, and any later one, delete its unfinished files and return VIDLANE_ERROR_ABORTED.
//
// Another thread or the progress callback may call it, but not a signal handler.
void vidlane_transcode_cancel(const vidlane_transcode *transcode);

// [capture] Its reports may outlive it.
void vidlane_transcode_free(vidlane_transcode *transcode);

// [capture] Frees a report, with all that it points to.
void vidlane_report_free(const vidlane_report *report);

// [slow] Opens a video, and decodes its first frame. `options` may be NULL. The reader may outlive its engine.
vidlane_status vidlane_reader_open(const vidlane_engine *engine,
                                   const vidlane_source *source,
                                   const vidlane_read_options *options,
                                   vidlane_reader **reader);

// [slow] Gives a file's facts, with no engine and no GPU. Unless it is an MP4, the file is read to its end.
vidlane_status vidlane_info_of(const vidlane_source *source, const vidlane_info **info);

// [slow] The same for a reader's file, with all the warnings that reading has had so far.
vidlane_status vidlane_reader_info(const vidlane_reader *reader, const vidlane_info **info);

// [slow] Tells how many frames there are, exactly. Where packets can't tell that, it decodes them.
vidlane_status vidlane_reader_frame_count(const vidlane_reader *reader, size_t *count);

// [slow] Reads the frames with these indices, which count from 0, may be in any order, and may repeat.
vidlane_status vidlane_reader_frames(const vidlane_reader *reader,
                                     const size_t *indices,
                                     size_t count,
                                     const vidlane_frames **frames);

// [slow] Reads every `step`th frame from `start` to before `end`.
vidlane_status vidlane_reader_range(const vidlane_reader *reader,
                                    size_t start,
                                    size_t end,
                                    size_t step,
                                    const vidlane_frames **frames);

// [slow] Reads the frames that are shown at these times, in seconds.
vidlane_status vidlane_reader_frames_at(const vidlane_reader *reader,
                                        const double *times,
                                        size_t count,
                                        const vidlane_frames **frames);

// [slow] Reads the next frames in order: `count` of them, or fewer at the end. After the end, `*frames` is NULL.
vidlane_status vidlane_reader_next(const vidlane_reader *reader, size_t count, const vidlane_frames **frames);

// [slow] Makes vidlane_reader_next() go on at this index. No other call moves it.
vidlane_status vidlane_reader_seek(const vidlane_reader *reader, size_t index);

// [slow] Reads a stretch of the file's sound. `options` may be NULL.
vidlane_status vidlane_reader_sound(const vidlane_reader *reader,
                                    const vidlane_sound_options *options,
                                    const vidlane_sound **sound);

// [slow] Reads clips from many videos side by side, on all the cores and NVDEC engines. `options` may be NULL.
//
// `frames` has a place for each clip. If a clip fails, its place is NULL, and the first such failure is returned. The
// other clips' frames are the caller's all the same.
vidlane_status vidlane_read_clips(const vidlane_engine *engine,
                                  const vidlane_clip *const *clips,
                                  size_t count,
                                  const vidlane_read_options *options,
                                  const vidlane_frames **frames);

// [capture] Makes the reader's current call, and any later one that reads, return VIDLANE_ERROR_ABORTED.
void vidlane_reader_cancel(const vidlane_reader *reader);

// [slow] What it has given may outlive it.
void vidlane_reader_free(vidlane_reader *reader);

// [capture] Says that a CUstream uses the frames, so that they may be freed while its work is still queued.
//
// Their memory is then used again only once the stream has run all that it had when they were freed. It must be a
// stream of the GPU's primary context, or NULL for the default stream, and must live until they are freed.
void vidlane_frames_use_on_stream(const vidlane_frames *frames, void *stream);

// [slow] First wait for any work that uses them on a stream that you have not named.
void vidlane_frames_free(const vidlane_frames *frames);

// [capture] Frees it, with all that it points to.
void vidlane_sound_free(const vidlane_sound *sound);

// [capture] Frees it, with all that it points to.
void vidlane_info_free(const vidlane_info *info);

// [slow] Checks the settings and the folder, and starts to connect. With no "output", it only feeds its taps.
//
// It doesn't wait for the camera, so a wrong address or login shows in its stats. It may outlive its engine.
vidlane_status vidlane_camera_open(const vidlane_engine *engine,
                                   vidlane_string name,
                                   vidlane_string source,
                                   const vidlane_option *options,
                                   size_t option_count,
                                   vidlane_camera **camera);

// [capture] Has the time from "pre-roll" before now to "post-roll" after it recorded.
vidlane_status vidlane_camera_trigger(const vidlane_camera *camera);

// [capture] The stats are the caller's to free.
vidlane_status vidlane_camera_get_stats(const vidlane_camera *camera, const vidlane_camera_stats **stats);

// [slow] Waits up to `timeout` seconds for a segment to be finished, and gives NULL if none is. It is the caller's to free.
//
// It returns VIDLANE_CLOSED once the camera has ended and all its segments have been given.
vidlane_status vidlane_camera_next_segment(const vidlane_camera *camera,
                                           double timeout,
                                           const vidlane_finished_segment **segment);

// [slow] Disconnects, and returns once the last segment is whole. Its stats and its segments can still be had.
vidlane_status vidlane_camera_finish(const vidlane_camera *camera);

// [slow] Finishes it first, if need be. Its taps and their frames may outlive it.
void vidlane_camera_free(vidlane_camera *camera);

// [slow] Gives the camera's frames from now on or, if it is copied, from its next keyframe. `options` may be NULL.
//
// `rate` is the most frames a second, or 0 for all. Once `queue_depth` frames wait, the oldest is dropped. 0 means 2.
vidlane_status vidlane_camera_tap_open(const vidlane_camera *camera,
                                       const vidlane_read_options *options,
                                       double rate,
                                       size_t queue_depth,
                                       vidlane_camera_tap **tap);

// [slow] Waits up to `timeout` seconds for a frame, and gives NULL if none comes. Its time is in seconds since 1970.
//
// It returns VIDLANE_CLOSED once the camera has ended and all its frames have been given.
vidlane_status vidlane_camera_tap_next(const vidlane_camera_tap *tap, double timeout, const vidlane_frames **frames);

// [capture] How many frames it has missed, as they were not taken in time or could not be decoded.
uint64_t vidlane_camera_tap_dropped(const vidlane_camera_tap *tap);

// [slow]
void vidlane_camera_tap_free(vidlane_camera_tap *tap);

// [capture]
void vidlane_camera_stats_free(const vidlane_camera_stats *stats);

// [capture]
void vidlane_finished_segment_free(const vidlane_finished_segment *segment);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* VIDLANE_H */
