//! Chooses the hardware for a job: whether it waits for the GPU, which GPU it gets, and whether NVDEC decodes for it.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::Targets;
use super::work::{self, Work};
use crate::config::{BackendChoice, Codec, DecoderChoice, Input, LoadHint, TranscodeSettings};
use crate::cuda::Driver;
use crate::decode::nvdec::{AdmissionLimits, LEAST_PIXELS, OPENING};
use crate::encode::Candidate;
use crate::encode::libavcodec::has_encoder;
use crate::engine::placement::Demand;
use crate::engine::{Engine, EngineConfig};
use crate::error::{Error, Result};
use crate::media::{Container, MAX_SIDE, PixelFormat, Rational, Size};
use crate::os::{self, Threads, cores, step};
use crate::reader::SpanReader;

/// The engine that was asked for, which starts only when it is needed, and the CPU's for work that is done sooner than
/// that. It serves one job, or one batch.
pub struct Engines {
    config: EngineConfig,
    asked: Arc<OnceLock<Result<Engine>>>,
    starter: Mutex<Threads>,
    /// `None` if the settings need the other engine, however brief the work.
    cpu: Option<Engine>,
    /// Whether the whole work repays starting a GPU. It is settled once, so that all files get the same encoder.
    is_long: OnceLock<bool>,
    /// The process ends after its one job, which therefore need not free anything.
    ends_process: bool,
}

impl Engines {
    /// Starts nothing yet.
    pub fn new(config: EngineConfig, settings: &TranscodeSettings) -> Self {
        // Where there is no GPU, finding that out takes no time, and tells the user more.
        Self::on_machine(config, settings, Driver::may_have_gpu())
    }

    fn on_machine(config: EngineConfig, settings: &TranscodeSettings, may_have_gpu: bool) -> Self {
        let wants_nvdec = match settings.decoder {
            DecoderChoice::Auto => settings.strict,
            choice => choice == DecoderChoice::Nvdec,
        };
        let needs_gpu = wants_nvdec || settings.no_encoder || config.names_hardware();
        let is_free = may_have_gpu && settings.backend == BackendChoice::Auto && !needs_gpu;
        let why = Error::unsupported("this is done sooner than a GPU would start", "`--backend gpu` waits for one");
        Self {
            cpu: (is_free || settings.copies_video).then(|| Engine::on_cpu(config.clone(), Some(why))),
            config: config.backend(settings.backend),
            asked: Arc::default(),
            starter: Mutex::default(),
            // A copy needs no GPU, however long it is.
            is_long: if settings.copies_video { false.into() } else { OnceLock::new() },
            ends_process: false,
        }
    }

    /// For an engine that is running already. A job may still ask for the CPU, or insist on a GPU.
    pub fn sharing(engine: &Engine, settings: &TranscodeSettings) -> Self {
        let engines = Self::on_machine(EngineConfig::default(), settings, false);
        match (settings.backend, engine.uses_gpu()) {
            (BackendChoice::Cpu, true) => {}
            (BackendChoice::Gpu, false) => {
                let what = format!("the job asks for the GPU, and frames are converted on the {engine}");
                engines.asked.get_or_init(|| Err(Error::unsupported(what, "leave out --backend gpu")));
            }
            _ => drop(engines.asked.get_or_init(|| Ok(engine.clone()))),
        }
        engines
    }

    pub fn ending(self, ends_process: bool) -> Self {
        Self { ends_process, ..self }
    }

    pub fn ends_process(&self) -> bool {
        self.ends_process
    }

    /// Frees the GPU's buffers, decoders and context, unless the end of the process will, which takes much less time.
    pub fn close(self) {
        if self.ends_process {
            std::mem::forget(self);
        }
    }

    /// Where every job converts, if that is known before its input is opened.
    pub fn certain_backend(&self) -> Option<BackendChoice> {
        let engine = self.asked.get()?.as_ref().ok()?;
        self.cpu.is_none().then(|| backend_of(engine))
    }

    /// What a job reports that finds nothing to do, and so waits for no engine.
    pub fn idle_backend(&self, settings: &TranscodeSettings) -> BackendChoice {
        match self.asked.get() {
            Some(Ok(engine)) => backend_of(engine),
            _ if settings.backend == BackendChoice::Gpu => BackendChoice::Gpu,
            _ => BackendChoice::Cpu,
        }
    }

    /// Judges the next job by its own work alone. A GPU that has been started is kept for it.
    #[cfg(feature = "cli")]
    pub fn judge_afresh(&mut self) {
        self.is_long.take();
    }

    /// Fails if every job would, for want of the engine that was asked for.
    pub fn check(&self) -> Result<()> {
        if self.cpu.is_some() { Ok(()) } else { self.asked().map(drop) }
    }

    /// Starts the GPU on a thread if this input is sure to need it, so that the input is opened meanwhile.
    pub fn expect_file(&self, input: &Path, container: Container, settings: &TranscodeSettings) {
        let is_long = !container.is_thumbnail() && work::is_long_file(input, settings);
        if self.cpu_for(container, settings).is_none() || is_long {
            self.settle(|| true);
        }
    }

    /// Settles whether the GPU is started, from the mean work of so many jobs.
    pub fn expect_batch(&self, jobs: usize, settings: &TranscodeSettings, work: impl FnOnce() -> Option<Work>) {
        let may_be_brief = settings.container.is_some_and(|container| self.cpu_for(container, settings).is_some());
        self.settle(|| !(may_be_brief && work().is_some_and(|work| work.is_brief(jobs, cores()))));
    }

    /// Whether a GPU is on its way, so that a job has time to fill.
    pub fn is_starting(&self) -> bool {
        self.is_long.get() == Some(&true) && self.asked.get().is_none() && self.cpu.is_some()
    }

    /// The engine for a job with this much work, if that is known.
    pub fn for_job(&self, work: Option<Work>, container: Container, settings: &TranscodeSettings) -> Result<Engine> {
        let Some(cpu) = self.cpu_for(container, settings) else { return self.asked() };
        let is_brief = work.is_some_and(|work| work.is_brief(1, cores().div_ceil(settings.load_hint.others + 1)));
        // The first jobs of a long batch need not wait for the GPU, where it would make the same files.
        let has_one_encoder = work::encoders(container, settings).len() == 1;
        let goes_ahead = is_brief && has_one_encoder && self.asked.get().is_none();
        if !self.settle(|| !is_brief) || goes_ahead { Ok(cpu.clone()) } else { self.asked() }
    }

    /// The CPU's engine, if it has a good encoder for the job. That rules out OpenH264 and libaom, which are last resorts.
    fn cpu_for(&self, container: Container, settings: &TranscodeSettings) -> Option<&Engine> {
        let has_software = || {
            let encoders = work::encoders(container, settings);
            match encoders.iter().find(|it| !matches!(it, Candidate::Nvenc | Candidate::Cuda)) {
                // Any other of libavcodec's encoders may be on a GPU.
                Some(Candidate::Library(name)) => {
                    (name.starts_with("lib") || ["ffv1", "mjpeg", "png"].contains(&&**name)) && has_encoder(name)
                }
                other => other.is_some(),
            }
        };
        self.cpu.as_ref().filter(|_| has_software())
    }

    /// Whether the work is long. The first answer holds, and starts the GPU if it is.
    fn settle(&self, is_long: impl FnOnce() -> bool) -> bool {
        *self.is_long.get_or_init(|| {
            let is_long = is_long();
            if is_long && self.asked.get().is_none() {
                let asked = self.asked.clone();
                let config = self.config.clone();
                // With no thread, whoever needs the engine starts it.
                let start = move || _ = asked.get_or_init(|| Engine::new(config));
                self.starter.lock().extend(os::spawn("vidlane-start", start));
            }
            is_long
        })
    }

    fn asked(&self) -> Result<Engine> {
        step!("wait for the engine", self.asked.get_or_init(|| Engine::new(self.config.clone())).clone())
    }
}

pub fn backend_of(engine: &Engine) -> BackendChoice {
    if engine.uses_gpu() { BackendChoice::Gpu } else { BackendChoice::Cpu }
}

/// About how many pixels a core decodes in a second.
const CORE_SPEED: f64 = 200e6;
/// How many cores decode as fast as one of NVDEC's engines.
const CORES_PER_ENGINE: f64 = 8.0;
/// So many seconds of decoding on the CPU repay opening all the decoders that the engines can use.
const PLENTY: f64 = 2.2;
const NOMINAL_RATE: Rational = Rational::new(60, 1);

/// Picks the GPU before the first frame is decoded, so from what the file's header claims and the settings suggest. Then
/// gives the reader that GPU's NVDEC, unless the CPU is to decode all of it. Also returns whether NVDEC is worth waiting for.
pub fn place(
    engine: &Engine,
    settings: &TranscodeSettings,
    targets: &Targets,
    reader: &mut SpanReader,
) -> Result<(Engine, bool)> {
    let size = reader.demuxer.video_track().stated.size;
    let side = |side: u32| side.clamp(2, MAX_SIDE);
    let picture = Input::new(PixelFormat::Nv12, side(size.width), side(size.height)).format();
    let codec = Some(work::codec(targets.container, settings));
    // Every file goes as fast as it can, whatever its rate.
    let mut demand = Demand::new(&picture, NOMINAL_RATE);
    for _ in &targets.renditions {
        demand.add(&picture, NOMINAL_RATE);
        demand.encode(&work::encoders(targets.container, settings), codec, picture.size, false);
    }
    let engine = engine.placed(&demand)?;

    let is_encoded = !settings.no_encoder && targets.container.default_codec() != Codec::Raw;
    let unlimited = AdmissionLimits { needs_damage_reports: settings.strict, ..AdmissionLimits::NONE };
    let limits = match settings.decoder {
        DecoderChoice::Cpu => None,
        DecoderChoice::Auto if targets.container.is_thumbnail() => None,
        DecoderChoice::Nvdec => Some(unlimited),
        // NVDEC notices more damage, and whether a file fails must not depend on how busy the machine is.
        DecoderChoice::Auto if settings.strict => Some(unlimited),
        DecoderChoice::Auto => limits(size, reader.expected_frames(), is_encoded, cores(), settings.load_hint),
    };
    let insists = settings.decoder == DecoderChoice::Nvdec;
    let awaits_nvdec = engine.nvdec().is_some() && limits.is_some_and(|limits| limits.longest_wait >= OPENING);
    if let Some((nvdec, limits)) = engine.nvdec().cloned().zip(limits) {
        let used = reader.decoder.use_nvdec(nvdec, limits, insists);
        used.map_err(|problem| Error::input(&reader.demuxer.path, problem))?;
    } else if insists {
        let what = format!("NVDEC needs the GPU, and frames are converted on the {engine}");
        return Err(Error::unsupported(what, "leave the decoder on `auto`"));
    }
    Ok((engine, awaits_nvdec))
}

/// When NVDEC is the faster. `None` if not even a decoder that is ready would be.
fn limits(
    size: Size,
    frames: Option<u64>,
    is_encoded: bool,
    cores: usize,
    load_hint: LoadHint,
) -> Option<AdmissionLimits> {
    let pixels = f64::from(size.width) * f64::from(size.height);
    let cores = cores as f64 / (load_hint.others + 1) as f64;
    if pixels < LEAST_PIXELS as f64 {
        return None;
    }
    let on_cpu = frames.map_or(f64::INFINITY, |frames| frames as f64 * pixels / (CORE_SPEED * cores));
    // A decoder must be closed again too, and opening it holds up every other job, so the work must be many times that.
    // With seconds of it, short files go on without waiting, while one at a time opens a decoder for those to come.
    let is_plenty = on_cpu * (1.0 + load_hint.work_ahead) >= PLENTY;
    let seconds = if is_plenty { (on_cpu / 2.0).max(OPENING.as_secs_f64() * 1.5) } else { on_cpu / 8.0 };
    let longest_wait = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    Some(AdmissionLimits {
        per_engine: if is_encoded { 4 } else { 1 },
        // An encoder either needs the cores itself, or is on the GPU, where the frames then need no upload.
        fewest_engines: if is_encoded { 1 } else { (cores / CORES_PER_ENGINE) as usize + 1 },
        longest_wait,
        last_frames: frames.filter(|_| load_hint.others == 0 && load_hint.work_ahead == 0.0),
        ..AdmissionLimits::NONE
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Span;
    use crate::os::CancelToken;
    use crate::transcode::{Job, Report};

    /// Plans a few frames on a machine that may have a GPU. Returns whether that was asked for, and the report.
    fn plan(config: EngineConfig, change: fn(&mut TranscodeSettings)) -> (bool, Report) {
        let span = Span::new(Duration::ZERO, Some(Duration::from_millis(100)));
        let mut settings = TranscodeSettings { dry_run: true, span, ..TranscodeSettings::default() };
        change(&mut settings);
        let engines = Engines::on_machine(config, &settings, true);
        let folder = tempfile::tempdir().unwrap();
        let input = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/sample.mp4").as_ref();
        let job = Job { input, output: &folder.path().join("out.mkv"), settings: &settings };
        let mut report = Report::default();
        let _ = job.run(&engines, &CancelToken::default(), &mut report, &mut |_| {});
        (engines.asked.get().is_some(), report)
    }

    #[test]
    fn a_brief_job_leaves_the_gpu_alone_and_says_so() {
        let (asks_for_gpu, report) = plan(EngineConfig::default(), |_| {});
        assert!(!asks_for_gpu && report.encoder.unwrap() == "libx264");
        assert!(report.reason.unwrap().starts_with("this is done sooner than a GPU would start"));
        assert!(report.plan.unwrap().contains("backend  CPU, because this is done sooner"));
    }

    #[test]
    fn settings_that_need_the_gpu_get_it_however_brief_the_job() {
        let asks_for_gpu = |change| plan(EngineConfig::default(), change).0;
        assert!(!asks_for_gpu(|it| it.encoding.encoder = "libx264".into()));
        assert!(!asks_for_gpu(|it| it.encoding.codec = Some(Codec::Ffv1)));
        assert!(!asks_for_gpu(|it| it.decoder = DecoderChoice::Cpu));
        assert!(asks_for_gpu(|it| it.backend = BackendChoice::Gpu));
        assert!(asks_for_gpu(|it| it.decoder = DecoderChoice::Nvdec));
        assert!(asks_for_gpu(|it| it.strict = true));
        assert!(asks_for_gpu(|it| it.encoding.encoder = "cuda".into()));
        assert!(asks_for_gpu(|it| it.encoding.encoder = "h264_nvenc".into()));
        assert!(asks_for_gpu(|it| it.encoding.encoder = "libmissing".into()));
        assert!(plan(EngineConfig::default().gpus([0]), |_| {}).0);
    }

    #[test]
    fn every_job_of_a_batch_follows_the_whole_work() {
        let settings = TranscodeSettings { container: Some(Container::Mp4), ..TranscodeSettings::default() };
        let work = |frames| Work::new("h264", Size::new(640, 360), (frames, NOMINAL_RATE), Container::Mp4, &settings);
        for (mean, own, asks_for_gpu) in [(Some(1), 1 << 20, false), (Some(1 << 20), 1, true), (None, 1, true)] {
            let engines = Engines::on_machine(EngineConfig::default(), &settings, true);
            engines.expect_batch(2, &settings, || mean.map(work));
            engines.for_job(Some(work(own)), Container::Mp4, &settings).unwrap();
            assert_eq!(engines.asked.get().is_some(), asks_for_gpu);
        }
    }

    /// How many decoders' opening a job on 16 cores waits for.
    fn openings(size: Size, frames: u64, is_encoded: bool, load_hint: LoadHint) -> Option<u32> {
        limits(size, Some(frames), is_encoded, 16, load_hint)
            .map(|limits| limits.longest_wait.div_duration_f64(OPENING) as u32)
    }

    #[test]
    fn nvdec_is_for_large_pictures_and_enough_work() {
        let hd = Size::new(1920, 1080);
        let alone = LoadHint::default();
        assert_eq!(openings(hd, 30, true, alone), Some(0));
        assert_eq!(openings(hd, 3000, true, alone), Some(3));
        let unencoded = limits(hd, Some(3000), false, 16, alone).unwrap();
        assert_eq!(unencoded.fewest_engines, 3, "the cores have nothing else to do");
        assert_eq!(openings(Size::new(320, 180), 1 << 20, true, alone), None);
        assert_eq!(openings(hd, 30, false, LoadHint { others: 15, work_ahead: 2.0 }), Some(0));
        assert_eq!(openings(hd, 30, false, LoadHint { others: 15, work_ahead: 100.0 }), Some(2));
        assert_eq!(openings(hd, 300, true, LoadHint { others: 15, work_ahead: 0.0 }), Some(22));
    }
}
