//! The rank that a launcher gave this process, and where that rank writes.

use std::path::{Path, PathBuf};

/// Rank and size variables, innermost launcher first: torchrun runs under `mpirun` or Slurm, and
/// `mpirun` under Slurm, and each leaves the outer one's variables set. PMIx and Slurm come after these.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK_ID", "RANK_SIZE"),
];
/// Only `srun` sets it. A plain `sbatch` script is one process, although it has `SLURM_PROCID` and `SLURM_NTASKS`.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// This process's place in a launched job. It is only a default: a runtime that forks a child for
/// each chip must tell each its rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launched {
    /// The global rank.
    pub rank: u32,
    /// The number of ranks, if the launcher tells.
    pub ranks: Option<u32>,
    /// Other processes were started too, or may have been: PMIx does not tell how many.
    pub has_peers: bool,
}

impl Launched {
    /// What torchrun, Open MPI, MPICH, an Ascend rank table, PMIx or Slurm put in the environment.
    pub fn from_env() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| variable(name)?.trim().parse::<u32>().ok();
        let placed = |rank: u32, size: Option<u32>| {
            let ranks = size.filter(|&ranks| ranks > rank);
            Self { rank, ranks, has_peers: ranks > Some(1) }
        };
        if let Some(found) =
            LAUNCHERS.iter().find_map(|&(rank, size)| Some(placed(number(rank)?, number(size))))
        {
            return Some(found);
        }
        if let Some(rank) = number("PMIX_RANK") {
            let by_srun = variable("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm."));
            let found = placed(rank, number(if by_srun { SLURM_SIZE } else { "PMIX_SIZE" }));
            return Some(Self { has_peers: found.ranks != Some(1), ..found });
        }
        Some(placed(number("SLURM_PROCID")?, Some(number(SLURM_SIZE)?)))
    }

    /// As [`tape_path`], and into `output` as a folder also when the number of peers is not known.
    pub fn tape_path(&self, output: &Path, ranks: Option<u32>) -> PathBuf {
        let at_least = self.has_peers.then_some(2);
        tape_path(output, Some(self.rank), ranks.or(at_least))
    }
}

/// Where a rank writes its tape. `{rank}` in `output` stands for the rank; without that, one of
/// several ranks writes `rank<r>.tape` into `output` as a folder.
pub fn tape_path(output: &Path, rank: Option<u32>, ranks: Option<u32>) -> PathBuf {
    let number = rank.unwrap_or(0);
    let into_folder = ranks.is_some_and(|ranks| ranks > 1) || (rank.is_some() && output.is_dir());
    match output.to_str().filter(|output| output.contains("{rank}")) {
        Some(pattern) => pattern.replace("{rank}", &number.to_string()).into(),
        None if into_folder => output.join(format!("rank{number}.tape")),
        None => output.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launched(set: &[(&str, &str)]) -> Option<Launched> {
        Launched::from_variables(|name| {
            set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    fn place(set: &[(&str, &str)]) -> Option<(u32, Option<u32>)> {
        launched(set).map(|launched| (launched.rank, launched.ranks))
    }

    const SRUN: [(&str, &str); 2] = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];

    #[test]
    fn the_innermost_launcher_wins() {
        assert_eq!(place(&SRUN), Some((1, Some(2))));
        assert_eq!(place(&[SRUN[0], SRUN[1], ("RANK", "11"), ("WORLD_SIZE", "16")]), Some((11, Some(16))));
        assert_eq!(place(&[SRUN[0], SRUN[1], ("PMIX_RANK", "5")]), Some((5, None)));
        assert_eq!(
            place(&[SRUN[0], SRUN[1], ("PMIX_RANK", "1"), ("PMIX_NAMESPACE", "slurm.pmix.7.0")]),
            Some((1, Some(2)))
        );
        assert_eq!(place(&[("RANK", "first")]), None);
    }

    #[test]
    fn a_plain_sbatch_script_is_no_rank() {
        assert_eq!(place(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")]), None);
    }

    #[test]
    fn ranks_that_pmix_does_not_count_still_write_a_tape_each() {
        let path = |set: &[(&str, &str)]| launched(set).unwrap().tape_path(Path::new("no/job"), None);
        assert_eq!(path(&[("PMIX_RANK", "0")]), Path::new("no/job/rank0.tape"));
        assert_eq!(path(&[("PMIX_RANK", "3")]), Path::new("no/job/rank3.tape"));
        assert_eq!(path(&[("RANK_ID", "0")]), Path::new("no/job"));
    }
}
