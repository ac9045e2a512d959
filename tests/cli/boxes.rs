//! Lists the boxes of an MP4 or QuickTime file, and adds those that FFmpeg's programs can't write.

use crate::support::studio::Studio;

pub fn plain_box(kind: &str, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), kind.as_bytes(), body].concat()
}

/// The types of a file's outermost boxes, with spaces between them.
pub fn top_boxes(file: &[u8]) -> String {
    let size = |at: usize| u32::from_be_bytes(file[at..at + 4].try_into().unwrap()) as usize;
    let starts = std::iter::successors(Some(0), |&at| Some(at + size(at).max(8)).filter(|&next| next < file.len()));
    starts.map(|at| String::from_utf8_lossy(&file[at + 4..at + 8])).collect::<Vec<_>>().join(" ")
}

/// Copies a file of H.264 or HEVC alone. Its index must be at the end, so that no offset changes.
pub fn add_boxes(studio: &Studio, from: &str, to: &str, boxes: &[u8]) {
    let mut file = studio.read(from);
    let find = |kind: &str| Some(file.windows(4).rposition(|bytes| bytes == kind.as_bytes())? - 4);
    let parents = ["moov", "trak", "mdia", "minf", "stbl", "stsd"].map(|kind| find(kind).unwrap());
    let entry = parents[5] + 16;
    let place = find("avcC").max(find("hvcC")).unwrap();
    for at in parents.into_iter().chain([entry]) {
        let size = u32::from_be_bytes(file[at..at + 4].try_into().unwrap());
        file[at..at + 4].copy_from_slice(&(size + boxes.len() as u32).to_be_bytes());
    }
    file.splice(place..place, boxes.iter().copied());
    studio.write(to, file);
}
