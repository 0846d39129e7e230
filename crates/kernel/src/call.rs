//! One call of a kernel: one block, on one lane.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use argtape_abi::{
    ARG_WORDS, BLOCK_CONTEXT_WORD, BlockContext, CORE_CONTEXT_WORD, CoreContext, Lane, MAX_SCALARS,
    MAX_TENSORS, TensorDescriptor,
};

use crate::kernel::Code;
use crate::layout::Layout;
use crate::library::Entry;
use crate::{Args, Error, Kernel, Launch, Result, hooks};

/// The most conditions on which simpler lets a task defer its completion.
const MAX_COMPLETIONS: usize = 64;

/// Where a kernel lists those conditions. Nothing waits for them here: a task ends when its kernels return.
#[repr(C, align(64))]
struct Completions {
    count_and_error: [u32; 2],
    entries: [MaybeUninit<[u64; 4]>; MAX_COMPLETIONS],
}

/// Runs one block of `kernel` on one lane, on this thread. A closure's panic is [`Error::Panicked`].
///
/// All calls of one task share one `launch`. The kernels of a block may wait for each other, so
/// give each lane its own thread.
///
/// ```
/// use argtape_abi::{DType, DeviceAddr, Lane, TensorDescriptor, View};
/// use argtape_kernel::{Kernel, Launch, call};
///
/// let scale = Kernel::from_fn(|args| {
///     let x = args.tensor::<f32>(0);
///     x.write(x.iter().map(|value| value * args.scalar::<f32>(1)));
/// });
///
/// let mut x = [1.0f32, 2.0];
/// let view = View::contiguous(DType::Float32, &[2])?;
/// let tensor = TensorDescriptor::new(DeviceAddr(x.as_mut_ptr() as u64), 8, &view);
/// let launch = Launch::on(1, [Lane::Aiv0]);
/// // SAFETY: the descriptor describes `x`, which nothing else uses during the call.
/// unsafe { call(&scale, &launch, &[tensor], &[3.0f32.to_bits().into()], 0, Lane::Aiv0) }?;
/// assert_eq!(x, [3.0, 6.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Safety
///
/// Each descriptor's buffer must be memory of this process that stays valid, and that no Rust
/// reference is used to reach, until the call returns. A native kernel can do anything.
pub unsafe fn call(
    kernel: &Kernel,
    launch: &Launch,
    tensors: &[TensorDescriptor],
    scalars: &[u64],
    block: u32,
    lane: Lane,
) -> Result<()> {
    let compact: Vec<TensorDescriptor>;
    let mut tensors = tensors;
    if kernel.library().is_some_and(|library| library.layout.get() == Some(&Layout::Compact)) {
        compact = tensors.iter().map(|&tensor| Layout::Compact.apply(tensor)).collect();
        tensors = &compact;
    }
    let args = Args { launch, tensors, scalars, block, lane, asked_for_more: false.into() };
    // SAFETY: the caller's promise is the same.
    unsafe { enter(kernel, &args, |_| 0) }
}

/// As [`call`], and as unsafe. `unused_slot` gives the word in each slot past the last argument.
pub(crate) unsafe fn enter(
    kernel: &Kernel,
    args: &Args<'_>,
    unused_slot: impl Fn(usize) -> u64,
) -> Result<()> {
    let result = match kernel.code() {
        _ if args.tensors.len() > MAX_TENSORS || args.scalars.len() > MAX_SCALARS => {
            Err(Error::TooManyArguments)
        }
        Code::Closure(closure) => catch_unwind(AssertUnwindSafe(|| closure(args))).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Error::Panicked(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").into())
        }),
        Code::Native(library) => library.entry().map(|entry| {
            // SAFETY: the caller's promise.
            unsafe { enter_native(entry, args, unused_slot) }
        }),
    };
    args.launch.leave(args.lane);
    result
}

unsafe fn enter_native(entry: Entry, args: &Args<'_>, unused_slot: impl Fn(usize) -> u64) {
    let mut completions =
        Completions { count_and_error: [0; 2], entries: [MaybeUninit::uninit(); MAX_COMPLETIONS] };
    let mut block = BlockContext::new(args.block, args.block_count())
        .with_completions(&raw mut completions as u64, MAX_COMPLETIONS as u32);
    let mut core = CoreContext::new(args.lane.sub_block());
    let mut words: [u64; ARG_WORDS] = std::array::from_fn(unused_slot);
    let tensors = args.tensors.iter().map(|tensor| ptr::from_ref(tensor) as u64);
    for (word, slot) in words.iter_mut().zip(tensors.chain(args.scalars.iter().copied())) {
        *word = slot;
    }
    words[BLOCK_CONTEXT_WORD] = &raw mut block as u64;
    words[CORE_CONTEXT_WORD] = &raw mut core as u64;
    // SAFETY: the words are laid out as the ABI says; the caller vouches for the rest.
    hooks::during(args, || unsafe { entry(words.as_mut_ptr()) });
}
