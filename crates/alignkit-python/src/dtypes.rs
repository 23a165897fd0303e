use alignkit::DType;
use alignkit::binding::OPERATIONS;
use alignkit::schema::Content;

use crate::errors::Refusal;

/// The commonest come first.
pub const ALL: [DType; 8] =
    [DType::F32, DType::I32, DType::I64, DType::BF16, DType::F16, DType::F64, DType::U8, DType::I8];

/// The dtype of `argument`, from its name in NumPy. The plan checks that it suits the argument.
pub fn named(argument: &str, name: &str) -> Result<DType, Refusal> {
    ALL.into_iter().find(|dtype| dtype.to_string() == name).ok_or_else(|| unsupported(argument, name))
}

pub fn unsupported(argument: &str, name: &str) -> Refusal {
    let mut inputs = OPERATIONS.iter().flat_map(|(spec, _)| spec.inputs.iter().chain(spec.batch));
    let expected = match inputs.find(|input| input.name == argument).map(|input| input.content) {
        Some(Content::Seed) => "int64",
        Some(Content::Integers) => "int32 or int64",
        Some(Content::Table) => "int32",
        Some(Content::Scores) | None => "float16, bfloat16, float32 or float64",
    };
    Refusal::Type(format!("{argument} is {name}, but must be {expected}"))
}
