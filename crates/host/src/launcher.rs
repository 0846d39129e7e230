//! The rank that a launcher gave this process, and where that rank writes.

use std::path::{Path, PathBuf};

/// Rank and size variables, innermost launcher first: torchrun runs under `mpirun` or Slurm, and
/// `mpirun` under Slurm, and each leaves the outer one's variables set.
const LAUNCHERS: [(&str, &str); 6] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK_ID", "RANK_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("PMIX_RANK", "PMIX_SIZE"),
];

/// This process's place in a launched job. It is only a default: a runtime that forks a child for
/// each chip must tell each its rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launched {
    /// The global rank.
    pub rank: u32,
    /// The number of ranks, if the launcher tells.
    pub ranks: Option<u32>,
}

impl Launched {
    /// What torchrun, Open MPI, MPICH, an Ascend rank table or Slurm put in the environment.
    pub fn from_env() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| variable(name)?.trim().parse::<u32>().ok();
        LAUNCHERS.iter().find_map(|&(rank, ranks)| {
            let rank = number(rank)?;
            Some(Self { rank, ranks: number(ranks).filter(|&ranks| ranks > rank) })
        })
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

    #[test]
    fn the_innermost_launcher_wins() {
        let launched = |set: &[(&str, &str)]| {
            Launched::from_variables(|name| {
                set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
            })
        };
        let slurm = [("SLURM_PROCID", "1"), ("SLURM_NTASKS", "2")];
        assert_eq!(launched(&slurm), Some(Launched { rank: 1, ranks: Some(2) }));
        assert_eq!(
            launched(&[slurm[0], slurm[1], ("RANK", "11"), ("WORLD_SIZE", "16")]),
            Some(Launched { rank: 11, ranks: Some(16) })
        );
        assert_eq!(launched(&[("RANK", "first")]), None);
    }
}
