//! Adds the boxes of 360° and stereoscopic video to an MP4 or QuickTime file. libavformat writes none into QuickTime.
//! Into MP4, release 9 also writes a `vexu` box, from which it then reads the stereo layout as unknown.
//!
//! The video handler's name is padded by their length. Once the file is whole they take the padding's bytes, so the index
//! keeps its size and no sample moves.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::boxes::{HEADER, find, size};
use crate::media::{Container, Projection, Sphere, StereoPacking, Tags, Views};

/// The video's description lies within this many bytes of the start, as the index is at the front and it is track 1.
const HEAD_BYTES: u64 = 1 << 20;
/// Where the length of the name is in a `hdlr` box.
const NAME_LENGTH: usize = HEADER + 24;

/// The boxes, and the file that they are to go into.
pub struct ViewBoxes {
    path: PathBuf,
    bytes: Vec<u8>,
    /// QuickTime states the length of the handler's name. MP4 ends the name with a NUL.
    is_quicktime: bool,
}

impl ViewBoxes {
    /// Makes room for them in the tags of the video. It is `None` for flat video.
    pub fn reserve(views: Views, path: &Path, container: Container, video_tags: &mut Tags) -> Option<Self> {
        let stereo_mode = views.stereo.map(|stereo| if stereo.packing == StereoPacking::TopBottom { 1 } else { 2 });
        let stereo = stereo_mode.map(|mode| full_box(b"st3d", &[mode]));
        let bytes = [stereo, views.sphere.and_then(sphere_box)].into_iter().flatten().reduce(|a, b| [a, b].concat())?;

        // The name's length must fit in a byte.
        let own = video_tags.get("handler_name").filter(|name| name.len() + bytes.len() <= 255);
        let padded = format!("{}{}", own.unwrap_or("VideoHandler"), " ".repeat(bytes.len()));
        video_tags.remove("handler_name");
        video_tags.0.push(("handler_name".into(), padded));
        Some(Self { path: path.to_owned(), bytes, is_quicktime: container == Container::Mov })
    }

    pub fn write(&self) -> io::Result<()> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        let mut head = Vec::new();
        (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
        self.insert(&mut head).ok_or_else(|| io::Error::other("its index has no room for the 360° or stereo tag"))?;
        file.write_all_at(&head, 0)
    }

    fn insert(&self, head: &mut [u8]) -> Option<()> {
        let length = self.bytes.len();
        let moov = find(head, 0, b"moov")?;
        let trak = find(head, moov + HEADER, b"trak")?;
        let mdia = find(head, trak + HEADER, b"mdia")?;
        let hdlr = find(head, mdia + HEADER, b"hdlr")?;
        let minf = find(head, hdlr, b"minf")?;
        let stbl = find(head, minf + HEADER, b"stbl")?;
        let stsd = find(head, stbl + HEADER, b"stsd")?;
        // A version and a count come before the sample entry, and 78 bytes of its own before its boxes.
        let entry = stsd + HEADER + 8;
        let entry_end = entry + size(head, entry)?;
        // Four zeros may end the entry, and the new boxes go before those.
        let boxes = std::iter::successors(Some(entry + HEADER + 78), |&at| Some(at + size(head, at)?));
        let end = boxes.take_while(|&at| at <= entry_end).last()?;

        let padding = (hdlr + size(head, hdlr)?).checked_sub(length + usize::from(!self.is_quicktime))?;
        let moved = head.get_mut(padding..end).filter(|moved| moved.starts_with(&vec![b' '; length]))?;
        moved[..length].copy_from_slice(&self.bytes);
        moved.rotate_left(length);
        if self.is_quicktime {
            head[hdlr + NAME_LENGTH] -= length as u8;
        }
        resize(head, hdlr, |size| size - length)?;
        [minf, stbl, stsd, entry].into_iter().try_for_each(|at| resize(head, at - length, |size| size + length))
    }
}

fn sphere_box(Sphere { projection, pose }: Sphere) -> Option<Vec<u8>> {
    let layout = match projection {
        Projection::Equirectangular { bounds: [left, top, right, bottom] } => {
            full_box(b"equi", &[top, bottom, left, right].map(u32::to_be_bytes).concat())
        }
        Projection::Cubemap { padding } => full_box(b"cbmp", &[0, padding].map(u32::to_be_bytes).concat()),
        Projection::Other => return None,
    };
    let projection = [full_box(b"prhd", &pose.map(i32::to_be_bytes).concat()), layout].concat();
    Some(plain_box(b"sv3d", &[full_box(b"svhd", b"vidlane\0"), plain_box(b"proj", &projection)].concat()))
}

fn plain_box(kind: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [&((HEADER + body.len()) as u32).to_be_bytes(), kind, body].concat()
}

/// A box with a version and flags, all 0.
fn full_box(kind: &[u8; 4], body: &[u8]) -> Vec<u8> {
    plain_box(kind, &[&[0; 4], body].concat())
}

fn resize(head: &mut [u8], at: usize, change: impl Fn(usize) -> usize) -> Option<()> {
    let size = change(size(head, at)?) as u32;
    head[at..at + 4].copy_from_slice(&size.to_be_bytes());
    Some(())
}
