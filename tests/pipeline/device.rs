//! What only a GPU can show: event waits, contexts, and frames that are already on the device.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use vidlane::internal::{Borrowed, DeviceBuffer, Event, Handover, Hazard, Layout, Memory, PinnedBuffer, Size, Stream};
use vidlane::{BackendChoice, Contexts, EngineConfig, PixelFormat};

use crate::support::rig::*;
use crate::support::wait::fail_if_hung;

fn gpu() -> EngineConfig {
    EngineConfig::default().backend(BackendChoice::Gpu)
}

unsafe extern "C" fn dawdle(_: *mut std::ffi::c_void) {
    thread::sleep(Duration::from_millis(3));
}

fn borrowed(address: u64, ready: Option<usize>, owner: Arc<dyn Send + Sync>) -> Borrowed {
    let layout = Layout::aligned(PixelFormat::Uyvy, Size::new(WIDTH as u32, HEIGHT as u32), 1);
    Borrowed { planes: layout.on_device(address), ready, owner }
}

#[test]
#[ignore = "needs a GPU"]
fn each_handover_waits_for_its_event_and_would_see_poison_if_it_did_not() {
    let spoilt = |at, skip_wait| {
        let tape = Tape::default();
        let config = gpu().hazard(Hazard { at, delay: Duration::from_millis(10), skip_wait });
        let (feed, pipeline) = engine(config).pipeline(input().queue_depth(2), [tape.output()]).unwrap();
        (0..30).for_each(|number| push(&feed, number).unwrap());
        assert_counts(&pipeline.finish().unwrap(), 30, &[(30, 0, 0)]);
        tape.packets().iter().filter(|packet| number_in(packet.data()) != Some(packet.id())).count()
    };
    for at in [Handover::Upload, Handover::Surface] {
        assert_eq!(spoilt(at, false), 0, "{at:?}");
        assert!(spoilt(at, true) > 0, "without the wait at {at:?}, the test must fail");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn many_pipelines_each_wait_for_their_own_uploads() {
    let engine =
        engine(gpu().hazard(Hazard { at: Handover::Upload, delay: Duration::from_millis(2), skip_wait: false }));
    let run = || {
        let tape = Tape::default();
        let (feed, pipeline) = engine.pipeline(input(), [tape.output()]).unwrap();
        (0..30).for_each(|number| push(&feed, number).unwrap());
        pipeline.finish().unwrap();
        assert!(tape.numbers().into_iter().eq(0..30));
    };
    std::thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(run))));
}

#[test]
#[ignore = "needs a GPU"]
fn a_frame_on_the_device_is_read_after_its_event_and_then_released() {
    let engine = engine(gpu());
    let tape = Tape::default();
    let context = engine.context().unwrap();
    let stream = Stream::new(context).unwrap();
    let (feed, pipeline) = engine.pipeline(input(), [tape.output()]).unwrap();
    let buffer = |number| DeviceBuffer::from_values(context, &drawn(number)).unwrap();
    let frames: Vec<_> =
        (0..20).map(|number| Arc::new((buffer(number), buffer(999), Event::new(context).unwrap()))).collect();
    for (number, frame) in (0..).zip(&frames) {
        // Host frames in between share the slots and the order.
        if number % 5 == 4 {
            push(&feed, number).unwrap();
            continue;
        }
        let (source, late, written) = &**frame;
        // SAFETY: the function touches nothing, and both buffers are this long and outlive the stream's work.
        let write_late = || unsafe {
            result::stream::launch_host_function(stream.raw(), dawdle, std::ptr::null_mut())?;
            result::memcpy_dtod_async(late.address(), source.address(), source.bytes(), stream.raw())
        };
        context.run("write a frame late", write_late).unwrap();
        stream.record(written).unwrap();
        feed.push_borrowed(borrowed(late.address(), Some(written.raw() as usize), frame.clone()), number as i64, true)
            .unwrap();
    }

    assert_counts(&pipeline.finish().unwrap(), 20, &[(20, 0, 0)]);
    assert!(tape.numbers().into_iter().eq(0..20));
    assert!(frames.iter().all(|frame| Arc::strong_count(frame) == 1));
}

#[test]
#[ignore = "needs a GPU"]
fn a_hosts_frame_on_the_gpu_is_read_after_its_event() {
    let engine = engine(gpu());
    let tape = Tape::default();
    let (release, released) = std::sync::mpsc::channel();
    // As a host would: through the primary context, with memory from the stream-ordered allocator.
    let host = CudaContext::new(0).unwrap();
    let stream = host.new_stream().unwrap();
    let frame = stream.clone_htod(&drawn(999)).unwrap();
    let event = host.new_event(None).unwrap();
    let address = frame.device_ptr(&stream).0;
    let sources: Vec<_> =
        (0..20).map(|number| DeviceBuffer::from_values(engine.context().unwrap(), &drawn(number)).unwrap()).collect();
    // SAFETY: the frame outlives the pipeline, and is written only between its release and its event.
    let buffer =
        unsafe { engine.register_device(address, frame.len(), move |token| release.send(token).unwrap()) }.unwrap();
    let (feed, pipeline) = engine.pipeline(input(), [tape.output()]).unwrap();
    for (number, source) in sources.iter().enumerate() {
        // SAFETY: the function touches nothing, both buffers are this long, and the event is left alone until the
        // release.
        let lent = unsafe {
            result::stream::launch_host_function(stream.cu_stream(), dawdle, std::ptr::null_mut()).unwrap();
            result::memcpy_dtod_async(address, source.address(), source.bytes(), stream.cu_stream()).unwrap();
            event.record(&stream).unwrap();
            buffer.packed(0, STRIDE, number as i64).token(number).after(event.cu_event().cast())
        };
        feed.try_push_buffer(lent).unwrap();
        assert_eq!(released.recv(), Ok(number));
    }

    assert_counts(&pipeline.finish().unwrap(), 20, &[(20, 0, 0)]);
    assert!(tape.numbers().into_iter().eq(0..20));
}

#[test]
#[ignore = "needs a GPU"]
fn memory_is_pinned_until_it_is_dropped_and_refused_in_the_wrong_place() {
    let (engine, bytes) = (engine(gpu()), vec![0u8; 1 << 20]);
    let context = engine.context().unwrap();
    let device = DeviceBuffer::new(context, 4096).unwrap();
    let pinned = PinnedBuffer::new(context, 4096).unwrap();
    let is_pinned = |start: *const u8| {
        // SAFETY: the driver only looks the address up.
        context.run("look", || unsafe { sys::cuMemHostGetFlags(&mut 0, start.cast_mut().cast()) }).is_ok()
    };
    // SAFETY: all the memory outlives its buffers, and no frame is pushed.
    unsafe {
        // Neighbours, as `malloc` would give them, share a page.
        let halves = [0, 5000].map(|offset| engine.register(bytes[offset..].as_ptr(), 5000, drop).unwrap());
        assert!(is_pinned(bytes.as_ptr()) && is_pinned(bytes[9000..].as_ptr()));
        drop(halves);
        assert!(!is_pinned(bytes.as_ptr()));
        drop(engine.register(pinned.host().unwrap().as_ptr(), 4096, drop).unwrap());
        assert!(is_pinned(pinned.host().unwrap().as_ptr()), "what the host has pinned stays so");

        let refusal = |outcome: vidlane::Result<_>| outcome.map(drop::<vidlane::Buffer>).unwrap_err().to_string();
        assert!(refusal(engine.register(device.address() as _, 4096, drop)).contains("it is on the GPU"));
        assert!(refusal(engine.register_device(bytes.as_ptr() as u64, 4096, drop)).contains("is not in the memory of"));
        assert!(refusal(engine.register_device(device.address(), 1 << 40, drop)).contains("is not in the memory of"));
    }
}

#[test]
fn the_cpu_backend_fails_a_frame_on_the_device_and_releases_it() {
    let tape = Tape::default();
    let owner = Arc::new(());
    let (feed, pipeline) =
        engine(EngineConfig::default().backend(BackendChoice::Cpu)).pipeline(input(), [tape.output()]).unwrap();
    feed.push_borrowed(borrowed(0x1000, None, owner.clone()), 0, true).unwrap();

    assert!(pipeline.finish().unwrap_err().to_string().contains("use the GPU backend"));
    assert_counts(&pipeline.stats(), 1, &[(0, 0, 1)]);
    assert_eq!(Arc::strong_count(&owner), 1);
}

/// Uses everything on this thread, and checks after each step that its context is the one that it came with.
fn assert_context_is_left_alone() {
    let before = result::ctx::get_current().unwrap();
    let unchanged = |step| assert_eq!(result::ctx::get_current().unwrap(), before, "after {step}");
    for contexts in [Contexts::Shared, Contexts::PerPipeline] {
        let engine = engine(gpu().contexts(contexts));
        let tape = Tape::default();
        unchanged("the engine");
        let (feed, pipeline) = engine.pipeline(input(), [tape.output()]).unwrap();
        unchanged("the pipeline");
        try_push(&feed, 0).unwrap();
        push(&feed.with_input(input()).unwrap(), 1).unwrap();
        let lease = feed.try_lease().unwrap();
        unchanged("pushing");
        pipeline.finish().unwrap();
        drop((engine, pipeline, feed));
        // With that, the last of the memory and the context itself go on this thread.
        drop(lease);
        unchanged("dropping");
        assert_eq!(tape.numbers(), [0, 1]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_thread_with_no_context_can_push_and_is_left_with_none() {
    result::init().unwrap();
    assert_eq!(result::ctx::get_current().unwrap(), None);
    assert_context_is_left_alone();
}

#[test]
#[ignore = "needs a GPU"]
fn a_hosts_own_context_stays_current_and_usable() {
    for host in [CudaContext::new_non_primary(0, 0).unwrap(), CudaContext::new(0).unwrap()] {
        let stream = host.new_stream().unwrap();
        let own_data = stream.clone_htod(&[1u8, 2, 3]).unwrap();
        assert_eq!(result::ctx::get_current().unwrap(), Some(host.cu_ctx()));
        assert_context_is_left_alone();
        assert_eq!(stream.clone_dtoh(&own_data).unwrap(), [1, 2, 3]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn interlaced_frames_on_the_device_pass_through_the_shallowest_queue() {
    fail_if_hung(|| {
        let engine = engine(gpu());
        let tape = Tape::default();
        let frame = Arc::new(DeviceBuffer::from_values(engine.context().unwrap(), &drawn(5)).unwrap());
        let input = input().queue_depth(1).field_order(vidlane::FieldOrder::TopFirst);
        let (feed, pipeline) = engine.pipeline(input, [tape.output()]).unwrap();
        (0..9)
            .for_each(|ticks| feed.push_borrowed(borrowed(frame.address(), None, frame.clone()), ticks, true).unwrap());

        assert_counts(&pipeline.finish().unwrap(), 9, &[(9, 0, 0)]);
        assert!(tape.packets().iter().all(|packet| number_in(packet.data()) == Some(5)));
    });
}
