//! Amends the edit list of an MP4's video once the file is whole, so that it shows just the frames that it should.
//!
//! libavformat's edit begins with the first frame to be decoded, or at time 0, and only its newest releases hide an end.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::boxes::{self, FIELDS, Field, HEADER, find};
use crate::media::{MICROSECOND, Packet, Rational};

/// Follows the video's packets. Times are in microseconds.
#[derive(Default)]
pub struct VideoEdit {
    /// Of the first packet, and of the earliest that is to be shown.
    first_decoded: Option<i64>,
    first_shown: Option<i64>,
    /// Of the earliest of the last frames, which are there only because frames that are shown refer to them.
    hidden_from: Option<i64>,
}

impl VideoEdit {
    pub fn add(&mut self, packet: &Packet) {
        let time = packet.micros(packet.pts());
        self.first_decoded.get_or_insert(time);
        let earliest = match (packet.discard, time) {
            (false, 0..) => &mut self.first_shown,
            (true, 1..) => &mut self.hidden_from,
            _ => return,
        };
        *earliest = Some(earliest.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn apply(&self, path: &Path) -> io::Result<()> {
        if let Some((decoded, shown)) =
            self.first_decoded.zip(self.first_shown).filter(|(decoded, shown)| shown < decoded)
        {
            amend(path, |movie| begin_earlier(movie, decoded - shown))?;
        }
        self.hidden_from.map_or(Ok(()), |time| amend(path, |movie| shorten(movie, time)))
    }
}

fn amend(path: &Path, change: impl FnOnce(&mut [u8]) -> Option<()>) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let (start, mut movie) = boxes::read_movie(&mut file)?;
    change(&mut movie).ok_or_else(|| io::Error::other("its index has no edit list"))?;
    file.write_all_at(&movie, start)
}

/// Shows the pictures that lead the first keyframe, which libavformat has put an empty edit in the place of.
fn begin_earlier(movie: &mut [u8], micros: i64) -> Option<()> {
    let trak = *boxes::tracks(movie).first()?;
    let mdhd = find(movie, find(movie, trak + HEADER, b"mdia")? + HEADER, b"mdhd")?;
    let movie_clock = clock(movie, find(movie, 0, b"mvhd")?)?;
    let media_clock = clock(movie, mdhd)?;
    let [in_movie, in_media] = [movie_clock, media_clock].map(|clock| MICROSECOND.rescale(micros, clock) as u64);
    let edits = Edits::of(movie, trak)?;
    if edits.count().read(movie)? < 2 {
        return Some(());
    }
    let pause = edits.length(0).read(movie)?.saturating_sub(in_movie);
    let length = edits.length(1).read(movie)? + in_movie;
    let start = edits.start(1).read(movie)?.saturating_sub(in_media);
    let media_length = stated_length(movie, mdhd)?;
    media_length.write(movie, media_length.read(movie)?.max(movie_clock.rescale(length, media_clock) as u64))?;
    edits.length(0).write(movie, pause)?;
    let last = usize::from(pause > 0);
    edits.length(last).write(movie, length)?;
    edits.start(last).write(movie, start)?;
    if pause == 0 {
        // The second edit's bytes become a `free` box.
        let spare = edits.length(1).at;
        edits.count().write(movie, 1)?;
        Field { at: edits.elst, bytes: 4 }.write(movie, (spare - edits.elst) as u64)?;
        Field { at: spare, bytes: 4 }.write(movie, (edits.length(2).at - spare) as u64)?;
        movie.get_mut(spare + 4..spare + HEADER)?.copy_from_slice(b"free");
    }
    Some(())
}

/// Hides the video from this time on.
fn shorten(movie: &mut [u8], micros: i64) -> Option<()> {
    let mvhd = find(movie, 0, b"mvhd")?;
    let clock = clock(movie, mvhd)?;
    // A tick too many would show a frame too many.
    let nearest = MICROSECOND.rescale(micros, clock);
    let end = (nearest - i64::from(clock.rescale(nearest, MICROSECOND) > micros)).max(1) as u64;

    let tracks = boxes::tracks(movie);
    let edits = Edits::of(movie, *tracks.first()?)?;
    // An empty edit comes first if the video starts late.
    match edits.count().read(movie)? {
        1 => edits.length(0).write(movie, end)?,
        _ => edits.length(1).write(movie, end.saturating_sub(edits.length(0).read(movie)?))?,
    }

    let lengths: Vec<_> = tracks.iter().map(|&track| track_length(movie, track)).collect::<Option<_>>()?;
    lengths[0].write(movie, end)?;
    let longest = lengths.iter().filter_map(|length| length.read(movie)).max()?;
    stated_length(movie, mvhd)?.write(movie, longest)
}

/// The fields of a track's `elst` box.
struct Edits {
    elst: usize,
    width: usize,
}

impl Edits {
    fn of(movie: &[u8], trak: usize) -> Option<Self> {
        let elst = find(movie, find(movie, trak + HEADER, b"edts")? + HEADER, b"elst")?;
        Some(Self { elst, width: width(movie, elst)? })
    }

    fn count(&self) -> Field {
        Field { at: self.elst + FIELDS, bytes: 4 }
    }

    /// On the movie's clock.
    fn length(&self, edit: usize) -> Field {
        Field { at: self.elst + FIELDS + 4 + edit * (2 * self.width + 4), bytes: self.width }
    }

    /// On the media's clock.
    fn start(&self, edit: usize) -> Field {
        Field { at: self.length(edit).at + self.width, bytes: self.width }
    }
}

/// In an `mvhd` or `mdhd` box, it follows two dates.
fn timescale(movie: &[u8], header: usize) -> Option<Field> {
    Some(Field { at: header + FIELDS + 2 * width(movie, header)?, bytes: 4 })
}

fn stated_length(movie: &[u8], header: usize) -> Option<Field> {
    Some(Field { at: timescale(movie, header)?.at + 4, bytes: width(movie, header)? })
}

fn clock(movie: &[u8], header: usize) -> Option<Rational> {
    let ticks = u32::try_from(timescale(movie, header)?.read(movie)?).ok()?;
    (ticks > 0).then(|| Rational::new(1, ticks))
}

/// It follows two dates, the track's number and four spare bytes.
fn track_length(movie: &[u8], trak: usize) -> Option<Field> {
    let tkhd = find(movie, trak + HEADER, b"tkhd")?;
    let bytes = width(movie, tkhd)?;
    Some(Field { at: tkhd + FIELDS + 2 * bytes + 8, bytes })
}

/// How many bytes each time in a box has, which its version tells.
fn width(movie: &[u8], at: usize) -> Option<usize> {
    Some(if *movie.get(at + HEADER)? == 0 { 4 } else { 8 })
}
