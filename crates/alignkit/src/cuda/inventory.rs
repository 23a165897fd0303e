//! What the machine has, for a report. Nothing here creates a context.

use std::path::PathBuf;

use super::runtime::nvrtc::Nvrtc;
use super::runtime::target::OLDEST_ARCHITECTURE;
use crate::Result;
use crate::driver::library::Driver;

/// The NVIDIA driver.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DriverInfo {
    /// The newest CUDA that it runs: major and minor.
    pub cuda_version: [i32; 2],
    /// By ordinal.
    pub gpus: Vec<GpuInfo>,
}

/// One GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// As the driver gives it.
    pub name: String,
    /// The compute capability, such as 90.
    pub architecture: u32,
    /// Whether it is new enough for the kernels.
    pub is_supported: bool,
}

/// The compiler of the kernels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NvrtcInfo {
    /// Major and minor.
    pub version: [i32; 2],
    /// The library's file.
    pub path: PathBuf,
}

/// The driver and its GPUs, or an error that says what to install.
pub fn driver_info() -> Result<DriverInfo> {
    let driver = Driver::get()?;
    let gpu = |ordinal| {
        let device = driver.device(ordinal)?;
        let architecture = driver.architecture(device)?;
        Ok(GpuInfo { name: driver.name(device)?, architecture, is_supported: architecture >= OLDEST_ARCHITECTURE })
    };
    let (version, gpus) = (driver.version(), (0..driver.device_count()?).map(gpu).collect::<Result<_>>()?);
    Ok(DriverInfo { cuda_version: [version / 1000, version % 1000 / 10], gpus })
}

/// The NVRTC that would compile the kernels, or an error that says what to install.
pub fn nvrtc_info() -> Result<NvrtcInfo> {
    Nvrtc::get().map(|nvrtc| NvrtcInfo { version: nvrtc.version, path: nvrtc.path.clone() })
}
