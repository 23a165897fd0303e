use std::marker::PhantomData;
use std::ops::Range;

/// A mutable slice whose elements several threads write, each its own. Indices are checked; disjointness is not.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a, T> {
    first: *mut T,
    length: usize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: every access is `unsafe`, and its caller rules out races.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T: Copy> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { first: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No one else uses these elements while the slice lives.
    #[inline(always)]
    pub unsafe fn slice(self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is in bounds, and the caller rules out aliases.
        unsafe { std::slice::from_raw_parts_mut(self.first.add(range.start), range.end - range.start) }
    }

    /// # Safety
    /// No one writes these elements while the slice lives.
    pub unsafe fn read(self, range: Range<usize>) -> &'a [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is in bounds, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.first.add(range.start), range.end - range.start) }
    }

    /// # Safety
    /// No one else uses this element meanwhile.
    #[inline(always)]
    pub unsafe fn set(self, index: usize, value: T) {
        assert!(index < self.length);
        // SAFETY: the index is in bounds, and the caller rules out races.
        unsafe { self.first.add(index).write(value) }
    }
}
