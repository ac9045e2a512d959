//! One pass over a video's packets, which notes what the [index](super::index) needs of each.

use bytes::Bytes;

use crate::bitstream::{Entrance, PictureCheck};
use crate::demux::{Demuxer, Sample};
use crate::error::Result;
use crate::ffmpeg;
use crate::ffmpeg::field_order::FieldParser;
use crate::media::{Damage, DamageLog, Packet, StreamInfo};

/// The codecs with inter prediction in which a packet gives one frame, unless its headers say otherwise.
const ONE_FRAME_A_PACKET: [&str; 9] =
    ["h264", "hevc", "vp8", "vp9", "av1", "mpeg1video", "mpeg2video", "mpeg4", "ffv1"];
/// A packet of MPEG-4 part 2 that is no longer than this may be an N-VOP, which gives no frame.
const LONGEST_N_VOP: usize = 19;

pub struct Scan {
    pub demuxer: Demuxer,
    pictures: PictureCheck,
    fields: Option<FieldParser>,
    /// The parameter sets at the latest keyframe, which later ones share while they stay the same.
    headers: Bytes,
    packets: u64,
    /// The number of the latest packet that lacks a part.
    incomplete: Option<u64>,
}

/// What is known of a packet without decoding it.
pub struct Note {
    pub sample: Sample,
    pub dts: Option<i64>,
    /// `None` if its data has not been seen.
    pub entrance: Option<Entrance>,
    /// For a keyframe, the parameter sets in force.
    pub headers: Bytes,
    /// It brings parameter sets of its own.
    pub has_sets: bool,
    /// Only decoding can tell which frames come of it and of the packets after it.
    pub is_doubtful: bool,
    pub is_interlaced: bool,
    /// It holds one field of H.264, and the next packet holds the other.
    pub is_half: bool,
}

impl Note {
    /// For a packet that is known only from the container's table.
    pub fn of(sample: Sample, stream: &StreamInfo) -> Self {
        let is_doubtful = stream.codec == "mpeg4" && (1..=LONGEST_N_VOP).contains(&sample.size);
        let sample = Sample { discard: sample.discard || sample.size == 0, ..sample };
        let headers = Bytes::new();
        Self {
            sample,
            dts: None,
            entrance: None,
            headers,
            has_sets: false,
            is_doubtful,
            is_interlaced: false,
            is_half: false,
        }
    }
}

/// Whether no picture of a stream refers to another.
pub fn is_intra_only(stream: &StreamInfo) -> bool {
    ffmpeg::traits_of(ffmpeg::packet::parameters(stream).id()).intra_only
}

/// Whether a stream's frames can be told from its packets at all.
pub fn is_listable(stream: &StreamInfo) -> bool {
    ONE_FRAME_A_PACKET.contains(&stream.codec) || is_intra_only(stream)
}

impl Scan {
    pub fn new(demuxer: Demuxer) -> Self {
        let stream = demuxer.video_track();
        let flags_fields = matches!(stream.codec, "h264" | "hevc" | "mpeg2video");
        let fields = flags_fields.then(|| FieldParser::new(stream)).flatten();
        Self {
            pictures: PictureCheck::new(stream),
            fields,
            headers: Bytes::new(),
            packets: 0,
            incomplete: None,
            demuxer,
        }
    }

    /// The video's next packet.
    pub fn next(&mut self, damage: &mut DamageLog) -> Result<Option<(Packet, Note)>> {
        let packet = loop {
            match self.demuxer.read(damage)? {
                Some(packet) if packet.stream == self.demuxer.video => break packet,
                Some(_) => {}
                None => return Ok(None),
            }
        };
        let stream = self.demuxer.video_track();
        let mut note = Note::of(Sample::of(&packet, self.packets), stream);
        self.incomplete = packet.corrupt.then_some(self.packets).or(self.incomplete);
        self.packets += 1;

        let picture = self.pictures.inspect(&packet);
        if picture.entrance != Entrance::None {
            let headers = self.pictures.headers();
            if headers != self.headers {
                self.headers = headers.into();
            }
            note.headers = self.headers.clone();
        }
        let fields = self.fields.as_mut().map(|parser| parser.parse(&packet)).unwrap_or_default();
        // libavformat keeps the two fields of MPEG-2 in one packet.
        let is_field = fields.is_field && stream.codec != "mpeg2video";
        let changes_stream = packet.new_stream.is_some() || (packet.new_headers().is_some() && self.headers.is_empty());
        note.sample.discard |= !picture.is_shown;
        note.dts = packet.dts;
        note.entrance = Some(picture.entrance);
        note.has_sets = picture.has_parameter_sets;
        note.is_interlaced = fields.has_field_order;
        note.is_half = is_field && stream.codec == "h264" && !matches!(&*self.demuxer.container(), "mov" | "matroska");
        note.is_doubtful |= is_field || changes_stream || self.has_broken_framing(damage);
        Ok(Some((packet, note)))
    }

    /// Whether the file, which has been read to its end, is broken off within its last so many packets or before.
    pub fn ends_badly(&self, damage: &DamageLog, packets: u64) -> bool {
        self.has_broken_framing(damage) || self.incomplete.is_some_and(|number| number + packets >= self.packets)
    }

    /// A packet that lacks a part in mid-file, as after each dropout in a broadcast, is still one frame.
    fn has_broken_framing(&self, damage: &DamageLog) -> bool {
        let mut all = damage.faults.iter().map(|fault| &fault.damage);
        all.any(|it| it.concerns_video(self.demuxer.video) && !matches!(it, Damage::IncompletePacket { .. }))
    }
}
