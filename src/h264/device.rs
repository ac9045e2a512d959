//! Where the kernels run, and the memory that they run on.

#![allow(unsafe_code)]

use super::failure;
use super::job::{Effort, Job, MARGIN, Settings, Span, Step};
use crate::error::Result;
use crate::stage::{Backend, Memory, Picture, Place};
use crate::video::{PixelFormat, Size};

/// A GPU's stream, or the CPU in its stead. Work is done in the order in which it is queued, at the latest on drop.
pub trait Device {
    /// Holds back later work until the picture is written, and returns each plane's top row and stride.
    fn await_picture(&self, picture: &Picture) -> Result<[(u64, isize); 2]>;

    /// # Safety
    ///
    /// The job's spans must be this device's to use until the work is done.
    unsafe fn launch(&self, step: Step, job: &Job) -> Result<()>;

    /// Queues the filling of memory with zeros.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    unsafe fn clear(&self, span: Span) -> Result<()>;

    /// Copies memory once the queued work is done.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    unsafe fn read(&self, span: Span) -> Result<Vec<u8>>;

    /// Sleeps until the queued work is done.
    fn finish(&self) -> Result<()>;
}

/// A device with one encoder's memory.
pub struct Workshop {
    // The order matters: the device finishes its work before the memory goes.
    device: Box<dyn Device>,
    _device_memory: Box<dyn Memory>,
    host_memory: Box<dyn Memory>,
    host_address: u64,
    job: Job,
    /// Kept for as long as a kernel may read it.
    picture: Option<Picture>,
    busy: bool,
}

impl Workshop {
    pub fn new(device: Box<dyn Device>, backend: &dyn Backend, size: Size) -> Result<Self> {
        let (_, [device_bytes, host_bytes]) = Job::new(size, 0, 0);
        let mut device_memory = backend.allocate(backend.place(), device_bytes)?;
        let mut host_memory = backend.allocate(Place::Host, host_bytes)?;
        let [address, host_address] = [&mut device_memory, &mut host_memory].map(|memory| {
            let writable = memory.host_mut().map(|bytes| bytes.as_mut_ptr().expose_provenance() as u64);
            writable.unwrap_or_else(|| memory.address())
        });
        let (job, _) = Job::new(size, address, host_address);
        let shop =
            Self { device, _device_memory: device_memory, host_memory, host_address, job, picture: None, busy: true };
        // The memory may have been another encoder's, and the kernels count on zeros.
        // SAFETY: the memory is this long, and the workshop owns it.
        unsafe { shop.device.clear(Span { address, bytes: device_bytes as u64 }) }?;
        Ok(shop)
    }

    /// Copies a picture into the odd or the even source, and says how hard it is. It waits for all queued work.
    pub fn survey(&mut self, picture: Picture, is_odd: bool) -> Result<Effort> {
        let Size { width, height } = picture.format.size;
        let planes = self.device.await_picture(&picture)?;
        let strides_fit = planes.iter().all(|&(_, stride)| (width as isize..1 << 18).contains(&stride));
        if picture.format.pixels != PixelFormat::Nv12 || [width, height] != self.job.size || !strides_fit {
            return Err(failure("it was given a picture that is not one of its surfaces"));
        }
        let mut job = self.job.for_step(Step::Prepare, is_odd, Settings::default());
        for (plane, (address, stride)) in planes.into_iter().enumerate() {
            let bytes = u64::from((height >> plane) - 1) * stride as u64 + u64::from(width);
            (job.planes[plane], job.strides[plane]) = (Span { address, bytes }, stride as u32);
        }
        assert!(self.picture.replace(picture).is_none(), "each picture is waited for before the next");
        self.launch(Step::Prepare, &job)?;
        self.run(Step::Coarse, is_odd, Settings::default())?;

        let patches: &[Effort] = bytemuck::cast_slice(self.results(self.job.efforts)?);
        let total = |part: fn(&Effort) -> u32| patches.iter().map(part).sum();
        Ok(Effort { intra: total(|patch| patch.intra), inter: total(|patch| patch.inter) })
    }

    /// Queues a step for the odd or the even source.
    pub fn run(&mut self, step: Step, is_odd: bool, settings: Settings) -> Result<()> {
        assert!(!matches!(step, Step::Prepare), "only a survey has a picture to prepare");
        self.launch(step, &self.job.for_step(step, is_odd, settings))
    }

    fn launch(&mut self, step: Step, job: &Job) -> Result<()> {
        self.busy = true;
        // SAFETY: the spans are of this workshop's memory and picture, which outlast the work. The host reads its part
        // only while nothing is queued.
        unsafe { self.device.launch(step, job) }
    }

    /// Sleeps until the queued work is done.
    fn finish(&mut self) -> Result<()> {
        if self.busy {
            self.device.finish()?;
            (self.busy, self.picture) = (false, None);
        }
        Ok(())
    }

    fn results(&mut self, span: Span) -> Result<&mut [u8]> {
        self.finish()?;
        let bytes = self.host_memory.host_mut().expect("it was allocated on the host");
        Ok(&mut bytes[(span.address - self.host_address) as usize..][..span.bytes as usize])
    }

    /// The slice from [`Step::Pack`], with zeros in place of its header.
    pub fn slice(&mut self) -> Result<&mut [u8]> {
        let (length, slice) = self.results(self.job.slice)?.split_at_mut(4);
        let bits: u32 = bytemuck::pod_read_unaligned(length);
        slice.get_mut(..bits.div_ceil(8) as usize).ok_or_else(|| failure("a picture overflowed its buffer"))
    }

    /// The reference picture, as I420 with no padding.
    pub fn reference(&self) -> Result<Vec<u8>> {
        let Job { reference, reference_chroma, size, extent, .. } = self.job;
        // SAFETY: the spans are of this workshop's memory.
        let (luma, chroma) = unsafe { (self.device.read(reference)?, self.device.read(reference_chroma)?) };
        let ([width, height], [stride, _]) = (size.map(|side| side as usize), extent.with_margin());
        let luma = luma.chunks(stride).skip(MARGIN).take(height).map(|row| &row[MARGIN..][..width]);
        let chroma = (chroma.chunks(chroma.len() / 2))
            .flat_map(|plane| plane.chunks(8 * extent.columns as usize).take(height / 2).map(|row| &row[..width / 2]));
        Ok(luma.chain(chroma).collect::<Vec<_>>().concat())
    }
}
