// The start of the documentation's examples: a block that moves into a new folder with two tapes.
// In each, task 0 runs `abs` on [4, -9], and task 1 runs `sqrt` on the result. In `bug.tape`, `abs` keeps the sign.
{
    use argtape::capture::{Buffer, DeviceAddr, KernelInfo, Kernels, MemorySource, Tensor};
    use argtape::export::{Format, Options, export};
    use argtape::{DType, FuncId, Record, Role, Slot, Stage, Task, TaskId, View};

    let folder = tempfile::tempdir()?;
    std::env::set_current_dir(&folder)?;
    let good = [[4.0f32, -9.0], [4.0, 9.0], [2.0, 3.0]];
    let bug = [[4.0f32, -9.0], [4.0, -9.0], [2.0, f32::NAN]];
    for (tape, buffers) in [("good.tape", good), ("bug.tape", bug)] {
        let mut source = MemorySource::new(tape);
        for (id, name) in [(0, "abs"), (1, "sqrt")] {
            let func = FuncId::new(id).unwrap();
            let mut kernel = KernelInfo::default();
            kernel.name = Some(name.into());
            source.meta_mut().kernels.insert(func, kernel);
            let mut task = Task::new(TaskId(id));
            task.kernels = Kernels::Listed([Some(func), None, None]);
            task.deps = Some((0..id).map(TaskId).collect());
            (task.tensors, task.scalars) = (Some(2), Some(0));
            let mut records = Vec::new();
            for (slot, stage, role) in [(0, Stage::Before, Role::Input), (1, Stage::After, Role::Output)] {
                let payload = source.store(buffers[(id + slot) as usize].map(f32::to_le_bytes).as_flattened());
                let mut tensor = Tensor::new(View::contiguous(DType::Float32, &[2])?, payload);
                tensor.buffer = Some(Buffer::new(DeviceAddr(4096 * (1 + id + slot)), 0, Some(8)));
                records.push(Record::new(task.id, Slot::new(slot).unwrap(), stage, role, tensor));
            }
            source.push(task, records);
        }
        export(&source.into(), tape, &Options::new(Format::Tape), &Default::default())?;
    }
    folder
}
