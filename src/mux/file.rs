//! A plain file, which gets its name only at the end.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Sink, SinkContext, VideoStream};
use crate::config::Output;
use crate::error::{Error, Result};
use crate::media::{Container, Extras, FieldOrder, Packet, Range, Siting, Sound, StreamKind, VideoFormat};
use crate::os::{Draft, HeldDraft, Interruptible};
use crate::stats::Ticket;

/// What a file that is made from another takes over from it. Its frames keep their times, to stay in step with the
/// other tracks, and it is deleted unless it is whole.
pub struct Transcoded {
    /// Overrules the file's extension.
    pub container: Container,
    pub modified: Option<SystemTime>,
    pub extras: Extras,
    /// If this is given, it gets the finished file in place of the file's name.
    pub held: Option<HeldDraft>,
    /// For HLS, the playlist that is to list the file's segments.
    #[cfg(feature = "ffmpeg")]
    pub playlist: Option<super::hls::MediaPlaylist>,
}

impl Transcoded {
    /// Of a stream after the video.
    fn is_audio(&self, stream: usize) -> bool {
        self.extras.tracks.get(stream - 1).is_some_and(|track| track.kind == StreamKind::Audio)
    }
}

/// Lays packets out in one kind of file.
pub trait FileWriter: Send {
    fn write(&mut self, packet: Packet) -> Result<()>;

    /// Takes pushed audio. Returns how many of the samples were left out.
    fn write_audio(&mut self, audio: &Sound) -> Result<usize> {
        Ok(audio.samples())
    }

    /// Writes whatever ends the file, and flushes.
    fn finish(&mut self) -> Result<()>;
}

/// The names under which a recording goes on: after `a.mp4` come `a.2.mp4`, `a.3.mp4` and so on.
pub fn siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    (2u64..).map(|number| {
        let mut ending = std::ffi::OsString::from(format!("{number}."));
        ending.push(path.extension().unwrap_or_default());
        path.with_extension(ending)
    })
}

pub fn frame_log_path(video: &Path) -> PathBuf {
    let mut path = video.as_os_str().to_owned();
    path.push(".frames.csv");
    path.into()
}

/// Decides the fate of a file: published, salvaged or deleted. A new stream goes into a numbered sibling.
pub struct FileSink {
    path: PathBuf,
    overwrite: bool,
    is_real_time: bool,
    transcoded: Option<Transcoded>,
    context: SinkContext,
    /// `None` only after an error.
    open: Option<(Box<dyn FileWriter>, Draft)>,
    has_video: bool,
}

impl FileSink {
    pub fn open(
        path: PathBuf,
        output: &Output,
        transcoded: Option<Transcoded>,
        video: &VideoStream,
        context: &SinkContext,
    ) -> Result<Self> {
        let context = context.clone();
        let mut sink = Self {
            path: path.clone(),
            overwrite: output.overwrite,
            is_real_time: output.encoding.live,
            transcoded,
            context,
            open: None,
            has_video: false,
        };
        sink.start(&path, video)?;
        Ok(sink)
    }

    fn start(&mut self, path: &Path, video: &VideoStream) -> Result<()> {
        let container = self.transcoded.as_ref().map_or_else(|| Container::of(&self.path), |it| Ok(it.container))?;
        let create = if self.transcoded.is_some() { Draft::create } else { Draft::create_recording };
        let (mut draft, file) = create(path, self.overwrite, &self.context.aborted)?;
        draft.modified = self.transcoded.as_ref().and_then(|transcoded| transcoded.modified);
        let writer: Box<dyn FileWriter> = match container.muxer() {
            None => Box::new(BareWriter::new(file, path, container, video)?),
            #[cfg(feature = "ffmpeg")]
            Some(_) => {
                use super::muxer::{MuxMode, Muxer};
                let pushed = if self.is_real_time { MuxMode::Plain } else { MuxMode::Offline };
                let mode = self.transcoded.as_ref().map_or(pushed, MuxMode::Transcode);
                Box::new(Muxer::for_file(file, &draft, container, video, self.context.audio.as_ref(), mode)?)
            }
            #[cfg(not(feature = "ffmpeg"))]
            Some(_) => return Err(super::needs_ffmpeg()),
        };
        #[cfg(feature = "ffmpeg")]
        let writer = if self.transcoded.is_some() { super::captions::Captioner::wrap(writer, video) } else { writer };
        self.open = Some((writer, draft));
        self.context.counters.stats().written.size = Some(video.pictures().format.size);
        Ok(())
    }

    fn file(&mut self) -> &mut (Box<dyn FileWriter>, Draft) {
        self.open.as_mut().expect("after an error, a sink is only closed")
    }

    fn end(&mut self, whole: bool) -> Result<()> {
        let Some((mut writer, mut draft)) = self.open.take() else { return Ok(()) };
        // A recording can't be made again, so what there is of it is kept.
        let is_recording = self.transcoded.is_none();
        if !std::mem::take(&mut self.has_video) || (!whole && !is_recording) {
            if whole {
                tracing::warn!("no frame came, so {} was not made", draft.path().display());
            }
            return Ok(());
        }
        let finished = writer.finish();
        drop(writer);
        self.context.counters.stats().written.streamed_bytes = draft.streamed_bytes();
        #[cfg(feature = "ffmpeg")]
        if let (Ok(()), Some(Transcoded { extras, .. }), Some(path)) =
            (&finished, &self.transcoded, draft.temporary_path())
        {
            super::cover::fill_in(path, extras).map_err(|cause| Error::writing(draft.path(), &cause))?;
        }
        self.context.aborted.check()?;

        if let Some(held) = self.transcoded.as_ref().and_then(|transcoded| transcoded.held.as_ref()) {
            return finished.map(|()| held.put(draft));
        }
        let plays = finished.is_ok();
        let mut outcome = finished.and_then(|()| if whole { draft.publish() } else { Ok(()) });
        if whole && outcome.is_ok() {
            return Ok(());
        }
        let Some(kept) = is_recording.then(|| draft.salvage(plays)).flatten() else {
            return outcome;
        };
        let state = if plays { "" } else { " has no ending, so it may need repair, and" };
        let note = format!("what was recorded{state} is in {}", kept.display());
        tracing::warn!("{note}");
        if let Err(Error::Output { problem, .. }) = &mut outcome {
            *problem = format!("{problem}; {note}");
        }
        outcome
    }
}

impl Sink for FileSink {
    fn write(&mut self, packet: Packet, ticket: Ticket) -> Result<()> {
        let bytes = packet.data().len();
        self.write_copied(packet)?;
        ticket.encoded(bytes);
        Ok(())
    }

    fn write_copied(&mut self, packet: Packet) -> Result<()> {
        let is_video = packet.stream == 0;
        if self
            .transcoded
            .as_ref()
            .is_some_and(|it| if is_video { !packet.discard } else { it.is_audio(packet.stream) })
        {
            self.context.counters.stats().written.add(&packet);
        }
        let is_transcoded = self.transcoded.is_some();
        let bytes = packet.size;
        let (writer, draft) = self.file();
        writer.write(packet)?;
        if is_transcoded {
            draft.write_back(bytes);
        }
        self.has_video |= is_video;
        Ok(())
    }

    fn restart(&mut self, video: &VideoStream) -> Result<()> {
        let (_, draft) = self.file();
        let path = draft.path().to_owned();
        if draft.temporary_path().is_none() {
            return Err(Error::output(&path, "a pipe can't take a new size (keep the format, or write to a file)"));
        }
        if !self.has_video {
            return self.start(&path, video);
        }
        self.end(true)?;
        let free = siblings(&self.path).find(|path| path.symlink_metadata().is_err());
        self.overwrite = false;
        self.start(&free.expect("the numbers never end"), video)
    }

    fn write_audio(&mut self, audio: &Sound) -> Result<()> {
        let (writer, _) = self.file();
        let left_out = writer.write_audio(audio)?;
        self.context.count_dropped_audio(left_out);
        Ok(())
    }

    fn close(mut self: Box<Self>, whole: bool) -> Result<()> {
        self.end(whole)
    }
}

/// Writes packets one after another: `.yuv`, `.h264` and `.hevc`, and with a few words between them `.y4m`.
struct BareWriter {
    file: BufWriter<Interruptible>,
    path: PathBuf,
    before_each: &'static [u8],
}

impl BareWriter {
    fn new(file: Interruptible, path: &Path, container: Container, video: &VideoStream) -> Result<Self> {
        let mut writer = Self { file: BufWriter::new(file), path: path.to_owned(), before_each: b"" };
        if container == Container::Y4m {
            writer.put(y4m_header(video)?.as_bytes())?;
            writer.before_each = b"FRAME\n";
        }
        Ok(writer)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| Error::writing(&self.path, &cause))
    }
}

impl FileWriter for BareWriter {
    fn write(&mut self, packet: Packet) -> Result<()> {
        self.put(self.before_each)?;
        self.put(packet.data())
    }

    fn finish(&mut self) -> Result<()> {
        self.file.flush().map_err(|cause| Error::writing(&self.path, &cause))
    }
}

fn y4m_header(video: &VideoStream) -> Result<String> {
    let VideoFormat { pixels, size, colour, aspect, fields, .. } = video.pictures().format;
    let name = pixels.name().trim_end_matches("le");
    let layout = match (name.strip_prefix("yuv"), name.strip_prefix("gray"), colour.siting) {
        (Some("420p"), _, Siting::Centre) => "420jpeg".to_owned(),
        (Some("420p"), _, Siting::TopLeft) => "420paldv".to_owned(),
        (Some("420p"), ..) => "420mpeg2".to_owned(),
        (Some(planar), ..) => planar.trim_end_matches('p').to_owned(),
        (_, Some(depth), _) => format!("mono{depth}"),
        _ => return Err(Error::config("output name", format!("Y4M can't hold {pixels} (write a .yuv file)"))),
    };
    let scan = match fields {
        FieldOrder::Progressive => 'p',
        FieldOrder::TopFirst => 't',
        FieldOrder::BottomFirst => 'b',
    };
    let range = if colour.range == Range::Full { "FULL" } else { "LIMITED" };
    let rate = video.timing.rate;
    Ok(format!(
        "YUV4MPEG2 W{} H{} F{}:{} I{scan} A{}:{} C{layout} XCOLORRANGE={range}\n",
        size.width, size.height, rate.num, rate.den, aspect.num, aspect.den
    ))
}
