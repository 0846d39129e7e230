//! The program behind `cargo xtask trials`.

use std::error::Error;
use std::path::PathBuf;

use argtape_tests::trials::{Case, Table};
use clap::Parser;

/// Grade diff, check and replay on random task graphs with planted faults
#[derive(Parser)]
#[command(bin_name = "cargo xtask trials")]
struct Flags {
    /// How many cases to run
    #[arg(default_value_t = 1000)]
    cases: u64,
    /// Another seed gives other cases
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Run and describe this case alone
    #[arg(long, value_name = "N", conflicts_with = "cases")]
    case: Option<u64>,
    /// A new folder for the case's captures, its golden and each command's answer
    #[arg(long, value_name = "DIR", requires = "case")]
    keep: Option<PathBuf>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let flags = Flags::parse();
    let Some(number) = flags.case else {
        let table = Table::of_cases(flags.seed, flags.cases);
        println!("{table}");
        return Ok(());
    };
    let scratch = tempfile::tempdir()?;
    if let Some(folder) = &flags.keep {
        std::fs::create_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    }
    let case = Case::new(flags.seed, number);
    println!("{case}");
    for result in case.put_to_commands(flags.keep.as_deref().unwrap_or(scratch.path())) {
        println!("{result}");
    }
    Ok(())
}
