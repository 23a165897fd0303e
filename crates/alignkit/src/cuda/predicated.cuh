// Loads and stores under a predicate. For a plain `if`, the compiler branches around the address arithmetic too,
// which costs more than the rest of a sweep's step and stops it from being scheduled into the step's stalls.
#pragma once
#include "numeric.cuh"

// `value` keeps what it holds unless `condition`. T is aligned to, and a multiple of, 8 bytes (16 if it is larger).
template <class T> DEVICE void load_if(bool condition, const T* from, T& value) {
    unsigned words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    if constexpr (sizeof(T) == 8) {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                     : "+r"(words[0]), "+r"(words[1])
                     : "l"(from), "r"(int(condition)));
    } else {
#pragma unroll
        for (int i = 0; i < sizeof(T) / 4; i += 4) {
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                         : "+r"(words[i]), "+r"(words[i + 1]), "+r"(words[i + 2]), "+r"(words[i + 3])
                         : "l"(reinterpret_cast<const unsigned*>(from) + i), "r"(int(condition)));
        }
    }
    memcpy(&value, words, sizeof(T));
}

template <class T> DEVICE void store_if(bool condition, T* to, const T& value) {
    unsigned words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    if constexpr (sizeof(T) == 8) {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%2], {%0, %1}; }"
                     :
                     : "r"(words[0]), "r"(words[1]), "l"(to), "r"(int(condition)));
    } else {
#pragma unroll
        for (int i = 0; i < sizeof(T) / 4; i += 4) {
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%4], {%0, %1, %2, %3}; }"
                         :
                         : "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3]),
                           "l"(reinterpret_cast<unsigned*>(to) + i), "r"(int(condition)));
        }
    }
}

DEVICE void prefetch_if(bool condition, const void* address) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0]; }" ::"l"(address),
                 "r"(int(condition)));
}

DEVICE void prefetch_near(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

// Hides how a pointer was formed, so that the compiler keeps it instead of forming it again at each use.
template <class T> DEVICE T* opaque(T* pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

DEVICE int opaque(int value) {
    asm("" : "+r"(value));
    return value;
}

// Waits for a load here. A warp counts all of its loads together, so a wait at the first use would also be for those
// issued since. Only a real instruction makes the compiler wait: this one at most ticks a profiler's counter.
template <class T> DEVICE void wait_for(const T& loaded) {
    int word;
    memcpy(&word, &loaded, sizeof(word));
    asm volatile("{ .reg .pred p; setp.eq.b32 p, %0, -1; @p pmevent 0; }" ::"r"(word));
}
