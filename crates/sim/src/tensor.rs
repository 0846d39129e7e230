//! A view of a device buffer, as an orchestration holds it.

use std::fmt;
use std::io;
use std::sync::Arc;

use argtape_abi::{DeviceAddr, TensorDescriptor, View};
use argtape_model::{PIECE_BYTES, text};
use argtape_numeric::Array;

use crate::heap::{Allocation, DEVICE_BYTES};
use crate::{Error, Result};

/// A view of a device buffer. The buffer is freed when its last view and its last task are gone.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) view: View,
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?} at {})", self.view.dtype(), self.view.shape(), self.addr())
    }
}

/// Two tensors are equal when they are the same view of the same buffer.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation) && self.view == other.view
    }
}

/// Fails unless `view` lies within a buffer of `bytes` bytes.
pub(crate) fn check_within(view: &View, bytes: u64) -> Result<(), String> {
    let size = view.dtype().size() as u64;
    if view.bytes() > DEVICE_BYTES {
        return Err(format!(
            "the view repeats elements to {}, more than the device holds",
            text::size(view.bytes())
        ));
    } else if view.numel() == 0 || view.span().end <= bytes {
        return Ok(());
    }
    Err(format!(
        "the view (offset {}, shape {:?}, strides {:?}) reaches element {}, past its buffer of {} elements",
        view.start_offset(),
        view.shape(),
        view.strides(),
        view.span().end / size - 1,
        bytes / size,
    ))
}

impl Tensor {
    /// Where the elements lie in the buffer.
    pub fn layout(&self) -> &View {
        &self.view
    }

    /// The buffer's base on the device.
    pub fn addr(&self) -> DeviceAddr {
        self.allocation.buffer.addr
    }

    /// Another view of the same buffer. `offset` counts elements from the buffer's start.
    pub fn view(&self, offset: u64, shape: &[u32], strides: &[u32]) -> Result<Self> {
        let view = View::new(self.view.dtype(), shape, strides, offset)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        self.with_layout(view)
    }

    /// Entry `index` of the first dimension: a row of a matrix, a matrix of a stack.
    pub fn at(&self, index: u32) -> Result<Self> {
        match self.view.shape().split_first().zip(self.view.strides().split_first()) {
            Some(((&len, shape), (&step, strides))) if index < len => {
                self.view(self.view.start_offset() + u64::from(index) * u64::from(step), shape, strides)
            }
            _ => {
                Err(Error::Invalid(format!("a tensor of shape {:?} has no entry {index}", self.view.shape())))
            }
        }
    }

    pub(crate) fn with_layout(&self, view: View) -> Result<Self> {
        check_within(&view, self.allocation.bytes).map_err(Error::Invalid)?;
        Ok(Self { allocation: self.allocation.clone(), view })
    }

    /// Copies the elements to the host, as they are now. During a run, call
    /// [`Orchestrator::wait`](crate::Orchestrator::wait) first.
    pub fn read(&self) -> Result<Array> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.view.bytes() as usize).map_err(io::Error::from)?;
        self.read_pieces(|piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(Array::new(self.view.dtype(), &wide(self.view.shape()), bytes)?)
    }

    pub(crate) fn read_pieces(&self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut piece = Vec::new();
        (0..self.view.bytes()).step_by(PIECE_BYTES).try_for_each(|from| {
            piece.clear();
            self.allocation.through_link(|link, base| {
                self.view.runs_of(from, PIECE_BYTES as u64).try_for_each(|run| {
                    let at = piece.len();
                    piece.resize(at + (run.end - run.start) as usize, 0);
                    link.read(base + run.start, &mut piece[at..])
                })
            })?;
            visit(&piece)
        })
    }

    /// Copies `bytes` from the host into the buffer, at byte `offset`.
    pub(crate) fn upload(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.allocation.through_link(|link, base| link.write(base + offset, bytes))
    }

    pub(crate) fn descriptor(&self) -> TensorDescriptor {
        let mut descriptor = TensorDescriptor::new(self.addr(), self.allocation.bytes, &self.view);
        descriptor.version = self.allocation.buffer.generation.cast_signed();
        descriptor
    }
}

pub(crate) fn wide(shape: &[u32]) -> Vec<u64> {
    shape.iter().map(|&len| len.into()).collect()
}
