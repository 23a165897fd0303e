//! XLA's CPU threads flush denormal numbers to zero and ours do not, which would make bits depend on who got a row.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

/// Clears this thread's flush bits if `saved` is `None`, and otherwise restores it. Returns the previous state.
fn exchange(saved: Option<u64>) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the pointers are to locals, and only the bits that flush denormals change.
    unsafe {
        const FLUSH_BITS: u32 = 1 << 15 | 1 << 6;
        let mut before = 0u32;
        asm!("stmxcsr [{}]", in(reg) &mut before, options(nostack));
        let after = saved.map_or(before & !FLUSH_BITS, |saved| saved as u32);
        asm!("ldmxcsr [{}]", in(reg) &after, options(nostack));
        before.into()
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: only the bit that flushes denormals changes.
    unsafe {
        const FLUSH_BIT: u64 = 1 << 24;
        let before: u64;
        asm!("mrs {}, fpcr", out(reg) before, options(nostack));
        asm!("msr fpcr, {}", in(reg) saved.unwrap_or(before & !FLUSH_BIT), options(nostack));
        before
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    saved.unwrap_or_default()
}

/// `work` must not panic.
pub fn keeping_denormals<T>(work: impl FnOnce() -> T) -> T {
    let before = exchange(None);
    let result = work();
    exchange(Some(before));
    result
}
