//! A batch of RGB frames, and what converts decoded frames into one.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use crate::config::{Deinterlace, Transform};
use crate::convert::plan::Geometry;
use crate::convert::{RgbConverter, Source};
use crate::cuda::{Exported, GpuBackend, Stream};
use crate::decode::Decoded;
use crate::error::{Result, require};
use crate::frame::{HostBuffer, Memory};
use crate::media::{Rational, RgbFormat, RgbLayout, RgbSample, Size, VideoFormat, Warning, Window};

/// RGB frames, one after another in one buffer with no padding, on the host or on a GPU.
///
/// They are completely written, so any CUDA stream may read them at once. They are the caller's, who may write to them
/// too, and they may outlive their reader and its engine. The buffer is aligned to at least 64 bytes.
#[derive(derive_more::Debug)]
#[debug("Frames({:?} of {})", self.shape(), format.sample)]
pub struct Frames {
    storage: Storage,
    /// How many bytes the storage has.
    room: usize,
    size: Size,
    format: RgbFormat,
    pub(super) indices: Vec<usize>,
    pub(super) times: Vec<f64>,
    pub(super) warnings: Vec<Warning>,
}

enum Storage {
    Host(HostBuffer),
    Gpu(Exported),
}

impl Frames {
    /// How many frames there are.
    pub fn len(&self) -> usize {
        self.indices.len()
    }

    /// Whether there is none, as none was asked for.
    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    /// Each frame's width and height.
    pub fn size(&self) -> (u32, u32) {
        (self.size.width, self.size.height)
    }

    /// `[frames, height, width, 3]` if the layout is packed, and `[frames, 3, height, width]` if it is planar.
    pub fn shape(&self) -> [usize; 4] {
        let [width, height] = [self.size.width, self.size.height].map(|side| side as usize);
        match self.format.layout {
            RgbLayout::Packed => [self.len(), height, width, 3],
            RgbLayout::Planar => [self.len(), 3, height, width],
        }
    }

    /// Whether a frame's colours are interleaved, or each in a plane.
    pub fn layout(&self) -> RgbLayout {
        self.format.layout
    }

    /// The type of a sample.
    pub fn sample(&self) -> RgbSample {
        self.format.sample
    }

    /// The size of one frame, which is also how far apart they are.
    pub fn frame_bytes(&self) -> usize {
        self.shape()[1..].iter().product::<usize>() * self.format.sample.bytes()
    }

    /// Each frame's index in its video.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    /// When each frame is shown, in seconds.
    pub fn times(&self) -> &[f64] {
        &self.times
    }

    /// What its reader had found to be damaged or left out, once it had read these frames.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// All the frames' bytes, unless they are on a GPU.
    pub fn host(&self) -> Option<&[u8]> {
        let Storage::Host(buffer) = &self.storage else { return None };
        buffer.host().map(|bytes| &bytes[..self.len() * self.frame_bytes()])
    }

    /// The same, to be written.
    pub fn host_mut(&mut self) -> Option<&mut [u8]> {
        let length = self.len() * self.frame_bytes();
        let Storage::Host(buffer) = &mut self.storage else { return None };
        buffer.host_mut().map(|bytes| &mut bytes[..length])
    }

    /// The first frame's CUDA address, if they are on a GPU.
    ///
    /// Once they are dropped, later frames are written there. So first wait for the work that reads them, or else name
    /// its stream with [`use_on_stream`](Self::use_on_stream).
    pub fn device(&self) -> Option<u64> {
        self.on_gpu().map(Exported::address)
    }

    /// CUDA's number for the GPU that they are on, if they are on one.
    pub fn gpu(&self) -> Option<u32> {
        self.on_gpu().map(Exported::gpu_number)
    }

    /// Says that a `CUstream` uses the frames, so that they may be dropped while its work is still queued.
    ///
    /// Dropping them then doesn't wait, and their memory is used again only once the stream has run all that it had at
    /// the drop. Several streams may be named. For frames on the host this does nothing.
    ///
    /// # Safety
    ///
    /// The stream must be one of the GPU's primary context, or null for its default stream. It must live until the
    /// frames have been dropped.
    pub unsafe fn use_on_stream(&self, stream: *mut c_void) {
        if let Some(memory) = self.on_gpu() {
            // SAFETY: these are the caller's promises.
            unsafe { memory.use_on(stream.expose_provenance()) };
        }
    }

    /// Says what the one frame is that has been written to it.
    pub(crate) fn label(&mut self, index: usize, time: f64, warnings: Vec<Warning>) {
        self.indices = vec![index];
        self.times = vec![time];
        self.warnings = warnings;
    }

    fn on_gpu(&self) -> Option<&Exported> {
        let Storage::Gpu(memory) = &self.storage else { return None };
        Some(memory)
    }
}

/// Converts one video's frames. Each is written by the time that its call returns.
pub struct Converter {
    /// Made for the first work on the GPU. It comes first: dropping it waits for the work that uses the rest.
    stream: Option<Stream>,
    /// For the format of the latest frame.
    rgb: RgbConverter,
    format: RgbFormat,
    gpu: Option<Arc<GpuBackend>>,
    leaves_on_gpu: bool,
}

impl Converter {
    /// `gpu` is where NVDEC's frames are, and must be there for `leaves_on_gpu`.
    pub fn new(
        source: &VideoFormat,
        mut transform: Transform,
        threads: usize,
        gpu: Option<Arc<GpuBackend>>,
        leaves_on_gpu: bool,
    ) -> Result<Self> {
        let is_one_each = transform.deinterlace != Deinterlace::Field;
        require!(is_one_each, "deinterlacing", "a reader gives one picture for each frame (use auto, frame or off)");
        // A batch has no tag for the shape of its pixels.
        if transform.resize.is_none() && source.aspect != Rational::ONE {
            let Size { width, height } = Geometry::natural(source, &transform).shown_size(source);
            transform = transform.size(width, height);
        }
        let rgb = RgbConverter::new(source, &transform, threads)?;
        Ok(Self { stream: None, rgb, format: transform.rgb.unwrap_or_default(), gpu, leaves_on_gpu })
    }

    pub fn size(&self) -> Size {
        self.rgb.size()
    }

    pub fn frame_bytes(&self) -> usize {
        self.rgb.frame_bytes()
    }

    /// A batch with room for so many frames, and none in it yet.
    pub fn allocate(&self, frames: usize) -> Result<Frames> {
        let bytes = frames.saturating_mul(self.frame_bytes());
        let storage = match self.gpu.as_ref().filter(|_| self.leaves_on_gpu) {
            Some(gpu) => Storage::Gpu(Exported::new(gpu, bytes)?),
            None => Storage::Host(HostBuffer::new(bytes)?),
        };
        let (indices, times, warnings) = Default::default();
        Ok(Frames { storage, room: bytes, size: self.size(), format: self.format, indices, times, warnings })
    }

    /// The planes of a frame and its neighbours, which must be alike. NVDEC's are written by the time that it gives them.
    pub fn source_of(frame: Window<&Decoded>) -> Source<'_> {
        if frame.current.device.is_some() {
            return Source::Device(
                frame.map(|frame| frame.device.as_ref().expect("one decoder gave all three").planes),
            );
        }
        let format = frame.current.input.format();
        let planes = frame.map(|frame| frame.frame(0).view(format.pixels, format.size));
        Source::Host(planes.map(|planes| planes.expect("a decoder's frame has its format's planes")))
    }

    /// Writes a frame of this format to its place in a batch from [`allocate`](Self::allocate).
    pub fn write(&mut self, format: &VideoFormat, source: Source<'_>, batch: &mut Frames, place: usize) -> Result<()> {
        if *format != self.rgb.conversion().source {
            self.rgb = self.rgb.for_source(format)?;
        }
        let bytes = self.frame_bytes();
        let offset = place * bytes;
        assert!(offset + bytes <= batch.room, "the batch has no such place");
        let mut on_host = match &mut batch.storage {
            Storage::Host(buffer) => buffer.host_mut().map(|all| &mut all[offset..][..bytes]),
            Storage::Gpu(_) => None,
        };
        if let (Source::Host(planes), Some(place)) = (&source, &mut on_host) {
            self.rgb.convert(*planes, place);
            return Ok(());
        }

        let gpu = self.gpu.as_deref().expect("a frame or a batch on a GPU has come from its backend");
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(Stream::new(gpu.context())?),
        };
        // SAFETY: the planes have the converter's format and are written, and the place has room for a frame. All stay
        // until the stream has been waited for below, and it is the converter's only stream.
        let queued = unsafe {
            match (source, on_host) {
                (Source::Device(planes), Some(place)) => self.rgb.download(gpu, stream, planes, place),
                (source, _) => {
                    let start = batch.device().expect("a batch that is not on the host is on the GPU");
                    self.rgb.enqueue(gpu, stream, source, start + offset as u64)
                }
            }
        };
        queued.and(stream.synchronize())
    }
}
