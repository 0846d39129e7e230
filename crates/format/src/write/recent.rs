//! A map of bounded size, which forgets what was not used for longest.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Two generations: when the young one is full, the old one is forgotten.
pub(super) struct Recent<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
    generation: usize,
}

impl<K: Copy + Eq + Hash, V: Copy> Recent<K, V> {
    /// It remembers at least `generation` keys, and at most twice as many.
    pub fn new(generation: usize) -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default(), generation }
    }

    pub fn find(&mut self, key: K) -> Option<V> {
        if let Some(&value) = self.young.get(&key) {
            return Some(value);
        }
        let value = self.old.remove(&key)?;
        self.insert(key, value);
        Some(value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= self.generation {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key, value);
    }
}
