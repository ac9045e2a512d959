//! Takes each picture through the kernels.
//!
//! A picture is first *surveyed*: copied, and compared coarsely with the one before. From that the host picks its type
//! and QP, and queues its *coding*. Its slice is collected when the next picture's survey is, so a busy stream sleeps
//! once for each picture. Only a slice that is accepted goes on to be the reference, so any can be coded again.

use bytes::Bytes;

use super::bits::{Bits, Nal, write_nal};
use super::cuts::Keyframes;
use super::device::{Device, Workshop};
use super::job::{Settings, Step};
use super::level::Level;
use super::rate::{self, Outlook, Rate};
use super::{NAME, failure, headers};
use crate::config::Preset;
use crate::error::Result;
use crate::stage::{Backend, Coded, EncodeRequest, Encoder, EncoderInfo, Picture, Submission};
use crate::video::PixelFormat;

pub struct H264 {
    shop: Workshop,
    level: Level,
    /// Those that every picture shares.
    settings: Settings,
    /// Whether the latest picture went into the odd source.
    is_odd: bool,
    /// How many times the search for motion goes over a picture.
    passes: u32,
    keyframes: Keyframes,
    rate: Rate,
    low_latency: bool,
    /// What goes before each keyframe's slice.
    preamble: Vec<u8>,
    pending: Option<Pending>,
    info: EncoderInfo,
}

/// A picture whose coding is queued.
struct Pending {
    is_odd: bool,
    settings: Settings,
    index: i64,
    since_keyframe: u32,
    outlook: Outlook,
    qp: u8,
    header: Bits,
}

impl H264 {
    pub(super) fn new(device: Box<dyn Device>, backend: &dyn Backend, request: &EncodeRequest) -> Result<Self> {
        let (settings, level) = (&request.settings, Level::of(request));
        let (preset, passes) = match settings.preset {
            Preset::Fast => (0, 2),
            Preset::Balanced => (1, 3),
            Preset::Best => (2, 4),
        };
        let parameter_sets = headers::parameter_sets(request, level);
        let (global, repeated) =
            if request.global_headers { (parameter_sets, vec![]) } else { (vec![], parameter_sets) };
        Ok(Self {
            shop: Workshop::new(device, backend, request.format.size)?,
            level,
            settings: Settings { preset, reach: level.reach(), ..Settings::default() },
            is_odd: false,
            passes,
            keyframes: Keyframes::new(request),
            rate: Rate::new(request, level.most_picture_bits(request.format.size)),
            low_latency: settings.low_latency,
            preamble: [repeated, headers::hdr_messages(&settings.hdr)].concat(),
            pending: None,
            info: EncoderInfo {
                headers: global.into(),
                hdr: settings.hdr,
                ..EncoderInfo::simple(NAME, "h264", PixelFormat::Nv12, backend.place())
            },
        })
    }

    /// What a decoder makes of the latest packet, as I420 with no padding.
    pub fn reconstruction(&self) -> Result<Vec<u8>> {
        self.shop.reference()
    }

    fn code(&mut self, picture: &mut Pending) -> Result<()> {
        let (qp, austerity) = rate::split(picture.qp);
        picture.header = headers::slice_header(picture.index, picture.since_keyframe, qp);
        let Pending { is_odd, settings, outlook, header, .. } = picture;
        (settings.keyframe, settings.header_bits) = (outlook.keyframe.into(), header.count());
        (settings.qp, settings.austerity) = (qp.into(), austerity);
        if !outlook.keyframe {
            for pass in 0..self.passes {
                (settings.pass, settings.passes_left) = (pass, self.passes - 1 - pass);
                self.shop.run(Step::Search, *is_odd, *settings)?;
            }
            self.run(&[Step::Decide, Step::Inter], picture)?;
        }
        self.run(&[Step::Intra, Step::Entropy, Step::Place, Step::Pack], picture)
    }

    fn run(&mut self, steps: &[Step], picture: &Pending) -> Result<()> {
        steps.iter().try_for_each(|&step| self.shop.run(step, picture.is_odd, picture.settings))
    }

    /// Waits for the pending picture, if there is one, and makes it the reference.
    fn collect(&mut self, coded: &mut Vec<Coded>) -> Result<()> {
        let Some(mut picture) = self.pending.take() else { return Ok(()) };
        let Pending { index, outlook: outlook @ Outlook { keyframe, .. }, .. } = picture;
        let data = loop {
            let slice = self.shop.slice()?;
            slice.iter_mut().zip(picture.header.bytes()).for_each(|(byte, header)| *byte |= header);
            let mut data = if keyframe { self.preamble.clone() } else { Vec::new() };
            write_nal(if keyframe { Nal::KeyframeSlice } else { Nal::Slice }, slice, &mut data);
            match self.rate.review(outlook, picture.qp, 8 * data.len()) {
                Some(qp) => picture.qp = qp,
                None => break Bytes::from(data),
            }
            self.code(&mut picture)?;
        };
        coded.push(Coded { data, index, decode_index: index, keyframe });
        self.run(&[Step::Deblock, Step::Interpolate], &picture)
    }
}

impl Encoder for H264 {
    fn info(&self) -> &EncoderInfo {
        &self.info
    }

    fn encode(&mut self, picture: Picture, submission: Submission, coded: &mut Vec<Coded>) -> Result<()> {
        let Submission { index, keyframe, .. } = submission;
        self.is_odd ^= true;
        let effort = self.shop.survey(picture, self.is_odd)?;
        self.collect(coded)?;

        let since_keyframe = self.keyframes.next(effort, keyframe);
        let outlook = Outlook { keyframe: since_keyframe == 0, effort };
        let qp = self.rate.choose(outlook);
        let (is_odd, settings) = (self.is_odd, self.settings);
        let mut picture = Pending { is_odd, settings, index, since_keyframe, outlook, qp, header: Bits::default() };
        self.code(&mut picture)?;
        self.pending = Some(picture);
        if self.low_latency { self.collect(coded) } else { Ok(()) }
    }

    fn idle(&mut self, coded: &mut Vec<Coded>) -> Result<()> {
        self.collect(coded)
    }

    fn can_set_bitrate(&self) -> bool {
        matches!(self.rate, Rate::Steered(_))
    }

    fn set_bitrate(&mut self, bits: u64, coded: &mut Vec<Coded>) -> Result<()> {
        self.collect(coded)?;
        let Rate::Steered(budget) = &mut self.rate else { return Err(failure("it was opened with no bit rate")) };
        if !self.level.carries(budget.set_bitrate(bits as f64).peak) {
            tracing::warn!(
                "{bits} bits a second is more than the stream's level allows, and a strict decoder may refuse it (open \
                 the output at its highest rate, and lower that)"
            );
        }
        Ok(())
    }

    fn flush(&mut self, coded: &mut Vec<Coded>) -> Result<()> {
        self.collect(coded)
    }
}
