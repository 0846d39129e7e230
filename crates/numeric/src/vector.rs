//! Chooses vector instructions at run time.
//!
//! The hot loops are plain, branch-free Rust. Each is inlined into one copy of its caller for each
//! instruction set, and the compiler vectorises every copy. On aarch64 the baseline has NEON.

/// An instruction set that this processor has; only [`Level::available`] makes one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Level(Set);

#[derive(Debug, Clone, Copy)]
enum Set {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// The widest first.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let sets = {
            use std::arch::is_x86_feature_detected as has;
            let avx512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            [(Set::Avx512, avx512), (Set::Avx2, has!("avx2")), (Set::Baseline, true)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let sets = [(Set::Baseline, true)];
        sets.into_iter().filter(|&(_, is_available)| is_available).map(|(set, _)| Self(set))
    }

    pub(crate) fn best() -> Self {
        Self::available().next().unwrap_or(Self(Set::Baseline))
    }

    /// Calls `work`, which must be `#[inline(always)]` to be compiled for this level.
    #[inline]
    pub(crate) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            Set::Baseline => work(),
            // SAFETY: `available` makes this level only when the processor has the feature.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { avx2(work) },
            // SAFETY: `available` makes this level only when the processor has all four features.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { avx512(work) },
        }
    }
}

/// Evaluates an expression with the instructions of a [`Level`].
macro_rules! vectorised {
    ($level:expr, $work:expr) => {
        $level.run(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use vectorised;

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Inputs for the tests that hold each level against a plain loop.
#[cfg(test)]
pub(crate) mod samples {
    use argtape_abi::DType;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::Array;

    pub(crate) fn config() -> ProptestConfig {
        ProptestConfig {
            cases: 200,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        }
    }

    /// Any dtype and length, with random bits, ordinary values and special ones.
    pub(crate) fn tensor() -> impl Strategy<Value = (DType, Vec<u8>)> {
        let dtypes: Vec<DType> =
            DType::ALL.iter().copied().filter(|&dtype| dtype != DType::Unknown).collect();
        let len = prop_oneof![0..70usize, 0..5000usize];
        (proptest::sample::select(dtypes), len, 0..3).prop_perturb(|(dtype, len, kind), mut rng| {
            let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1e-7];
            let mut value = || match rng.next_u32() {
                draw if kind == 1 && draw % 40 < 6 => special[draw as usize % 40],
                draw => f64::from(draw) / 2e7 - 100.0,
            };
            let values = (0..len * dtype.values_per_element()).map(|_| value());
            let mut bytes = Array::from_f64(dtype, &[len as u64], values).unwrap().into_bytes();
            if kind == 2 {
                rng.fill_bytes(&mut bytes);
            }
            (dtype, bytes)
        })
    }
}
