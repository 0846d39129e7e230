//! Tensor files: `.npy`, `.pt` and `.safetensors`. Opening one runs no code.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//!
//! use argtape::{DType, numeric::Array, tensors};
//!
//! let array = Array::from_f64(DType::Float32, &[2, 2], [1.0, 2.0, 3.0, 4.0])?;
//! tensors::save_npy("x.npy", &array)?;
//! assert_eq!(tensors::load("x.npy", None)?, array);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use argtape_interop::tensors::{Entry, Goldens, Side, load, load_as, save_npy};
