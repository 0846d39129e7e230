//! Tensor files: `.npy`, `.pt` and `.safetensors`.

pub use argtape_interop::tensors::{Entry, Goldens, Side, load, load_as, save_npy};
