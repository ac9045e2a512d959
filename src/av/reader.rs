//! Reads a media file: its video as frames, and its other tracks as packets for the output.

use std::path::{Path, PathBuf};

use ffmpeg_next::format::context::StreamIo;
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::media::Type;
use ffmpeg_next::{self as ff, Packet, Stream};

use super::damage::Damage;
use super::decoder::VideoDecoder;
use super::splice::Splice;
use super::tracks::Tracks;
use super::{AGAIN, Extras, MICROS, explain, ffi, from_ffmpeg};
use crate::config::Input;
use crate::error::{Error, Result};
use crate::os::{Interruptible, Signal};
use crate::plan::Container;
use crate::stage::TrackPacket;
use crate::video::{Frame, MAX_SIDE, Size};

/// Demuxers that would draw any text file as a video of a terminal.
const TEXT_ART: [&str; 5] = ["tty", "bin", "xbin", "adf", "idf"];

const RAW_HINT: &str = "for raw frames, give --input-format and --input-size";

/// How to set a picture upright: mirror it left to right if need be, then turn it clockwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    pub mirrored: bool,
    pub quarter_turns: u8,
}

pub struct Reader {
    path: PathBuf,
    input: ff::format::context::Input,
    video_stream: usize,
    video: VideoDecoder,
    tracks: Tracks,
    splice: Splice,
    damage: Damage,
    /// Where the latest-ending packet ends on the file's own clock, in microseconds.
    reached: i64,
    ended: bool,
    stop: Signal,
}

impl Reader {
    /// Opens `file`, which is `path`, and decides what of it can go into `container`.
    pub fn open(path: &Path, file: Interruptible, container: Container, stop: &Signal) -> Result<(Self, Extras)> {
        ffi::init();
        ffi::log::take_complaint();
        let refuse = |problem: String| stop.check().err().unwrap_or_else(|| Error::input(path, problem));
        // FFmpeg opens a regular file itself, so that a playlist finds its parts.
        let is_regular = file.length().is_some() && !crate::os::is_standard_stream(path);
        let pipe = (!is_regular).then(|| StreamIo::from_read(file)).transpose();
        let input = pipe.and_then(|pipe| ffi::input::open(path, pipe)).map_err(|error| {
            refuse(format!("it is not a video file, or it is unfinished or damaged ({}; {RAW_HINT})", explain(error)))
        })?;

        let stream = main_video(&input).ok_or_else(|| refuse("it has no video".into()))?;
        let (width, height) = ffi::input::picture_size(&stream);
        if width == 0 && stream.parameters().id() == ff::codec::Id::RAWVIDEO {
            return Err(refuse(format!("nothing in it tells its size and format ({RAW_HINT})")));
        }
        if width.max(height) > MAX_SIDE {
            return Err(refuse(format!(
                "its picture is {}, and a side may be {MAX_SIDE} at most",
                Size::new(width, height)
            )));
        }
        let (video_stream, video) = (stream.index(), VideoDecoder::new(&stream).map_err(refuse)?);
        let start = ffi::input::start_time(&input).unwrap_or(0);
        let (tracks, extras) = Tracks::new(&input, video_stream, start, container);
        let splice = Splice::new(start, ffi::input::clock_may_jump(&input));
        let (path, damage, stop) = (path.to_owned(), Damage::default(), stop.clone());
        Ok((Self { path, input, video_stream, video, tracks, splice, damage, reached: 0, ended: false, stop }, extras))
    }

    /// Decodes and describes the next frame, passing on the other tracks' packets that come before it.
    pub fn advance(&mut self, send: &mut dyn FnMut(TrackPacket)) -> Result<Option<Input>> {
        loop {
            let described =
                self.video.receive(&mut self.damage).map_err(|problem| Error::input(&self.path, problem))?;
            if described.is_some() || self.ended {
                return Ok(described);
            }
            match self.read()? {
                Some(packet) if packet.stream() == self.video_stream => {
                    self.video.send(Some(&packet), &mut self.damage)
                }
                Some(packet) => self.tracks.carry(packet, &mut self.damage, send),
                None => {
                    self.ended = true;
                    self.video.send(None, &mut self.damage);
                    self.tracks.flush(&mut self.damage, send);
                }
            }
        }
    }

    /// The frame that `advance` described.
    pub fn frame(&self) -> Frame<'_> {
        self.video.frame()
    }

    pub fn decoder_name(&self) -> String {
        self.video.name()
    }

    /// About how many frames there are, if the file says.
    pub fn expected_frames(&self) -> Option<u64> {
        let counted = u64::try_from(self.video_stream().frames()).ok().filter(|&frames| frames > 0);
        let timed =
            || MICROS.rescale(ffi::input::stated_duration(&self.input)?, self.video.rate().inverse()).try_into().ok();
        counted.or_else(timed)
    }

    /// From the container's display matrix, or else the latest frame's.
    pub fn orientation(&self) -> Orientation {
        let stream = self.video_stream();
        let stored = stream.side_data().find(|data| data.kind() == ff::packet::side_data::Type::DisplayMatrix);
        let matrix = stored.map(|data| data.data().to_vec()).or_else(|| self.video.display_matrix());
        matrix.and_then(|bytes| bytemuck::try_pod_read_unaligned(&bytes).ok()).map(Orientation::of).unwrap_or_default()
    }

    /// How the video is decoded and the tracks are carried, a line each.
    pub fn plan(&self) -> impl Iterator<Item = String> {
        let video = format!("stream {} is decoded with {}", self.video_stream, self.video.name());
        std::iter::once(video).chain(self.video.remark()).chain(self.tracks.plan.iter().cloned())
    }

    /// What of the input won't be in the output, a line each.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        self.tracks.left_out.iter().cloned().chain(self.video.unknown_tags())
    }

    /// What has been wrong with the input so far, a line each.
    pub fn damage(&self) -> Vec<String> {
        self.damage.lines()
    }

    fn video_stream(&self) -> Stream<'_> {
        self.input.stream(self.video_stream).expect("streams are never removed")
    }

    /// The next packet of any stream, on a clock that starts at 0.
    fn read(&mut self) -> Result<Option<Packet>> {
        let mut packet = Packet::empty();
        loop {
            let outcome = packet.read(&mut self.input);
            self.stop.check()?;
            match outcome {
                Ok(()) => break,
                Err(AGAIN) => continue,
                Err(ff::Error::Eof) => self.check_length(),
                // The disk failed, not the file: another try may get all of it.
                Err(error) if ffi::input::has_io_error(&self.input) => {
                    return Err(Error::input(&self.path, error.to_string()));
                }
                Err(error) => self.damage.note(&format!("the rest can't be read ({error})")),
            }
            return Ok(None);
        }

        let stream = self.input.stream(packet.stream()).expect("a packet belongs to a stream");
        let Some(time_base) = from_ffmpeg(stream.time_base()) else { return Ok(Some(packet)) };
        let sparse = !matches!(stream.parameters().medium(), Type::Video | Type::Audio);
        let time = packet.pts().or(packet.dts());
        let shift = self.splice.shift(stream.index(), time_base, packet.dts(), packet.duration(), sparse);
        packet.set_pts(packet.pts().map(|pts| pts.saturating_add(shift)));
        packet.set_dts(packet.dts().map(|dts| dts.saturating_add(shift)));
        if let Some(time) = time {
            self.reached = self.reached.max(time_base.rescale(time.saturating_add(packet.duration()), MICROS));
            self.damage.position = (time.saturating_add(shift) as f64 * time_base.as_f64()).max(0.0);
        }
        if packet.is_corrupt() {
            self.damage.note(&format!("a packet of stream {} was incomplete", packet.stream()));
        }
        Ok(Some(packet))
    }

    /// Notes a file that ends well before its header says that it does.
    fn check_length(&mut self) {
        let Some(stated) = ffi::input::stated_duration(&self.input) else { return };
        let missing =
            stated.saturating_add(ffi::input::start_time(&self.input).unwrap_or(0).min(0)).saturating_sub(self.reached);
        if missing > self.video.rate().inverse().rescale(2, MICROS).max(250_000)
            && !ffi::input::clock_may_jump(&self.input)
        {
            self.damage.note(&format!("{:.2} s are missing, as the file is cut short", missing as f64 / 1e6));
        }
    }
}

/// The largest video stream that isn't cover art; the first, of equals.
fn main_video(input: &ff::format::context::Input) -> Option<Stream<'_>> {
    if TEXT_ART.contains(&input.format().name()) {
        return None;
    }
    let is_video = |stream: &Stream<'_>| {
        stream.parameters().medium() == Type::Video && !stream.disposition().contains(Disposition::ATTACHED_PIC)
    };
    input.streams().filter(is_video).min_by_key(|stream| {
        let (width, height) = ffi::input::picture_size(stream);
        std::cmp::Reverse(u64::from(width) * u64::from(height))
    })
}

impl Orientation {
    /// A display matrix shows the point (x, y) at (a·x + c·y, b·x + d·y), with y running down.
    fn of([a, b, _, c, d, ..]: [i32; 9]) -> Self {
        let mirrored = i64::from(a) * i64::from(d) < i64::from(b) * i64::from(c);
        // Where the x axis goes, once the mirroring is taken out.
        let sign = if mirrored { -1.0 } else { 1.0 };
        let angle = (sign * f64::from(b)).atan2(sign * f64::from(a));
        Self { mirrored, quarter_turns: ((angle / std::f64::consts::FRAC_PI_2).round() as i32).rem_euclid(4) as u8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_display_matrix_is_a_mirroring_and_a_turn() {
        let of = |a: i32, b: i32, c: i32, d: i32| {
            let found = Orientation::of([a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]);
            (found.mirrored, found.quarter_turns)
        };
        assert_eq!(of(1, 0, 0, 1), (false, 0));
        assert_eq!(of(0, 1, -1, 0), (false, 1), "a phone held upright");
        assert_eq!(of(-1, 0, 0, 1), (true, 0));
        assert_eq!(of(1, 0, 0, -1), (true, 2), "upside down is mirrored and turned twice");
        assert_eq!(of(0, 1, 1, 0), (true, 3));
    }
}
