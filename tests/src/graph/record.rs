//! Runs an execution on the simulator, and makes its captures.

use std::path::Path;

use argtape::export::{self, Format};
use argtape::kernel::{self, Args};
use argtape::numeric::Array;
use argtape::replay::Kernels;
use argtape::sim::{self, Arg, CoreKind, Orchestrator, RunConfig, Tensor};
use argtape::{Progress, TaskId};

use super::execution::{Event, Execution};
use super::gates::{Gates, gates};
use super::kernel::Kernel;
use super::memory::{Call, Memory, Place};
use super::model::{Scalar, Task};

/// The memory that a running kernel's tensors lie in. Plain accesses let a flawed kernel leave its views.
struct Device;

impl Memory for Device {
    fn load(&self, address: usize, size: usize) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: kernels read within their views, and the gates keep all other writers still.
        unsafe { (address as *const u8).copy_to_nonoverlapping(bytes.as_mut_ptr(), size) };
        u64::from_le_bytes(bytes)
    }

    fn store(&mut self, address: usize, size: usize, bits: u64) {
        // SAFETY: as in `load`. An overrun stays in the simulator's heap, which ends in slack; one that leaves
        // its buffer is never replayed.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), size) };
    }
}

fn call_of(args: &Args<'_>) -> Call {
    let place = |slot| {
        let view = args.view(slot);
        let address = match view.dtype().size() {
            1 => args.tensor::<u8>(slot).addr(),
            2 => args.tensor::<u16>(slot).addr(),
            4 => args.tensor::<u32>(slot).addr(),
            _ => args.tensor::<u64>(slot).addr(),
        };
        let pair = |lengths: &[u32]| [lengths[0] as usize, lengths[1] as usize];
        Place {
            dtype: view.dtype(),
            address: address as usize,
            shape: pair(view.shape()),
            strides: pair(view.strides()),
        }
    };
    let tensors = args.tensor_count();
    Call {
        tensors: (0..tensors).map(place).collect(),
        scalars: (tensors..tensors + args.scalar_count()).map(|slot| args.scalar(slot)).collect(),
        blocks: args.block_count() as usize,
    }
}

/// A graph's kernels, for `replay`.
pub fn replay_kernels(kernels: &[Kernel]) -> Kernels {
    let mut closures = Kernels::new();
    for kernel in kernels.iter().cloned() {
        let name = kernel.name.clone();
        let run =
            move |args: &Args<'_>| _ = kernel.run(&mut Device, &call_of(args), args.block_index() as usize);
        closures = closures.with(name.as_str(), kernel::Kernel::from_fn(run));
    }
    closures
}

/// Writes a tape again as a simpler dump.
pub fn export_dump(tape: &Path, folder: &Path) -> argtape::Result<()> {
    export::export(
        &argtape::open(tape)?,
        folder,
        &export::Options::new(Format::Simpler),
        &Progress::default(),
    )?;
    Ok(())
}

impl Execution {
    /// Runs on the simulator, records every argument, and returns the final bytes of each buffer.
    pub fn record(&self, tape: &Path) -> argtape::Result<Vec<Vec<u8>>> {
        let (entrance, gates) = gates();
        let mut simulator = sim::simulator(RunConfig::recording(tape))?;
        for (func, kernel) in self.graph.kernels.iter().cloned().enumerate() {
            let name = kernel.name.clone();
            let entrance = entrance.clone();
            let held = kernel::Kernel::from_fn(move |args| {
                let call = call_of(args);
                entrance.pass((func, call.clone()), || {
                    _ = kernel.run(&mut Device, &call, args.block_index() as usize)
                });
            });
            simulator.add_kernel(func as u16, &name, CoreKind::Aiv, held)?;
        }
        let mut gates = Some(gates);
        let (report, buffers) =
            simulator.run(|run| self.orchestrate(run, gates.take().expect("one round")))?;
        Ok(buffers.unwrap_or_else(|| panic!("the run stopped: {report:?}")))
    }

    fn orchestrate(&self, run: &mut Orchestrator<'_>, mut gates: Gates) -> Result<Vec<Vec<u8>>, sim::Error> {
        let mut tensors = Vec::new();
        for (index, buffer) in self.graph.buffers.iter().enumerate() {
            let shape = buffer.shape.map(|length| length as u64);
            let contents = Array::new(buffer.dtype, &shape, self.memory[self.span(index)].to_vec())?;
            tensors.push(run.upload(&buffer.name, &contents)?);
        }
        let base = tensors[0].addr().0 as usize;
        let addresses = tensors.iter().map(|tensor| tensor.addr().0 as usize - base);
        assert!(addresses.eq(self.addresses.iter().copied()), "the simulator lays buffers out in order");
        let key = |task: usize| {
            let mut call = self.call(task);
            call.tensors.iter_mut().for_each(|place| place.address += base);
            (self.graph.tasks[task].func, call)
        };

        let mut in_flight = 0;
        for &event in &self.events {
            match event {
                Event::Submit(task) => {
                    let task = &self.graph.tasks[task];
                    run.submit(&[task.func as u16], &arg_of(task, &tensors)?)?;
                    in_flight += 1;
                }
                Event::Dispatch(task) => gates.await_blocks(&key(task)),
                Event::Run(task) => gates.run(&key(task)),
                Event::Complete(task) => {
                    gates.release(&key(task));
                    in_flight -= 1;
                    argtape_sim::wait_for_all_but(run, in_flight)?;
                }
            }
        }
        tensors.iter().map(|tensor| Ok(tensor.read()?.into_bytes())).collect()
    }
}

fn arg_of(task: &Task, buffers: &[Tensor]) -> Result<Arg, sim::Error> {
    let mut arg = Arg::new().blocks(task.blocks as u32).after(task.after.iter().map(|&id| TaskId(id as u64)));
    for argument in &task.tensors {
        let view = argument.view;
        let shape = view.shape.map(|length| length as u32);
        let strides = view.strides.map(|step| step as u32);
        arg = arg.tensor(&buffers[view.buffer].view(view.offset as u64, &shape, &strides)?, argument.role);
    }
    for scalar in &task.scalars {
        arg = match *scalar {
            Scalar::Float(value) => arg.scalar(value),
            Scalar::Index { value, .. } => arg.scalar(value as i64),
        };
    }
    Ok(arg)
}
