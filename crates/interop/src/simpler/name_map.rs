//! The name map sidecar: what the program calls its kernels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use argtape_abi::FuncId;
use argtape_model::{Error, Result, text};

use super::fields::Number;
use super::json::Json;

/// The level of a map whose ids are func ids. Higher levels number whole programs.
const CHIP_LEVEL: Number = Number(2);

/// The names that the maps give. Every program numbers its kernels from 0, so maps that disagree
/// cannot be merged.
pub(super) fn read(paths: &[PathBuf]) -> Result<BTreeMap<FuncId, String>> {
    let mut names = BTreeMap::new();
    for path in paths {
        let more = read_one(path)?;
        if names.is_empty() {
            names = more;
        } else if !more.is_empty() && more != names {
            return Err(Error::invalid(path, "another name map beside it gives other names"));
        }
    }
    Ok(names)
}

fn read_one(path: &Path) -> Result<BTreeMap<FuncId, String>> {
    let mut level = CHIP_LEVEL;
    let mut names = BTreeMap::new();
    Json::read_file(path, |json, key| match key {
        "level" => json.value().map(|read| level = read),
        "callable_id_to_name" if json.peek()? == b'{' => json.object(|json, id| {
            if let Some(name) = json.value::<Option<String>>()?
                && !name.is_empty()
                && let Ok(func) = id.parse()
            {
                names.insert(func, text::name(&name));
            }
            Ok(())
        }),
        _ => json.skip(),
    })?;
    Ok(if level == CHIP_LEVEL { names } else { BTreeMap::new() })
}
