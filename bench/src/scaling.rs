//! How time grows with the number of tasks, when every task touches one buffer.

use crate::Result;
use crate::measure::{Cost, medians};
use crate::reading::small_scene;
use crate::workspace::Workspace;

/// A row from the costs of `run`, `diff`, `check` and `replay`, each at full size and at a tenth.
pub fn row(workspace: &Workspace, work: &str, costs: [[Cost; 2]; 4]) {
    let each = |part: &dyn Fn(&[Cost; 2]) -> String| costs.iter().map(part).collect::<Vec<_>>().join(", ");
    let growth = |[full, tenth]: &[Cost; 2]| full.seconds / tenth.seconds;
    let full = each(&|pair| pair[0].time());
    let tenth = each(&|pair| pair[1].time());
    let result = each(&|pair| format!("{:.1}×", growth(pair)));
    let met = costs.iter().all(|pair| growth(pair) <= 12.0);
    workspace.row(format!("{work}: `run`, `diff`, `check`, `replay`"), full, tenth, result, "≤ 12×", met);
}

fn scene(tasks: impl Iterator<Item = String>, rows: u64) -> String {
    let head = format!(
        "kernel = [{{ id = 0, source = 'add.c' }}]\nbuffer = [{{ name = 'x', dtype = 'float32', shape = [{rows}, 64], seed = 1 }}]\n"
    );
    tasks.fold(head, |scene, task| scene + &task)
}

fn task(input: u64, output: u64) -> String {
    let row = |row: u64| format!("'x', offset = {}, shape = [64]", 64 * row);
    format!(
        "[[task]]\nkernel = 0\nargs = [{{ in = {} }}, {{ in = {} }}, {{ out = {} }}, {{ scalar = 1.0 }}, {{ scalar = 0.5 }}]\n",
        row(0),
        row(input),
        row(output)
    )
}

pub fn tasks(workspace: &Workspace) -> Result {
    type Shape = fn(u64) -> String;
    // Each with the exit code of `check`.
    let shapes: [(&str, i32, Shape); 3] = [
        ("a chain on one buffer", 0, small_scene),
        // All read row 0, which the last task then overwrites.
        ("each its own row of one buffer", 0, |tasks| {
            scene((1..tasks).map(|row| task(row, row)).chain([task(1, 0)]), tasks)
        }),
        // All write the same values, so only `check` has a finding.
        ("all racing for one row", 1, |tasks| {
            scene(std::iter::once(format!("{}after = []\nrepeat = {tasks}\n", task(1, 2))), 3)
        }),
    ];
    for (name, checked, shape) in shapes {
        let scenes = [shape(50_000), shape(5_000)];
        let tapes = ["full", "tenth"];
        let run = medians(5, |side| workspace.record(&scenes[side], tapes[side], ""))?;
        (0..2).try_for_each(|side| {
            workspace.record(&scenes[side], &format!("{}2", tapes[side]), "").map(drop)
        })?;
        let command = |command: &str, code| {
            medians(7, |side| workspace.argtape(&command.replace("{}", tapes[side]), code))
        };
        let costs = [
            run,
            command("diff {} {}2", 0)?,
            command("check {}", checked)?,
            command("replay {} --kernel 0=add.c", 0)?,
        ];
        row(workspace, &format!("50,000 tasks against 5,000, {name}"), costs);
    }
    Ok(())
}
