//! Gets a stretch of time back out of a recording, without decoding a picture.
//!
//! An [`Archive`] is one camera's segments. A survey of them gives the [`Footage`] of a stretch, which is all that a
//! listing needs. To export it, its pieces are grouped into [`Clip`]s, and each is written to a file.

mod clip;
mod footage;
mod packets;
mod sound;
mod when;
mod write;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use self::clip::Clip;
pub use self::footage::Footage;
use self::footage::micros;
pub use self::when::Clock;
pub use self::write::Written;
use crate::error::{Error, Result};
use crate::media::timestamps::SECOND;
use crate::media::{AudioCodec, Container, Warning};
use crate::mux::siblings;
use crate::mux::stored::{StoredSegment, is_marked};
use crate::os::{self, CancelToken, Draft};

/// A running recorder has a frame on the disk this long after it was captured.
const SYNCED_WITHIN: i64 = 5 * SECOND / 2;
/// A stretch that ends within this time from now is waited for.
const LONGEST_WAIT: i64 = 60 * SECOND;

/// One camera's segments in one folder.
pub struct Archive {
    pub camera: String,
    folder: PathBuf,
    /// By the times in their names.
    segments: Vec<StoredSegment>,
}

/// Where and how footage is to be written.
pub struct Target {
    pub path: PathBuf,
    pub container: Container,
    pub overwrite: bool,
    pub no_audio: bool,
    pub audio_codec: Option<AudioCodec>,
}

impl Archive {
    /// The one of this camera, or else those of all, by name. There is at least one.
    pub fn find(folder: &Path, camera: Option<&str>) -> Result<Vec<Self>> {
        let all = Self::all_in(folder)?;
        let names = Vec::from_iter(all.iter().map(|archive| &*archive.camera)).join(", ");
        let found: Vec<_> = all.into_iter().filter(|it| camera.is_none_or(|name| name == it.camera)).collect();
        match camera {
            _ if !found.is_empty() => Ok(found),
            Some(name) if !names.is_empty() => {
                Err(Error::input(folder, format!("it has no segments of a camera {name:?} (it has {names})")))
            }
            _ => Err(Error::input(folder, "it has no segments (name the folder that `vidlane record` wrote to)")),
        }
    }

    fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let mut segments = StoredSegment::all_in(folder).map_err(|cause| {
            Error::input(folder, format!("{cause} (name the folder that `vidlane record` wrote to)"))
        })?;
        let key = |it: &StoredSegment| (it.camera.clone(), it.named, it.number);
        segments.sort_by_cached_key(key);
        // A converted copy beside a segment differs from it only in its extension.
        let originals = segments.chunk_by(|a, b| key(a) == key(b)).map(|twins| match twins {
            [only] => only,
            _ => twins.iter().find(|twin| is_marked(&twin.path)).unwrap_or(&twins[0]),
        });
        let segments: Vec<_> = originals.cloned().collect();
        let archive = |own: &[StoredSegment]| Self {
            camera: own[0].camera.clone(),
            folder: folder.to_owned(),
            segments: own.to_vec(),
        };
        Ok(segments.chunk_by(|a, b| a.camera == b.camera).map(archive).collect())
    }

    pub fn survey(&self, stretch: Range<i64>, stop: &CancelToken) -> Result<Footage> {
        Footage::survey(&self.segments, stretch, stop)
    }

    /// The same, but if the stretch ends about now, it waits for a running recorder to write the last of it.
    pub fn survey_when_written(&self, stretch: Range<i64>, stop: &CancelToken) -> Result<Footage> {
        // The folder was listed a moment ago, so this errs towards looking again.
        let age = micros(SystemTime::now()).saturating_sub(stretch.end);
        let footage = self.survey(stretch.clone(), stop)?;
        let is_whole = footage.covered.last().is_some_and(|run| run.times.end == stretch.end);
        if is_whole || !(-LONGEST_WAIT..SYNCED_WITHIN).contains(&age) {
            return Ok(footage);
        }
        stop.sleep(Duration::from_micros((SYNCED_WITHIN - age) as u64));
        Self::find(&self.folder, Some(&self.camera))?[0].survey(stretch, stop)
    }

    /// For a stretch in which it has no frame.
    pub fn nothing_recorded(&self, stretch: &Range<i64>, clock: &Clock) -> Error {
        let end = |word, time| {
            if [i64::MIN, i64::MAX].contains(&time) { String::new() } else { format!(" {word} {}", clock.show(time)) }
        };
        let asked = end("from", stretch.start) + &end("to", stretch.end);
        let [first, last] = [0, self.segments.len() - 1].map(|place| clock.show(micros(self.segments[place].named)));
        let hint = format!("its first segment begins at {first} and its last at {last}; --list shows what is covered");
        Error::input(&self.folder, format!("{} has no frame{asked} ({hint})", self.camera))
    }
}

impl Target {
    pub fn container_of(path: &Path) -> Result<Container> {
        let is_fit =
            |it: &Container| matches!(it, Container::Mp4 | Container::Mov | Container::Matroska | Container::MpegTs);
        let problem = || format!("{} must end in .mp4, .mov, .mkv or .ts", path.display());
        Container::of(path).ok().filter(is_fit).ok_or_else(|| Error::config("output name", problem()))
    }

    /// Refuses to replace a segment of any camera by any path, and to write a file that would be taken for one.
    pub fn check(&self, archive: &Archive) -> Result<()> {
        let path = &self.path;
        let is_named_so = [path, &Draft::resolve(path)].iter().any(|path| StoredSegment::named(path).is_some());
        let is_linked = || {
            let segments = StoredSegment::all_in(&archive.folder).unwrap_or_default();
            segments.iter().any(|segment| os::is_same_file(&segment.path, path))
        };
        if is_named_so || path.is_file() && (is_marked(path) || is_linked()) {
            let problem = format!("{} is a segment, or is named as one (choose another name)", path.display());
            return Err(Error::config("output name", problem));
        }
        self.audio_codec.map_or(Ok(()), |codec| self.container.check_audio(codec))?;
        Draft::check(path, self.overwrite)
    }

    /// Adds each file to `written` once it is whole. There are several only if one can't hold the footage.
    pub fn write(
        &self,
        footage: &Footage,
        clock: &Clock,
        stop: &CancelToken,
        progress: &dyn Fn(),
        written: &mut Vec<Written>,
    ) -> Result<()> {
        for piece in &footage.pieces {
            let codec = piece.video.codec;
            let problem = || format!("{} can't hold the recording's {codec} (write a .mkv file)", self.container);
            self.container.check_video(codec).map_err(|_| Error::config("output name", problem()))?;
        }
        Draft::sweep(std::iter::once(self.path.clone()), |_| false);
        let free = siblings(&self.path).filter(|path| path.symlink_metadata().is_err());
        let paths = std::iter::once(self.path.clone()).chain(free);
        for (clip, path) in Clip::of(&footage.pieces, self.container).iter().zip(paths) {
            let mut file = write::write(clip, &path, self, stop, progress)?;
            let begins = clock.show(file.times.start);
            let parted = clip.parted_by.map(|why| format!("what follows {begins} is in {}: {why}", path.display()));
            let shortened = clip.skips.iter().map(|skip| {
                let seconds = (clip.clock_at(skip.start) - clip.clock_at(file.times.start)) as f64 / 1e6;
                format!("a gap of over an hour is shortened to a second, at {seconds:.1} s in {}", path.display())
            });
            let caveats: Vec<_> = parted.into_iter().chain(shortened).map(Warning::Caveat).collect();
            file.warnings.extend(caveats);
            written.push(file);
        }
        Ok(())
    }
}
