//! The unit in which a CPU reads memory, and the hint to read one early.

pub const CACHE_LINE: usize = 64;

/// Starts at a cache line. pulp's vectors by themselves do not, and one that straddles two is slow to store.
#[repr(align(64))]
pub struct Aligned<T>(pub T);

/// With `to_l2`, prefetches into the L2 cache only.
#[inline(always)]
pub fn prefetch(_address: *const u8, _to_l2: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch may name any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T2, _mm_prefetch};
        let line = _address.cast();
        if _to_l2 { _mm_prefetch::<_MM_HINT_T2>(line) } else { _mm_prefetch::<_MM_HINT_T0>(line) }
    }
}

#[inline(always)]
pub fn prefetch_all<T>(values: &[T]) {
    for offset in (0..size_of_val(values)).step_by(CACHE_LINE) {
        prefetch(values.as_ptr().cast::<u8>().wrapping_add(offset), false);
    }
}
