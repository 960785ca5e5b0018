//! The unit in which a CPU reads memory, and the hint to read one early.

pub const CACHE_LINE: usize = 64;

/// Starts at a cache line. pulp's vectors by themselves do not, and one that straddles two is slow to store.
#[repr(align(64))]
pub struct Aligned<T>(pub T);

/// With `to_l2`, an x86 CPU prefetches into the L2 cache only.
#[inline(always)]
pub fn prefetch(_address: *const u8, _to_l2: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch may name any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T2, _mm_prefetch};
        let line = _address.cast();
        if _to_l2 { _mm_prefetch::<_MM_HINT_T2>(line) } else { _mm_prefetch::<_MM_HINT_T0>(line) }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch may name any address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}

#[inline(always)]
pub fn prefetch_all<T>(values: &[T]) {
    for offset in (0..size_of_val(values)).step_by(CACHE_LINE) {
        prefetch(values.as_ptr().cast::<u8>().wrapping_add(offset), false);
    }
}

/// Whether [`prefetch_once`] helps. It does on AMD's cores, and has not been measured on others.
pub fn prefers_prefetching_once() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static IS_AMD: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth");
        *IS_AMD
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Prefetches a line that is read only once, and so need not push others out of the larger caches.
#[inline(always)]
pub fn prefetch_once(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_NTA, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_NTA>(_address.cast())
    }
}
