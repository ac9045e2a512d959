//! Ends an MP4's video before its last frames, which it holds only because frames that are shown refer to them.
//!
//! libavformat writes an edit list that hides all before time 0, but only its newest releases hide an end. So the
//! lengths in the index are shortened once the file is whole.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::boxes::{self, FIELDS, Field, HEADER, find};
use crate::media::{MICROSECOND, Rational};

/// Hides the first track from this time on, in microseconds.
pub fn end_video_at(path: &Path, micros: i64) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let (start, mut movie) = boxes::read_movie(&mut file)?;
    shorten(&mut movie, micros).ok_or_else(|| io::Error::other("its index has no edit list"))?;
    file.write_all_at(&movie, start)
}

fn shorten(movie: &mut [u8], micros: i64) -> Option<()> {
    let mvhd = find(movie, 0, b"mvhd")?;
    let timescale = Field { at: mvhd + FIELDS + 2 * width(movie, mvhd)?, bytes: 4 };
    let clock = Rational::new(1, u32::try_from(timescale.read(movie)?).ok().filter(|&ticks| ticks > 0)?);
    // A tick too many would show a frame too many.
    let nearest = MICROSECOND.rescale(micros, clock);
    let end = (nearest - i64::from(clock.rescale(nearest, MICROSECOND) > micros)).max(1) as u64;

    let tracks = boxes::tracks(movie);
    let elst = find(movie, find(movie, tracks.first()? + HEADER, b"edts")? + HEADER, b"elst")?;
    let bytes = width(movie, elst)?;
    let edit = |number: usize| Field { at: elst + FIELDS + 4 + number * (2 * bytes + 4), bytes };
    // An empty edit comes first if the video starts late.
    match (Field { at: elst + FIELDS, bytes: 4 }).read(movie)? {
        1 => edit(0).write(movie, end)?,
        _ => edit(1).write(movie, end.saturating_sub(edit(0).read(movie)?))?,
    }

    let lengths: Vec<_> = tracks.iter().map(|&track| track_length(movie, track)).collect::<Option<_>>()?;
    lengths[0].write(movie, end)?;
    let longest = lengths.iter().filter_map(|length| length.read(movie)).max()?;
    Field { at: timescale.at + 4, bytes: width(movie, mvhd)? }.write(movie, longest)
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
