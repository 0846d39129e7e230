//! What a kernel sees: matrices in some memory, and scalars.

use std::ops::Range;

use argtape::DType;

use super::values::{decode, encode};

/// Bytes at addresses: a vector, or the simulated device's memory.
pub(super) trait Memory {
    fn load(&self, address: usize, size: usize) -> u64;
    fn store(&mut self, address: usize, size: usize, bits: u64);
}

impl Memory for Vec<u8> {
    fn load(&self, address: usize, size: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self[address..address + size]);
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, address: usize, size: usize, bits: u64) {
        self[address..address + size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }
}

/// Where a matrix lies. Its shape and strides count elements, and an FP4 element holds two values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub dtype: DType,
    pub address: usize,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

impl Place {
    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    /// The values in a row.
    pub fn columns(&self) -> usize {
        self.shape[1] * self.dtype.values_per_element()
    }

    /// The bytes of the element that holds a value.
    pub fn bytes_of(&self, row: usize, column: usize) -> Range<usize> {
        let element = row * self.strides[0] + column / self.dtype.values_per_element() * self.strides[1];
        let start = self.address + element * self.dtype.size();
        start..start + self.dtype.size()
    }

    pub fn get(&self, memory: &dyn Memory, row: usize, column: usize) -> f64 {
        let mut bits = memory.load(self.bytes_of(row, column).start, self.dtype.size());
        if self.dtype == DType::Fp4E2M1 {
            bits = bits >> (column % 2 * 4) & 0xf;
        }
        decode(self.dtype, bits)
    }

    pub fn set(&self, memory: &mut dyn Memory, row: usize, column: usize, value: f64) {
        let address = self.bytes_of(row, column).start;
        let mut bits = encode(self.dtype, value);
        if self.dtype == DType::Fp4E2M1 {
            let shift = column % 2 * 4;
            bits = bits << shift | memory.load(address, 1) & !(0xf << shift);
        }
        memory.store(address, self.dtype.size(), bits);
    }

    pub fn read(&self, memory: &dyn Memory) -> Vec<Vec<f64>> {
        let read_row = |row| (0..self.columns()).map(|column| self.get(memory, row, column)).collect();
        (0..self.rows()).map(read_row).collect()
    }
}

/// The arguments of one task.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub tensors: Vec<Place>,
    pub scalars: Vec<u32>,
    pub blocks: usize,
}

impl Call {
    pub fn integer(&self, index: usize) -> usize {
        self.scalars[index] as usize
    }

    pub fn float(&self, index: usize) -> f64 {
        f32::from_bits(self.scalars[index]).into()
    }

    /// The range whose start and length are two scalars from `index` on, cut at `end`.
    pub fn range(&self, index: usize, end: usize) -> Range<usize> {
        self.integer(index)..end.min(self.integer(index) + self.integer(index + 1))
    }
}

/// One value that a kernel stores or adds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Write {
    pub slot: usize,
    pub row: usize,
    pub column: usize,
    pub value: f64,
}
