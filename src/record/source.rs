//! Where frames come from: V4L2 devices, pipes of raw frames, test patterns, and the [`network`]. Each kind of source
//! plays one connection into a [`Recording`], and says how that ended.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use derive_more::Display;

use super::recording::{Recording, Wait};
use super::{Channel, Loss, SourceOptions, network};
use crate::config::{Input, RawFormat};
use crate::decode::VideoDecoder;
use crate::demux::v4l2::{self, Coding, Mode, Shot, Wish};
use crate::demux::{Address, Canvas, Disconnection, Pattern, Protocol, RawReader};
use crate::ffmpeg;
use crate::media::{DamageLog, Frame, Layout, MAX_SIDE, MICROSECOND, NamedFormat, Packet, Rational};
use crate::os::{self, Interruptible};

/// How long a wait for a device's frame sleeps between looks at the cancellation token.
const POLL: Duration = Duration::from_millis(100);
/// A pipe's frames follow each other at the stated rate, unless one is this much later than due.
const PAUSE: Duration = Duration::from_secs(1);

/// It prints with no password.
#[derive(Display)]
pub enum Source {
    #[display("{_0}")]
    Network(Address, Protocol),
    /// A webcam or a capture card.
    #[display("{}", _0.display())]
    Device(PathBuf),
    #[display("{}", _0.path.display())]
    Pipe(Pipe),
    Pattern(Pattern),
}

impl Source {
    /// An error never quotes what isn't understood, as there is no telling where a password is in it.
    pub fn parse(given: &OsStr, options: &SourceOptions) -> Result<Self, String> {
        let text = given.to_str().unwrap_or_default();
        let path = Path::new(given);
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let network = |protocol| Ok(Self::Network(Address::parse(text)?, protocol));
        let may_be_address = !path.is_absolute() && text.contains([':', '@', '=']);
        match &*scheme.to_lowercase() {
            "rtsp" | "rtsps" => network(options.transport),
            "http" | "https" => network(Protocol::MjpegOverHttp),
            "test" => Pattern::parse(rest, !options.no_audio).map(Self::Pattern),
            "v4l2" => Ok(Self::Device(rest.into())),
            _ if text.starts_with("/dev/video") || text.starts_with("/dev/v4l/") => Ok(Self::Device(path.into())),
            _ if os::is_standard_stream(path) || path.exists() => Pipe::new(path, options).map(Self::Pipe),
            // A named pipe may be made later.
            _ if options.input_format.is_some() && !given.is_empty() && !may_be_address => {
                Pipe::new(path, options).map(Self::Pipe)
            }
            _ => Err("its source is not rtsp://..., http://..., /dev/videoN, a pipe that exists, - or test:".into()),
        }
    }

    /// Whether the two would take frames from each other.
    pub fn competes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Device(a), Self::Device(b))
            | (Self::Pipe(Pipe { path: a, .. }), Self::Pipe(Pipe { path: b, .. })) => a == b || os::is_same_file(a, b),
            _ => false,
        }
    }

    /// The host and the user that its refused logins count against.
    pub fn account(&self) -> Option<[String; 2]> {
        if let Self::Network(address, _) = self { address.account() } else { None }
    }

    /// Returns once it is stopped or has ended for good. An error says why it must be tried again.
    pub fn play(&self, recording: &mut Recording<'_>) -> Result<(), Disconnection> {
        recording.clock.reconnect();
        match self {
            Self::Network(address, protocol) => network::play(address, *protocol, recording)?,
            Self::Device(path) => play_device(path, recording)?,
            Self::Pipe(pipe) => pipe.play(recording)?,
            Self::Pattern(pattern) => play_pattern(pattern, recording),
        }
        Ok(())
    }
}

fn play_device(path: &Path, recording: &mut Recording<'_>) -> Result<(), String> {
    let SourceOptions { input_format, input_size, input_rate, timeout, .. } = recording.camera.settings.source;
    let wish = Wish { coding: input_format, size: input_size, rate: input_rate };
    let (mut device, mode) = v4l2::Capture::start(path, wish)?;
    let mut jpeg = mode.raw.is_none().then(|| VideoDecoder::new(&ffmpeg::packet::describe_mjpeg(), 1)).transpose()?;
    recording.expect(&jpeg.as_ref().map_or("rawvideo".into(), VideoDecoder::name), None);
    let mut sequence = None::<u32>;
    let mut latest = Instant::now();
    while !recording.stop.is_cancelled() {
        let recorded = device.next(POLL, |shot| {
            // Some drivers never count, and some start again.
            let step = sequence.replace(shot.sequence).map_or(0, |before| shot.sequence.wrapping_sub(before) as i32);
            recording.camera.lose(Loss::Source, (step.max(1) - 1) as u64);
            record_buffer(&shot, &mode, jpeg.as_mut(), recording)
        })?;
        if recorded.transpose()?.is_some() {
            latest = Instant::now();
        } else if latest.elapsed() > timeout {
            return Err(format!("no picture came for {timeout:?}"));
        }
    }
    Ok(())
}

/// It never waits for the pipeline, as the driver has only a few buffers.
fn record_buffer(
    shot: &Shot<'_>,
    mode: &Mode,
    jpeg: Option<&mut VideoDecoder>,
    recording: &mut Recording<'_>,
) -> Result<(), String> {
    let ticks = recording.clock.video(shot.micros, Instant::now());
    let mut damage = DamageLog::default();
    if let Some((input, stride)) = &mode.raw {
        recording.offer(input.clone(), mode.rate, Frame::packed(shot.bytes, *stride, ticks), Wait::Never);
    } else if let Some(jpeg) = jpeg {
        jpeg.send(Some(Packet::new(shot.bytes.to_vec().into(), MICROSECOND)), &mut damage);
        let Some(picture) = jpeg.receive(&mut damage)? else {
            recording.camera.lose(Loss::Decoder, 1);
            return Ok(());
        };
        recording.offer_decoded(&picture, ticks, mode.rate, Wait::Never);
    }
    recording.camera.update(|report| report.damaged += u64::from(shot.is_damaged || !damage.faults.is_empty()));
    Ok(())
}

/// Standard input, a named pipe or a file. The writer is made to wait, so no frame is dropped.
pub struct Pipe {
    path: PathBuf,
    format: RawFormat,
    layout: Layout,
}

impl Pipe {
    fn new(path: &Path, options: &SourceOptions) -> Result<Self, String> {
        let (Some(Coding::Raw(NamedFormat { pixels, tags })), Some(size)) = (options.input_format, options.input_size)
        else {
            let needs = "a raw `input-format` and an `input-size`";
            return Err(format!("a pipe needs {needs} (for video files, use `transcode`)"));
        };
        if !size.is_allowed() {
            return Err(format!("each side of its `input-size` must be 1 to {MAX_SIDE}"));
        }
        if path.is_dir() {
            return Err("its source is a folder (name a file or a pipe)".into());
        }
        let rate = options.input_rate.unwrap_or(Rational::new(30, 1));
        let format = RawFormat { pixels, tags, size, rate, stride: options.input_stride };
        let layout = RawReader::layout(format).map_err(|bad| bad.to_string())?;
        let pipe = Self { path: path.to_owned(), format, layout };
        pipe.frame_buffer()?;
        Ok(pipe)
    }

    fn frame_buffer(&self) -> Result<Vec<u8>, &'static str> {
        bytemuck::try_zeroed_vec(self.layout.bytes()).or(Err("its frames don't fit in memory (check the stride)"))
    }

    fn play(&self, recording: &mut Recording<'_>) -> Result<(), String> {
        let RawFormat { pixels, tags, size, rate, .. } = self.format;
        let camera = recording.camera;
        let file = Interruptible::reader(&self.path, recording.stop);
        let file = file.map_err(|cause| format!("can't open it: {cause}"))?;
        let is_stdin = os::is_standard_stream(&self.path);
        let is_file = !is_stdin && file.length().is_some();
        let mut reader = RawReader::new(file, self.format, self.layout);
        let bookmark = camera.update(|report| std::mem::take(&mut report.bookmark));
        // If this fails, so does the first read.
        let _ = reader.skip(bookmark);
        recording.expect("rawvideo", None);
        let mut bytes = self.frame_buffer()?;
        let mut paused = Duration::ZERO;
        for number in 0_u64.. {
            let asked = Instant::now();
            let outcome = reader.read(&mut bytes);
            if !matches!(outcome, Ok(true)) {
                if is_file {
                    camera.update(|report| report.bookmark = bookmark + number * bytes.len() as u64);
                } else if recording.is_restarting() {
                    self.hand_over(reader.filled, camera);
                }
                outcome.map_err(|cause| format!("can't read it: {cause}"))?;
                break;
            }
            if let Some(warning) = reader.warning.take() {
                camera.remark(warning);
            }
            let late = asked.elapsed().saturating_sub(rate.inverse().duration(1));
            paused += if late > PAUSE { late } else { Duration::ZERO };
            let own = rate.inverse().rescale(number, MICROSECOND).saturating_add(paused.as_micros() as i64);
            let ticks = recording.clock.counted_video(own, Instant::now());
            let frame = Frame::packed(&bytes, self.layout.planes()[0].stride, ticks);
            recording.offer(Input::of(NamedFormat { pixels, tags }, size), rate, frame, Wait::Always);
        }
        if reader.filled > 0 {
            camera.lose(Loss::Source, 1);
            camera.remark("it ended inside a frame (check the size, format and stride)".into());
        }
        if is_stdin || is_file { Ok(()) } else { Err("its writer has closed it".into()) }
    }

    /// Lets the restarted process go on from the next whole frame.
    fn hand_over(&self, read: usize, camera: &Channel) {
        if read > 0 {
            camera.lose(Loss::Source, 1);
            camera.update(|report| report.bookmark = (self.layout.bytes() - read) as u64);
        }
        if !os::is_standard_stream(&self.path) {
            os::hold_pipe_open(&self.path);
        }
    }
}

fn play_pattern(pattern: &Pattern, recording: &mut Recording<'_>) {
    recording.expect("rawvideo", pattern.audio_format());
    let mut canvas = Canvas::with_bars(pattern.size);
    let start = Instant::now();
    for number in 0..pattern.frames {
        let own = pattern.rate.inverse().rescale(number, MICROSECOND);
        let due = start + Duration::from_micros(own as u64);
        if !recording.stop.sleep_until(if pattern.is_paced { due } else { start }) {
            break;
        }
        let ticks = recording.clock.counted_video(own, due);
        let wait = if pattern.is_paced { Wait::UnlessOverloaded(due) } else { Wait::Always };
        recording.offer(pattern.input(), pattern.rate, canvas.draw(number, ticks), wait);
        if pattern.audio_format().is_some() {
            let (samples, begins) = pattern.tone(number);
            recording.offer_audio(&samples, ticks - own + begins);
        }
    }
}
