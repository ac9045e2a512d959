//! Transcoding a file.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use vidlane::{CancelToken, Report, Transcode, Warning};

use crate::engine::vidlane_engine;
use crate::read::{Builder, Text, given, hand_out};
use crate::status::{Outcome, c_path, c_text, free, guard, vidlane_status};

/// Makes one video file of another, as `vidlane transcode` does. It needs a library that was built with FFmpeg.
pub struct vidlane_transcode {
    settings: Mutex<Transcode>,
    cancel: CancelToken,
}

/// Something that a job could not keep or read, although it went on.
#[repr(C)]
pub struct vidlane_warning {
    pub size: usize,
    /// "damaged", "left-out", "inexact" (a lossless output may differ) or "caveat". Later versions may add kinds.
    pub kind: *const c_char,
    /// A line for people.
    pub text: *const c_char,
    /// For damage: how often it was met, and where first and last, in seconds.
    pub count: u64,
    pub first: f64,
    pub last: f64,
}

/// What a transcode did. Each string is NULL if it ended before that was chosen.
#[repr(C)]
pub struct vidlane_report {
    pub size: usize,
    /// Every file that it makes. For a ladder, these are all the rungs and playlists.
    pub files: *const *const c_char,
    pub file_count: usize,
    /// Whether "skip-existing" found them all there already.
    pub skipped: bool,
    /// "gpu" or "cpu".
    pub backend: *const c_char,
    pub decoder: *const c_char,
    pub encoder: *const c_char,
    /// Why that encoder, and what becomes of each stream. Both are text for people.
    pub reason: *const c_char,
    pub plan: *const c_char,
    /// As in vidlane_progress.
    pub expected_frames: u64,
    pub frames: u64,
    pub video_bytes: u64,
    /// The frames that the pipeline refused, and those that an error kept from the output.
    pub dropped: u64,
    pub failed: u64,
    pub warnings: *const *const vidlane_warning,
    pub warning_count: usize,
    /// The size of all the files together, and how many seconds they play.
    pub bytes: u64,
    pub duration: f64,
    /// The output's size in pixels. For a ladder, it is that of the largest rung that was made.
    pub width: u32,
    pub height: u32,
}

/// How far a transcode has come.
#[repr(C)]
pub struct vidlane_progress {
    pub size: usize,
    /// About how many frames there will be, or 0 if the input doesn't tell.
    pub expected_frames: u64,
    /// How many have been written. For a ladder, it is those that every rung has.
    pub frames: u64,
    /// The size of the encoded video, in all rungs together.
    pub video_bytes: u64,
}

/// It is called on the thread that runs the transcode: once there is a plan, after each frame, and at the end.
pub type vidlane_progress_callback = Option<unsafe extern "C" fn(user: *mut c_void, progress: *const vidlane_progress)>;

/// What a report points into. The report comes first, so that its address is this one's.
#[repr(C)]
struct Owned {
    report: vidlane_report,
    _texts: Vec<CString>,
    _files: Vec<*const c_char>,
    _warnings: Warnings,
}

/// A list of warnings for the caller, with what it points into.
pub(crate) struct Warnings {
    pub list: Vec<*const vidlane_warning>,
    _each: Vec<(vidlane_warning, [CString; 2])>,
}

impl Warnings {
    pub fn new(warnings: &[Warning]) -> Self {
        let each = warnings.iter().map(|warning| {
            let (count, first, last) = match warning {
                Warning::Damaged(fault) => (fault.count, fault.first, fault.last),
                _ => Default::default(),
            };
            let texts = [c_text(warning.kind()), c_text(warning)];
            let [kind, text] = texts.each_ref().map(|text| text.as_ptr());
            (vidlane_warning { size: size_of::<vidlane_warning>(), kind, text, count, first, last }, texts)
        });
        let each: Vec<_> = each.collect();
        Self { list: each.iter().map(|(warning, _)| ptr::from_ref(warning)).collect(), _each: each }
    }
}

fn to_c(report: &Report) -> *const vidlane_report {
    let mut texts = Vec::new();
    let mut keep = |text: CString| {
        texts.push(text);
        texts[texts.len() - 1].as_ptr()
    };
    let files = report.files.iter().map(|path| keep(c_path(path)));
    let files: Vec<_> = files.collect();
    let warnings = Warnings::new(&report.warnings);
    let backend = report.backend.map(|backend| backend.to_string());
    let [backend, decoder, encoder, reason, plan] =
        [&backend, &report.decoder, &report.encoder, &report.reason, &report.plan]
            .map(|text| text.as_ref().map_or(ptr::null(), |text| keep(c_text(text))));
    let report = vidlane_report {
        size: size_of::<vidlane_report>(),
        files: files.as_ptr(),
        file_count: files.len(),
        skipped: report.skipped,
        backend,
        decoder,
        encoder,
        reason,
        plan,
        expected_frames: report.expected_frames.unwrap_or(0),
        frames: report.frames,
        video_bytes: report.video_bytes,
        dropped: report.dropped,
        failed: report.failed,
        warnings: warnings.list.as_ptr(),
        warning_count: warnings.list.len(),
        bytes: report.bytes,
        duration: report.duration.as_secs_f64(),
        width: report.width,
        height: report.height,
    };
    let owned = Owned { report, _texts: texts, _files: files, _warnings: warnings };
    Box::into_raw(Box::new(owned)).cast()
}

impl vidlane_transcode {
    fn settings(&self) -> MutexGuard<'_, Transcode> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs a copy of the settings as they are now, and hands out the report if that works and the caller wants one.
fn reporting(
    transcode: Option<&vidlane_transcode>,
    engine: Option<&vidlane_engine>,
    place: Option<&mut MaybeUninit<*const vidlane_report>>,
    run: impl FnOnce(Transcode) -> vidlane::Result<Report>,
) -> Outcome {
    let place = place.map(|place| place.write(ptr::null()));
    let transcode = given("transcode", transcode)?.settings().clone();
    let report = run(transcode.with(engine.map(|it| &it.engine), Transcode::engine))?;
    if let Some(place) = place {
        *place = to_c(&report);
    }
    Ok(())
}

/// [capture] Opens nothing yet. The output's extension picks its container.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_transcode_new(
    input: Text,
    output: Text,
    transcode: Option<&mut MaybeUninit<Option<Box<vidlane_transcode>>>>,
) -> vidlane_status {
    let make = || {
        let cancel = CancelToken::new();
        let settings = Transcode::new(given("input", input.path())?, given("output", output.path())?);
        Ok(vidlane_transcode { settings: settings.cancel_token(&cancel).into(), cancel })
    };
    guard(|| hand_out(transcode, make))
}

/// [capture] Sets one of the command's options, by its name without the leading dashes, such as "size" to "720p".
///
/// An option that takes no value takes "true" here, or "false" to leave it out. A later value replaces an earlier one,
/// except that "ladder" and "encoder-option" add up. After an error, nothing has changed.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_transcode_set(
    transcode: Option<&vidlane_transcode>,
    name: Text,
    value: Text,
) -> vidlane_status {
    guard(|| {
        let mut settings = given("transcode", transcode)?.settings();
        *settings = settings.clone().option(&given("name", name.get())?, given("value", value.get())?)?;
        Ok(())
    })
}

/// [slow] Returns once the files are whole, synced and under their names. After an error, none is half written.
///
/// With no `engine`, a GPU is started and stopped again if the work repays that. `on_progress` and `report` may be NULL
/// too. The report is the caller's to free, and is NULL after an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_transcode_run(
    transcode: Option<&vidlane_transcode>,
    engine: Option<&vidlane_engine>,
    on_progress: vidlane_progress_callback,
    user: *mut c_void,
    report: Option<&mut MaybeUninit<*const vidlane_report>>,
) -> vidlane_status {
    let tell = |report: &Report| {
        let progress = vidlane_progress {
            size: size_of::<vidlane_progress>(),
            expected_frames: report.expected_frames.unwrap_or(0),
            frames: report.frames,
            video_bytes: report.video_bytes,
        };
        if let Some(callback) = on_progress {
            // SAFETY: the crate's contract, and the struct outlives the call.
            unsafe { callback(user, &progress) };
        }
    };
    guard(|| reporting(transcode, engine, report, |transcode| transcode.run_with(tell)))
}

/// [slow] Reports what a run would do and leave out, as `--dry-run` does. It writes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_transcode_plan(
    transcode: Option<&vidlane_transcode>,
    engine: Option<&vidlane_engine>,
    report: Option<&mut MaybeUninit<*const vidlane_report>>,
) -> vidlane_status {
    guard(|| reporting(transcode, engine, report, |transcode| transcode.plan()))
}

/// [capture] Makes its run, and any later one, delete its unfinished files and return VIDLANE_ERROR_ABORTED.
///
/// Another thread or the progress callback may call it, but not a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_transcode_cancel(transcode: Option<&vidlane_transcode>) {
    if let Some(transcode) = transcode {
        transcode.cancel.cancel();
    }
}

/// [capture] Its reports may outlive it.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_transcode_free(transcode: Option<Box<vidlane_transcode>>) {
    free(transcode);
}

/// [capture] Frees a report, with all that it points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_report_free(report: *const vidlane_report) {
    // SAFETY: by the crate's contract it came from `to_c`, where it is the first field of a box, and is not used again.
    free((!report.is_null()).then(|| unsafe { Box::from_raw(report.cast::<Owned>().cast_mut()) }));
}
