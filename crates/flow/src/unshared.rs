//! The dependencies that a task has in one run and perhaps not in the other.

use std::borrow::Cow;
use std::collections::BTreeMap;

use argtape_model::Digest;

use crate::TaskIx;
use crate::order::Order;

/// What a node has in common with its like in the other run. A join's is greater than those of its members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The last of its paired tasks, as A numbers them.
    last: u32,
    height: u32,
    hash: u128,
}

/// Compares the dependencies of paired tasks without opening the joins that are alike in both runs.
pub struct Unshared<'a> {
    orders: [&'a Order; 2],
    partners: &'a [Vec<Option<TaskIx>>; 2],
    /// For each run and join.
    keys: [Vec<Key>; 2],
}

impl<'a> Unshared<'a> {
    /// `partners` are those of a [`Pairing`](crate::Pairing) of the two runs.
    pub fn new(orders: [&'a Order; 2], partners: &'a [Vec<Option<TaskIx>>; 2]) -> Self {
        let mut unshared = Self { orders, partners, keys: Default::default() };
        for (side, order) in orders.into_iter().enumerate() {
            for join in order.graph.joins() {
                let mut key = Key::default();
                for member in order.graph.of(join).iter().filter_map(|&member| unshared.key(side, member)) {
                    let words =
                        [member.hash, member.last.into(), member.height.into()].map(u128::to_le_bytes);
                    key.last = key.last.max(member.last);
                    key.height = key.height.max(member.height);
                    key.hash = key.hash.wrapping_add(Digest::of(words.as_flattened()).0);
                }
                key.height += 1;
                unshared.keys[side].push(key);
            }
        }
        unshared
    }

    /// `None` for a task that has no partner.
    fn key(&self, side: usize, node: TaskIx) -> Option<Key> {
        let graph = &self.orders[side].graph;
        if graph.is_join(node) {
            return Some(self.keys[side][graph.join_position(node)]);
        }
        let partner = self.partners[side][node]?;
        Some(Key { last: [node, partner][side].0, ..Key::default() })
    }

    /// For each run, some dependencies of its task, ascending. Among them are all whose partners are none of the
    /// other task's.
    pub fn of(&self, tasks: [TaskIx; 2]) -> [Cow<'a, [TaskIx]>; 2] {
        let graphs = self.orders.map(|order| &order.graph);
        if (0..2).all(|side| graphs[side].parts(tasks[side]).1.is_empty()) {
            return [0, 1].map(|side| graphs[side].of(tasks[side]).into());
        }
        let mut pending: BTreeMap<Key, [Option<TaskIx>; 2]> = BTreeMap::new();
        let open = |pending: &mut BTreeMap<Key, [Option<TaskIx>; 2]>, side: usize, node| {
            for &member in graphs[side].of(node) {
                if let Some(key) = self.key(side, member) {
                    pending.entry(key).or_default()[side] = Some(member);
                }
            }
        };
        for (side, &task) in tasks.iter().enumerate() {
            open(&mut pending, side, task);
        }
        let mut found = [Vec::new(), Vec::new()];
        while let Some((_, nodes)) = pending.pop_last() {
            let (side, node) = match nodes {
                [Some(node), None] => (0, node),
                [None, Some(node)] => (1, node),
                _ => continue,
            };
            if graphs[side].is_join(node) {
                open(&mut pending, side, node);
            } else {
                found[side].push(node);
            }
        }
        found.map(|mut deps| {
            deps.sort_unstable();
            deps.into()
        })
    }
}
