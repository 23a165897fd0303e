//! Rust's mirrors of the device code's structs. Each kernel's source asserts that the two agree, field by field.

use std::fmt::Write;

/// A type with the layout of one in the device code.
pub(crate) trait Mirror: Sized {
    const IS_FLOATING: bool = false;

    /// Adds the assertions for what is inside a value at `place`.
    fn assert_parts(_place: &Place, _source: &mut String) {}
}

/// Where a value is in the device's struct `root`.
pub(crate) struct Place {
    root: &'static str,
    path: String,
    offset: usize,
}

impl Place {
    fn assert<T: Mirror>(&self, source: &mut String) {
        let Self { root, path, offset } = self;
        let (bytes, is_floating) = (size_of::<T>(), T::IS_FLOATING);
        let _ = writeln!(source, "MIRRORS({root}, {path}, {offset}, {bytes}, {is_floating});");
        T::assert_parts(self, source);
    }

    /// A field named `base` mirrors a base class, whose fields are the struct's own.
    pub fn assert_field<S, T: Mirror>(&self, name: &str, offset: usize, _: fn(&S) -> &T, source: &mut String) {
        let (root, offset) = (self.root, self.offset + offset);
        if name == "base" {
            return T::assert_parts(&Self { root, path: self.path.clone(), offset }, source);
        }
        let path = if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) };
        Self { root, path, offset }.assert::<T>(source);
    }
}

/// Source that compiles only if the device's type `root` is laid out as `T` is. It needs `mirror.cuh`.
pub(crate) fn assertions<T: Mirror>(root: &'static str) -> String {
    let mut source = format!("static_assert(sizeof({root}) == {}, \"Rust disagrees on the size\");\n", size_of::<T>());
    T::assert_parts(&Place { root, path: String::new(), offset: 0 }, &mut source);
    source
}

impl Mirror for i16 {}
impl Mirror for i32 {}
impl Mirror for u32 {}
impl Mirror for i64 {}
/// Also a device address.
impl Mirror for u64 {}

impl Mirror for f32 {
    const IS_FLOATING: bool = true;
}

impl Mirror for f64 {
    const IS_FLOATING: bool = true;
}

impl<T: Mirror, const COUNT: usize> Mirror for [T; COUNT] {
    fn assert_parts(place: &Place, source: &mut String) {
        Place { root: place.root, path: format!("{}[0]", place.path), offset: place.offset }.assert::<T>(source);
    }
}

/// Makes a `#[repr(C)]` struct a [`Mirror`] of the device's struct that has the same field names.
macro_rules! mirror {
    ($name:ident { $($field:ident),* }) => {
        impl $crate::cuda::runtime::mirror::Mirror for $name {
            fn assert_parts(place: &$crate::cuda::runtime::mirror::Place, source: &mut String) {
                // The pattern fails to compile if a field is left out.
                let _ = |$name { $($field: _),* }: &Self| ();
                $(place.assert_field(stringify!($field), std::mem::offset_of!(Self, $field), |own: &Self| &own.$field, source);)*
            }
        }
    };
}
pub(crate) use mirror;

/// Declares `#[repr(C)]` structs, each a [`Mirror`] of the device's struct that has the same field names.
macro_rules! device_structs {
    ($($(#[$attribute:meta])* $access:vis struct $name:ident { $($open:vis $field:ident: $type:ty,)* })*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        $access struct $name { $($open $field: $type,)* }
        $crate::cuda::runtime::mirror::mirror!($name { $($field),* });
    )*};
}
pub(crate) use device_structs;
