//! Reading video.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use vidlane::{CancelToken, Frames, MediaInfo, ReadOptions, Reader, Sound, SoundOptions, Source};

use crate::engine::vidlane_engine;
use crate::read::{Builder, Text, given, growable, hand_out, read, read_or_default, seconds, set, values};
use crate::status::{Failure, Outcome, c_text, free, guard, vidlane_status};
use crate::transcode::{Warnings, vidlane_warning};
use crate::transform::{self, vidlane_transform};

/// Reads a video's frames as RGB: in order, by index or by time. It needs a library that was built with FFmpeg.
///
/// Calls on one reader take turns.
pub struct vidlane_reader {
    reader: Mutex<Reader>,
    cancel: CancelToken,
}

/// A video to read. Set either `path` or `data`.
#[repr(C)]
pub struct vidlane_source {
    pub size: usize,
    pub path: Text,
    /// The contents of a file, which are copied. They can't name other files.
    pub data: *const u8,
    pub bytes: usize,
}

#[repr(C)]
pub struct vidlane_read_options {
    pub size: usize,
    /// The frames' size and RGB format, and any crop, turn or flip. The default is packed 8-bit RGB, as it is shown.
    pub transform: *const vidlane_transform,
    /// Leaves the frames in the memory of the engine's first GPU.
    pub on_gpu: bool,
    /// The most cores that it keeps busy. The default is all of them.
    pub threads: u32,
}

/// Which sound to read, and in what form. The default is all of the main track, as it is stored.
#[repr(C)]
pub struct vidlane_sound_options {
    pub size: usize,
    /// Whether `stream` picks the track, by its number in vidlane_track.
    pub has_stream: bool,
    pub stream: u32,
    pub rate: u32,
    pub channels: u32,
    /// In seconds, on the clock of the frames' times.
    pub start: f64,
    pub duration: f64,
}

/// Some frames of one video, by index.
#[repr(C)]
pub struct vidlane_clip {
    pub size: usize,
    pub source: *const vidlane_source,
    pub indices: *const usize,
    pub count: usize,
}

growable!(vidlane_source: bytes, vidlane_read_options: threads, vidlane_sound_options: duration, vidlane_clip: count);

/// RGB frames, one after another with no padding. They are completely written, so any CUDA stream may read them at
/// once.
#[repr(C)]
pub struct vidlane_frames {
    pub size: usize,
    pub count: usize,
    pub width: u32,
    pub height: u32,
    /// As in vidlane_transform.
    pub rgb_layout: *const c_char,
    pub rgb_sample: *const c_char,
    pub frame_bytes: usize,
    /// Their bytes, or NULL if they are on a GPU.
    pub host: *mut u8,
    /// Their CUDA address, or 0 if they are on the host, and CUDA's number for their GPU.
    pub device: u64,
    pub gpu: u32,
    /// Each one's index in its video, and when it is shown, in seconds.
    pub indices: *const usize,
    pub times: *const f64,
    /// What their reader had found to be damaged or left out by then.
    pub warnings: *const *const vidlane_warning,
    pub warning_count: usize,
}

/// An unbroken stretch of sound. It is silent where the track starts late or has a gap.
#[repr(C)]
pub struct vidlane_sound {
    pub size: usize,
    /// `count` samples of each channel, interleaved. Full scale is -1 to 1.
    pub samples: *const f32,
    pub count: usize,
    pub rate: u32,
    pub channels: u32,
    /// When the first one sounds, in seconds.
    pub start: f64,
    /// As in vidlane_frames.
    pub warnings: *const *const vidlane_warning,
    pub warning_count: usize,
}

#[repr(C)]
pub struct vidlane_track {
    pub size: usize,
    /// Its stream's number in the file.
    pub stream: u32,
    pub is_default: bool,
    /// "video", "audio", "subtitle", "attachment" or "data".
    pub kind: *const c_char,
    pub codec: *const c_char,
    /// Each is NULL if the file doesn't say.
    pub language: *const c_char,
    pub title: *const c_char,
    /// Both are 0 unless it is audio.
    pub sample_rate: u32,
    pub channels: u32,
}

/// The facts of a file and of its video.
#[repr(C)]
pub struct vidlane_info {
    pub size: usize,
    /// FFmpeg's names.
    pub container: *const c_char,
    pub codec: *const c_char,
    /// As it is shown: cropped, upright, and with square pixels.
    pub width: u32,
    pub height: u32,
    /// As it is decoded, and a pixel's shape there.
    pub stored_width: u32,
    pub stored_height: u32,
    pub pixel_width: u32,
    pub pixel_height: u32,
    /// The degrees clockwise that set it upright, and whether it is mirrored before that.
    pub rotate: u32,
    pub mirrored: bool,
    /// If not, `frames` is what the packets suggest, and vidlane_reader_frame_count() decodes to find out.
    pub frames_are_exact: bool,
    pub depth: u8,
    pub frames: u64,
    /// When the first frame is shown, and the seconds from then to the last one's end.
    pub start: f64,
    pub duration: f64,
    pub rate_num: u32,
    pub rate_den: u32,
    /// As in vidlane_input.
    pub format: *const c_char,
    pub field_order: *const c_char,
    pub matrix: *const c_char,
    pub range: *const c_char,
    pub primaries: *const c_char,
    pub transfer: *const c_char,
    pub tracks: *const *const vidlane_track,
    pub track_count: usize,
    pub warnings: *const *const vidlane_warning,
    pub warning_count: usize,
}

/// A struct for the caller, with what it points into. The struct comes first, so that its address is this one's.
#[repr(C)]
pub(crate) struct Owned<Shown, Kept> {
    pub shown: Shown,
    pub kept: Kept,
}

impl<Shown, Kept> Owned<Shown, Kept> {
    pub fn hand_out(self) -> *const Shown {
        Box::into_raw(Box::new(self)).cast()
    }

    /// # Safety
    ///
    /// It must be null, or have come from [`hand_out`](Self::hand_out) and not be used again.
    pub unsafe fn free(shown: *const Shown) {
        // SAFETY: the caller vouches for the box.
        free((!shown.is_null()).then(|| unsafe { Box::from_raw(shown.cast::<Self>().cast_mut()) }));
    }
}

type OwnedFrames = Owned<vidlane_frames, (Frames, [CString; 2], Warnings)>;
type OwnedSound = Owned<vidlane_sound, (Sound, Warnings)>;
type OwnedInfo = Owned<vidlane_info, (Vec<CString>, Vec<vidlane_track>, Vec<*const vidlane_track>, Warnings)>;

pub(crate) fn frames_to_c(mut frames: Frames) -> *const vidlane_frames {
    let words = [c_text(frames.layout()), c_text(frames.sample())];
    let warnings = Warnings::new(frames.warnings());
    let shown = vidlane_frames {
        size: size_of::<vidlane_frames>(),
        count: frames.len(),
        width: frames.size().0,
        height: frames.size().1,
        rgb_layout: words[0].as_ptr(),
        rgb_sample: words[1].as_ptr(),
        frame_bytes: frames.frame_bytes(),
        host: frames.host_mut().map_or(ptr::null_mut(), <[u8]>::as_mut_ptr),
        device: frames.device().unwrap_or(0),
        gpu: frames.gpu().unwrap_or(0),
        indices: frames.indices().as_ptr(),
        times: frames.times().as_ptr(),
        warnings: warnings.list.as_ptr(),
        warning_count: warnings.list.len(),
    };
    OwnedFrames { shown, kept: (frames, words, warnings) }.hand_out()
}

fn info_to_c(info: &MediaInfo) -> *const vidlane_info {
    let mut texts = Vec::new();
    let mut keep = |text: &dyn ToString| {
        texts.push(c_text(text.to_string()));
        texts[texts.len() - 1].as_ptr()
    };
    let tracks = info.tracks.iter().map(|track| vidlane_track {
        size: size_of::<vidlane_track>(),
        stream: track.stream as u32,
        is_default: track.is_default,
        kind: keep(&track.kind),
        codec: keep(&track.codec),
        language: track.language.as_ref().map_or(ptr::null(), |text| keep(text)),
        title: track.title.as_ref().map_or(ptr::null(), |text| keep(text)),
        sample_rate: track.sample_rate.unwrap_or(0),
        channels: track.channels.unwrap_or(0),
    });
    let tracks: Vec<_> = tracks.collect();
    let track_list: Vec<_> = tracks.iter().map(ptr::from_ref).collect();
    let warnings = Warnings::new(&info.warnings);
    let shown = vidlane_info {
        size: size_of::<vidlane_info>(),
        container: keep(&info.container),
        codec: keep(&info.codec),
        width: info.width,
        height: info.height,
        stored_width: info.stored_size.0,
        stored_height: info.stored_size.1,
        pixel_width: info.pixel_aspect.0,
        pixel_height: info.pixel_aspect.1,
        rotate: 90 * info.rotation as u32,
        mirrored: info.mirrored,
        frames_are_exact: info.frames_are_exact,
        depth: info.bit_depth,
        frames: info.frames,
        start: info.start,
        duration: info.duration,
        rate_num: info.rate.0,
        rate_den: info.rate.1,
        format: keep(&info.pixel_format.name()),
        field_order: keep(&info.field_order),
        matrix: keep(&info.matrix),
        range: keep(&info.range),
        primaries: keep(&info.primaries),
        transfer: keep(&info.transfer),
        tracks: track_list.as_ptr(),
        track_count: track_list.len(),
        warnings: warnings.list.as_ptr(),
        warning_count: warnings.list.len(),
    };
    OwnedInfo { shown, kept: (texts, tracks, track_list, warnings) }.hand_out()
}

/// So many values, which must be there unless there are none.
///
/// # Safety
///
/// The crate's contract.
unsafe fn array<'a, T>(name: &str, start: *const T, count: usize) -> Outcome<&'a [T]> {
    // SAFETY: the caller's promise is passed on.
    let array = Some(unsafe { values(start, count) }).filter(|array| array.len() == count);
    array.ok_or_else(|| Failure::invalid(name, "it is NULL, or its count is beyond any array's"))
}

/// # Safety
///
/// The crate's contract.
unsafe fn source_at(source: *const vidlane_source) -> Outcome<Source> {
    // SAFETY: the caller's promise is passed on.
    let it = unsafe { read(source) }?;
    match (it.path.path(), it.data.is_null()) {
        (Some(path), true) => Ok(path.into()),
        // SAFETY: as above.
        (None, false) => Ok(Source::bytes(unsafe { array("data", it.data, it.bytes) }?.to_vec())),
        _ => Err(Failure::invalid("source", "set either its path or its data")),
    }
}

/// # Safety
///
/// The crate's contract.
pub(crate) unsafe fn options_at(options: *const vidlane_read_options) -> Outcome<ReadOptions> {
    // SAFETY: the caller's promise is passed on.
    let it = unsafe { read_or_default(options) }?;
    // SAFETY: as above.
    let options = ReadOptions::new().transform(unsafe { transform::transform(it.transform) }?);
    Ok(options.on_gpu(it.on_gpu).with(set(it.threads as usize), ReadOptions::threads))
}

fn locked(reader: Option<&vidlane_reader>) -> Outcome<MutexGuard<'_, Reader>> {
    Ok(given("reader", reader)?.reader.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Puts a result in its place, which is null if making it fails.
pub(crate) fn give<T>(
    place: Option<&mut MaybeUninit<*const T>>,
    make: impl FnOnce() -> Outcome<*const T>,
) -> vidlane_status {
    guard(|| {
        let place = given("place for the result", place)?.write(ptr::null());
        *place = make()?;
        Ok(())
    })
}

/// [slow] Opens a video, and decodes its first frame. `options` may be NULL. The reader may outlive its engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_reader_open(
    engine: Option<&vidlane_engine>,
    source: *const vidlane_source,
    options: *const vidlane_read_options,
    reader: Option<&mut MaybeUninit<Option<Box<vidlane_reader>>>>,
) -> vidlane_status {
    let open = || {
        let cancel = CancelToken::new();
        // SAFETY: the crate's contract.
        let (source, options) = unsafe { (source_at(source)?, options_at(options)?) };
        let reader = Reader::open(&given("engine", engine)?.engine, source, &options.cancel_token(&cancel))?;
        Ok(vidlane_reader { reader: reader.into(), cancel })
    };
    guard(|| hand_out(reader, open))
}

/// [slow] Gives a file's facts, with no engine and no GPU. Unless it is an MP4, the file is read to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_info_of(
    source: *const vidlane_source,
    info: Option<&mut MaybeUninit<*const vidlane_info>>,
) -> vidlane_status {
    // SAFETY: the crate's contract.
    give(info, || Ok(info_to_c(&MediaInfo::of(unsafe { source_at(source) }?)?)))
}

/// [slow] The same for a reader's file, with all the warnings that reading has had so far.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_info(
    reader: Option<&vidlane_reader>,
    info: Option<&mut MaybeUninit<*const vidlane_info>>,
) -> vidlane_status {
    give(info, || Ok(info_to_c(&locked(reader)?.info()?)))
}

/// [slow] Tells how many frames there are, exactly. Where packets can't tell that, it decodes them.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_frame_count(
    reader: Option<&vidlane_reader>,
    count: Option<&mut MaybeUninit<usize>>,
) -> vidlane_status {
    guard(|| {
        let place = given("place for the count", count)?.write(0);
        *place = locked(reader)?.frame_count()?;
        Ok(())
    })
}

/// [slow] Reads the frames with these indices, which count from 0, may be in any order, and may repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_reader_frames(
    reader: Option<&vidlane_reader>,
    indices: *const usize,
    count: usize,
    frames: Option<&mut MaybeUninit<*const vidlane_frames>>,
) -> vidlane_status {
    give(frames, || {
        // SAFETY: the crate's contract.
        let indices = unsafe { array("indices", indices, count) }?;
        Ok(frames_to_c(locked(reader)?.frames(indices.iter().copied())?))
    })
}

/// [slow] Reads every `step`th frame from `start` to before `end`.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_range(
    reader: Option<&vidlane_reader>,
    start: usize,
    end: usize,
    step: usize,
    frames: Option<&mut MaybeUninit<*const vidlane_frames>>,
) -> vidlane_status {
    give(frames, || {
        let step = set(step).ok_or_else(|| Failure::invalid("step", "0: it must be at least 1"))?;
        Ok(frames_to_c(locked(reader)?.frames((start..end).step_by(step))?))
    })
}

/// [slow] Reads the frames that are shown at these times, in seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_reader_frames_at(
    reader: Option<&vidlane_reader>,
    times: *const f64,
    count: usize,
    frames: Option<&mut MaybeUninit<*const vidlane_frames>>,
) -> vidlane_status {
    give(frames, || {
        // SAFETY: the crate's contract.
        let times = unsafe { array("times", times, count) }?;
        Ok(frames_to_c(locked(reader)?.frames_at(times.iter().copied())?))
    })
}

/// [slow] Reads the next frames in order: `count` of them, or fewer at the end. After the end, `*frames` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_next(
    reader: Option<&vidlane_reader>,
    count: usize,
    frames: Option<&mut MaybeUninit<*const vidlane_frames>>,
) -> vidlane_status {
    give(frames, || Ok(locked(reader)?.next_frames(count)?.map_or(ptr::null(), frames_to_c)))
}

/// [slow] Makes vidlane_reader_next() go on at this index. No other call moves it.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_seek(reader: Option<&vidlane_reader>, index: usize) -> vidlane_status {
    guard(|| locked(reader).map(|mut reader| reader.seek(index)))
}

/// [slow] Reads a stretch of the file's sound. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_reader_sound(
    reader: Option<&vidlane_reader>,
    options: *const vidlane_sound_options,
    sound: Option<&mut MaybeUninit<*const vidlane_sound>>,
) -> vidlane_status {
    give(sound, || {
        // SAFETY: the crate's contract.
        let it = unsafe { read_or_default(options) }?;
        let options = SoundOptions::new()
            .with(it.has_stream.then_some(it.stream as usize), SoundOptions::stream)
            .with(set(it.rate), SoundOptions::rate)
            .with(set(it.channels), SoundOptions::channels)
            .with(seconds("start", it.start)?, SoundOptions::start)
            .with(seconds("duration", it.duration)?, SoundOptions::duration);
        let mut reader = locked(reader)?;
        let sound = reader.sound(&options)?;
        let warnings = Warnings::new(&reader.warnings());
        let shown = vidlane_sound {
            size: size_of::<vidlane_sound>(),
            samples: sound.samples.as_ptr(),
            count: sound.samples.len() / sound.channels as usize,
            rate: sound.rate,
            channels: sound.channels,
            start: sound.start,
            warnings: warnings.list.as_ptr(),
            warning_count: warnings.list.len(),
        };
        Ok(OwnedSound { shown, kept: (sound, warnings) }.hand_out())
    })
}

/// [slow] Reads clips from many videos side by side, on all the cores and NVDEC engines. `options` may be NULL.
///
/// `frames` has a place for each clip. If a clip fails, its place is NULL, and the first such failure is returned. The
/// other clips' frames are the caller's all the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_read_clips(
    engine: Option<&vidlane_engine>,
    clips: *const *const vidlane_clip,
    count: usize,
    options: *const vidlane_read_options,
    frames: *mut *const vidlane_frames,
) -> vidlane_status {
    // SAFETY: the crate's contract, by which `frames` has `count` places unless it is null.
    guard(|| unsafe {
        let clips = array("clips", clips, count)?;
        given("places for the frames", (count == 0 || !frames.is_null()).then_some(()))?;
        (0..count).for_each(|place| frames.add(place).write(ptr::null()));
        let clips = clips.iter().map(|&clip| {
            let clip = read(clip)?;
            Ok((source_at(clip.source)?, array("indices", clip.indices, clip.count)?.iter().copied()))
        });
        let clips = clips.collect::<Outcome<Vec<_>>>()?;
        let results = Reader::read_clips(&given("engine", engine)?.engine, clips, &options_at(options)?);
        let mut outcome = Ok(());
        for (place, result) in results.into_iter().enumerate() {
            outcome = outcome.and(result.map(|clip| frames.add(place).write(frames_to_c(clip))));
        }
        Ok(outcome?)
    })
}

/// [capture] Makes the reader's current call, and any later one that reads, return VIDLANE_ERROR_ABORTED.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_cancel(reader: Option<&vidlane_reader>) {
    if let Some(reader) = reader {
        reader.cancel.cancel();
    }
}

/// [slow] What it has given may outlive it.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_reader_free(reader: Option<Box<vidlane_reader>>) {
    free(reader);
}

/// [capture] Says that a CUstream uses the frames, so that they may be freed while its work is still queued.
///
/// Their memory is then used again only once the stream has run all that it had when they were freed. It must be a
/// stream of the GPU's primary context, or NULL for the default stream, and must live until they are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_frames_use_on_stream(frames: *const vidlane_frames, stream: *mut c_void) {
    if !frames.is_null() {
        // SAFETY: by the crate's contract the frames came from `frames_to_c`, and the caller vouches for the stream.
        unsafe { (*frames.cast::<OwnedFrames>()).kept.0.use_on_stream(stream) };
    }
}

/// [slow] First wait for any work that uses them on a stream that you have not named.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_frames_free(frames: *const vidlane_frames) {
    // SAFETY: the crate's contract.
    unsafe { OwnedFrames::free(frames) };
}

/// [capture] Frees it, with all that it points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_sound_free(sound: *const vidlane_sound) {
    // SAFETY: the crate's contract.
    unsafe { OwnedSound::free(sound) };
}

/// [capture] Frees it, with all that it points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_info_free(info: *const vidlane_info) {
    // SAFETY: the crate's contract.
    unsafe { OwnedInfo::free(info) };
}
