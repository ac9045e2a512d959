//! Copies a caller's frame into a slot: the only work done in a capture callback.

use crate::stage::Place;
use crate::video::{Planes, PlanesMut};

/// Copies a picture that will next be read at `reader`.
///
/// For the GPU's sake the stores bypass the cache. That spares the read of each line that an ordinary store makes
/// first, and leaves the caller's cache to the caller.
pub fn copy_picture(source: Planes<'_>, target: PlanesMut<'_>, reader: Place) {
    match reader {
        Place::Host => for_each_run(source, target, <[u8]>::copy_from_slice),
        Place::Device => uncached::copy(source, target),
    }
}

/// Calls `copy` with the longest runs of bytes that are contiguous on both sides.
fn for_each_run(source: Planes<'_>, mut target: PlanesMut<'_>, copy: impl Fn(&mut [u8], &[u8])) {
    for (from, to) in source.iter().zip(target.iter_mut()) {
        if from.rows == to.rows {
            copy(to.bytes, from.bytes);
        } else {
            from.iter().enumerate().for_each(|(y, row)| copy(to.row(y), row));
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod uncached {
    use std::arch::x86_64::{__m128i, __m256i, _mm_sfence, _mm_stream_si128, _mm256_stream_si256};

    use bytemuck::{Pod, pod_align_to_mut, pod_read_unaligned};

    use super::{Planes, PlanesMut, for_each_run};

    pub fn copy(source: Planes<'_>, target: PlanesMut<'_>) {
        if is_x86_feature_detected!("avx") {
            // SAFETY: the processor has AVX, and the fence below comes before any other access to the target.
            for_each_run(source, target, |to, from| unsafe { stream_avx(to, from) });
        } else {
            // SAFETY: the vector is aligned, as a reference; the fence below comes before any other access to it.
            let store = |at: &mut __m128i, value| unsafe { _mm_stream_si128(at, value) };
            for_each_run(source, target, |to, from| stream(to, from, store));
        }
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_sfence() };
    }

    /// # Safety
    ///
    /// The processor must have AVX, and a store fence must come before any other access to `to`.
    #[target_feature(enable = "avx")]
    unsafe fn stream_avx(to: &mut [u8], from: &[u8]) {
        // SAFETY: the vector is aligned, as a reference, and the caller fences.
        stream::<__m256i>(to, from, |at, value| unsafe { _mm256_stream_si256(at, value) });
    }

    #[inline(always)]
    fn stream<Vector: Pod>(to: &mut [u8], from: &[u8], store: impl Fn(&mut Vector, Vector)) {
        let (head, vectors, tail) = pod_align_to_mut::<u8, Vector>(to);
        let (from_head, from) = from.split_at(head.len());
        let (from_vectors, from_tail) = from.split_at(size_of_val(vectors));
        head.copy_from_slice(from_head);
        for (vector, bytes) in vectors.iter_mut().zip(from_vectors.chunks_exact(size_of::<Vector>())) {
            store(vector, pod_read_unaligned(bytes));
        }
        tail.copy_from_slice(from_tail);
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod uncached {
    pub fn copy(source: super::Planes<'_>, target: super::PlanesMut<'_>) {
        super::for_each_run(source, target, <[u8]>::copy_from_slice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::video::{Layout, PixelFormat, Size};

    #[test]
    fn both_copies_keep_every_row_at_any_stride_and_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let size = Size::new(random.u32(1..200), random.u32(1..9));
            let stride = (size.width + random.u32(0..3)) as isize * if random.bool() { 1 } else { -1 };
            let from = Layout::strided(PixelFormat::I420, size, stride).unwrap();
            let to = Layout::aligned(PixelFormat::I420, size, 1 << random.u32(0..7));
            let source: Vec<u8> = (0..from.least_bytes()).map(|_| random.u8(..)).collect();
            let offset = random.usize(0..32);
            let mut target = vec![0; offset + to.bytes()];

            copy_picture(
                from.view(&source),
                to.view_mut(&mut target[offset..]),
                [Place::Host, Place::Device][round % 2],
            );

            for (wanted, got) in from.view(&source).iter().zip(to.view(&target[offset..]).iter()) {
                assert!(wanted.iter().eq(got.iter()), "{size} at stride {stride}");
            }
        }
    }
}
