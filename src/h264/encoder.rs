//! Takes each picture through the kernels.
//!
//! A picture is first *surveyed*: copied, and compared coarsely with the one before. From that the host picks its type
//! and QP, and queues its *coding*. Its slice is collected when the next picture's survey is, so a busy stream sleeps
//! once for each picture. Only a slice that is accepted goes on to be the reference, so any can be coded again.

use bytes::Bytes;

use super::bits::{Bits, Nal, write_nal};
use super::cuts::Keyframes;
use super::device::{Device, Workshop};
use super::job::{Job, MARGIN, Step};
use super::level::Level;
use super::rate::{self, Outlook, Rate};
use super::{NAME, failure, headers};
use crate::config::Preset;
use crate::error::Result;
use crate::stage::{Backend, Coded, EncodeRequest, Encoder, EncoderInfo, Picture};
use crate::video::PixelFormat;

pub struct H264 {
    shop: Workshop,
    job: Job,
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
    job: Job,
    index: i64,
    since_keyframe: u32,
    outlook: Outlook,
    qp: u8,
    header: Bits,
}

impl H264 {
    pub(super) fn new(device: Box<dyn Device>, backend: &dyn Backend, request: &EncodeRequest) -> Result<Self> {
        let (settings, level) = (&request.settings, Level::of(request));
        let (shop, mut job) = Workshop::new(device, backend, request.format.size)?;
        let (preset, passes) = match settings.preset {
            Preset::Fast => (0, 2),
            Preset::Balanced => (1, 3),
            Preset::Best => (2, 4),
        };
        (job.preset, job.reach) = (preset, level.reach());
        let parameter_sets = headers::parameter_sets(request, level);
        let (global, repeated) =
            if request.global_headers { (parameter_sets, vec![]) } else { (vec![], parameter_sets) };
        Ok(Self {
            shop,
            job,
            passes,
            keyframes: Keyframes::new(request),
            rate: Rate::new(request),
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
        let [luma, chroma] = self.shop.reference(&self.job)?;
        let ([width, height], [stride, _]) = (self.job.size.map(|side| side as usize), self.job.extent.with_margin());
        let luma = luma.chunks(stride).skip(MARGIN).take(height).map(|row| &row[MARGIN..][..width]);
        let chroma = chroma.chunks(chroma.len() / 2).flat_map(|plane| {
            plane.chunks(8 * self.job.extent.columns as usize).take(height / 2).map(|row| &row[..width / 2])
        });
        Ok(luma.chain(chroma).collect::<Vec<_>>().concat())
    }

    fn code(&mut self, picture: &mut Pending) -> Result<()> {
        let (qp, austerity) = rate::split(picture.qp);
        picture.header = headers::slice_header(picture.index, picture.since_keyframe, qp);
        let job = &mut picture.job;
        (job.keyframe, job.qp, job.header_bits) = (picture.outlook.keyframe.into(), qp.into(), picture.header.count());
        job.austerity = austerity;
        if !picture.outlook.keyframe {
            for pass in 0..self.passes {
                job.next_pass();
                (job.pass, job.passes_left) = (pass, self.passes - 1 - pass);
                self.shop.run(Step::Search, job)?;
            }
            self.shop.run(Step::Decide, job)?;
            self.shop.run(Step::Inter, job)?;
        }
        [Step::Intra, Step::Entropy, Step::Place, Step::Pack].into_iter().try_for_each(|step| self.shop.run(step, job))
    }

    /// Waits for the pending picture, if there is one, and makes it the reference.
    fn collect(&mut self, coded: &mut Vec<Coded>) -> Result<()> {
        let Some(mut picture) = self.pending.take() else { return Ok(()) };
        let Pending { index, outlook: outlook @ Outlook { keyframe, .. }, .. } = picture;
        let data = loop {
            let slice = self.shop.slice(&picture.job)?;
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
        self.shop.run(Step::Deblock, &picture.job)?;
        self.shop.run(Step::Interpolate, &picture.job)
    }
}

impl Encoder for H264 {
    fn info(&self) -> &EncoderInfo {
        &self.info
    }

    fn encode(&mut self, picture: Picture, index: i64, keyframe: bool, coded: &mut Vec<Coded>) -> Result<()> {
        self.job.next_picture();
        self.shop.load(picture, &self.job)?;
        self.shop.run(Step::Coarse, &self.job)?;
        let effort = self.shop.effort(&self.job)?;
        self.collect(coded)?;

        let since_keyframe = self.keyframes.next(effort, keyframe);
        let outlook = Outlook { keyframe: since_keyframe == 0, effort };
        let qp = self.rate.choose(outlook);
        let mut picture = Pending { job: self.job, index, since_keyframe, outlook, qp, header: Bits::default() };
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
        budget.set_bitrate(bits as f64);
        Ok(())
    }

    fn flush(&mut self, coded: &mut Vec<Coded>) -> Result<()> {
        self.collect(coded)
    }
}
