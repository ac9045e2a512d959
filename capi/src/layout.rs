//! Pins what compiled programs rely on, as it is on 64-bit targets. No field and no value here may ever move.
//!
//! A new field goes at the end of its struct and of its list here. Only the struct's size changes with it.

use std::mem::offset_of;

use crate::buffer::vidlane_buffer_frame;
use crate::engine::vidlane_engine_config;
use crate::feed::{VIDLANE_PLANES, vidlane_frame};
use crate::input::{vidlane_input, vidlane_sensor};
use crate::output::{VIDLANE_ZERO, vidlane_output, vidlane_packet, vidlane_segments};
use crate::read::{Growable, size_of_field};
use crate::stats::{vidlane_output_stats, vidlane_stats, vidlane_tee_stats};
use crate::status::vidlane_status::{self, *};
use crate::tap::vidlane_picture;
use crate::transform::vidlane_transform;

/// Checks a struct's size, and the bytes that each field takes.
macro_rules! pin {
    ($name:ident, $size:literal bytes: $($field:ident: $bytes:expr,)+) => {
        // This compiles only if every field is listed, so none can slip into padding.
        let _ = |$name { $($field: _),+ }: $name| ();
        assert_eq!(size_of::<$name>(), $size, stringify!($name));
        $(
            let start = offset_of!($name, $field);
            let length = size_of_field(|it: &$name| &it.$field);
            assert_eq!(start..start + length, $bytes, "{}.{}", stringify!($name), stringify!($field));
        )+
    };
}

#[test]
#[cfg(feature = "ffmpeg")]
fn no_field_of_a_transcode_has_moved() {
    use crate::transcode::{vidlane_progress, vidlane_report, vidlane_warning};

    pin! { vidlane_progress, 32 bytes: size: 0..8, expected_frames: 8..16, frames: 16..24, video_bytes: 24..32, }
    pin! { vidlane_warning, 48 bytes: size: 0..8, kind: 8..16, text: 16..24, count: 24..32, first: 32..40, last: 40..48, }
    pin! { vidlane_report, 152 bytes:
        size: 0..8, files: 8..16, file_count: 16..24, skipped: 24..25, backend: 32..40, decoder: 40..48,
        encoder: 48..56, reason: 56..64, plan: 64..72, expected_frames: 72..80, frames: 80..88, video_bytes: 88..96,
        dropped: 96..104, failed: 104..112, warnings: 112..120, warning_count: 120..128, bytes: 128..136,
        duration: 136..144, width: 144..148, height: 148..152,
    }
}

#[test]
fn no_field_has_moved() {
    pin! { vidlane_engine_config, 40 bytes:
        size: 0..8, backend: 8..16, cache_bytes: 16..24, gpus: 24..32, gpu_count: 32..40,
    }
    pin! { vidlane_sensor, 72 bytes:
        size: 0..8, black_level: 8..10, white_balance: 12..24, colour_matrix: 24..60, gamma: 60..64, curve: 64..72,
    }
    pin! { vidlane_input, 144 bytes:
        size: 0..8, format: 8..16, width: 16..20, height: 20..24, rate_num: 24..28, rate_den: 28..32,
        time_base_num: 32..36, time_base_den: 36..40, pixel_width: 40..44, pixel_height: 44..48, field_order: 48..56,
        matrix: 56..64, range: 64..72, primaries: 72..80, transfer: 80..88, siting: 88..96, sensor: 96..104,
        queue_depth: 104..108, when_full: 112..120, sound_channels: 120..124, sound_rate: 124..128,
        sample_format: 128..136, lease_stride: 136..144,
    }
    pin! { vidlane_transform, 152 bytes:
        size: 0..8, deinterlace: 8..16, crop_x: 16..20, crop_y: 20..24, crop_width: 24..28, crop_height: 28..32,
        rotate: 32..36, flip_horizontal: 36..37, flip_vertical: 37..38, no_dither: 38..39, width: 40..44,
        height: 44..48, short_side: 48..52, depth: 52..53, hdr_peak: 56..60, filter: 64..72, matrix: 72..80,
        range: 80..88, chroma: 88..96, tone_mapping: 96..104, demosaic: 104..112, rgb_layout: 112..120,
        rgb_sample: 120..128, mean: 128..140, deviation: 140..152,
    }
    pin! { vidlane_packet, 64 bytes:
        size: 0..8, data: 8..16, bytes: 16..24, id: 24..32, is_keyframe: 32..33, pts: 40..48, dts: 48..56,
        time_base_num: 56..60, time_base_den: 60..64,
    }
    pin! { vidlane_segments, 56 bytes:
        size: 0..8, folder: 8..16, name: 16..24, format: 24..32, seconds: 32..40, max_age_seconds: 40..48,
        max_bytes: 48..56,
    }
    pin! { vidlane_output, 160 bytes:
        size: 0..8, path: 8..16, segments: 16..24, live: 24..32, on_packet: 32..40, user: 40..48, live_tees: 48..56,
        live_tee_count: 56..64, transform: 64..72, codec: 72..80, encoder: 80..88, preset: 88..96,
        keyframe_seconds: 96..104, bitrate: 104..112, constant_bitrate: 112..120, quality: 120..124, qp: 124..128,
        lossless: 128..129, low_latency: 129..130, overwrite: 130..131, crash_safe: 131..132, frame_log: 132..133,
        keep_format: 133..134, b_frames: 136..140, lookahead: 140..144, buffer_bytes: 144..152, profile: 152..160,
    }
    pin! { vidlane_frame, 128 bytes:
        size: 0..8, data: 8..40, bytes: 40..72, stride: 72..104, ticks: 104..112, has_id: 112..113, id: 120..128,
    }
    pin! { vidlane_buffer_frame, 120 bytes:
        size: 0..8, buffer: 8..16, offset: 16..48, stride: 48..80, token: 80..88, event: 88..96, ticks: 96..104,
        has_id: 104..105, id: 112..120,
    }
    pin! { vidlane_picture, 152 bytes:
        size: 0..8, id: 8..16, ticks: 16..24, format: 24..32, matrix: 32..40, range: 40..48, width: 48..52,
        height: 52..56, device: 56..88, host: 88..120, stride: 120..152,
    }
    pin! { vidlane_stats, 88 bytes:
        size: 0..8, offered: 8..16, accepted: 16..24, refused_full: 24..32, refused_bad_frame: 32..40,
        refused_closed: 40..48, evicted: 48..56, rebased: 56..64, sound_offered: 64..72, sound_refused: 72..80,
        output_count: 80..88,
    }
    pin! { vidlane_output_stats, 152 bytes:
        size: 0..8, offered: 8..16, encoded: 16..24, dropped: 24..32, failed: 32..40, in_flight: 40..48,
        skipped: 48..56, shortened_pauses: 56..64, bytes: 64..72, sound_dropped: 72..80, bitrate: 80..88,
        encoder: 88..96, files: 96..104, file: 104..112, outages: 112..120, outage: 120..128, tee_count: 128..136,
        stopped: 136..137, status: 140..144, error: 144..152,
    }
    pin! { vidlane_tee_stats, 24 bytes:
        size: 0..8, missed: 8..16, outage: 16..24,
    }
}

#[test]
#[cfg(feature = "ffmpeg")]
fn no_field_of_a_reader_has_moved() {
    use crate::reader::*;

    pin! { vidlane_source, 32 bytes: size: 0..8, path: 8..16, data: 16..24, bytes: 24..32, }
    pin! { vidlane_read_options, 24 bytes: size: 0..8, transform: 8..16, on_gpu: 16..17, threads: 20..24, }
    pin! { vidlane_clip, 32 bytes: size: 0..8, source: 8..16, indices: 16..24, count: 24..32, }
    pin! { vidlane_sound_options, 40 bytes:
        size: 0..8, has_stream: 8..9, stream: 12..16, rate: 16..20, channels: 20..24, start: 24..32, duration: 32..40,
    }
    pin! { vidlane_frames, 104 bytes:
        size: 0..8, count: 8..16, width: 16..20, height: 20..24, rgb_layout: 24..32, rgb_sample: 32..40,
        frame_bytes: 40..48, host: 48..56, device: 56..64, gpu: 64..68, indices: 72..80, times: 80..88,
        warnings: 88..96, warning_count: 96..104,
    }
    pin! { vidlane_sound, 56 bytes:
        size: 0..8, samples: 8..16, count: 16..24, rate: 24..28, channels: 28..32, start: 32..40, warnings: 40..48,
        warning_count: 48..56,
    }
    pin! { vidlane_track, 56 bytes:
        size: 0..8, stream: 8..12, is_default: 12..13, kind: 16..24, codec: 24..32, language: 32..40, title: 40..48,
        sample_rate: 48..52, channels: 52..56,
    }
    pin! { vidlane_info, 168 bytes:
        size: 0..8, container: 8..16, codec: 16..24, width: 24..28, height: 28..32, stored_width: 32..36,
        stored_height: 36..40, pixel_width: 40..44, pixel_height: 44..48, rotate: 48..52, mirrored: 52..53,
        frames_are_exact: 53..54, depth: 54..55, frames: 56..64, start: 64..72, duration: 72..80, rate_num: 80..84,
        rate_den: 84..88, format: 88..96, field_order: 96..104, matrix: 104..112, range: 112..120, primaries: 120..128,
        transfer: 128..136, tracks: 136..144, track_count: 144..152, warnings: 152..160, warning_count: 160..168,
    }
    assert_eq!([vidlane_source::FIRST_SIZE, vidlane_clip::FIRST_SIZE], [32, 32]);
    assert_eq!([vidlane_read_options::FIRST_SIZE, vidlane_sound_options::FIRST_SIZE], [24, 40]);
}

#[test]
fn the_first_releases_sizes_are_still_taken() {
    assert_eq!(vidlane_engine_config::FIRST_SIZE, 40);
    assert_eq!(vidlane_sensor::FIRST_SIZE, 72);
    assert_eq!(vidlane_input::FIRST_SIZE, 144);
    assert_eq!(vidlane_transform::FIRST_SIZE, 112);
    assert_eq!(vidlane_segments::FIRST_SIZE, 56);
    assert_eq!(vidlane_output::FIRST_SIZE, 152);
    assert_eq!(vidlane_frame::FIRST_SIZE, 128);
    assert_eq!(vidlane_buffer_frame::FIRST_SIZE, 120);
    assert_eq!(vidlane_stats::FIRST_SIZE, 88);
    assert_eq!(vidlane_output_stats::FIRST_SIZE, 152);
    assert_eq!(vidlane_tee_stats::FIRST_SIZE, 24);
}

#[test]
fn no_value_has_changed() {
    let statuses = [
        (VIDLANE_OK, 0),
        (VIDLANE_FULL, 1),
        (VIDLANE_BAD_FRAME, 2),
        (VIDLANE_CLOSED, 3),
        (VIDLANE_ERROR_CONFIG, 4),
        (VIDLANE_ERROR_UNAVAILABLE, 5),
        (VIDLANE_ERROR_CUDA, 6),
        (VIDLANE_ERROR_GPU_FAULT, 7),
        (VIDLANE_ERROR_ENCODER, 8),
        (VIDLANE_ERROR_OUTPUT, 9),
        (VIDLANE_ERROR_SYSTEM, 10),
        (VIDLANE_ERROR_PANIC, 11),
        (VIDLANE_ERROR_ABORTED, 12),
        (VIDLANE_ERROR_OTHER, 13),
        (VIDLANE_ERROR_BUSY, 14),
        (VIDLANE_ERROR_INPUT, 15),
        (VIDLANE_ERROR_OUT_OF_RANGE, 16),
        (VIDLANE_STATUS_MAX, 0x7fffffff),
    ];
    for (status, value) in statuses {
        assert_eq!(status as u32, value, "{status:?}");
    }
    assert_eq!((size_of::<vidlane_status>(), VIDLANE_ZERO, VIDLANE_PLANES), (4, -1, 4));
}

#[test]
#[cfg(feature = "ffmpeg")]
fn no_field_of_a_camera_has_moved() {
    use crate::camera::{vidlane_camera_stats, vidlane_finished_segment, vidlane_option};

    pin! { vidlane_option, 16 bytes: name: 0..8, value: 8..16, }
    pin! { vidlane_finished_segment, 40 bytes: size: 0..8, path: 8..16, start: 16..24, duration: 24..32, frames: 32..40, }
    pin! { vidlane_camera_stats, 144 bytes:
        size: 0..8, state: 8..16, trouble: 16..24, offered: 24..32, encoded: 32..40, dropped: 40..48, failed: 48..56,
        idle: 56..64, in_flight: 64..72, lost: 72..80, damaged: 80..88, connections: 88..96, segments: 96..104,
        file: 104..112, decoder: 112..120, encoder: 120..128, warnings: 128..136, warning_count: 136..144,
    }
}
