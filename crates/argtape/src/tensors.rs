//! Tensor files: `.npy`, `.pt` and `.safetensors`.

pub use argtape_interop::tensors::{Entry, Goldens, NpyWriter, Reader, Side, load, load_as, save_npy};
