//! Numbers a video's frames, and knows their times and keyframes.
//!
//! ```text
//!   frame 0                                        the first doubt                  the end
//!   ├──────────── listed: known from the packets ──────────┼── counted: known only by decoding ──┤
//! ```
//!
//! A *listed* frame's number is the rank of its packet's PTS, so it can be found by seeking. Packets are listed until
//! one leaves a doubt about what a decoder will give: it has no PTS, repeats one, is a field, or follows a break in the
//! file. From there on, frames are *counted* as they are decoded. Most files have no counted frames, and an elementary
//! stream has only those.
//!
//! Every way of reading takes its numbers from here, so none can disagree with another. Packets are read only as far as
//! a frame is asked for, unless the container's table has them all.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::scan::{Note, Scan, is_listable};
use crate::bitstream::Entrance;
use crate::decode::{Decoded, EarlyProbe, VideoDecoder};
use crate::demux::{Demuxer, Sample};
use crate::error::{Error, Result};
use crate::ffmpeg;
use crate::media::{DamageLog, FieldOrder, Packet, Warning};

/// A frame is listed once so many later ones have been seen, which is twice what any codec reorders.
const LAG: usize = 32;

pub struct Keyframe {
    pub sample: Sample,
    /// Frames from this time on need nothing before it.
    pub from: i64,
    /// `None` until its packet has been seen.
    pub entrance: Option<Entrance>,
    /// The parameter sets to put before it.
    pub headers: Bytes,
}

/// What a decoded frame's time says about it.
pub enum Found {
    Listed(usize),
    /// It is later than all listed frames, in a video that has counted ones.
    Counted,
    /// No packet accounts for it.
    Stray,
}

/// Times are in the video's ticks.
#[derive(Default)]
pub struct Index {
    /// Of the frames that are known so far.
    times: Vec<i64>,
    /// How many of them are listed.
    listed: usize,
    pub keyframes: Vec<Keyframe>,
    /// From when the clock shifts the file's timestamps by another amount than before.
    steps: Vec<i64>,
    /// Whether any picture so far is interlaced.
    pub is_interlaced: bool,
    /// Whether the first packet has parameter sets, so that later ones may replace the container's.
    pub has_sets_in_packets: bool,
    /// What the first keyframe has told, which spares NVDEC the probing of others like it.
    pub probe: Option<EarlyProbe>,
    has_doubt: bool,
    /// Whether every frame is known.
    is_complete: bool,
    /// When the last frame stops being shown, if the file says.
    pub end: Option<i64>,
    /// Twice the number of frames that the packets so far suggest.
    half_frames: usize,
    /// The DTS of the first packet and of the latest.
    decoding_times: Option<(i64, i64)>,
    listing: Listing,
    /// There until all packets have been noted.
    scan: Option<Scan>,
    /// The scan's demuxer once that has ended, for whoever needs one.
    pub spare: Option<Demuxer>,
    /// What the scan has found to be damaged or left out.
    pub damage: DamageLog,
    left_out: Vec<Warning>,
    /// A scan that has failed may have lost a packet, so it never goes on.
    failure: Option<Error>,
}

/// What it takes to list the next packet.
#[derive(Default)]
struct Listing {
    /// The time of the first frame that a decoder gives. What is earlier lacks its references, or is cut off.
    first: i64,
    keyframes: usize,
    /// The times that are not yet listed, and the highest so far.
    pending: BTreeSet<i64>,
    highest: Option<i64>,
    /// Whether the demuxer can jump, and what its clock added to the latest PTS.
    may_jump: bool,
    shift: Option<i64>,
    /// The decoder reorders pictures, and no PTS has yet been out of order. So they may only repeat the order of
    /// decoding, as where an elementary stream was put into a container.
    awaits_reordering: bool,
    has_inter_picture: bool,
    has_hevc_fields: bool,
}

impl Listing {
    fn is_believable(&self) -> bool {
        !(self.awaits_reordering && self.has_inter_picture)
    }
}

impl Index {
    /// Also returns the first frame, as only a decoder can tell what that is. Its samples are not to be used.
    pub fn new(demuxer: Demuxer) -> Result<(Self, Decoded)> {
        let path = demuxer.path.clone();
        let stream = demuxer.video_track().clone();
        let mut index = Self::default();
        let mut scan = Scan::new(demuxer);
        let mut decoder = VideoDecoder::new(&stream, 1).map_err(|problem| Error::input(&path, problem))?;
        let mut damage = DamageLog::default();
        let (mut packets, mut notes): (Vec<_>, Vec<_>) = scan.next(&mut index.damage)?.into_iter().unzip();
        // An IDR picture is the first frame, unless one of those that follow it is shown earlier.
        while notes.first().is_some_and(|note| note.entrance == Some(Entrance::Closed))
            && notes.len() <= LAG / 2
            && let Some((packet, note)) = scan.next(&mut index.damage)?
        {
            packets.push(packet);
            notes.push(note);
        }
        let mut probed = first_shown(&packets, &notes).and_then(|keyframe| decoder.probe(keyframe));
        let mut packets = packets.into_iter();
        let mut has_ended = false;
        let first = loop {
            if let Some((frame, probe)) = probed.take() {
                index.probe = Some(probe);
                break frame;
            }
            if let Some(frame) = decoder.receive(&mut damage).map_err(|problem| Error::input(&path, problem))? {
                break frame;
            }
            if has_ended {
                let causes = index.damage.faults.iter().chain(&damage.faults).map(|fault| format!("; {fault}"));
                let causes: String = causes.collect();
                return Err(Error::input(&path, format!("no frame of its video can be decoded{causes}")));
            }
            let (packet, note) = match packets.next() {
                Some(packet) => (Some(packet), None),
                None => scan.next(&mut index.damage)?.unzip(),
            };
            has_ended = packet.is_none();
            notes.extend(note);
            decoder.send(packet, &mut damage);
        };

        index.is_interlaced = first.input.fields != FieldOrder::Progressive || notes.iter().any(|it| it.is_interlaced);
        index.has_sets_in_packets = notes.first().is_some_and(|note| note.has_sets);
        index.listing.has_hevc_fields = decoder.packets_per_frame > 1;
        index.has_doubt = !is_listable(&stream) || index.listing.has_hevc_fields;
        index.listing.first = first.ticks;
        index.listing.may_jump = scan.demuxer.can_jump();
        // MPEG-1 and MPEG-2 nearly always say that they may reorder.
        index.listing.awaits_reordering = ffmpeg::input::is_reordered(&ffmpeg::packet::parameters(&stream))
            && !matches!(stream.codec, "mpeg1video" | "mpeg2video");
        // A table doesn't tell which packets are fields, or are never shown.
        let may_have_fields = index.is_interlaced && matches!(stream.codec, "h264" | "hevc");
        let suits_table = !may_have_fields && stream.codec != "vp8" && notes.iter().all(|note| !note.is_doubtful);
        let first_sample = notes.first().map(|note| note.sample).filter(|_| suits_table);
        match first_sample.and_then(|first| scan.demuxer.sample_table(&first)) {
            Some((samples, last_duration)) => {
                samples.into_iter().for_each(|sample| index.add(Note::of(sample, &stream)));
                index.finish(scan);
                index.end = index
                    .times
                    .last()
                    .filter(|_| index.is_complete && last_duration > 0)
                    .map(|last| last.saturating_add(last_duration));
            }
            None => {
                notes.into_iter().for_each(|note| index.add(note));
                index.scan = Some(scan);
            }
        }
        Ok((index, first))
    }

    /// How many frames there are, if that is known by now.
    pub fn count(&self) -> Option<usize> {
        self.is_complete.then_some(self.times.len())
    }

    /// The times of the frames that are known by now.
    pub fn times(&self) -> &[i64] {
        &self.times
    }

    pub fn listed(&self) -> usize {
        self.listed
    }

    /// Whether this frame, if there is one, is a counted one. It must have been [reached](Self::reach).
    pub fn is_counted(&self, number: usize) -> bool {
        self.has_doubt && number >= self.listed
    }

    /// Reads packets until this frame is listed, or never will be.
    pub fn reach(&mut self, number: usize) -> Result<()> {
        while self.listed <= number && !self.has_doubt && self.scan_more()? {}
        Ok(())
    }

    /// The same, until a frame that is later than this is listed.
    pub fn reach_beyond(&mut self, ticks: i64) -> Result<()> {
        while self.times.last() <= Some(&ticks) && !self.has_doubt && self.scan_more()? {}
        Ok(())
    }

    /// Reads all packets, and returns how many frames they suggest.
    pub fn estimate(&mut self) -> Result<usize> {
        while self.scan_more()? {}
        Ok(self.count().unwrap_or(self.half_frames.div_ceil(2)))
    }

    /// About how many ticks a frame lasts, going by when the packets so far are decoded.
    pub fn mean_step(&self) -> Option<f64> {
        let (first, latest) = self.decoding_times.filter(|(first, latest)| first < latest)?;
        Some(latest.abs_diff(first) as f64 / self.half_frames.div_ceil(2).saturating_sub(1).max(1) as f64)
    }

    pub fn find(&mut self, ticks: i64) -> Result<Found> {
        self.reach_beyond(ticks.saturating_sub(1))?;
        Ok(match self.times[..self.listed].binary_search(&ticks) {
            Ok(number) => Found::Listed(number),
            Err(number) if self.is_counted(number) => Found::Counted,
            Err(_) => Found::Stray,
        })
    }

    /// Notes the time of a counted frame. Those before it must have been noted.
    pub fn note_counted(&mut self, number: usize, ticks: i64) {
        if number == self.times.len() && !self.is_complete {
            self.times.push(ticks);
        }
    }

    /// Says that a decoder has given the last of the counted frames.
    pub fn end_counting(&mut self, end: Option<i64>) {
        if self.has_doubt && !std::mem::replace(&mut self.is_complete, true) {
            self.end = end;
        }
    }

    /// How many of the keyframes a listed frame could be decoded from. The last of them is the nearest.
    pub fn keyframes_before(&self, number: usize) -> usize {
        self.keyframes.partition_point(|keyframe| keyframe.from <= self.times[number])
    }

    /// Takes what its packet says of a keyframe that only the container's table has told of.
    pub fn describe(&mut self, keyframe: usize, note: Note) {
        self.is_interlaced |= note.is_interlaced;
        self.keyframes[keyframe].entrance = note.entrance;
        self.keyframes[keyframe].headers = note.headers;
    }

    /// How many listed frames are shown before this time.
    pub fn frames_before(&self, ticks: i64) -> usize {
        self.times[..self.listed].partition_point(|&time| time < ticks)
    }

    /// Whether the file's own timestamps run on unbroken from this time to this frame, which must be listed.
    pub fn is_steady(&self, from: i64, number: usize) -> bool {
        let steps_until = |ticks: i64| self.steps.partition_point(|&step| step <= ticks);
        number < self.listed && steps_until(from) == steps_until(self.times[number])
    }

    /// The streams that the scan has left out so far.
    pub fn left_out(&self) -> &[Warning] {
        self.scan.as_ref().map_or(&self.left_out, |scan| &scan.demuxer.warnings)
    }

    /// Returns `false` if all packets had been noted.
    fn scan_more(&mut self) -> Result<bool> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let Some(scan) = &mut self.scan else { return Ok(false) };
        match scan.next(&mut self.damage).inspect_err(|error| self.failure = Some(error.clone()))? {
            Some((_, note)) => self.add(note),
            None => {
                let scan = self.scan.take().expect("it was there above");
                self.has_doubt |= scan.ends_badly(&self.damage, LAG as u64);
                self.end = if self.is_complete { self.end } else { scan.demuxer.video_end() };
                self.finish(scan);
            }
        }
        Ok(true)
    }

    fn finish(&mut self, scan: Scan) {
        self.has_doubt |= !self.listing.is_believable();
        self.list_until(0);
        self.has_doubt |= self.listed == 0;
        self.is_complete |= !self.has_doubt;
        self.left_out = scan.demuxer.warnings.clone();
        self.spare = Some(scan.demuxer);
    }

    /// Takes the next packet in the order of decoding.
    fn add(&mut self, note: Note) {
        let Note { sample, entrance, headers, is_doubtful, is_interlaced, is_half, .. } = note;
        let listing = &mut self.listing;
        listing.keyframes += usize::from(sample.keyframe);
        listing.has_inter_picture |= !sample.keyframe;
        let is_cut_off = listing.keyframes < 2 && sample.pts.is_some_and(|pts| pts < listing.first);
        let is_shown = !sample.discard && !is_cut_off;
        if is_shown {
            self.half_frames += if is_half || listing.has_hevc_fields { 1 } else { 2 };
        }
        if let Some(dts) = note.dts {
            self.decoding_times.get_or_insert((dts, dts)).1 = dts;
        }
        self.is_interlaced |= is_interlaced;
        self.has_doubt |= is_doubtful;
        if self.has_doubt {
            return;
        }

        let from = sample.pts.map(|pts| listing.highest.map_or(pts, |highest| pts.max(highest.saturating_add(1))));
        if let Some(from) = from.filter(|_| sample.keyframe && entrance != Some(Entrance::None)) {
            // A later keyframe that is cut off, too, serves the same frames better.
            while self.keyframes.pop_if(|earlier| earlier.from >= from).is_some() {}
            self.keyframes.push(Keyframe { sample, from, entrance, headers });
        }
        if !is_shown {
            return;
        }
        let Some((pts, from)) = sample.pts.zip(from).filter(|_| listing.keyframes > 0) else {
            self.has_doubt = true;
            return;
        };
        if listing.may_jump && listing.shift.is_some() && listing.shift != sample.shift() {
            self.steps.push(from);
            // Where two recordings are joined, the pictures that lead an open GOP may or may not be given.
            self.has_doubt |= entrance != Some(Entrance::Closed);
        }
        listing.shift = sample.shift();
        listing.awaits_reordering &= Some(pts) > listing.highest;
        listing.highest = listing.highest.max(Some(pts));
        self.has_doubt |= Some(&pts) <= self.times.last() || !listing.pending.insert(pts);
        if listing.is_believable() {
            self.list_until(LAG);
        }
    }

    /// Lists the earliest of the pending times, until only so many are left.
    fn list_until(&mut self, left: usize) {
        while !self.has_doubt
            && self.listing.pending.len() > left
            && let Some(time) = self.listing.pending.pop_first()
        {
            self.has_doubt = self.times.is_empty() && time != self.listing.first;
            self.times.extend((!self.has_doubt).then_some(time));
            self.listed = self.times.len();
        }
    }
}

/// The first of a video's opening packets, if it is an IDR picture that is shown before all the others.
fn first_shown<'a>(packets: &'a [Packet], notes: &[Note]) -> Option<&'a Packet> {
    let (first, later) = notes.split_first()?;
    let is_whole = first.entrance == Some(Entrance::Closed) && !first.is_doubtful;
    let is_first = first.sample.pts.is_some() && later.iter().all(|note| note.sample.pts > first.sample.pts);
    packets.first().filter(|_| is_whole && is_first && !first.sample.discard)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::demux::Source;
    use crate::os::CancelToken;

    #[test]
    fn the_first_keyframes_probe_serves_later_ones_until_the_format_changes() {
        let x265 = "libx265 -x265-params log-level=none:pools=none:open-gop=0";
        for encoder in ["libx264", x265] {
            let part = |range| {
                let source = "-v error -f lavfi -i testsrc2=s=96x64:r=25:d=0.48";
                let arguments =
                    format!("{source} -c:v {encoder} -preset ultrafast -g 6 -color_range {range} -f mpegts -");
                Command::new("ffmpeg").args(arguments.split(' ')).output().unwrap().stdout
            };
            let mut source = Source::bytes(["tv", "pc"].map(part).concat());
            let mut open = || source.open(&CancelToken::default()).unwrap();
            let probe = Index::new(open()).unwrap().0.probe.unwrap();
            let mut scan = Scan::new(open());
            let packets = std::iter::from_fn(|| Some(scan.next(&mut DamageLog::default()).unwrap()?.0));
            let served: Vec<_> = packets.filter(|it| it.keyframe).map(|it| probe.serves(&it)).collect();
            assert_eq!(served, [true, true, false, false], "{encoder}");
        }
    }
}
