//! The frames that a pipeline will be given.

use derive_setters::Setters;

use super::Rotation;
use crate::error::{Error, Result, require};
use crate::media::{
    ColourTags, FieldOrder, Layout, MAX_SIDE, MICROSECOND, Margins, Matrix, NamedFormat, Pattern, PixelFormat,
    Primaries, Range, Rational, Sensor, Siting, Size, SoundFormat, Transfer, VideoFormat, words,
};

/// Of the queue, in frames.
const MAX_DEPTH: usize = 4096;

/// Which frame is lost when one is offered that can't wait, and the queue is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// The one that is offered is refused.
    #[default]
    DropNewest,
    /// The oldest in the queue makes room for it, so the outputs resume at the present. The new frame is still refused
    /// if every slot is on lease or being converted, or if the queue holds a frame that is of another input or came by
    /// a call that waits.
    DropOldest,
}

words!(WhenFull, "when_full", { "drop-newest" => DropNewest, "drop-oldest" => DropOldest });

/// The frames that a pipeline will be given.
///
/// Colour that isn't stated is guessed as players do: BT.601 below 720 lines and BT.709 from there, limited range for
/// YUV and full range for RGB.
#[derive(Clone, Debug, PartialEq, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct Input {
    #[setters(skip)]
    pub(crate) pixels: PixelFormat,
    #[setters(skip)]
    pub(crate) size: Size,
    #[setters(skip)]
    pub(crate) margins: Margins,
    #[setters(skip)]
    pub(crate) tags: ColourTags,
    #[setters(skip)]
    pub(crate) aspect: Rational,
    /// Whether the frames are interlaced.
    #[setters(rename = "field_order")]
    pub(crate) fields: FieldOrder,
    /// How Bayer frames become colour.
    pub(crate) sensor: Sensor,
    #[setters(skip)]
    pub(crate) rate: Rational,
    #[setters(skip)]
    pub(crate) time_base: Rational,
    /// The stride of a [`Lease`](crate::Lease)'s buffer. By default its rows have no padding.
    pub(crate) lease_stride: Option<isize>,
    /// How many frames may wait for conversion, or be on lease, before more are refused. The default is 8.
    pub(crate) queue_depth: usize,
    /// What a full queue drops. The default is the newest frame.
    pub(crate) when_full: WhenFull,
    /// Says that sound will be [pushed](crate::Feed::try_push_sound) beside the frames.
    ///
    /// Matroska stores it as PCM, other files and live outputs compress it, and callbacks get none. Its gaps are filled
    /// with silence, and it is kept in step with the frames however its own clock drifts.
    pub(crate) sound: Option<SoundFormat>,
    /// Says that the frames will be in the GPU's memory already, so that no memory is pinned for them. Frames on the
    /// host still work, but more slowly.
    #[setters(rename = "on_gpu")]
    pub(crate) is_on_device: bool,
    /// For a later input of a pipeline, what shows its frames the right way up, in place of what the outputs say.
    #[setters(skip)]
    pub(crate) upright: Option<(bool, Rotation)>,
}

/// What the user says about a source's frames, which overrules what the source itself says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InputOverrides {
    pub tags: ColourTags,
    pub fields: Option<FieldOrder>,
    pub sensor: Sensor,
    /// Grey frames are a Bayer mosaic of this pattern.
    pub pattern: Option<Pattern>,
}

impl InputOverrides {
    pub fn apply(&self, input: Input) -> Input {
        let tags = ColourTags {
            matrix: self.tags.matrix.or(input.tags.matrix),
            range: self.tags.range.or(input.tags.range),
            primaries: self.tags.primaries.or(input.tags.primaries),
            transfer: self.tags.transfer.or(input.tags.transfer),
            siting: self.tags.siting.or(input.tags.siting),
        };
        let pixels = match (input.pixels, self.pattern) {
            (PixelFormat::Mono(packing) | PixelFormat::Bayer(_, packing), Some(pattern)) => {
                PixelFormat::Bayer(pattern, packing)
            }
            (pixels, _) => pixels,
        };
        Input { pixels, tags, fields: self.fields.unwrap_or(input.fields), sensor: self.sensor, ..input }
    }
}

impl Input {
    /// Whether it differs at most as NVDEC's frames do from the CPU's, so that a change of decoder is none of format.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let as_from_nvdec = |it: &Self| Self {
            pixels: it.pixels.for_hardware().unwrap_or(it.pixels),
            is_on_device: true,
            ..it.clone()
        };
        as_from_nvdec(self) == as_from_nvdec(other)
    }

    /// Progressive frames of this format and size, at about 30 a second, timed in microseconds.
    pub fn new(format: PixelFormat, width: u32, height: u32) -> Self {
        Self {
            pixels: format,
            size: Size::new(width, height),
            margins: Margins::default(),
            tags: ColourTags::default(),
            aspect: Rational::ONE,
            fields: FieldOrder::Progressive,
            sensor: Sensor::default(),
            rate: Rational::new(30, 1),
            time_base: MICROSECOND,
            lease_stride: None,
            queue_depth: 8,
            when_full: WhenFull::default(),
            sound: None,
            is_on_device: false,
            upright: None,
        }
    }

    /// The same for a format that a camera's SDK gives by name, with the matrix and the range that the name states.
    ///
    /// GenICam's `YUV422_8` is full-range BT.601, for example, and its `YCbCr709_422_8` is limited-range BT.709.
    pub fn named(format: &str, width: u32, height: u32) -> Result<Self> {
        Ok(Self::of(format.parse()?, Size::new(width, height)))
    }

    pub(crate) fn of(format: NamedFormat, size: Size) -> Self {
        Self { tags: format.tags, ..Self::new(format.pixels, size.width, size.height) }
    }

    /// About `num / den` frames arrive each second.
    ///
    /// This is a hint that spreads the bit rate and spaces the keyframes. Each frame is shown at its own time.
    pub fn rate(self, num: u32, den: u32) -> Self {
        Self { rate: Rational::new(num, den), ..self }
    }

    /// A tick of the frames' clock lasts `num / den` seconds. The default is a microsecond.
    pub fn time_base(self, num: u32, den: u32) -> Self {
        Self { time_base: Rational::new(num, den), ..self }
    }

    /// The matrix that the frames were made with.
    pub fn matrix(mut self, matrix: Matrix) -> Self {
        self.tags.matrix = Some(matrix);
        self
    }

    /// The frames' range.
    pub fn range(mut self, range: Range) -> Self {
        self.tags.range = Some(range);
        self
    }

    /// The frames' primaries.
    pub fn primaries(mut self, primaries: Primaries) -> Self {
        self.tags.primaries = Some(primaries);
        self
    }

    /// The frames' transfer curve.
    pub fn transfer(mut self, transfer: Transfer) -> Self {
        self.tags.transfer = Some(transfer);
        self
    }

    /// Where the frames' chroma samples sit.
    pub fn siting(mut self, siting: Siting) -> Self {
        self.tags.siting = Some(siting);
        self
    }

    /// A pixel's width and height, in any unit. By default pixels are square.
    pub fn pixel_aspect(self, width: u32, height: u32) -> Self {
        Self { aspect: Rational::new(width, height), ..self }
    }

    /// The length of a [`Lease`](crate::Lease)'s buffer: that of one frame, whose rows have its stride.
    pub fn frame_bytes(&self) -> Result<usize> {
        self.check()?;
        Ok(self.lease_layout()?.bytes())
    }

    pub(crate) fn format(&self) -> VideoFormat {
        let Self { pixels, size, margins, aspect, fields, sensor, .. } = *self;
        VideoFormat { pixels, size, margins, colour: self.tags.or_guess(pixels, size), aspect, fields, sensor }
    }

    /// How a leased buffer is laid out.
    pub(crate) fn lease_layout(&self) -> Result<Layout> {
        let Some(stride) = self.lease_stride else { return Ok(Layout::aligned(self.pixels, self.size, 1)) };
        Layout::strided(self.pixels, self.size, stride).map_err(|bad| Error::config("stride", bad.to_string()))
    }

    /// Checks it as a later input of a pipeline that started with `first`.
    pub(crate) fn check_after(&self, first: &Self) -> Result<()> {
        self.check()?;
        self.sensor.check(self.pixels)?;
        let Self { time_base, queue_depth, sound, .. } = *first;
        require!(self.time_base == time_base, "time base", "it must stay {time_base} in mid-stream");
        require!(self.queue_depth <= queue_depth, "queue depth", "it can't grow beyond {queue_depth} in mid-stream");
        let keeps_audio = self.sound.is_none() || self.sound == sound;
        require!(keeps_audio, "sound", "its format can't change in mid-stream (start another pipeline)");
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let pixels = self.pixels;
        require!(
            !pixels.is_only_an_output(),
            "pixel format",
            "{pixels} is only an output (push rgb24 or gbrp instead)"
        );
        require!(self.size.is_allowed(), "input size", "{}: each side must be 1 to {MAX_SIDE}", self.size);
        for (field, value) in [("rate", self.rate), ("time base", self.time_base), ("pixel aspect", self.aspect)] {
            require!(value.is_allowed(), field, "{value}: both numbers must be 1 to {}", i32::MAX);
        }
        let depth = self.queue_depth;
        require!((1..=MAX_DEPTH).contains(&depth), "queue depth", "{depth}: it must be 1 to {MAX_DEPTH} frames");
        if let Some(SoundFormat { rate, channels, .. }) = self.sound {
            let is_allowed = (8000..=192_000).contains(&rate) && (1..=16).contains(&channels);
            require!(is_allowed, "sound", "{channels} channels at {rate} Hz: it must be 1 to 16, at 8000 to 192000 Hz");
        }
        self.lease_layout()?;
        Ok(())
    }
}
