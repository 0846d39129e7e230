//! Which cores are free, and which of them a block gets.

use argtape_abi::{CoreKind, Lane, Lanes};

/// Cube cores come first, then each cluster's two vector cores.
pub(crate) type CoreId = usize;

pub(crate) struct FreeCores {
    clusters: usize,
    /// For each lane, one bit a cluster.
    free: [u64; 3],
}

pub(crate) fn kinds(clusters: u32) -> Vec<CoreKind> {
    (0..3 * clusters).map(|core| if core < clusters { CoreKind::Aic } else { CoreKind::Aiv }).collect()
}

/// A lone vector kernel runs on either vector core. Every other task needs its own lanes of one cluster.
fn takes_either_vector_core(lanes: Lanes) -> bool {
    matches!(lanes.0, [None, Some(_), None])
}

/// How many blocks with these lanes can run at once.
pub(crate) fn capacity(clusters: u32, lanes: Lanes) -> u32 {
    if takes_either_vector_core(lanes) { 2 * clusters } else { clusters }
}

impl FreeCores {
    pub fn new(clusters: u32) -> Self {
        Self { clusters: clusters as usize, free: [u64::MAX >> (64 - clusters); 3] }
    }

    fn candidates(&self, lanes: Lanes) -> u64 {
        if takes_either_vector_core(lanes) {
            return self.free[1] | self.free[2];
        }
        lanes.iter().fold(u64::MAX, |all, (lane, _)| all & self.free[lane as usize])
    }

    pub fn has_room(&self, lanes: Lanes) -> bool {
        self.candidates(lanes) != 0
    }

    /// Takes the cores for one block, in the lowest cluster that has them, so that few threads do
    /// most of the work.
    pub fn take(&mut self, lanes: Lanes) -> Option<impl Iterator<Item = (CoreId, Lane)> + use<>> {
        if !self.has_room(lanes) {
            return None;
        }
        let cluster = self.candidates(lanes).trailing_zeros() as usize;
        let mut taken = [None; 3];
        for (lane, _) in lanes.iter() {
            let own = lane as usize;
            let row = if self.free[own] >> cluster & 1 == 1 { own } else { Lane::Aiv1 as usize };
            self.free[row] &= !(1 << cluster);
            taken[own] = Some((if row == 0 { cluster } else { self.clusters + 2 * cluster + row - 1 }, lane));
        }
        Some(taken.into_iter().flatten())
    }

    pub fn release(&mut self, core: CoreId) {
        let (row, cluster) = match core.checked_sub(self.clusters) {
            Some(vector) => (1 + vector % 2, vector / 2),
            None => (0, core),
        };
        self.free[row] |= 1 << cluster;
    }
}

#[cfg(test)]
mod tests {
    use argtape_abi::FuncId;

    use super::*;

    #[test]
    fn a_mixed_block_waits_for_a_whole_cluster() {
        let func = FuncId::new(0);
        let mut cores = FreeCores::new(2);
        let mut take =
            |lanes| cores.take(Lanes(lanes)).map(|taken| taken.map(|(core, _)| core).collect::<Vec<_>>());
        assert_eq!(take([None, func, None]), Some(vec![2]));
        assert_eq!(take([func; 3]), Some(vec![1, 4, 5]));
        assert_eq!(take([None, func, None]), Some(vec![3]));
        assert_eq!(take([func, func, None]), None);
        cores.release(2);
        assert!(cores.has_room(Lanes([func, func, None])) && !cores.has_room(Lanes([func; 3])));
    }
}
