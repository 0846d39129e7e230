//! What pypto, or a test, leaves around a dump: a list of kernels, their sources, inputs and goldens.
//!
//! Nothing here runs a file. `kernel_config.py` is parsed, and only as far as it is made of literals and paths.
//!
//! ```
//! use std::path::Path;
//!
//! let text = r#"
//! ROOT = Path(__file__).parent
//! KERNELS = [{"func_id": 3, "name": "silu", "source": str(ROOT / "kernels" / "silu.cpp")}]
//! "#;
//! let config = argtape_interop::pypto::KernelConfig::parse(text, Path::new("/build/kernel_config.py"))?;
//! assert_eq!(config.kernels[0].source.as_deref(), Some(Path::new("/build/kernels/silu.cpp")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod layout;
mod parameters;
mod tokens;
mod values;

pub use config::{KernelConfig, ListedKernel};
pub use layout::BuildFolder;
pub use parameters::Parameters;
