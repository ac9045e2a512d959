//! NVENC, called directly on our device surfaces.
//!
//! [`api`] loads the driver's library, and [`session`] gives each of its handles a guard. [`config`] turns our settings
//! into NVENC's, and [`Nvenc`] keeps the frames moving.

#![allow(unsafe_code)]

mod api;
mod config;
mod level;
mod session;
#[cfg(feature = "ffmpeg")]
pub mod wrapper;

use std::collections::{HashMap, VecDeque, hash_map};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use nvidia_video_codec_sdk::sys::nvEncodeAPI as sys;

use self::config::{CODECS, Config, Headroom, StreamFormat};
use self::session::{Handle, Session, Verdict, log};
use super::{EncodeRequest, Encoder, EncoderInfo, Submission};
use crate::config::EncoderChoice;
use crate::cuda::Context;
use crate::error::{Error, Result, Unavailable};
use crate::frame::{MemoryKind, Picture};
use crate::media::{Codec, Packet, Payload, Rational};

/// As `--encoder` takes it.
const NAME: &str = "nvenc";

/// The models that are known to have no NVENC. The driver takes a quarter of a second to say so.
const MODELS_WITHOUT: [&str; 8] = ["A30", "A100", "A800", "H100", "H200", "H800", "GH200", "B200"];

/// Opens a session on the calling thread, which must then drive and drop it.
///
/// `library` replaces the driver's own. With no context the surfaces are on the host, which only a stand-in library
/// takes.
pub fn open(
    library: Option<&Path>,
    context: Option<&Arc<Context>>,
    request: &EncodeRequest,
) -> Result<Box<dyn Encoder>> {
    if library.is_none() && context.is_none() {
        return Err(Error::unsupported("NVENC takes only frames that are on the GPU", "use the GPU backend"));
    }
    // Tests put a stand-in in the place of the driver's library.
    let may_skip =
        request.settings.encoder == EncoderChoice::Auto && library.is_none() && !cfg!(feature = "test-hooks");
    if may_skip && context.is_some_and(|context| is_without_nvenc(&context.gpu().name)) {
        return Err(Unavailable::NoNvenc.into());
    }
    let mut headroom = Headroom::StatedLevel;
    loop {
        // The session comes first: that a GPU has no NVENC matters more than what NVENC would refuse.
        let session = Session::open(library, context)?;
        let config = Config::new(&session, request, headroom)?;
        match session.initialise(config.params, config.encode)? {
            Verdict::Taken => return Ok(Box::new(Nvenc::start(session, config, request)?)),
            Verdict::Refused(error) => {
                tracing::debug!("{error}");
                headroom = config.fallback().ok_or(error)?;
            }
        }
    }
}

/// The codecs that a GPU's NVENC has, and how many of the wanted sessions it can open. Fails if not even one opens.
///
/// The driver tells how many are left only by refusing one.
pub fn availability(library: Option<&Path>, context: &Arc<Context>, wanted: usize) -> Result<(Vec<Codec>, usize)> {
    let open = || Session::open(library, Some(context));
    let first = open()?;
    let others: Vec<_> = std::iter::from_fn(|| open().ok()).take(wanted.saturating_sub(1)).collect();
    let guids = first.codecs()?;
    let codecs = CODECS.into_iter().filter(|(_, guid)| guids.contains(guid)).map(|(codec, _)| codec).collect();
    Ok((codecs, 1 + others.len()))
}

/// For a GPU's name as the driver gives it.
fn is_without_nvenc(name: &str) -> bool {
    name.split([' ', '-']).any(|word| MODELS_WITHOUT.contains(&word))
}

fn failure(problem: impl Into<String>) -> Error {
    Error::encoder(NAME, problem)
}

/// Keeps pictures moving through a session.
///
/// Each picture is submitted with the next output buffer of a ring. NVENC fills the buffers in that order, but with the
/// pictures in decoding order, so a buffer need not hold the picture that it was submitted with. Reading a buffer
/// frees that picture all the same.
struct Nvenc {
    // The order matters: surfaces are unmapped before their pictures go back to the pool, and the session goes last.
    surfaces: HashMap<usize, Surface>,
    in_flight: VecDeque<Submitted>,
    /// A ring, whose first buffers belong to the pictures in flight.
    outputs: VecDeque<Handle>,
    session: Rc<Session>,
    /// How many of the pictures in flight were submitted by, or before, a call that let their outputs be read.
    ready: usize,
    /// Whether pictures have been submitted since the stream was last ended.
    streaming: bool,
    /// HDR metadata, which every keyframe carries.
    payloads: Vec<Payload>,
    latest_keyframe: i64,
    info: EncoderInfo,
    config: Config,
    request: EncodeRequest,
}

/// A surface is registered when it is first seen, and is mapped while it is in flight.
struct Surface {
    mapping: Option<Handle>,
    registration: Handle,
}

struct Submitted {
    _picture: Picture,
    address: usize,
    index: i64,
}

impl Nvenc {
    /// For a session that has taken this config.
    fn start(session: Rc<Session>, config: Config, request: &EncodeRequest) -> Result<Self> {
        let StreamFormat { codec, pixels, .. } = config.target;
        let buffers = config.buffers();
        let hdr = request.settings.hdr;
        let memory = if session.stream.is_some() { MemoryKind::Device } else { MemoryKind::Host };
        let info = EncoderInfo {
            // Reading an output waits for the hardware, which only stays busy if later pictures are queued behind it.
            holds: if request.settings.low_latency { 0 } else { buffers - 1 },
            // AV1's packets come in showing order, as its hidden pictures travel inside them.
            reorders: if codec == Codec::Av1 { 0 } else { config.b_frames },
            headers: if request.global_headers { session.headers()? } else { Bytes::new() },
            hdr,
            remark: config.remark.clone(),
            ..EncoderInfo::simple(NAME, codec.name(), pixels, memory)
        };
        Ok(Self {
            surfaces: HashMap::new(),
            in_flight: VecDeque::with_capacity(buffers),
            outputs: (0..buffers).map(|_| session.create_output()).collect::<Result<_>>()?,
            session,
            ready: 0,
            streaming: false,
            payloads: if codec == Codec::Av1 { hdr.obu_payloads() } else { hdr.sei_payloads() },
            latest_keyframe: 0,
            info,
            config,
            request: request.clone(),
        })
    }

    /// Takes over another request's frame rate and bit rate. One that the driver refuses is forgotten.
    fn reconfigure(&mut self, request: EncodeRequest) -> Result<()> {
        self.config.retune(&request);
        self.session.reconfigure(self.config.params, self.config.encode)?;
        self.request = request;
        Ok(())
    }

    /// Makes sure that NVENC reads a picture only once it is written, and returns where it is.
    fn await_picture(&self, picture: &Picture) -> Result<usize> {
        let ours = picture.layout == self.config.target.layout && picture.borrowed.is_none();
        match (&self.session.stream, picture.on_device()) {
            (Some(stream), Some(planes)) if ours => {
                stream.wait_for_picture(picture)?;
                Ok(planes[0].top_row as usize)
            }
            (None, None) if ours => Ok(picture.read()?[0].bytes.as_ptr().expose_provenance()),
            _ => Err(failure("it was given a picture that is not one of its surfaces")),
        }
    }

    fn submit(&mut self, picture: Picture, mut submission: Submission) -> Result<()> {
        let index = submission.index;
        let address = self.await_picture(&picture)?;
        let surface = match self.surfaces.entry(address) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => {
                // SAFETY: the layout is one allocation of this shape, and a surface's memory outlives its encoder.
                let registration = unsafe { self.session.register(address, &self.config.target) }?;
                new.insert(Surface { mapping: None, registration })
            }
        };
        let input = match &mut surface.mapping {
            // The same picture, shown again.
            Some(mapping) => mapping,
            // SAFETY: a `Surface` drops its mapping first.
            unmapped => unmapped.insert(unsafe { self.session.map(&surface.registration) }?),
        };
        let output = &self.outputs[self.in_flight.len()];
        self.streaming = true;
        // NVENC doesn't say beforehand which pictures it will make keyframes, so those with metadata are forced to be.
        let is_due = index == 0 || index - self.latest_keyframe >= self.config.encode.gopLength.into();
        submission.keyframe |= is_due && !self.payloads.is_empty();
        if submission.keyframe {
            self.latest_keyframe = index;
        }
        let payloads = if submission.keyframe { &self.payloads[..] } else { &[] };
        // SAFETY: the buffer is past those in flight. The picture is held and stays mapped until `take` has read it.
        let ready = unsafe { self.session.encode(input, output, &self.config.target, submission, payloads) }?;
        self.in_flight.push_back(Submitted { _picture: picture, address, index });
        if ready {
            self.ready = self.in_flight.len();
        }
        Ok(())
    }

    /// Reads the oldest output, and lets go of the picture that was submitted with it.
    fn take(&mut self) -> Result<Packet> {
        if self.ready == 0 {
            return Err(failure("it holds back more pictures than its settings allow"));
        }
        // SAFETY: this is the oldest buffer in flight, and it is ready.
        let packet = unsafe { self.session.read(&self.outputs[0]) };
        // Whether a failed read used the buffer up is unknown, so no other may follow it.
        let packet = packet.inspect_err(|_| self.give_up())?;
        self.ready -= 1;
        self.outputs.rotate_left(1);
        let done = self.in_flight.pop_front().expect("a ready picture is in flight");
        if self.in_flight.iter().all(|other| other.address != done.address) {
            let mapping = self.surfaces.get_mut(&done.address).and_then(|surface| surface.mapping.take());
            mapping.map_or(Ok(()), |mut mapping| mapping.release())?;
        }

        // NVENC has no decoding times. The pictures' own numbers serve, moved back by the most that one is delayed.
        let decode_index = done.index - i64::from(self.info.reorders);
        let newest = self.in_flight.back().map_or(done.index, |newest| newest.index);
        if !(decode_index.max(0)..=newest).contains(&packet.pts()) {
            return Err(failure(format!("it returned picture {} out of turn", packet.pts())));
        }
        Ok(Packet { dts: Some(decode_index), ..packet })
    }

    /// Reads outputs until at most `left` pictures are in flight.
    fn drain_to(&mut self, left: usize, packets: &mut Vec<Packet>) -> Result<()> {
        while self.in_flight.len() > left {
            packets.push(self.take()?);
        }
        Ok(())
    }

    /// Leaves the outputs in flight unread for good.
    fn give_up(&mut self) {
        if std::mem::take(&mut self.streaming) {
            log(self.session.end_stream());
        }
        self.ready = 0;
    }
}

impl Encoder for Nvenc {
    fn info(&self) -> &EncoderInfo {
        &self.info
    }

    fn encode(&mut self, picture: Picture, submission: Submission, packets: &mut Vec<Packet>) -> Result<()> {
        self.submit(picture, submission)?;
        self.drain_to(self.info.holds, packets)
    }

    fn idle(&mut self, packets: &mut Vec<Packet>) -> Result<()> {
        // With lookahead, even a picture that counts as ready may be too new: reading its output would wait for ever.
        if self.config.lookahead > 0 {
            return Ok(());
        }
        self.drain_to(self.in_flight.len() - self.ready, packets)
    }

    fn can_set_bitrate(&self) -> bool {
        self.config.changes_bitrate
    }

    fn set_bitrate(&mut self, bits: u64, _packets: &mut Vec<Packet>) -> Result<()> {
        let mut request = self.request.clone();
        request.settings.set_bitrate(bits);
        self.reconfigure(request)
    }

    fn set_frame_rate(&mut self, rate: Rational) -> Result<()> {
        if !self.config.changes_bitrate {
            return Err(failure("this GPU can't change its rate control"));
        }
        self.reconfigure(EncodeRequest { rate, ..self.request.clone() })
    }

    fn flush(&mut self, packets: &mut Vec<Packet>) -> Result<()> {
        if std::mem::take(&mut self.streaming) {
            self.session.end_stream().inspect_err(|_| self.give_up())?;
            self.ready = self.in_flight.len();
        }
        self.drain_to(self.in_flight.len() - self.ready, packets)
    }
}

impl Drop for Nvenc {
    /// The hardware may still be reading surfaces, so it is drained even when nobody wants the packets.
    fn drop(&mut self) {
        log(self.flush(&mut Vec::new()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_of_a_model_rules_nvenc_out() {
        assert!(["NVIDIA A100-SXM4-40GB", "NVIDIA H100 80GB HBM3", "NVIDIA H200"].into_iter().all(is_without_nvenc));
        assert!(
            !["NVIDIA RTX A1000", "NVIDIA RTX A3000", "NVIDIA A10", "NVIDIA H20"].into_iter().any(is_without_nvenc)
        );
    }
}
