//! One stream on NVDEC: the driver's parser, and what it calls back.

use std::collections::VecDeque;
use std::ffi::{c_int, c_ulong, c_void};
use std::ptr;
use std::sync::Arc;

use super::admission::{AdmissionLimits, DecoderLease};
use super::decoder::{Decoder, DecoderConfig};
use super::frames::FramePool;
use super::references::LossCheck;
use super::show_queue::ShowQueue;
use super::sys::*;
use super::{NEVER_SHOWN, Raw, reports_damage};
use crate::bitstream::av1::TEMPORAL_DELIMITER;
use crate::bitstream::{HwCodec, Role, vp9};
use crate::decode::hardware::{FallbackReason, Format, HwDecoder, Shown};
use crate::frame::Borrowed;
use crate::media::{FieldOrder, Size};
use crate::os::contain_panic;

/// The driver's limit.
const MOST_SURFACES: usize = 32;
/// How many pictures are queued behind the one that is waited for, so that the engine always has work.
const LEAD: usize = 3;

/// With this flag a picture is decoded within the call, which ties it to its packet.
const END_OF_PICTURE: c_ulong = CUvideopacketflags::CUVID_PKT_ENDOFPICTURE as c_ulong;
const END_OF_STREAM: c_ulong = CUvideopacketflags::CUVID_PKT_ENDOFSTREAM as c_ulong;

/// Decodes a stream of one format, from a keyframe on.
pub struct Session {
    /// It is null until the first packet.
    parser: Raw,
    /// From a `Box`. The parser holds this pointer too, and uses it only within our calls.
    state: *mut State,
}

// SAFETY: the driver lets any one thread at a time use a parser, and the state is `Send`.
unsafe impl Send for Session {}

struct State {
    lease: DecoderLease,
    frames: Arc<FramePool>,
    format: Format,
    has_decoder: bool,
    /// It began in an open GOP of H.264, whose keyframe has yet to be shown. The pictures before that lack references.
    awaits_keyframe: bool,
    losses: LossCheck,
    lead: usize,
    /// The packet being parsed, and how many frames and second fields have begun in it.
    packet: u64,
    new_frames: u32,
    second_fields: u32,
    /// The pictures of H.264 or HEVC that have yet to be shown, in the order of decoding.
    pending: Vec<Pending>,
    /// For VP9 and AV1, in place of those and of `shown`.
    show_queue: ShowQueue<Borrowed>,
    shown: VecDeque<Shown>,
    reason: Option<FallbackReason>,
}

struct Pending {
    surface: usize,
    packet: u64,
    last_packet: u64,
    /// HEVC's picture order count.
    poc: Option<i32>,
    fields: Option<FieldOrder>,
    is_checked: bool,
}

impl Session {
    /// `start` is the role of its first picture.
    pub fn new(
        lease: DecoderLease,
        frames: Arc<FramePool>,
        format: Format,
        start: Role,
        limits: AdmissionLimits,
    ) -> Self {
        let state = Box::into_raw(Box::new(State {
            lease,
            frames,
            format,
            has_decoder: false,
            awaits_keyframe: format.codec == HwCodec::H264 && start == Role::RecoveryPoint,
            losses: LossCheck::new(limits.skips_pictures),
            lead: if limits.is_live { 0 } else { LEAD },
            packet: 0,
            new_frames: 0,
            second_fields: 0,
            pending: Vec::new(),
            show_queue: ShowQueue::new(),
            shown: VecDeque::new(),
            reason: None,
        }));
        Self { parser: ptr::null_mut(), state }
    }

    fn open_parser(&mut self) -> Result<(), FallbackReason> {
        let create = self.state().lease.api.create_parser;
        let mut settings = CUVIDPARSERPARAMS {
            CodecType: self.state().format.codec.into(),
            ulMaxNumDecodeSurfaces: 1,
            // Even a ruined picture is to come to us, rather than vanish.
            ulErrorThreshold: 100,
            ulMaxDisplayDelay: self.state().lead as u32,
            pUserData: self.state.cast(),
            pfnSequenceCallback: Some(on_sequence),
            pfnDecodePicture: Some(on_decode),
            pfnDisplayPicture: Some(on_display),
            ..Default::default()
        };
        // SAFETY: both pointers are to live values, and the state outlives the parser.
        unsafe { create(&mut self.parser, &mut settings) }.check("open a parser")
    }

    fn parse(&mut self, bytes: &[u8], flags: c_ulong) -> Result<(), FallbackReason> {
        if self.parser.is_null() {
            self.open_parser()?;
        }
        let parse = self.state().lease.api.parse;
        let context = self.state().lease.nvdec.backend.context().clone();
        let mut packet = CUVIDSOURCEDATAPACKET {
            flags,
            payload_size: bytes.len() as c_ulong,
            payload: if bytes.is_empty() { ptr::null() } else { bytes.as_ptr() },
            timestamp: 0,
        };
        let _entered = context.enter()?;
        // SAFETY: the parser and the bytes are alive, and nothing else refers to the state meanwhile.
        let status = unsafe { parse(self.parser, &mut packet) };
        let status = status.check("parse").map_err(|_| FallbackReason::Irregular("a packet makes no sense"));
        self.state().reason.clone().map_or(status, Err)
    }

    /// For VP9 and AV1.
    fn send_temporal_unit(&mut self, units: &[u8], packet: u64) -> Result<(), FallbackReason> {
        let state = self.state();
        let (delimiter, uses) = match state.format.codec {
            HwCodec::Av1 => (&TEMPORAL_DELIMITER[..], Vec::new()),
            _ => (&[][..], vp9::slot_uses(units).ok_or(FallbackReason::Irregular("a packet is broken"))?),
        };
        state.show_queue.begin_packet(packet, uses);
        // `END_OF_PICTURE` would promise one frame, and hidden ones may come before it.
        self.parse(&[delimiter, units].concat(), 0)?;
        let State { show_queue, lease, frames, .. } = self.state();
        show_queue.end_packet(|surface| {
            let _entered = lease.nvdec.backend.context().enter()?;
            lease.decoder.as_ref().ok_or(NEVER_SHOWN)?.fetch(surface, frames)
        })
    }

    fn state(&mut self) -> &mut State {
        // SAFETY: it lives as long as `self`, and the parser isn't running.
        unsafe { &mut *self.state }
    }
}

impl HwDecoder for Session {
    fn send(&mut self, units: &[u8], packet: u64) -> Result<(), FallbackReason> {
        let state = self.state();
        state.packet = packet;
        state.new_frames = 0;
        state.second_fields = 0;
        if !reports_damage(state.format.codec) {
            return self.send_temporal_unit(units, packet);
        }
        self.parse(units, END_OF_PICTURE)?;
        let state = self.state();
        match (state.new_frames, state.second_fields) {
            (0, 0) if state.awaits_keyframe && !state.pending.is_empty() => Ok(()),
            (0, 0) => Err(FallbackReason::Irregular("a packet gave no picture")),
            (0 | 1, _) => Ok(()),
            _ => Err(FallbackReason::Irregular("a packet gave several pictures")),
        }
    }

    fn finish(&mut self) -> Result<(), FallbackReason> {
        self.parse(&[], END_OF_STREAM)?;
        let state = self.state();
        if state.pending.is_empty() && state.show_queue.is_complete() { Ok(()) } else { Err(NEVER_SHOWN) }
    }

    fn receive(&mut self) -> Option<Shown> {
        let State { shown, show_queue, .. } = self.state();
        let progressive =
            |(packet, frame)| Shown { packet, last_packet: packet, fields: FieldOrder::Progressive, frame };
        shown.pop_front().or_else(|| show_queue.pop().map(progressive))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let state = self.state();
        // A decoder that has failed isn't passed on.
        if matches!(state.reason, Some(FallbackReason::Refused(_))) {
            state.lease.decoder = None;
        }
        // This also makes any last callback do nothing.
        state.reason = Some(NEVER_SHOWN);
        let destroy = state.lease.api.destroy_parser;
        // SAFETY: the parser is null or alive, the state came from a `Box`, and neither is used again.
        unsafe {
            if !self.parser.is_null() {
                let _ = destroy(self.parser);
            }
            drop(Box::from_raw(self.state));
        }
    }
}

impl State {
    fn decoder(&self) -> Result<&Decoder, FallbackReason> {
        let decoder = self.lease.decoder.as_ref().filter(|_| self.has_decoder);
        decoder.ok_or(FallbackReason::Irregular("a picture came before its header"))
    }

    /// Returns how many surfaces the parser may use.
    fn begin_sequence(&mut self, header: &CUVIDEOFORMAT) -> Result<usize, FallbackReason> {
        let format = self.format;
        let coded = Size::new(header.coded_width, header.coded_height);
        let is_as_told = header.chroma_format == cudaVideoChromaFormat::cudaVideoChromaFormat_420
            && [header.bit_depth_luma_minus8, header.bit_depth_chroma_minus8] == [format.pixels.depth() - 8; 2]
            && format.corner.0.saturating_add(format.size.width) <= coded.width
            && format.corner.1.saturating_add(format.size.height) <= coded.height;
        let surfaces = (usize::from(header.min_num_decode_surfaces) + LEAD + 1).min(MOST_SURFACES);
        let config = DecoderConfig { format, coded, surfaces };
        if !self.has_decoder {
            if !is_as_told {
                let why = "it finds another format in the header than libavcodec does";
                return Err(FallbackReason::Refused(why.into()));
            }
            self.lease.open_decoder(config)?;
            self.has_decoder = true;
        }
        let ready =
            self.decoder().ok().map(|decoder| decoder.config).filter(|ready| is_as_told && ready.serves(config));
        ready.map(|ready| ready.surfaces).ok_or(FallbackReason::Irregular("the format changes unannounced"))
    }

    fn decode(&mut self, picture: &mut CUVIDPICPARAMS) -> Result<(), FallbackReason> {
        if picture.CurrPicIdx as usize >= self.decoder()?.config.surfaces {
            return Err(NEVER_SHOWN);
        }
        match self.format.codec {
            HwCodec::H264 | HwCodec::Hevc => self.add_pending(picture)?,
            HwCodec::Vp9 | HwCodec::Av1 => {
                check_frame(self.format, picture)?;
                self.show_queue.decode(picture.CurrPicIdx as usize)?;
            }
        }
        // SAFETY: the parameters are the parser's, which has announced this config.
        unsafe { self.decoder()?.decode(picture) }
    }

    fn add_pending(&mut self, picture: &CUVIDPICPARAMS) -> Result<(), FallbackReason> {
        let surface = picture.CurrPicIdx as usize;
        let is_taken = self.pending.iter().any(|pending| pending.surface == surface);
        let is_second_field = picture.field_pic_flag != 0 && picture.second_field != 0;
        if is_taken != is_second_field {
            return Err(NEVER_SHOWN);
        }
        let poc = self.losses.decode(self.format.codec, picture)?;
        if is_second_field {
            // A surface has one status, which the second field's would replace.
            let is_leading = self.awaits_keyframe && self.pending[0].surface != surface;
            self.decoder()?.check(surface).or_else(|reason| if is_leading { Ok(()) } else { Err(reason) })?;
            self.second_fields += 1;
            for pending in self.pending.iter_mut().filter(|pending| pending.surface == surface) {
                pending.last_packet = self.packet;
            }
        } else {
            self.new_frames += 1;
            let fields = coded_field_order(self.format.codec, picture);
            let packet = self.packet;
            self.pending.push(Pending { surface, packet, last_packet: packet, poc, fields, is_checked: false });
        }
        Ok(())
    }

    fn show(&mut self, picture: &CUVIDPARSERDISPINFO) -> Result<(), FallbackReason> {
        let surface = picture.picture_index as usize;
        if reports_damage(self.format.codec) {
            return self.show_pending(surface, picture);
        }
        let frame = self.decoder()?.fetch(surface, &self.frames)?;
        self.show_queue.show(surface, frame)
    }

    fn show_pending(&mut self, surface: usize, picture: &CUVIDPARSERDISPINFO) -> Result<(), FallbackReason> {
        let position = self.pending.iter().position(|pending| pending.surface == surface);
        let position = position.ok_or(FallbackReason::Irregular("a picture was made up"))?;
        if self.awaits_keyframe && position > 0 {
            self.pending.remove(position);
            return Ok(());
        }
        self.awaits_keyframe = false;
        let decoder = self.lease.decoder.as_ref().expect("a pending picture has a decoder");
        let frame = decoder.fetch(surface, &self.frames)?;
        // It may be predicted from any picture that was decoded before it.
        for pending in self.pending[..=position].iter_mut().filter(|pending| !pending.is_checked) {
            decoder.check(pending.surface)?;
            pending.is_checked = true;
        }
        let Pending { packet, last_packet, poc, fields, .. } = self.pending.remove(position);
        poc.map_or(Ok(()), |poc| self.losses.show(poc))?;
        let fields = match (picture.progressive_frame, picture.top_field_first) {
            (0, 0) => fields.unwrap_or(FieldOrder::BottomFirst),
            (0, _) => fields.unwrap_or(FieldOrder::TopFirst),
            _ => FieldOrder::Progressive,
        };
        self.shown.push_back(Shown { packet, last_packet, fields, frame });
        Ok(())
    }
}

/// Fails for a frame of VP9 or AV1 that isn't simply decoded to the stream's size.
fn check_frame(format: Format, picture: &CUVIDPICPARAMS) -> Result<(), FallbackReason> {
    // SAFETY: the parser fills the member of its own codec. Both hold only numbers.
    let (vp9, av1) = unsafe { (&picture.CodecSpecific.vp9, &picture.CodecSpecific.av1) };
    let size = match format.codec {
        HwCodec::Av1 if av1.enable_fgs() != 0 => return Err(FallbackReason::Odd("the video has synthetic film grain")),
        HwCodec::Av1 => Size::new(av1.width, av1.height),
        _ => Size::new(vp9.width, vp9.height),
    };
    if size == format.size { Ok(()) } else { Err(FallbackReason::Odd("the size changes between keyframes")) }
}

/// What H.264's own counts say. FFmpeg believes them over the timing messages, which is all that the parser tells.
fn coded_field_order(codec: HwCodec, picture: &CUVIDPICPARAMS) -> Option<FieldOrder> {
    if codec != HwCodec::H264 {
        return None;
    }
    // SAFETY: the parser fills the member of its own codec, which holds only numbers and pointers.
    let [top, bottom] = unsafe { picture.CodecSpecific.h264.CurrFieldOrderCnt };
    let is_top_first = match picture.field_pic_flag {
        0 => (top != bottom).then_some(top < bottom)?,
        _ => picture.bottom_field_flag == 0,
    };
    Some(if is_top_first { FieldOrder::TopFirst } else { FieldOrder::BottomFirst })
}

/// Runs a callback's work, unless an earlier one has failed. To the parser, 0 means failure.
///
/// # Safety
///
/// `state` must be a session's, whose parser is calling.
unsafe fn answer(state: *mut c_void, work: impl FnOnce(&mut State) -> Result<usize, FallbackReason>) -> c_int {
    // SAFETY: the session is waiting for the parser, and holds no reference to its state.
    let state = unsafe { &mut *state.cast::<State>() };
    if state.reason.is_some() {
        return 0;
    }
    let outcome = contain_panic("the decoder", || Ok(work(state))).unwrap_or_else(|panic| Err(panic.into()));
    outcome.map_err(|reason| state.reason = Some(reason)).unwrap_or(0) as c_int
}

unsafe extern "C" fn on_sequence(state: *mut c_void, header: *mut CUVIDEOFORMAT) -> c_int {
    // SAFETY: the parser passes our pointer back, with a header that lasts for the call.
    unsafe { answer(state, |state| state.begin_sequence(&*header)) }
}

unsafe extern "C" fn on_decode(state: *mut c_void, picture: *mut CUVIDPICPARAMS) -> c_int {
    // SAFETY: as above.
    unsafe { answer(state, |state| state.decode(&mut *picture).map(|()| 1)) }
}

unsafe extern "C" fn on_display(state: *mut c_void, picture: *mut CUVIDPARSERDISPINFO) -> c_int {
    // SAFETY: as above, though the picture may be null.
    unsafe { answer(state, |state| picture.as_ref().map_or(Ok(()), |picture| state.show(picture)).map(|()| 1)) }
}
