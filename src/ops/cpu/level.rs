//! Which kernels to run.

use std::fmt;

use super::isa;
#[cfg(target_arch = "x86_64")]
use super::isa::x86::{Avx2, Avx512};
use super::kernels::Kernels;

/// The instruction set that the tuned kernels use. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Avx512,
    Avx2,
    Neon,
    Generic,
    #[cfg(test)]
    EmulatedAvx512,
}

impl Level {
    /// The levels that this CPU can run, fastest first.
    pub fn available() -> Vec<Self> {
        let all = [
            Self::Avx512,
            Self::Avx2,
            Self::Neon,
            Self::Generic,
            #[cfg(test)]
            Self::EmulatedAvx512,
        ];
        all.into_iter().filter(|level| level.kernels().is_some()).collect()
    }

    pub(super) fn kernels(self) -> Option<Box<dyn Kernels>> {
        fn boxed(kernels: impl Kernels + 'static) -> Box<dyn Kernels> {
            Box::new(kernels)
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => (Avx512::<true>::detect().map(boxed)).or(Avx512::<false>::detect().map(boxed)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => {
                // On a CPU that has more, this level stands in for older ones, which lack VNNI. The bits are the same.
                let with_vnni = Avx2::<true>::detect().filter(|_| Avx512::<false>::detect().is_none());
                with_vnni.map(boxed).or(Avx2::<false>::detect().map(boxed))
            }
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx512 | Self::Avx2 => None,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => isa::neon::Neon::detect().map(boxed),
            #[cfg(not(target_arch = "aarch64"))]
            Self::Neon => None,
            Self::Generic => Some(boxed(isa::Generic)),
            #[cfg(test)]
            Self::EmulatedAvx512 => Some(boxed(isa::EmulatedAvx512)),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
