//! What the kernels are handed, and the memory that it points to. It mirrors `kernels/h264/job.cuh`.

use bytemuck::{Pod, Zeroable};

use crate::video::Size;

/// The samples around the reference's luma.
pub const MARGIN: usize = 16;
/// The most that a macroblock and the skips before it take, in bytes.
const MOST_BYTES: usize = 404;

/// Calls a macro with the kernels' names.
macro_rules! with_kernels {
    ($then:ident) => {
        $then!(Prepare prepare, Coarse coarse, Search search, Decide decide, Inter inter, Intra intra, Entropy entropy,
            Place place, Pack pack, Deblock deblock, Interpolate interpolate);
    };
}
#[cfg(feature = "host-kernels")]
pub(super) use with_kernels;

macro_rules! define_steps {
    ($($step:ident $name:ident),*) => {
        /// A kernel.
        #[derive(Clone, Copy, Debug)]
        pub enum Step { $($step),* }

        impl Step {
            /// Their names in the PTX, in order.
            pub const NAMES: &[&str] = &[$(concat!("h264_", stringify!($name))),*];
        }
    };
}
with_kernels!(define_steps);

/// A picture's size in macroblocks.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub columns: u32,
    pub rows: u32,
}

impl Extent {
    pub fn of(size: Size) -> Self {
        Self { columns: size.width.div_ceil(16), rows: size.height.div_ceil(16) }
    }

    pub fn macroblocks(self) -> u32 {
        self.columns * self.rows
    }

    /// How many groups of 2×2 macroblocks there are.
    pub fn patches(self) -> u32 {
        self.columns.div_ceil(2) * self.rows.div_ceil(2)
    }

    /// The width and height of each of the reference's luma planes.
    pub fn with_margin(self) -> [usize; 2] {
        [self.columns, self.rows].map(|side| 16 * side as usize + 2 * MARGIN)
    }

    /// How many warps a kernel needs. The numbers are the kernels' own.
    fn warps(self, step: Step) -> u32 {
        let Self { columns, rows } = self;
        match step {
            Step::Prepare | Step::Search | Step::Inter | Step::Entropy => self.macroblocks(),
            Step::Coarse => self.patches(),
            Step::Decide => rows * columns.div_ceil(32),
            Step::Place => 1,
            // These go on until the work is done, so any number will do.
            Step::Intra | Step::Pack => self.macroblocks().min(512),
            Step::Deblock => 2 * (columns / 2 + 1) * (rows / 6 + 1),
            Step::Interpolate => self.with_margin().iter().product::<usize>().div_ceil(32 * 16) as u32,
        }
    }
}

/// Memory that a kernel may use.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    pub bytes: u64,
}

/// How hard some macroblocks are to predict: on their own, and at best.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Effort {
    pub intra: u32,
    pub inter: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    /// Luma, and interleaved chroma.
    pub planes: [Span; 2],
    /// Where there are two of a kind, the first is this picture's or this pass's, and the second the one's before.
    source: [Span; 2],
    rebuilt: Span,
    small: [Span; 2],
    pub reference: Span,
    pub reference_chroma: Span,
    coarse: [Span; 2],
    field: [Span; 2],
    found: Span,
    decided: Span,
    done: Span,
    macroblocks: Span,
    levels: Span,
    edges: Span,
    slots: Span,
    lengths: Span,
    pieces: Span,
    counters: Span,
    pub efforts: Span,
    pub slice: Span,

    pub size: [u32; 2],
    pub strides: [u32; 2],
    pub extent: Extent,
    pub settings: Settings,
    pub warps: u32,
    unused: u32,
}

/// The part of a job that is no address or size.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub reach: u32,
    /// 0 for the fastest, to 2 for the best.
    pub preset: u32,
    pub keyframe: u32,
    pub qp: u32,
    pub austerity: u32,
    pub header_bits: u32,
    pub pass: u32,
    pub passes_left: u32,
}

impl Job {
    /// Lays out the buffers from an address on the device and one on the host, and says how long those two must be.
    pub fn new(size: Size, device: u64, host: u64) -> (Self, [usize; 2]) {
        let extent = Extent::of(size);
        let (macroblocks, patches) = (extent.macroblocks() as usize, extent.patches() as usize);
        let (mut device, mut host) = (Arena { start: device, used: 0 }, Arena { start: host, used: 0 });
        let mut each = |bytes: usize| device.take(macroblocks * bytes);
        let job = Self {
            source: [each(384), each(384)],
            rebuilt: each(384),
            small: [each(16), each(16)],
            reference_chroma: each(128),
            field: [each(4), each(4)],
            found: each(96),
            decided: each(8),
            done: each(4),
            macroblocks: each(64),
            levels: each(27 * 32),
            edges: each(32),
            slots: each(400),
            lengths: each(4),
            pieces: device.take(16 * (macroblocks + 1)),
            reference: device.take(4 * extent.with_margin().iter().product::<usize>()),
            coarse: [device.take(4 * patches), device.take(4 * patches)],
            counters: device.take(16),
            efforts: host.take(size_of::<Effort>() * patches),
            slice: host.take(32 + MOST_BYTES * macroblocks),
            size: [size.width, size.height],
            extent,
            ..Self::default()
        };
        (job, [device.used, host.used])
    }

    /// The job for one step. Of each pair of buffers, one serves the odd pictures or passes.
    pub fn for_step(mut self, step: Step, is_odd: bool, settings: Settings) -> Self {
        if is_odd {
            [&mut self.source, &mut self.small, &mut self.coarse].into_iter().for_each(|pair| pair.reverse());
        }
        if settings.pass % 2 == 1 {
            self.field.reverse();
        }
        Self { settings, warps: self.extent.warps(step), ..self }
    }
}

struct Arena {
    start: u64,
    used: usize,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> Span {
        let address = self.start + self.used as u64;
        self.used += bytes.next_multiple_of(256);
        Span { address, bytes: bytes as u64 }
    }
}
