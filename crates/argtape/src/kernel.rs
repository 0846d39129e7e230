//! Kernels, for [the simulator](crate::sim) and for [replay](crate::replay): Rust closures, shared libraries,
//! and C or C++ files that are built on demand and cached.
//!
//! [`f16`](struct@f16) and [`bf16`] are those of the crate `half`, version 2.
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::kernel::{Kernel, Toolchain};
//! use argtape::replay::{Kernels, replay};
//!
//! let abs = Kernel::from_fn(|args| args.tensor(1).write(args.tensor::<f32>(0).iter().map(f32::abs)));
//!
//! std::fs::write("sqrt.c", r#"
//!     #include <argtape.h>
//!     #include <math.h>
//!     ARGTAPE_KERNEL(args) {
//!         const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 1);
//!         for (int i = 0; i < argtape_numel(y); i++) ARGTAPE_DATA(float, y)[i] = sqrtf(ARGTAPE_DATA(float, x)[i]);
//!     }"#)?;
//! let mut toolchain = Toolchain::default().with_flags("-O0")?;
//! toolchain.cache = Some("cache".into());
//! let sqrt = Kernel::open_with("sqrt.c", &toolchain)?;
//!
//! let kernels = Kernels::new().with("abs", abs).with("sqrt", sqrt);
//! replay(&argtape::open("good.tape")?, &kernels, &Default::default(), &Default::default())?.assert_passed();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_kernel::{
    Args, Build, Element, Error, HEADER, Kernel, Target, TensorArg, Toolchain, Until, Update, Window, bf16,
    f16,
};
