//! The captures that the pages report on.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::Result;

/// A kernel name that must stay text.
const NAME: &str = r#"</title></svg><img id="planted" src=x onerror="alert(1)"><script>alert(2)</script>"#;

/// A simpler dump of four chains that each scale a matrix again and again. `fault` is added to one
/// element by task 21.
pub fn write(folder: &Path, tasks: usize, fault: Option<f32>) -> Result {
    const CHAINS: usize = 4;
    let mut records = Vec::new();
    let mut nodes = Vec::new();
    let mut edges = Vec::new();
    let mut payloads = Vec::<u8>::new();
    let mut matrices: Vec<Vec<f32>> =
        (0..CHAINS).map(|chain| (0..16).map(|at| (chain * 16 + at) as f32).collect()).collect();
    for task in 0..tasks {
        let chain = task % CHAINS;
        let matrix = &mut matrices[task % CHAINS];
        for stage in ["before_dispatch", "after_completion"] {
            if stage == "after_completion" {
                matrix.iter_mut().for_each(|value| *value *= 1.0005);
                if task == 21 {
                    matrix[6] += fault.unwrap_or(0.0);
                }
            }
            let offset = payloads.len();
            records.push(format!(
                r#"{{"task_id":"{task:#018x}","func_id":[0],"arg_index":0,"role":"inout","stage":"{stage}","kind":"tensor",
                "dtype":"FLOAT32","shape":[4,4],"strides":[4,1],"start_offset":0,"bin_offset":{offset},"bin_size":64}}"#
            ));
            payloads.extend(matrix.iter().flat_map(|value| value.to_le_bytes()));
        }
        nodes.push(format!(
            r#"{{"task_id":"{task}","kernel_ids":[-1,0,-1],"args":[{{"idx":0,"type":"INOUT","tensor_id":"{chain}"}}]}}"#
        ));
        edges.extend(
            task.checked_sub(CHAINS)
                .map(|last| format!(r#"{{"pred":"{last}","succ":"{task}","source":"tensormap"}}"#)),
        );
    }
    let tensor = |chain: usize| json!({"tensor_id": chain.to_string(), "buffer_addr": ((chain + 1) << 12).to_string(), "version": 0});
    let tensors: Value = (0..CHAINS).map(tensor).collect();
    fs::create_dir_all(folder.join("args_dump"))?;
    fs::write(folder.join("args_dump/args.bin"), payloads)?;
    fs::write(
        folder.join("args_dump/args_dump.json"),
        format!(r#"{{"bin_file":"args.bin","args":[{}]}}"#, records.join(",\n")),
    )?;
    fs::write(
        folder.join("deps.json"),
        format!(r#"{{"tasks":[{}],"tensors":{tensors},"edges":[{}]}}"#, nodes.join(","), edges.join(",")),
    )?;
    fs::write(
        folder.join("name_map.json"),
        json!({"level": 2, "callable_id_to_name": {"0": NAME}}).to_string(),
    )?;
    Ok(())
}
