//! Reads any value of any step, and keeps only the blocks that were read last.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::step::Step;
use crate::Result;

/// The values that are read from a file at once.
const BLOCK_VALUES: usize = 4096;
/// The most values that are kept.
const KEPT_VALUES: usize = 32 << 20;

/// A step's number, and a block's.
type Key = (usize, usize);

pub(crate) struct Reader<'a> {
    pub steps: &'a [Step],
    blocks: FxHashMap<Key, Rc<Vec<f32>>>,
    oldest_first: VecDeque<Key>,
    kept: usize,
    /// The block of the last read, with its step and the place of its first value.
    current: (usize, usize, Rc<Vec<f32>>),
}

impl<'a> Reader<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        let current = (usize::MAX, 0, Rc::default());
        Self { steps, blocks: FxHashMap::default(), oldest_first: VecDeque::new(), kept: 0, current }
    }

    /// The value at a flat index; NaN past the end.
    #[inline]
    pub fn get(&mut self, step: usize, at: usize) -> Result<f32> {
        let (current, start, values) = &self.current;
        if *current == step
            && let Some(&value) = values.get(at.wrapping_sub(*start))
        {
            return Ok(value);
        }
        if at >= self.steps[step].len {
            return Ok(f32::NAN);
        }
        self.move_to(step, at)?;
        Ok(self.current.2[at - self.current.1])
    }

    fn move_to(&mut self, step: usize, at: usize) -> Result<()> {
        let block_len = self.steps[step].block_len(BLOCK_VALUES);
        let key = (step, at / block_len);
        let values = match self.blocks.get(&key) {
            Some(values) => values.clone(),
            None => self.keep(key, self.steps[step].read_block(key.1, block_len)?),
        };
        self.current = (step, key.1 * block_len, values);
        Ok(())
    }

    fn keep(&mut self, key: Key, values: Vec<f32>) -> Rc<Vec<f32>> {
        while self.kept > KEPT_VALUES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.kept -= self.blocks.remove(&oldest).map_or(0, |values| values.len());
        }
        self.kept += values.len();
        self.oldest_first.push_back(key);
        self.blocks.entry(key).or_insert(Rc::new(values)).clone()
    }
}
