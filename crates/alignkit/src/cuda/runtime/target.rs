//! What kernels are compiled for.

use super::nvrtc::Nvrtc;
use crate::{Error, Result};

pub(crate) const OLDEST_ARCHITECTURE: u32 = 75;
const AMPERE: u32 = 80;
const HOPPER: u32 = 90;
const OVERRIDE: &str = "ALIGNKIT_ARCHITECTURE";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    /// The GPU's compute capability, such as 90.
    architecture: u32,
    /// The newest one whose instructions kernels may use.
    newest: u32,
}

impl Target {
    /// With the environment's override, which makes a GPU run an older one's code.
    pub fn new(architecture: u32) -> Result<Self> {
        let Some(value) = std::env::var_os(OVERRIDE).filter(|value| !value.is_empty()) else {
            return Ok(Self { architecture, newest: architecture });
        };
        match value.to_str().and_then(|value| value.parse::<u32>().ok()) {
            Some(newest @ OLDEST_ARCHITECTURE..) => Ok(Self { architecture, newest: newest.min(architecture) }),
            _ => {
                let problem =
                    format!("is {value:?}, but must be a compute capability of at least {OLDEST_ARCHITECTURE}");
                Err(Error::option(OVERRIDE, problem))
            }
        }
    }

    /// Whether kernels have `wgmma`, which no other architecture does.
    pub fn is_hopper(self) -> bool {
        self.architecture == HOPPER && self.newest == HOPPER
    }

    /// Whether kernels have asynchronous copies, tensor cores for bf16 and TF32, and at least 99 KiB of shared memory.
    pub fn is_ampere_or_newer(self) -> bool {
        self.newest >= AMPERE
    }

    /// Whether kernels wait for the one before them themselves: `follow_earlier_kernel` in `overlap.cuh`.
    pub fn follows_earlier_kernels(self) -> bool {
        self.newest >= HOPPER
    }

    /// NVRTC's options. For code older than the GPU they ask for PTX, which the driver then finishes.
    pub fn options(self, nvrtc: &Nvrtc) -> Result<Vec<String>> {
        let target =
            match nvrtc.architectures.iter().map(|&known| known as u32).filter(|&known| known <= self.newest).max() {
                Some(_) if self.is_hopper() => "sm_90a".into(),
                Some(known) if known == self.architecture => format!("sm_{known}"),
                Some(known) => format!("compute_{known}"),
                None => {
                    return Err(Error::CudaUnavailable(format!("this NVRTC cannot compile for sm_{}", self.newest)));
                }
            };
        Ok(vec![format!("--gpu-architecture={target}"), "--std=c++17".into(), "-default-device".into()])
    }
}
