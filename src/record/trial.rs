//! Finds the settings that can never work: at the start where that is possible, and else at a camera's first frame.

use std::io;
use std::path::Path;

use rustix::fs::Access;

use super::source::Source;
use super::{CameraSettings, Channel, copy};
use crate::config::{Destination, EncoderChoice, Input, LiveTarget, Output};
use crate::demux::v4l2::Coding;
use crate::encode::libavcodec;
use crate::engine::Engine;
use crate::error::{Error, Result, Unavailable};
use crate::media::{MAX_SIDE, Pattern, PixelFormat, Rational, RawPacking, Size};
use crate::os::{self, CancelToken};
use crate::pipeline::Passthrough;

/// Whatever works for some camera's pictures works for one of these formats, at one of these sizes.
const DECODED_FORMATS: [PixelFormat; 3] = [PixelFormat::Nv12, PixelFormat::Yuv420p10, PixelFormat::Yuv444p];
const SIZES: [Size; 2] = [Size::new(640, 480), Size::new(64, 48)];
/// A device may give these too.
const MOSAICS: [PixelFormat; 2] =
    [PixelFormat::Bayer(Pattern::Rggb, RawPacking::Bits8), PixelFormat::Bayer(Pattern::Rggb, RawPacking::Bits16)];

impl Channel {
    /// Opens the conversion, the encoder and the folder, or a `stand_in` for that, and records nothing. This finds a
    /// wrong setting at once, even if the camera is away. Trouble that can pass by itself is no error.
    pub fn try_out(&self, engine: &Engine, stand_in: Option<&Path>) -> Result<()> {
        let mut settings = self.settings.clone();
        if let Some(stand_in) = stand_in {
            let folder = std::mem::replace(&mut settings.segments.folder, stand_in.into());
            check_folder(&folder).map_err(|cause| Error::writing(&folder, &cause))?;
        }
        let outcome = if self.is_copied() { try_copying(&settings) } else { self.try_encoding(engine, &settings) };
        match outcome {
            Err(Error::Output { kind: Some(kind), .. }) if os::is_full(kind) => Ok(()),
            Err(error) if error.shortage().is_none() => Err(error),
            _ => Ok(()),
        }
    }

    fn try_encoding(&self, engine: &Engine, settings: &CameraSettings) -> Result<()> {
        let prepare = |input| engine.prepare(input, vec![settings.output().into()], None);
        let mut attempts = self.possible_inputs().into_iter().map(prepare);
        let likeliest = attempts.next().expect("every source has one");
        let prepared = likeliest.or_else(|error| attempts.find(|other| !is_refusal(other)).unwrap_or(Err(error)));
        let (_feed, pipeline, _) = prepared?.start(CancelToken::default())?;
        pipeline.finish().map(drop)
    }

    /// A live output touches its folder only with the first frame.
    pub fn check_playlist_folders(&self) -> Result<()> {
        for target in &self.settings.live {
            if let Destination::Live(address) = Output::live(target).destination
                && let LiveTarget::Hls { playlist } = address.parse()?
            {
                check_folder(os::folder_of(&playlist)).map_err(|cause| Error::writing(&playlist, &cause))?;
            }
        }
        Ok(())
    }

    /// Whether the settings ask an encoder for what it can't do, rather than for one that this machine lacks.
    pub fn is_wrong_for_its_encoder(&self, error: &Error, engine: &Engine) -> bool {
        let is_missing = match &self.settings.encoding.encoder {
            EncoderChoice::Named(name) => libavcodec::codec_of_encoder(name).is_err(),
            _ => false,
        };
        is_lasting(error, engine) && !is_missing
    }

    /// The source's frames as far as they are known, with each guess for the rest. The likeliest comes first.
    fn possible_inputs(&self) -> Vec<Input> {
        let settings = &self.settings;
        let options = &settings.source;
        let (formats, size) = match (&self.source, options.input_format) {
            (Source::Pattern(pattern), _) => {
                return vec![settings.input(pattern.input(), pattern.rate, pattern.audio_format())];
            }
            (Source::Network(..), _) => (DECODED_FORMATS.to_vec(), None),
            (_, Some(Coding::Raw(format))) => (vec![format.pixels], options.input_size),
            (_, Some(Coding::Jpeg)) => (DECODED_FORMATS.to_vec(), options.input_size),
            (_, None) => ([&DECODED_FORMATS[..], &MOSAICS].concat(), options.input_size),
        };
        let sizes = size.map_or_else(|| SIZES.map(|size| self.holding_the_crop(size)).to_vec(), |size| vec![size]);
        let rate = options.input_rate.unwrap_or(Rational::new(30, 1));
        let input = |pixels, size: Size| settings.input(Input::new(pixels, size.width, size.height), rate, None);
        sizes.into_iter().flat_map(|size| formats.iter().map(move |&pixels| input(pixels, size))).collect()
    }

    fn holding_the_crop(&self, size: Size) -> Size {
        let Some(crop) = self.settings.transform.crop else { return size };
        let side =
            |side: u32, start: u32, length| start.saturating_add(length).clamp(side, MAX_SIDE).next_multiple_of(2);
        Size::new(side(size.width, crop.x, crop.size.width), side(size.height, crop.y, crop.size.height))
    }
}

fn try_copying(settings: &CameraSettings) -> Result<()> {
    Passthrough::start(settings.output(), copy::stand_in(&settings.segments)?, None)?.finish()
}

fn is_refusal<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.shortage().is_none())
}

/// Whether a pipeline with the same settings and pictures would fail again, however long one waited.
pub fn is_lasting(error: &Error, engine: &Engine) -> bool {
    match error {
        Error::Config { .. }
        | Error::Unavailable(Unavailable::Unsupported { .. } | Unavailable::PictureTooSmall { .. }) => true,
        Error::Encoder { name, .. } if name == "auto" => !engine.uses_gpu(),
        // A hardware encoder may only be busy. FFmpeg's have names like h264_nvenc.
        Error::Encoder { name, .. } => libavcodec::codec_of_encoder(name).is_ok() && !name.contains('_'),
        _ => false,
    }
}

/// Fails as recording into the folder would, but makes nothing.
fn check_folder(folder: &Path) -> io::Result<()> {
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    if !nearest.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    Ok(rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK)?)
}
