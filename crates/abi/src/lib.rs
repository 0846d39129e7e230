//! The types and memory layouts that argtape's device and host sides share.
//!
//! The crate is `no_std` and never allocates. A value of one of its types is valid once built: a
//! [`View`]'s size cannot overflow, and a [`Slot`] is in range.
//!
//! ```
//! use argtape_abi::{DType, View};
//!
//! // Two columns of a 3 x 4 matrix of bytes, gathered in logical order.
//! let view = View::new(DType::Uint8, &[3, 2], &[4, 1], 1)?;
//! let buffer: Vec<u8> = (0..12).collect();
//! let mut payload = [0; 6];
//! view.gather(&buffer, 0, &mut payload)?;
//! assert_eq!(payload, [1, 2, 5, 6, 9, 10]);
//! # Ok::<(), argtape_abi::ViewError>(())
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod arg;
pub mod comm;
mod descriptor;
mod dtype;
mod ids;
mod parse;
mod platform;
mod selection;
pub mod shared;
pub mod steer;
mod view;
mod walk;

pub use arg::{Role, Scalar, Stage};
pub use descriptor::{
    ARG_WORDS, BLOCK_CONTEXT_WORD, BlockContext, CORE_CONTEXT_WORD, CoreContext, TensorDescriptor,
};
pub use dtype::DType;
pub use ids::{
    CoreKind, DeviceAddr, FuncId, Lane, Lanes, MAX_FUNCS, MAX_SCALARS, MAX_SLOTS, MAX_TENSORS, Slot, SlotSet,
    TaskId,
};
pub use parse::ParseError;
pub use platform::Platform;
pub use selection::{DumpConfig, FuncSet, Level, Selector};
pub use shared::LayoutError;
pub use view::{MAX_DIMS, View, ViewError};
pub use walk::Runs;

#[cfg(target_endian = "big")]
compile_error!("argtape's layouts are little-endian, as the chips and their hosts are");
