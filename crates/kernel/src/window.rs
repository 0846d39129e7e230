//! A kernel's communication calls: checked once here, for Rust closures and for `argtape.h`.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::{ptr, slice};

use argtape_abi::comm::{Until, Update};
use argtape_abi::{DType, DeviceAddr, TensorDescriptor, View};

use crate::port::{self, Bytes, Call};
use crate::{Args, Element};

type Served<T> = Result<T, String>;

/// A view of some rank's copy of a window.
#[derive(Debug, Clone, Copy)]
struct Target {
    buffer: DeviceAddr,
    view: View,
}

fn serve(call: Call<'_>) -> Served<()> {
    port::current(|port| port.call(call))
}

impl Target {
    fn size(&self) -> usize {
        self.view.dtype().size()
    }

    fn peer_offset(&self, peer: i64) -> Served<i64> {
        port::current(|port| port.peer_offset(self.buffer, self.view.dtype(), peer))
    }

    /// The size of `count` elements from the `index`-th, if the view has them.
    fn measure(&self, index: u64, count: u64) -> Served<usize> {
        if index.checked_add(count).is_some_and(|end| end <= self.view.numel()) {
            Ok(count as usize * self.size())
        } else {
            Err(format!("{count} from element {index} on is outside shape {:?}", self.view.shape()))
        }
    }

    fn element(&self, index: u64) -> Served<Bytes> {
        let size = self.measure(index, 1)? as u64;
        let start = self.view.offset_of(index);
        Ok(Bytes { buffer: self.buffer, range: start..start + size })
    }

    fn signal(&self, index: u64) -> Served<Bytes> {
        match self.view.dtype() {
            DType::Int32 => self.element(index),
            other => Err(format!("a signal is int32, not {other}")),
        }
    }

    /// One transfer for each contiguous part of `len` bytes, with that part's place in them.
    fn parts(&self, index: u64, len: usize) -> impl Iterator<Item = (Bytes, std::ops::Range<usize>)> {
        let mut done = 0;
        self.view.runs_of(index * self.size() as u64, len as u64).map(move |range| {
            let start = done;
            done += (range.end - range.start) as usize;
            (Bytes { buffer: self.buffer, range }, start..done)
        })
    }

    fn put(&self, index: u64, from: &[u8], update: Update, local: u64) -> Served<()> {
        self.parts(index, from.len()).try_for_each(|(bytes, part)| {
            let local = local + part.start as u64;
            serve(Call::Put(bytes, &from[part], self.view.dtype(), update, local))
        })
    }

    fn get(&self, index: u64, count: u64, local: u64) -> Served<Vec<u8>> {
        let mut into = vec![0; self.measure(index, count)?];
        for (bytes, part) in self.parts(index, into.len()) {
            let local = local + part.start as u64;
            serve(Call::Get(bytes, &mut into[part], local))?;
        }
        Ok(into)
    }

    fn invalidate(&self, shapes: &[u32], offsets: &[u32]) -> Served<()> {
        let whole = self.view.shape();
        let strides = self.view.strides();
        let inside = |dim: usize| {
            shapes[dim] > 0 && offsets[dim].checked_add(shapes[dim]).is_some_and(|end| end <= whole[dim])
        };
        if [shapes.len(), offsets.len()] != [whole.len(); 2] || !(0..whole.len()).all(inside) {
            return Err(format!(
                "it takes (tensor, shapes, offsets), and shapes {shapes:?} at offsets {offsets:?} are no region of shape {whole:?}"
            ));
        }
        let steps = offsets.iter().zip(strides).map(|(&at, &stride)| u64::from(at) * u64::from(stride));
        let region =
            View::new(self.view.dtype(), shapes, strides, self.view.start_offset() + steps.sum::<u64>());
        let range = region.map_err(|error| error.to_string())?.span();
        serve(Call::Invalidate(Some(Bytes { buffer: self.buffer, range })))
    }
}

/// Ends a Rust kernel whose call is refused, without the noise of a panic hook.
fn granted<T>(name: &str, served: Served<T>) -> T {
    served.unwrap_or_else(|why| std::panic::resume_unwind(Box::new(format!("{name}: {why}"))))
}

impl<'a> Args<'a> {
    /// This chip's rank, from 0.
    pub fn rank(&self) -> u32 {
        port::current(|port| port.place().0)
    }

    /// The number of ranks.
    pub fn rank_count(&self) -> u32 {
        port::current(|port| port.place().1)
    }

    /// This rank's copy of the window in `slot`, whose elements are `T`.
    #[track_caller]
    pub fn window<T: Element>(&self, slot: usize) -> Window<'a, T> {
        self.tensor::<T>(slot);
        let target = Target { buffer: DeviceAddr(self.tensors[slot].buffer_addr), view: self.view(slot) };
        Window { target, memory: PhantomData }
    }

    /// Returns once this core's puts, and the lines that it wrote back, are in memory.
    pub fn fence(&self) {
        granted("fence", serve(Call::Fence));
    }

    /// Writes back and drops every line of this core's cache.
    pub fn cacheinvalid_all(&self) {
        granted("cacheinvalid", serve(Call::Invalidate(None)));
    }
}

/// One rank's copy of a window. Elements are counted in row-major order, whatever the strides.
///
/// A call that is refused ends the kernel as a panic does.
#[derive(Debug, Clone, Copy)]
pub struct Window<'a, T> {
    target: Target,
    memory: PhantomData<&'a T>,
}

impl<T: Element> Window<'_, T> {
    /// Elements from this copy to the one on rank `peer`.
    pub fn peer_offset(&self, peer: u32) -> i64 {
        granted("peer", self.target.peer_offset(peer.into()))
    }

    /// The same view of the copy on rank `peer`.
    #[must_use]
    pub fn peer(&self, peer: u32) -> Self {
        let addr = self.target.buffer.0.wrapping_add_signed(self.peer_offset(peer) * size_of::<T>() as i64);
        Self { target: Target { buffer: DeviceAddr(addr), ..self.target }, ..*self }
    }

    /// Reads an element through the core's cache, which keeps its line until a `cacheinvalid`.
    pub fn load(&self, index: usize) -> T {
        let mut word = [0; 8];
        let at = self.target.element(index as u64);
        granted("load", at.and_then(|at| serve(Call::Load(at, &mut word[..size_of::<T>()]))));
        T::from_word(u64::from_le_bytes(word))
    }

    /// Writes an element into the core's cache. Others see it after a `cacheinvalid` and a fence.
    pub fn store(&self, index: usize, value: T) {
        let word = value.word().to_le_bytes();
        let at = self.target.element(index as u64);
        granted("store", at.and_then(|at| serve(Call::Store(at, &word[..size_of::<T>()]))));
    }

    /// Starts a transfer of `values` to the elements from `index` on. Others see it after a fence.
    pub fn put(&self, index: usize, values: &[T], update: Update) {
        let bytes_of = |value: &T| value.word().to_le_bytes().into_iter().take(size_of::<T>());
        let bytes: Vec<u8> = values.iter().flat_map(bytes_of).collect();
        let fits = self.target.measure(index as u64, values.len() as u64);
        granted("put", fits.and_then(|_| self.target.put(index as u64, &bytes, update, 0)));
    }

    /// Copies `count` elements from `index` on out of memory, past the cache.
    pub fn get(&self, index: usize, count: usize) -> Vec<T> {
        let bytes = granted("get", self.target.get(index as u64, count as u64, 0));
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        bytes.chunks(size_of::<T>()).map(|bytes| T::from_word(word(bytes))).collect()
    }

    /// Writes back and drops the one line that holds the region's first element.
    pub fn cacheinvalid(&self, shapes: &[u32], offsets: &[u32]) {
        granted("cacheinvalid", self.target.invalidate(shapes, offsets));
    }
}

impl Window<'_, i32> {
    /// Sends a signal to an element. It does not wait for earlier puts or stores.
    pub fn notify(&self, index: usize, value: i32, update: Update) {
        let at = self.target.signal(index as u64);
        granted("notify", at.and_then(|at| serve(Call::Notify(at, value, update))));
    }

    /// Sleeps until an element of this rank's own copy compares so with `expected`.
    pub fn wait(&self, index: usize, expected: i32, until: Until) {
        let at = self.target.signal(index as u64);
        granted("wait", at.and_then(|at| serve(Call::Wait(at, expected, until))));
    }
}

/// By their numbers in `argtape.h`.
const CALLS: [&str; 12] = [
    "rank",
    "rank_count",
    "peer",
    "load",
    "store",
    "put",
    "get",
    "notify",
    "wait",
    "fence",
    "cacheinvalid",
    "cacheinvalid_all",
];

/// `argtape_comm`, which every communication call of `argtape.h` is made of.
///
/// # Safety
///
/// The pointers are what the header's wrapper for call `code` passes.
pub(crate) unsafe extern "C" fn comm(
    code: u32,
    tensor: *const TensorDescriptor,
    index: u64,
    number: i64,
    mode: i32,
    first: *mut c_void,
    second: *const u32,
) -> i64 {
    let name = CALLS.get(code as usize).copied().unwrap_or("comm");
    let target = || -> Served<Target> {
        if tensor.is_null() {
            return Err("the tensor is null".into());
        }
        // SAFETY: the caller's promise. A kernel's own copy of a descriptor need not be aligned.
        let tensor = unsafe { tensor.read_unaligned() };
        Ok(Target {
            buffer: DeviceAddr(tensor.buffer_addr),
            view: tensor.view().map_err(|why| why.to_string())?,
        })
    };
    let update = || {
        [Update::Add, Update::Set].get(mode as usize).copied().ok_or(format!("{mode} is no argtape_update"))
    };
    let local = |len: usize| {
        if len > 0 && first.is_null() { Err("a pointer is null") } else { Ok(first.cast::<u8>()) }
    };
    let read = |len: usize| -> Served<Vec<u8>> {
        let from = local(len)?;
        // SAFETY: the kernel passes this many bytes.
        Ok(if len == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(from, len) }.to_vec() })
    };
    let write = |bytes: &[u8]| -> Served<()> {
        let into = local(bytes.len())?;
        // SAFETY: the kernel passes room for this many bytes.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), into, bytes.len()) };
        Ok(())
    };
    let answer = || -> Served<i64> {
        match name {
            "rank" => return Ok(port::current(|port| port.place().0).into()),
            "rank_count" => return Ok(port::current(|port| port.place().1).into()),
            "fence" => return serve(Call::Fence).map(|()| 0),
            "cacheinvalid_all" => return serve(Call::Invalidate(None)).map(|()| 0),
            _ => {}
        }
        let target = target()?;
        match name {
            "peer" => return target.peer_offset(number),
            "load" | "store" if number != target.size() as i64 => {
                return Err(format!("the window holds {}, not {number}-byte elements", target.view.dtype()));
            }
            "load" => {
                let word = &mut [0; 8][..target.size()];
                serve(Call::Load(target.element(index)?, word))?;
                write(word)?;
            }
            "store" => serve(Call::Store(target.element(index)?, &read(target.size())?))?,
            "put" => {
                target.put(index, &read(target.measure(index, number as u64)?)?, update()?, first as u64)?
            }
            "get" => write(&target.get(index, number as u64, first as u64)?)?,
            "notify" => serve(Call::Notify(target.signal(index)?, number as i32, update()?))?,
            "wait" => {
                let until = mode.try_into().ok().and_then(Until::from_code);
                let until = until.ok_or(format!("{mode} is no argtape_until"))?;
                serve(Call::Wait(target.signal(index)?, number as i32, until))?;
            }
            "cacheinvalid" if first.is_null() || second.is_null() => {
                return Err("it takes (tensor, shapes, offsets), and a list is null".into());
            }
            "cacheinvalid" => {
                let dims = target.view.shape().len();
                // SAFETY: each list has an entry for each of the tensor's dimensions.
                let list = |list: *const u32| unsafe { slice::from_raw_parts(list, dims) };
                target.invalidate(list(first.cast()), list(second))?;
            }
            _ => return Err(format!("call {code} is from a newer argtape.h")),
        }
        Ok(0)
    };
    answer().unwrap_or_else(|why| {
        port::current(|port| port.refuse(format!("argtape_{name}: {why}")));
        0
    })
}
