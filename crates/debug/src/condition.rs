//! Finds what sets a kernel's faulty tasks apart from its healthy ones.
//!
//! Among enough tests, one will tell any few tasks from the rest. So a test counts only if it is unlikely that any
//! would, had the faulty tasks been drawn by lot.

use std::collections::{BTreeMap, HashMap, HashSet};

use argtape_analysis::properties;
use argtape_flow::{Flow, TaskIx};
use argtape_numeric::Number;
use argtape_render::reason::sibling::{Condition, Property, Test};

use crate::Result;

/// The most that chance may have to do with a condition.
const CHANCE: f64 = 0.05;

/// What is true of every faulty task and of no healthy one, if anything convincing is.
pub(crate) fn condition(flow: &Flow, faulty: &[TaskIx], healthy: &[TaskIx]) -> Result<Option<Condition>> {
    let mut columns = BTreeMap::<Property, Vec<Number>>::new();
    for &task in faulty.iter().chain(healthy) {
        for (property, value) in properties(flow, task)? {
            columns.entry(property).or_default().push(value);
        }
    }
    columns.retain(|_, values| values.len() == faulty.len() + healthy.len());
    Ok(find(&columns, faulty.len()))
}

/// The first `faulty` values of each column are the faulty tasks'.
fn find(columns: &BTreeMap<Property, Vec<Number>>, faulty: usize) -> Option<Condition> {
    let tasks = columns.values().next()?.len();
    let ways = (0..faulty.min(tasks - faulty))
        .fold(1.0, |ways, drawn| ways * (tasks - drawn) as f64 / (drawn + 1) as f64);
    let mut choices = HashSet::new();
    // Offsets differ from task to task for no fault, so they come last and do not weigh against the rest.
    for is_offset in [false, true] {
        let columns =
            || columns.iter().filter(|(property, _)| matches!(property, Property::Offset(_)) == is_offset);
        for (_, values) in columns() {
            choices.extend(choices_of(values, faulty));
        }
        let found = columns().find_map(|(&property, values)| {
            let (faulty, healthy) = values.split_at(faulty);
            Some(Condition { property, test: test(faulty, healthy)? })
        });
        if found.is_some() {
            let chance = choices.len().max(1) as f64 / ways;
            return if chance <= CHANCE { found } else { None };
        }
    }
    None
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The test that the values bear out best. Where the healthy tasks all have one value, nothing shows more than that.
fn test(faulty: &[Number], healthy: &[Number]) -> Option<Test> {
    let only = |values: &[Number]| {
        values.first().copied().filter(|first| values.iter().all(|it| it.bits() == first.bits()))
    };
    let lacks = |values: &[Number], value: Number| values.iter().all(|it| it.bits() != value.bits());
    if let Some(value) = only(faulty).filter(|&value| !healthy.is_empty() && lacks(healthy, value)) {
        return Some(Test::Is(value));
    }
    if let Some(value) = only(healthy).filter(|&value| lacks(faulty, value)) {
        return Some(Test::IsNot(value));
    }
    let integers = |values: &[Number]| {
        values.iter().map(|it| Some(it.to_integer()?.unsigned_abs())).collect::<Option<Vec<_>>>()
    };
    if let Some((faulty, healthy)) = integers(faulty).zip(integers(healthy)) {
        let common = healthy.iter().copied().fold(0, gcd);
        let powers = (1..64).map(|power| 1 << power).take_while(|&factor| common > 0 && common % factor == 0);
        let mut factors = powers.chain([common]).filter(|&factor| factor > 1);
        match factors.find(|&factor| faulty.iter().all(|value| value % factor != 0)) {
            Some(2) => return Some(Test::Odd),
            Some(factor) => return Some(Test::NoMultipleOf(factor as u64)),
            None if !healthy.is_empty()
                && healthy.iter().all(|it| it % 2 == 1)
                && faulty.iter().all(|it| it % 2 == 0) =>
            {
                return Some(Test::Even);
            }
            None => {}
        }
    }
    let order = |a: &Number, b: &Number| a.to_f64().total_cmp(&b.to_f64());
    let least = healthy.iter().copied().min_by(order)?;
    let most = healthy.iter().copied().max_by(order)?;
    if faulty.iter().all(|value| value.to_f64() < least.to_f64()) {
        return Some(Test::Below(least));
    }
    faulty.iter().all(|value| value.to_f64() > most.to_f64()).then_some(Test::Above(most))
}

/// The sets of `size` tasks that some test of this column picks out, each as a hash.
fn choices_of(values: &[Number], size: usize) -> Vec<u64> {
    let name = |task: usize| {
        (task as u64 + 1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    let sum = |tasks: &[usize]| tasks.iter().fold(0u64, |sum, &task| sum.wrapping_add(name(task)));
    let mut sorted: Vec<usize> = (0..values.len()).collect();
    sorted.sort_by(|&a, &b| values[a].to_f64().total_cmp(&values[b].to_f64()));

    let mut by_value = HashMap::<u64, Vec<usize>>::new();
    for (task, value) in values.iter().enumerate() {
        by_value.entry(value.bits()).or_default().push(task);
    }
    let mut sets: Vec<Vec<usize>> = by_value.into_values().collect();
    for factor in (1..16).map(|power| 1 << power) {
        let is_multiple = |&task: &usize| values[task].to_integer().is_some_and(|value| value % factor == 0);
        sets.push(sorted.iter().copied().filter(is_multiple).collect());
    }
    for cut in [size, values.len() - size].into_iter().filter(|cut| (1..values.len()).contains(cut)) {
        if values[sorted[cut - 1]].bits() != values[sorted[cut]].bits() {
            sets.push(sorted[..cut].to_vec());
        }
    }
    let all = sum(&sorted);
    let mut choices = Vec::new();
    for set in sets {
        if set.len() == size {
            choices.push(sum(&set));
        }
        if values.len() - set.len() == size {
            choices.push(all.wrapping_sub(sum(&set)));
        }
    }
    choices
}

#[cfg(test)]
mod tests {
    use argtape_abi::{DType, Slot};

    use super::*;

    fn said(faulty: &[u64], healthy: &[u64]) -> Option<String> {
        let number = |value| Number::from_bits(DType::Uint64, value).unwrap();
        let slot = Slot::default();
        let widths = faulty.iter().chain(healthy).copied().map(number);
        let offsets = (0..(faulty.len() + healthy.len()) as u64).map(|task| number((task * 37 + 50) % 101));
        let columns = BTreeMap::from([
            (Property::Length { slot, axis: 1, rank: 2 }, widths.collect()),
            (Property::Offset(slot), offsets.collect()),
        ]);
        find(&columns, faulty.len()).map(|condition| condition.to_string())
    }

    #[test]
    fn the_condition_claims_what_the_healthy_tasks_bear_out() {
        let full = [16; 12];
        assert_eq!(said(&[9, 15], &[&full[..], &[10]].concat()).unwrap(), "slot 0 has an odd width");
        assert_eq!(said(&[9, 15], &full).unwrap(), "slot 0 has a width other than 16");
        assert_eq!(
            said(&[9, 12], &[&full[..], &[8]].concat()).unwrap(),
            "slot 0 has a width that is no multiple of 8"
        );
        assert_eq!(said(&[1, 1], &[&full[..], &[3]].concat()).unwrap(), "slot 0 has a width of 1");
        assert_eq!(said(&[40, 33], &[&full[..], &[3]].concat()).unwrap(), "slot 0 has a width above 16");
    }

    #[test]
    fn what_chance_could_explain_is_not_said() {
        assert_eq!(said(&[9], &[16, 16, 16]), None);
        assert_eq!(said(&[9], &(10..60).collect::<Vec<_>>()), None);
        assert_eq!(said(&[9, 16], &[16; 30]), None);
        assert_eq!(said(&[9, 15], &[]), None);
    }
}
