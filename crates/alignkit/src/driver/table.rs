/// Declares a struct of C functions that all return a status, with a `load` that looks them up by name.
macro_rules! function_table {
    ($table:ident { $(fn $name:ident($($parameter:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "system" fn($($parameter),*) -> std::ffi::c_int,)*
            _library: libloading::Library,
        }

        impl $table {
            /// # Safety
            /// The library's functions of these names have the declared signatures.
            unsafe fn load(library: libloading::Library) -> Result<Self, String> {
                // SAFETY: the caller vouches for the signatures, and the table keeps the library loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library
                            .get(stringify!($name))
                            .map_err(|_| format!("it lacks {}", stringify!($name)))?,)*
                        _library: library,
                    })
                }
            }
        }
    };
}
pub(crate) use function_table;
