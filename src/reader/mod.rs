//! Joins the first two stages, to read a file's video as frames.
//!
//! A job reads through a [`SpanReader`]. The public [`Reader`] is built in layers:
//!
//! | file | job |
//! | --- | --- |
//! | [`scan`], [`index`] | number the frames, from their packets |
//! | [`run`] | decode from one keyframe on, and give each frame its number |
//! | [`video`] | find a frame, by going on or by seeking |
//! | [`frames`], [`sound`], [`info`] | make what the caller gets |

mod frames;
mod index;
mod info;
mod options;
mod run;
mod scan;
mod sound;
mod span;
mod video;

use std::iter::repeat_n;
use std::thread;

use parking_lot::Mutex;

pub use self::frames::{Converter, Frames};
pub use self::info::{MediaInfo, TrackInfo, TrackKind};
pub use self::options::ReadOptions;
pub use self::sound::{Sound, SoundOptions};
pub use self::span::{Item, SpanReader};
use self::video::{Access, Video};
use crate::demux::Source;
use crate::engine::Engine;
use crate::error::{Result, require};
use crate::media::{Transfer, Warning};
use crate::os::{self, contain_panic};

/// Before a batch grows beyond this many bytes, the file must have packets for its frames.
const LARGEST_UNCHECKED_BATCH: usize = 1 << 30;
/// A request is read as a whole on several NVDEC engines if it spans so many keyframes and frames, in such short steps.
const LONG_READ_KEYFRAMES: usize = 3;
const LONG_READ_FRAMES: usize = 256;
const LONG_READ_STEP: usize = 32;
/// About how many clips NVDEC decodes for a thread in the time that a busy core takes for one.
const CLIPS_LEFT_FOR_EACH_CORE: usize = 3;

/// Reads a video's frames as RGB: in order, by index or by time.
///
/// However a frame is asked for, it has the same index, time and bytes. Frames come upright, with square pixels,
/// deinterlaced and tone-mapped. A reader may move to another thread, and may outlive its engine.
///
/// ```
/// use vidlane::{Engine, EngineConfig, ReadOptions, Reader, Transform};
///
/// # fn main() -> vidlane::Result<()> {
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/sample.mp4");
/// let engine = Engine::new(EngineConfig::default())?;
/// let options = ReadOptions::new().transform(Transform::new().size(224, 224));
/// let mut reader = Reader::open(&engine, path, &options)?;
///
/// let clip = reader.frames((0..16).step_by(4))?;
/// assert_eq!(clip.shape(), [4, 224, 224, 3]);
///
/// while let Some(batch) = reader.next_frames(32)? {
///     println!("{} frames from {} s", batch.len(), batch.times()[0]);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(derive_more::Debug)]
#[debug("Reader({:?})", video.name())]
pub struct Reader {
    video: Video,
    converter: Converter,
    /// The index at which reading in order goes on.
    position: usize,
}

impl Reader {
    /// Opens a path or [bytes](Source::bytes), and decodes the first frame to learn the video's format.
    ///
    /// With several GPUs, it uses the engine's first.
    pub fn open(engine: &Engine, source: impl Into<Source>, options: &ReadOptions) -> Result<Self> {
        Self::among(engine, source.into(), options, 1)
    }

    /// Reads frames by index from many videos side by side, on all the cores and NVDEC engines.
    ///
    /// It returns a result for each clip, in order, so one bad file spoils no other. A clip is a source with the
    /// indices that [`frames`](Self::frames) would take. A source may come more than once.
    pub fn read_clips<S: Into<Source>, I: IntoIterator<Item = usize> + Send>(
        engine: &Engine,
        clips: impl IntoIterator<Item = (S, I)>,
        options: &ReadOptions,
    ) -> Vec<Result<Frames>> {
        // The indices are not collected here, as a range may reach far beyond its video's end.
        let clips: Vec<(Source, I)> = clips.into_iter().map(|(source, indices)| (source.into(), indices)).collect();
        let count = clips.len();
        let waiting = Mutex::new(clips.into_iter().enumerate());
        // A thread takes clips while more than so many are left.
        let work = |reserve: usize| {
            let read = |(source, indices)| Self::among(engine, source, options, count)?.frames(indices);
            let own = std::iter::from_fn(|| Some(waiting.lock()).filter(|clips| clips.len() > reserve)?.next());
            own.map(|(number, clip)| (number, contain_panic("reading a clip", || read(clip)))).collect::<Vec<_>>()
        };
        let mut results = thread::scope(|scope| {
            // This thread works too, so all clips are read even if the system refuses others.
            let cores = options.cores().min(count);
            // A clip takes longer on the CPU, so the threads that overflow NVDEC leave the last ones to it.
            let extra = repeat_n(CLIPS_LEFT_FOR_EACH_CORE * cores, options.extra_clips(engine));
            let reserves = repeat_n(0, cores.saturating_sub(1)).chain(extra.filter(|&reserve| reserve < count));
            let spawn = |reserve| os::spawn_scoped(scope, "vidlane-read", move || work(reserve)).ok();
            let others: Vec<_> = reserves.map_while(spawn).collect();
            let mut results = work(0);
            results.extend(others.into_iter().flat_map(|other| other.join().expect("its panics are contained")));
            results
        });
        results.sort_unstable_by_key(|(number, _)| *number);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// For one of so many videos that are read together.
    fn among(engine: &Engine, source: Source, options: &ReadOptions, videos: usize) -> Result<Self> {
        options.cancel.check()?;
        let gpu = options.gpu(engine)?;
        let mut video = Video::open(source, &options.cancel)?;
        video.decoders = options.decoders(engine, video.first.size, videos);
        let source = video.first.format();
        let mut transform =
            options.transform.clone().upright(video.orientation.quarter_turns, video.orientation.mirrored);
        if source.colour.transfer == Transfer::Pq {
            transform.hdr_peak = transform.hdr_peak.or(video.hdr.peak());
        }
        let converter = Converter::new(&source, transform, options.share(videos), gpu, options.on_gpu)?;
        Ok(Self { video, converter, position: 0 })
    }

    /// The file's facts. As [`MediaInfo::of`] does, it reads all the packets of a file that doesn't list them.
    pub fn info(&mut self) -> Result<MediaInfo> {
        MediaInfo::of_video(&mut self.video)
    }

    /// The width and height of the frames that it gives.
    pub fn size(&self) -> (u32, u32) {
        (self.converter.size().width, self.converter.size().height)
    }

    /// How many frames there are, exactly. Where [packets can't tell](MediaInfo::frames_are_exact), it decodes them.
    pub fn frame_count(&mut self) -> Result<usize> {
        self.video.has_frame(usize::MAX)?;
        self.video.release_if_ended();
        Ok(self.video.index.times().len())
    }

    /// The index of the frame that is shown at this time, in seconds: the last whose own time is not later.
    ///
    /// The first frame counts as shown from 0. A time before that, or from the video's end on, is
    /// [out of range](crate::Error::OutOfRange).
    pub fn index_at(&mut self, seconds: f64) -> Result<usize> {
        self.video.number_at(seconds)
    }

    /// The frames with these indices, which count from 0. They may be in any order, and may repeat.
    ///
    /// It decodes only what they need, and doesn't seek for frames that soon follow those of the call before. An index
    /// past the end is [out of range](crate::Error::OutOfRange).
    pub fn frames(&mut self, indices: impl IntoIterator<Item = usize>) -> Result<Frames> {
        let mut checked = Vec::new();
        for index in indices {
            if !self.may_have(index, checked.len())? {
                return Err(self.video.past_the_end(index));
            }
            checked.push(index);
        }
        let mut places: Vec<_> = checked.iter().copied().zip(0..).collect();
        places.sort_unstable();
        let times = self.video.index.times();
        let wanted: Vec<_> = places.iter().map_while(|&(index, _)| times.get(index).copied()).collect();
        let access = if self.is_long(&places) { Access::Long } else { Access::Picked(&wanted) };

        let mut batch = self.converter.allocate(checked.len())?;
        batch.times.resize(checked.len(), 0.0);
        for (index, place) in places {
            let time = self.write(index, access, &mut batch, place)?;
            batch.times[place] = time.ok_or_else(|| self.video.past_the_end(index))?;
        }
        batch.indices = checked;
        batch.warnings = self.warnings();
        self.video.release_if_ended();
        Ok(batch)
    }

    /// The frames that are shown [at these times](Self::index_at), in seconds.
    pub fn frames_at(&mut self, seconds: impl IntoIterator<Item = f64>) -> Result<Frames> {
        let indices = seconds.into_iter().map(|seconds| self.index_at(seconds)).collect::<Result<Vec<_>>>()?;
        self.frames(indices)
    }

    /// The next frames in order: `count` of them, or fewer at the end, or `None` after it.
    ///
    /// It starts at frame 0, and only [`seek`](Self::seek) moves it elsewhere. After an error, it has not moved.
    pub fn next_frames(&mut self, count: usize) -> Result<Option<Frames>> {
        require!(count > 0, "count", "0: a batch has at least one frame");
        let mut room = 0;
        while room < count && self.may_have(self.position.saturating_add(room), room)? {
            room += 1;
        }
        if room == 0 {
            return Ok(None);
        }
        let mut batch = self.converter.allocate(room)?;
        for place in 0..room {
            let index = self.position.saturating_add(place);
            let Some(time) = self.write(index, Access::Long, &mut batch, place)? else { break };
            batch.indices.push(index);
            batch.times.push(time);
        }
        self.position += batch.len();
        batch.warnings = self.warnings();
        self.video.release_if_ended();
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    /// Makes [`next_frames`](Self::next_frames) go on at this index. It does no work yet.
    pub fn seek(&mut self, index: usize) {
        self.position = index;
    }

    /// A stretch of the file's sound. It fails if there is no audio track.
    pub fn sound(&mut self, options: &SoundOptions) -> Result<Sound> {
        sound::read(&mut self.video, options)
    }

    /// All that it has found so far to be damaged, and all that it leaves out. Each kind of damage is there once.
    pub fn warnings(&self) -> Vec<Warning> {
        self.video.warnings()
    }

    /// What has decoded the latest frames: `nvdec`, libavcodec's name for its decoder, or both with a `+`. It is empty
    /// before the first read.
    pub fn decoder(&self) -> &str {
        &self.video.decoder
    }

    /// `false` if this frame is known to be past the end. It would join so many others in a batch.
    fn may_have(&mut self, index: usize, others: usize) -> Result<bool> {
        self.video.index.reach(index)?;
        let bytes = others.saturating_mul(self.converter.frame_bytes().max(size_of::<usize>()));
        // Where frames must be counted, knowing for certain would decode them twice.
        if bytes > LARGEST_UNCHECKED_BATCH
            && self.video.index.is_counted(index)
            && index >= self.video.index.estimate()?
        {
            return self.video.has_frame(index);
        }
        Ok(self.video.index.count().is_none_or(|count| index < count))
    }

    /// Whether decoding every frame between these, on several engines, is faster than skipping on one.
    fn is_long(&self, places: &[(usize, usize)]) -> bool {
        let index = &self.video.index;
        let (Some(&(first, _)), Some(&(last, _))) = (places.first(), places.last()) else { return false };
        self.video.decoders.may_take_all_engines
            && last - first >= LONG_READ_FRAMES
            && places.windows(2).all(|pair| pair[1].0 - pair[0].0 <= LONG_READ_STEP)
            && (last >= index.listed()
                || index.keyframes_before(last) - index.keyframes_before(first) + 1 >= LONG_READ_KEYFRAMES)
    }

    /// Returns the frame's time, or `None` if it is past the end.
    fn write(&mut self, index: usize, access: Access<'_>, batch: &mut Frames, place: usize) -> Result<Option<f64>> {
        let Some((frame, ticks)) = self.video.frame(index, access)? else { return Ok(None) };
        self.converter.write(&frame.current.input.format(), Converter::source_of(frame), batch, place)?;
        Ok(Some(self.video.seconds(ticks)))
    }
}
