//! Puts cover art where each container keeps it.
//!
//! libavformat writes a cover into MP4's list of iTunes tags. QuickTime files don't get that list, and nor does an MP4
//! with a camera's free-form tags. There a text tag of the right length keeps room in the header, and is overwritten
//! once the file has been ended.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use super::boxes::{self, HEADER};
use crate::ffmpeg::packet::as_attachment;
use crate::media::{Container, Extras, Packet, StreamInfo, StreamKind, Tags};

/// libavformat writes each of these tags as it is, the one in a box of its own and the other in the free-form list.
const XMP_TAG: &str = "xmp";
const ARTWORK_TAG: &str = "com.apple.quicktime.artwork";
/// How the text that keeps room begins.
const MARK: &str = "vidlane keeps this room for cover art";
/// How EXIF and XMP begin in a picture. They may say when, where and with what it was shot.
const METADATA_MARKS: [&[u8]; 5] = [b"Exif\0", b"eXIf", b"EXIF", b"Raw profile type", b"ns.adobe.com"];

/// Whether a cover has metadata of its own. The picture is in its stream's `headers`.
pub fn has_metadata(cover: &StreamInfo) -> bool {
    METADATA_MARKS.iter().any(|mark| cover.headers.windows(mark.len()).any(|bytes| bytes == *mark))
}

/// Adds a cover to an output whose tags are settled. Returns the packet that the muxer needs for it, if any, or else
/// why it can't be kept.
pub fn add(
    cover: &StreamInfo,
    container: Container,
    is_pipe: bool,
    extras: &mut Extras,
) -> Result<Option<Packet>, String> {
    if container == Container::Matroska {
        extras.tracks.push(attachment(cover).map_err(|error| error.to_string())?);
        return Ok(None);
    }
    if !matches!(container, Container::Mp4 | Container::Mov) {
        return Err(format!("{container} has no place for cover art"));
    }
    if data_type(cover).is_none() || cover.stated.size.width == 0 {
        return Err(format!("{container} takes only JPEG, PNG and BMP as cover art"));
    }
    // A fragmented MP4 would also get an empty video track for it.
    if is_pipe {
        return Err(format!("this {container} header can get cover art only in a file, not in a pipe"));
    }
    let is_free_form = extras.tags.need_free_form();
    if container == Container::Mp4 && !is_free_form {
        // libavformat would try to give the file's timecode to each video stream, and a cover is one.
        if let Some(timecode) = extras.tags.get("timecode").map(str::to_owned) {
            extras.tags.remove("timecode");
            extras.video_tags.remove("timecode");
            extras.video_tags.0.push(("timecode".into(), timecode));
        }
        extras.tracks.push(StreamInfo { kind: StreamKind::Attachment, tags: Tags::default(), ..cover.clone() });
        let packet = Packet::new(cover.headers.clone(), cover.time_base);
        return Ok(Some(Packet { stream: extras.tracks.len(), pts: Some(0), dts: Some(0), keyframe: true, ..packet }));
    }
    if is_free_form && !extras.covers.is_empty() {
        return Err("a camera's tags have a place for only one cover".into());
    }
    if cover.headers.len() < MARK.len() {
        return Err("it is too short to be a picture".into());
    }
    extras.covers.push(cover.clone());
    let (key, bytes, offset) = patch(extras);
    extras.tags.remove(key);
    extras.tags.0.push((key.into(), MARK.to_owned() + &" ".repeat(bytes.len() - offset - MARK.len())));
    Ok(None)
}

/// Writes the covers into the room that [`add`] kept for them in this file.
pub fn fill_in(path: &Path, extras: &Extras) -> io::Result<()> {
    if extras.covers.is_empty() {
        return Ok(());
    }
    let mut file = File::options().read(true).write(true).open(path)?;
    let (start, movie) = boxes::read_movie(&mut file)?;
    let (_, bytes, offset) = patch(extras);
    let marked = movie.windows(MARK.len()).rposition(|text| text == MARK.as_bytes());
    let place = marked.and_then(|at| at.checked_sub(offset)).filter(|at| at + bytes.len() <= movie.len());
    let place = place.ok_or_else(|| io::Error::other("its header has no room for the cover art"))?;
    file.seek(SeekFrom::Start(start + place as u64))?;
    file.write_all(&bytes)
}

/// The tag that keeps room, the box that replaces the one around its text, and how far into that box the text begins.
fn patch(extras: &Extras) -> (&'static str, Vec<u8>, usize) {
    let data_box =
        |cover: &StreamInfo| boxed(b"data", &[&data_type(cover).unwrap_or(0).to_be_bytes(), &[0; 4], &cover.headers]);
    let pictures: Vec<u8> = extras.covers.iter().flat_map(data_box).collect();
    if extras.tags.need_free_form() {
        // A `data` box has as many bytes again between its type and its value.
        return (ARTWORK_TAG, pictures, 2 * HEADER);
    }
    let handler = boxed(b"hdlr", &[&[0; 8], b"mdirappl", &[0; 9]]);
    let list = boxed(b"ilst", &[&boxed(b"covr", &[&pictures])]);
    (XMP_TAG, boxed(b"meta", &[&[0; 4], &handler, &list]), HEADER)
}

fn boxed(kind: &[u8; 4], parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&((HEADER + body.len()) as u32).to_be_bytes()[..], kind, &body].concat()
}

/// QuickTime's number for the picture's format.
fn data_type(cover: &StreamInfo) -> Option<u32> {
    match cover.codec {
        "mjpeg" => Some(13),
        "png" => Some(14),
        "bmp" => Some(27),
        _ => None,
    }
}

/// Matroska's players know a cover by its name.
fn attachment(cover: &StreamInfo) -> Result<StreamInfo, ffmpeg_next::Error> {
    let mut attachment = as_attachment(cover)?;
    let subtype = if cover.codec == "mjpeg" { "jpeg" } else { cover.codec };
    let name = format!("cover.{}", subtype.replace("jpeg", "jpg"));
    for (key, value) in [("filename", name), ("mimetype", format!("image/{subtype}"))] {
        if attachment.tags.get(key).is_none() {
            attachment.tags.0.push((key.into(), value));
        }
    }
    Ok(attachment)
}
