//! A fixed set of pictures that go round and round. Taking and returning one never allocates.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::{Backend, Fence, Image, Memory, PictureMut, Place, Stamp, surface_layout};
use crate::error::Result;
use crate::video::{Layout, VideoFormat};

/// A picture's memory, and its fence if the GPU writes it.
pub type Storage = (Box<dyn Memory>, Option<Box<dyn Fence>>);

/// A fixed set of pictures of one format. Its memory lives as long as any clone of it, or any of its pictures.
#[derive(Clone)]
pub struct Pool(Arc<Home>);

/// Where a pool's pictures return to.
pub struct Home {
    free: Receiver<Arc<Image>>,
    returns: Sender<Arc<Image>>,
    /// Makes readers let go one at a time, so that exactly one finds itself the last. Taking a picture needs no lock.
    letting_go: Mutex<()>,
}

impl Pool {
    pub fn new(
        format: VideoFormat,
        layout: Layout,
        count: usize,
        mut storage: impl FnMut() -> Result<Storage>,
    ) -> Result<Self> {
        let (returns, free) = crossbeam_channel::bounded(count);
        let home = Home { free, returns, letting_go: Mutex::new(()) };
        for _ in 0..count {
            let (memory, fence) = storage()?;
            home.put_back(Arc::new(Image { format, layout, stamp: Stamp::default(), borrowed: None, memory, fence }));
        }
        Ok(Self(Arc::new(home)))
    }

    /// Surfaces for conversion to write and an encoder to read.
    pub fn surfaces(backend: &dyn Backend, format: VideoFormat, place: Place, count: usize) -> Result<Self> {
        let layout = surface_layout(&format);
        Self::new(format, layout, count, || Ok((backend.allocate(place, layout.bytes())?, backend.fence()?)))
    }

    /// How many pictures are free.
    pub fn free(&self) -> usize {
        self.0.free.len()
    }

    pub fn try_take(&self) -> Option<PictureMut> {
        self.0.free.try_recv().ok().map(|image| self.lend(image))
    }

    /// Waits for a picture, or gives up when `stop` is disconnected.
    pub fn take_unless<T>(&self, stop: &Receiver<T>) -> Option<PictureMut> {
        crossbeam_channel::select_biased! {
            recv(stop) -> _ => None,
            recv(self.0.free) -> image => image.ok().map(|image| self.lend(image)),
        }
    }

    /// Makes a selection wake when a picture is free.
    pub fn watch<'a>(&'a self, selection: &mut crossbeam_channel::Select<'a>) {
        selection.recv(&self.0.free);
    }

    fn lend(&self, image: Arc<Image>) -> PictureMut {
        PictureMut::new(image, self.0.clone())
    }
}

impl Home {
    /// One reader is done.
    pub(super) fn release(&self, image: Arc<Image>) {
        let turn = self.letting_go.lock();
        if Arc::strong_count(&image) > 1 {
            return drop(image);
        }
        drop(turn);
        self.put_back(image);
    }

    /// The only owner is done.
    pub(super) fn put_back(&self, mut image: Arc<Image>) {
        let borrowed = Arc::get_mut(&mut image).and_then(|image| image.borrowed.take());
        self.returns.try_send(image).expect("a pool has room for all its pictures");
        drop(borrowed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::video::{PixelFormat, Size};

    struct Nothing;
    impl Memory for Nothing {}

    fn pool(count: usize) -> Pool {
        let format = VideoFormat::new(PixelFormat::Nv12, Size::new(2, 2));
        Pool::new(format, surface_layout(&format), count, || Ok((Box::new(Nothing), None))).unwrap()
    }

    #[test]
    fn a_picture_returns_when_its_last_reader_is_done() {
        let pool = pool(1);
        let first = pool.try_take().unwrap().share();
        let second = first.clone();
        drop(first);
        assert!(pool.try_take().is_none());
        drop(second);
        assert_eq!(pool.free(), 1);
    }

    #[test]
    fn readers_that_race_to_let_go_return_it_once() {
        let pool = pool(2);
        let (_keep_going, stop) = crossbeam_channel::bounded::<()>(0);
        std::thread::scope(|scope| {
            let readers = [(); 3].map(|()| {
                let (sender, pictures) = crossbeam_channel::unbounded();
                scope.spawn(move || pictures.into_iter().for_each(drop));
                sender
            });
            for id in 0..20_000 {
                let mut picture = pool.take_unless(&stop).unwrap();
                picture.stamp.id = id;
                let picture = picture.share();
                readers.iter().for_each(|reader| reader.send(picture.clone()).unwrap());
            }
        });
        assert_eq!(pool.free(), 2);
    }
}
