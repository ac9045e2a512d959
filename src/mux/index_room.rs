//! Keeps room for an MP4's index before its media, so that a large file is written only once.
//!
//! libavformat otherwise moves the whole file to put the index at the front, which takes as long as a copy did. The
//! room is for the largest index that the expected packets could have. If more come, the file is moved after all. If
//! the file turns out small, the gap that the index leaves is closed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::boxes::{self, HEADER};
use crate::media::{ExpectedSize, Extras, Packet, StreamInfo, StreamKind, Tags};

/// The most that a sample adds: an entry in each of stts, ctts, stsz, stsc, co64, stss, sdtp and sbgp.
const SAMPLE_BYTES: u64 = 8 + 8 + 4 + 12 + 8 + 4 + 1 + 8;
/// Far more than the boxes of a track, or those around a tag or a chapter, take beyond their contents.
const TRACK_BYTES: usize = 4096;
const TAG_BYTES: usize = 256;
/// The gap may be these shares of the file at most. A file of a lower bit rate is moved quickly enough.
const MOST_SHARE_OF_COPY: f64 = 0.02;
const MOST_SHARE_OF_ENCODE: f64 = 0.005;

pub struct IndexRoom {
    path: PathBuf,
    pub bytes: u32,
    /// The most that the index can need so far.
    needed: u64,
    kinds: Vec<StreamKind>,
    most_share: f64,
}

impl IndexRoom {
    /// `None` unless the extras tell how large the file will be, and the room is a small part of that.
    pub fn new(path: &Path, video: &StreamInfo, extras: &Extras) -> Option<Self> {
        let ExpectedSize { packets, bytes: file_bytes } = extras.expected?;
        let streams = || std::iter::once(video).chain(&extras.tracks);
        let of_tags =
            |tags: &Tags| tags.0.iter().map(|(key, value)| TAG_BYTES + key.len() + value.len()).sum::<usize>();
        let tracks: usize = streams().map(|track| TRACK_BYTES + 2 * track.headers.len() + of_tags(&track.tags)).sum();
        let side_data: usize = video.stated.side_data.iter().map(|(_, bytes)| bytes.len()).sum();
        let chapters: usize = extras.chapters.iter().map(|chapter| TAG_BYTES + chapter.title.len()).sum();
        // Chapters and the timecode have tracks of their own.
        let others = 3 * TRACK_BYTES + of_tags(&extras.tags) + of_tags(&extras.video_tags);
        let needed = (tracks + side_data + chapters + others) as u64;
        let bytes = i32::try_from(packets.saturating_mul(SAMPLE_BYTES).saturating_add(needed)).ok()?.cast_unsigned();
        let kinds = streams().map(|track| track.kind).collect();
        let most_share = if extras.copy.is_some() { MOST_SHARE_OF_COPY } else { MOST_SHARE_OF_ENCODE };
        let is_small = f64::from(bytes) <= most_share * file_bytes as f64;
        is_small.then(|| Self { path: path.to_owned(), bytes, needed, kinds, most_share })
    }

    pub fn add(&mut self, packet: &Packet) {
        // The muxer adds an empty sample between two subtitles.
        self.needed += if self.kinds[packet.stream] == StreamKind::Subtitle { 2 * SAMPLE_BYTES } else { SAMPLE_BYTES };
    }

    pub fn is_enough(&self) -> bool {
        self.needed <= u64::from(self.bytes)
    }

    /// Makes a `free` box of the room, which follows the file's first box.
    pub fn give_up(&self) -> io::Result<()> {
        let file = self.open()?;
        let first_size = read_size(&file, 0)?;
        file.write_all_at([self.bytes.to_be_bytes(), *b"free"].as_flattened(), first_size)
    }

    /// Once the index is written, moves the media up to it if the `free` box between them is too much of the file.
    pub fn close_large_gap(&self) -> io::Result<()> {
        let mut file = self.open()?;
        let (movie_start, mut movie) = boxes::read_movie(&mut file)?;
        let gap_start = movie_start + movie.len() as u64;
        let gap = read_size(&file, gap_start)?;
        if gap as f64 <= self.most_share * file.metadata()?.len() as f64 {
            return Ok(());
        }
        move_chunks_up(&mut movie, gap).ok_or_else(|| io::Error::other("its index has no chunk offsets"))?;
        file.write_all_at(&movie, movie_start)?;

        // `io::copy` would ask the system, which refuses ranges of one file that overlap.
        let mut buffer = vec![0; 1 << 20];
        let mut position = gap_start;
        while let count @ 1.. = file.read_at(&mut buffer, position + gap)? {
            file.write_all_at(&buffer[..count], position)?;
            position += count as u64;
        }
        file.set_len(position)
    }

    fn open(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(&self.path)
    }
}

/// Of the box that begins here.
fn read_size(file: &File, position: u64) -> io::Result<u64> {
    let mut size = [0; 4];
    file.read_exact_at(&mut size, position)?;
    Ok(u32::from_be_bytes(size).into())
}

/// Takes so many bytes from the offset of every chunk of every track.
fn move_chunks_up(movie: &mut [u8], distance: u64) -> Option<()> {
    for track in boxes::tracks(movie) {
        let path = [b"mdia", b"minf", b"stbl"];
        let table = path.into_iter().try_fold(track, |parent, kind| boxes::find(movie, parent + HEADER, kind))?;
        let own = &movie[..table + boxes::size(movie, table)?];
        let find = |kind, bytes| Some((boxes::find(own, table + HEADER, kind)?, bytes));
        let (offsets, bytes) = find(b"stco", 4).or_else(|| find(b"co64", 8))?;
        // A count comes before the offsets.
        for at in (offsets + boxes::FIELDS + 4..offsets + boxes::size(movie, offsets)?).step_by(bytes) {
            let offset = boxes::Field { at, bytes };
            offset.write(movie, offset.read(movie)?.checked_sub(distance)?)?;
        }
    }
    Some(())
}
