//! Tensor files: `.npy`, `.pt` and `.safetensors`.
