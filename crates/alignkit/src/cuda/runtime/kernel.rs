use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::sync::OnceLock;

use super::cache;
use super::mirror::{Mirror, assertions, mirror};
use super::nvrtc::Nvrtc;
use super::target::Target;
use crate::cpu::Threads;
use crate::cuda::constants;
use crate::cuda::sources::with_includes;
use crate::ops::item::{FaultRecord, Item};
use crate::{DType, Result};

const MAX_PARAMETERS: usize = 7;
/// The oldest NVRTC that `--split-compile` has been tried with.
const SPLITTING_NVRTC: [i32; 2] = [12, 4];

mirror!(FaultRecord { kind, item, position, limit, value });
mirror!(Item {
    first_node,
    first_label,
    frames,
    labels,
    flags,
    total_exponent,
    total_mantissa,
    weight,
    least_loss,
    fault
});

/// One template argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Type(DType),
    Number(u32),
    Name(&'static str),
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type(DType::F16) => f.write_str("f16"),
            Self::Type(DType::BF16) => f.write_str("bf16"),
            Self::Type(DType::F32) => f.write_str("f32"),
            Self::Type(_) => f.write_str("f64"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// A device function with its template arguments. None of them is a size of the batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Variant {
    argument_bytes: usize,
    assert_arguments: fn(&'static str) -> String,
    parameters: [Option<Parameter>; MAX_PARAMETERS],
    pub function: &'static str,
    header: &'static str,
    pub max_threads: u32,
    /// The blocks that a multiprocessor must have the registers for, or 0 to leave that to the compiler.
    min_blocks: u32,
    /// Of dynamic shared memory.
    pub shared_bytes: u32,
    pub is_cooperative: bool,
    /// The functions that are not inlined into each other, its own included.
    functions: u32,
}

impl PartialEq for Variant {
    fn eq(&self, other: &Self) -> bool {
        // The size comes first, since it tells most kernels apart at the least cost.
        (self.argument_bytes, &self.parameters, self.function)
            == (other.argument_bytes, &other.parameters, other.function)
    }
}

/// A variant whose only argument is an `A`, which mirrors the device function's own struct.
pub(crate) struct Kernel<A> {
    pub variant: Variant,
    arguments: PhantomData<A>,
}

impl<A: Mirror> Kernel<A> {
    pub fn new(header: &'static str, function: &'static str, parameters: &[Parameter], max_threads: u32) -> Self {
        assert!(parameters.len() <= MAX_PARAMETERS);
        let (parameters, argument_bytes) =
            (std::array::from_fn(|index| parameters.get(index).copied()), size_of::<A>());
        let variant = Variant {
            header,
            function,
            parameters,
            argument_bytes,
            assert_arguments: assertions::<A>,
            max_threads,
            min_blocks: 0,
            shared_bytes: 0,
            is_cooperative: false,
            functions: 1,
        };
        Self { variant, arguments: PhantomData }
    }

    /// With one more template argument.
    pub fn with(mut self, parameter: impl Into<Parameter>) -> Self {
        let room = self.variant.parameters.iter_mut().find(|room| room.is_none());
        *room.expect("a kernel has few template arguments") = Some(parameter.into());
        self
    }

    /// For a kernel that may also have all the registers of a multiprocessor.
    pub fn with_shared_bytes(mut self, shared_bytes: u32) -> Self {
        self.variant.shared_bytes = shared_bytes;
        self.with_min_blocks(1)
    }

    /// Bounds each thread's registers, so that this many blocks fit a multiprocessor.
    pub fn with_min_blocks(mut self, min_blocks: u32) -> Self {
        self.variant.min_blocks = min_blocks;
        self
    }

    /// For a kernel that calls a large function without inlining it. NVRTC can then optimise both at once.
    pub fn with_call(mut self) -> Self {
        self.variant.functions += 1;
        self
    }

    /// For a kernel whose blocks wait for each other, and so must all be resident.
    pub fn cooperative(mut self) -> Self {
        self.variant.is_cooperative = true;
        self
    }
}

impl Variant {
    /// The name of the `__global__` function, which is what profilers show.
    pub fn entry(&self) -> String {
        self.parameters
            .iter()
            .flatten()
            .fold(format!("alignkit_{}", self.function), |name, parameter| format!("{name}_{parameter}"))
    }

    /// Generated source only instantiates a template from a real header.
    fn source(&self) -> String {
        let Self { header, function, max_threads, .. } = self;
        let parameters: Vec<_> = self.parameters.iter().flatten().map(Parameter::to_string).collect();
        let function =
            if parameters.is_empty() { function.to_string() } else { format!("{function}<{}>", parameters.join(", ")) };
        format!(
            "#pragma nv_diag_suppress declared_but_not_referenced\n{constants}\
             #include \"mirror.cuh\"\n#include \"overlap.cuh\"\n#include \"{header}\"\n\
             template <class A> A argument_of(void (*)(const A&));\n\
             typedef decltype(argument_of({function})) Arguments;\n\
             {arguments}{item}\
             extern \"C\" __global__ void __launch_bounds__({max_threads}{min_blocks})\n\
             {entry}(const __grid_constant__ Arguments arguments) {{\n\
             follow_earlier_kernel(); {function}(arguments); }}\n",
            constants = constants::declarations(),
            arguments = (self.assert_arguments)("Arguments"),
            item = assertions::<Item>("Item"),
            entry = self.entry(),
            min_blocks = if self.min_blocks > 0 { format!(", {}", self.min_blocks) } else { String::new() },
        )
    }

    /// The loadable image for `target`, from the cache or the compiler.
    pub fn image(&self, target: Target) -> Result<Vec<u8>> {
        let nvrtc = Nvrtc::get()?;
        let (source, mut options, version) = (self.source(), target.options(nvrtc)?, format!("{:?}", nvrtc.version));
        if self.functions > 1 && nvrtc.version >= SPLITTING_NVRTC {
            options.push(format!("--split-compile={}", self.functions));
        }
        let inputs = [&source, &version].into_iter().chain(&options).map(String::as_str);
        // Only the headers that a kernel reads name it, so a change to the others does not compile it again.
        let mut headers = Vec::new();
        ["mirror.cuh", "overlap.cuh", self.header].into_iter().for_each(|name| with_includes(name, &mut headers));
        let key = cache::key(inputs.chain(headers.iter().map(|&(_, contents)| contents)));
        cache::get_or_build(cache::cache_folder().as_deref(), &key, || nvrtc.compile(&source, &headers, &options))
    }
}

/// The images of several variants, which are compiled on all cores and begun in this order.
pub(crate) fn images(variants: &[Variant], target: Target) -> Result<Vec<Vec<u8>>> {
    let (images, failure) = (vec![OnceLock::new(); variants.len()], OnceLock::new());
    let threads = Threads(std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));
    threads.each(variants.len(), usize::MAX, |index| {
        if failure.get().is_none() {
            match variants[index].image(target) {
                Ok(image) => drop(images[index].set(image)),
                Err(error) => drop(failure.set(error)),
            }
        }
    });
    failure.into_inner().map_or_else(|| Ok(images.into_iter().filter_map(OnceLock::into_inner).collect()), Err)
}

#[cfg(test)]
mod tests {
    use super::super::mirror::device_structs;
    use super::*;
    use crate::cuda::constants::UPLOAD_VALUES;

    type Values = [i32; UPLOAD_VALUES];

    // `UploadArguments` in `batch.cuh`, and two mistakes of the same size.
    device_structs! {
        struct Right {
            to: u64,
            count: i64,
            values: Values,
        }

        struct Swapped {
            count: i64,
            to: u64,
            values: Values,
        }

        struct Floating {
            to: u64,
            count: f64,
            values: Values,
        }
    }

    fn compile<A: Mirror>() -> Result<Vec<u8>> {
        Kernel::<A>::new("batch.cuh", "upload", &[], 128).variant.image(Target::new(80)?)
    }

    #[test]
    fn a_mirror_of_the_right_size_can_still_be_refused() {
        if let Err(missing) = Nvrtc::get() {
            return eprintln!("skipped: {missing}");
        }
        compile::<Right>().unwrap();
        for error in [compile::<Swapped>(), compile::<Floating>()].map(Result::unwrap_err) {
            assert!(error.to_string().contains("Rust disagrees on Arguments::count"), "{error}");
        }
    }
}
