// What `runtime/mirror.rs` needs to assert that a field is where Rust has it, and of the same size and kind.
#pragma once

template <class T> constexpr bool is_floating(const T*) { return false; }
constexpr bool is_floating(const float*) { return true; }
constexpr bool is_floating(const double*) { return true; }

// NVRTC has no `offsetof`, but its front end has the built-in that the macro is made from.
#define MIRRORS(Type, path, offset, bytes, floating)                                                                   \
    static_assert(__INTADDR__(&((Type*)0)->path) == offset && sizeof(((Type*)0)->path) == bytes &&                     \
                      is_floating(decltype (&((Type*)0)->path)()) == floating,                                         \
                  "Rust disagrees on " #Type "::" #path)
