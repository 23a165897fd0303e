//! Host memory that a GPU can write, through which a bad label or length is reported without a wait.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::driver::library::{Driver, call};
use crate::ops::item::FaultRecord;
use crate::{Fault, Result};

const EMPTY: i32 = 0;
const FULL: i32 = 2;
const BEING_READ: i32 = 3;
const PORTABLE_AND_MAPPED: u32 = 1 | 2;

/// `Mailbox` in `batch.cuh`.
#[repr(C)]
struct Slot {
    state: AtomicI32,
    fault: UnsafeCell<FaultRecord>,
}

// SAFETY: the record is only written by whoever moved the state from EMPTY, and read by whoever moved it from FULL.
unsafe impl Sync for Slot {}

pub(crate) struct Mailbox {
    slot: &'static Slot,
    pub device_address: u64,
}

impl Mailbox {
    /// Needs a current context.
    pub(super) fn new(driver: &Driver) -> Result<Self> {
        let (mut memory, mut device_address) = (std::ptr::null_mut(), 0);
        // SAFETY: the allocation is page-aligned, large enough and never freed, and all zeros is an empty slot.
        unsafe {
            call!(driver, cuMemHostAlloc(&mut memory, size_of::<Slot>(), PORTABLE_AND_MAPPED))?;
            call!(driver, cuMemHostGetDevicePointer_v2(&mut device_address, memory, 0))?;
            memory.cast::<Slot>().write_bytes(0, 1);
            Ok(Self { slot: &*memory.cast(), device_address })
        }
    }

    pub(super) fn take(&self) -> Option<Fault> {
        let slot = self.slot;
        // A failed exchange may still write the old value back, which could undo the GPU's store. So look first.
        if slot.state.load(Ordering::Relaxed) != FULL {
            return None;
        }
        slot.state.compare_exchange(FULL, BEING_READ, Ordering::Acquire, Ordering::Relaxed).ok()?;
        // SAFETY: this thread moved the state from FULL.
        let record = unsafe { slot.fault.get().read_volatile() };
        slot.state.store(EMPTY, Ordering::Release);
        record.fault()
    }
}

impl FaultRecord {
    /// The kinds are `FaultKind` in `item.cuh`.
    pub(crate) fn fault(self) -> Option<Fault> {
        let (item, position, value, limit) =
            (self.item as usize, self.position as usize, self.value, self.limit as usize);
        Some(match self.kind {
            1 => Fault::Label { item, position, value, classes: limit },
            2 => Fault::BlankLabel { item, position, blank: value as usize },
            3 => Fault::Length { argument: "logit_lengths", item, value, limit, lacks_start: false },
            4 => Fault::Length { argument: "target_lengths", item, value, limit, lacks_start: position != 0 },
            5 => Fault::RowTotal { total: value, rows: position << 31 | limit },
            6 => Fault::LabelTotal { total: value, labels: position << 31 | limit },
            7 => Fault::Start { item, frame: position, value, limit },
            8 => Fault::FallingStart { item, frame: position, value, previous: self.limit.into() },
            9 => Fault::WindowCount { item, labels: value as usize, windows: limit },
            10 => Fault::WideWindows { item, nodes: value, room: limit },
            _ => return None,
        })
    }
}
