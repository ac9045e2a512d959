//! Finds boxes in an MP4 or QuickTime file that libavformat has written, so that its index can be amended.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

/// The bytes of a box's size and type.
pub const HEADER: usize = 8;
/// Where a box's own fields begin, after its version and flags.
pub const FIELDS: usize = HEADER + 4;

/// Where the contents of the `moov` box begin, and those contents. A transcode has that box before its media.
pub fn read_movie(file: &mut File) -> io::Result<(u64, Vec<u8>)> {
    loop {
        let mut header = [[0; 4]; 2];
        file.read_exact(header.as_flattened_mut())?;
        let [size, kind] = header;
        let length = u32::from_be_bytes(size).saturating_sub(HEADER as u32);
        if &kind == b"moov" {
            let start = file.stream_position()?;
            let mut contents = vec![0; length as usize];
            return file.read_exact(&mut contents).map(|()| (start, contents));
        }
        file.seek(SeekFrom::Current(length.into()))?;
    }
}

/// Where the first box of this kind begins, among the one at `from` and those after it.
pub fn find(head: &[u8], from: usize, kind: &[u8; 4]) -> Option<usize> {
    let mut boxes = std::iter::successors(Some(from), |&at| Some(at + size(head, at)?));
    boxes.find(|&at| head.get(at + 4..at + HEADER) == Some(kind))
}

pub fn size(head: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*head.get(at..)?.first_chunk()?) as usize).filter(|&size| size >= HEADER)
}

/// Where each `trak` box begins, in the contents of a `moov` box.
pub fn tracks(movie: &[u8]) -> Vec<usize> {
    std::iter::successors(find(movie, 0, b"trak"), |&at| find(movie, at + size(movie, at)?, b"trak")).collect()
}

/// A big-endian number in the index.
#[derive(Clone, Copy)]
pub struct Field {
    pub at: usize,
    pub bytes: usize,
}

impl Field {
    pub fn read(self, movie: &[u8]) -> Option<u64> {
        Some(movie.get(self.at..self.at + self.bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn write(self, movie: &mut [u8], number: u64) -> Option<()> {
        movie.get_mut(self.at..self.at + self.bytes)?.copy_from_slice(&number.to_be_bytes()[8 - self.bytes..]);
        Some(())
    }
}
