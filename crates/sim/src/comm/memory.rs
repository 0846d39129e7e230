//! The bytes of windows, and what is on its way to them.

use std::ptr;

use argtape_abi::DType;
use argtape_abi::comm::{LINE_BYTES, Update};
use argtape_kernel::{bf16, f16};

pub(super) const LINE: usize = LINE_BYTES as usize;

/// A byte of one rank's copy of a window, or of the line that holds one. Only
/// `State::locate` makes one, and the fabric keeps its windows' memory.
#[derive(Debug, Clone, Copy)]
pub(super) struct Spot {
    pub window: u16,
    pub rank: u16,
    /// The copy's base.
    pub base: u64,
    pub addr: u64,
}

impl Spot {
    /// A buffer's block is whole lines, so the line is within it.
    pub fn line(self) -> Self {
        Self { addr: self.addr & !(LINE_BYTES - 1), ..self }
    }

    pub fn offset(self) -> u64 {
        self.addr.saturating_sub(self.base)
    }

    /// `into` is no longer than the range that was located, or than the line.
    pub fn read(self, into: &mut [u8]) {
        // SAFETY: the bytes lie in a window, which lives as long as the fabric.
        unsafe { ptr::copy_nonoverlapping(self.addr as *const u8, into.as_mut_ptr(), into.len()) }
    }

    fn write(self, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.addr as *mut u8, bytes.len()) }
    }

    pub fn signal(self) -> i32 {
        let mut cell = [0; 4];
        self.read(&mut cell);
        i32::from_le_bytes(cell)
    }

    pub fn set_signal(self, value: i32) {
        self.write(&value.to_le_bytes());
    }
}

/// Bytes that have left a core and not reached memory.
pub(super) enum Transfer {
    Put(Spot, Vec<u8>, DType, Update),
    /// A whole line, and a bit for each byte of it that the core stored.
    WriteBack(Spot, [u8; LINE], u64),
}

impl Transfer {
    /// Writes the bytes. Returns the first and the number of any newer ones that a write-back undid.
    pub fn land(self) -> Option<(Spot, u64)> {
        match self {
            Self::Put(at, mut bytes, dtype, update) => {
                if update == Update::Add {
                    let mut held = vec![0; bytes.len()];
                    at.read(&mut held);
                    let pairs = bytes.chunks_mut(dtype.size()).zip(held.chunks(dtype.size()));
                    pairs.for_each(|(sum, held)| add(dtype, sum, held));
                }
                at.write(&bytes);
                None
            }
            Self::WriteBack(at, bytes, stored) => {
                let mut held = [0; LINE];
                at.read(&mut held);
                at.write(&bytes);
                let mut undone =
                    (0..LINE).filter(|&byte| stored >> byte & 1 == 0 && held[byte] != bytes[byte]);
                let first = undone.next()?;
                let last = undone.next_back().unwrap_or(first);
                Some((Spot { addr: at.addr + first as u64, ..at }, (last + 1 - first) as u64))
            }
        }
    }
}

/// Up to eight bytes as a little-endian word.
pub(super) fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

pub(super) fn can_add(dtype: DType) -> bool {
    dtype.size() > 1 || matches!(dtype, DType::Int8 | DType::Uint8)
}

fn add(dtype: DType, sum: &mut [u8], held: &[u8]) {
    let a = word(sum);
    let b = word(held);
    let total: u64 = match dtype {
        DType::Float64 => (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
        DType::Float32 => (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits().into(),
        DType::Float16 => (f16::from_bits(a as u16) + f16::from_bits(b as u16)).to_bits().into(),
        DType::Bfloat16 => (bf16::from_bits(a as u16) + bf16::from_bits(b as u16)).to_bits().into(),
        _ => a.wrapping_add(b),
    };
    sum.copy_from_slice(&total.to_le_bytes()[..sum.len()]);
}
