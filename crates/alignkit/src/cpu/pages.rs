use crate::ViewMut;

/// Asks Linux to back a large buffer that is about to be written whole with huge pages.
///
/// Such a buffer is usually fresh, and faulting it in 4 KiB at a time costs more than all the arithmetic.
#[cfg(target_os = "linux")]
pub(super) fn prefer_huge_pages(buffer: &mut ViewMut) {
    const HUGE_PAGE: usize = 2 << 20;
    let first = buffer.as_mut_ptr();
    let layout = buffer.layout();
    let bytes = layout.count() * layout.dtype().size();
    if bytes < 2 * HUGE_PAGE || *layout.span() != (0..layout.count() as isize) {
        return;
    }
    let skipped = first.align_offset(HUGE_PAGE);
    let length = (bytes - skipped) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies inside the buffer, and this advice changes no contents. A refusal only costs time.
    unsafe { libc::madvise(first.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer_huge_pages(_: &mut ViewMut) {}
