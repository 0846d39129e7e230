//! `debug --steps` on a long run, against as many bytes of steps as its tasks write.

use std::fs;

use argtape_abi::{DType, DeviceAddr, FuncId, Role, Slot, Stage, TaskId, View};
use argtape_interop::export::{Format, Options, export};
use argtape_interop::tensors::save_npy;
use argtape_model::{Buffer, Capture, Kernels, MemorySource, Progress, Record, Task, TaskState, Tensor};
use argtape_numeric::Array;

use crate::Result;
use crate::measure::medians;
use crate::workspace::Workspace;

/// Each layer is one step, and one task for each of its tiles.
const TILE: u64 = 64;
const ROWS: u64 = 5 * TILE;
const COLUMNS: u64 = 50 * TILE;
const TILES: u64 = ROWS * COLUMNS / (TILE * TILE);
const KERNELS: u64 = 13;

/// A value in [-2, 2] that has nothing in common with that of any other number.
fn value(number: u64) -> f32 {
    let mut bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits ^= bits >> 29;
    (bits >> 40) as f32 / 8e6 - (bits & 0xff_ffff) as f32 / 8e6
}

fn bytes(values: impl Iterator<Item = f32>) -> Vec<u8> {
    values.map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened()
}

fn write_steps(workspace: &Workspace, name: &str, layers: u64) -> Result {
    fs::create_dir(workspace.path(name))?;
    for layer in 0..layers {
        let values = bytes((0..ROWS * COLUMNS).map(|at| value(layer * ROWS * COLUMNS + at)));
        let step = Array::new(DType::Float32, &[ROWS, COLUMNS], values)?;
        save_npy(workspace.path(name).join(format!("layer{layer}.npy")), &step)?;
    }
    Ok(())
}

/// Each task reads its tile of the layer before. From layer `wrong_from` on, no output is like any step.
fn write_run(workspace: &Workspace, name: &str, layers: u64, wrong_from: u64) -> Result {
    let mut source = MemorySource::new(name);
    let mut before: Vec<Option<Tensor>> = vec![None; TILES as usize];
    for number in 0..layers * TILES {
        let layer = number / TILES;
        let tile = number % TILES;
        let start = tile / (COLUMNS / TILE) * TILE * COLUMNS + tile % (COLUMNS / TILE) * TILE;
        let first = (if layer < wrong_from { layer } else { layer + layers }) * ROWS * COLUMNS + start;
        let rounded = |at: u64| value(first + at / TILE * COLUMNS + at % TILE) * (1.0 + 1e-6 * value(at));
        let view = View::new(DType::Float32, &[TILE as u32; 2], &[COLUMNS as u32, 1], start)?;
        let mut output = Tensor::new(view, source.store(&bytes((0..TILE * TILE).map(rounded))));
        output.buffer = Some(Buffer::new(DeviceAddr((layer + 1) << 24), 0, Some(4 * ROWS * COLUMNS)));

        let mut task = Task::new(TaskId(number));
        task.kernels = Kernels::Listed([FuncId::new(layer % KERNELS), None, None]);
        task.deps = Some(number.checked_sub(TILES).map(TaskId).into_iter().collect());
        task.state = TaskState::Completed;
        let mut records =
            vec![Record::new(task.id, Slot::default(), Stage::After, Role::Output, output.clone())];
        if let Some((input, slot)) = before[tile as usize].replace(output).zip(Slot::new(1)) {
            records.push(Record::new(task.id, slot, Stage::Before, Role::Input, input));
        }
        source.push(task, records);
    }
    let _ = fs::remove_file(workspace.path(name));
    export(&Capture::from(source), &workspace.path(name), &Options::new(Format::Tape), &Progress::default())?;
    Ok(())
}

pub fn search(workspace: &Workspace) -> Result {
    let sizes = [("full", 260), ("tenth", 26)];
    for (name, layers) in sizes {
        write_steps(workspace, name, layers)?;
    }
    for (kind, right_halves, code) in [("healthy", 2, 0), ("wrong from the middle on", 1, 1)] {
        for (name, layers) in sizes {
            write_run(workspace, &format!("{name}.tape"), layers, layers * right_halves / 2)?;
        }
        let [full, tenth] = medians(3, |side| {
            workspace.argtape(&format!("debug {0}.tape --steps {0}", sizes[side].0), code)
        })?;
        let work = format!("`debug --steps`, 65,000 tasks against 1 GB, {kind}");
        workspace.row(&work, full.time(), "", "", "< 60 s", full.seconds < 60.0);
        workspace.at_most(&work, full, tenth, "for a tenth of both", 12.0);
        workspace.memory(&work, &[full], 1000.0);
    }
    Ok(())
}
