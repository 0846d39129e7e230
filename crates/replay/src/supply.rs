//! Which of the given tensors is which buffer of a run.
//!
//! A buffer that no task writes gets the tensor of its name, else the only one of its dtype and shape that is not
//! another buffer's by name or by recorded bytes.

mod fit;
mod needs;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use argtape_abi::{Slot, TaskId};
use argtape_flow::{AccessIx, Flow};
use argtape_model::text;
use argtape_render::Site;
use argtape_render::reason::replay::{Ground, Unsupplied};
use serde::Serialize;

use self::fit::Fit;
use self::needs::{Need, Writes};
use crate::input_tensors::InputTensors;
use crate::{Error, Result};

/// How a given tensor was told to be a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Matched {
    /// The buffer, or an argument that holds it, has its name.
    Name,
    /// No other has the buffer's dtype and shape.
    Shape,
}

/// A given tensor that stood in for bytes that the capture lacks.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Supplied {
    /// Its name.
    pub name: String,
    /// Its file, or what the tensors were called if they had none.
    pub file: String,
    /// How it was matched.
    pub by: Matched,
    /// The first task that lacks it.
    #[serde(flatten)]
    pub site: Site,
    /// That task's slot.
    pub slot: Slot,
}

impl Supplied {
    /// Which of `all` were used, and how they were found; `None` if there are none.
    pub(crate) fn in_words(all: &[Self]) -> Option<String> {
        let mut parts = Vec::new();
        let mut seen = HashSet::new();
        let named = all.iter().filter(|it| it.by == Matched::Name && seen.insert(&it.name));
        let named = text::list(named.map(|it| &it.name), 12);
        if !named.is_empty() {
            parts.push(format!("{named} by name"));
        }
        let shaped = all
            .iter()
            .filter(|it| it.by == Matched::Shape)
            .map(|it| format!("{} for {} of {}", it.name, it.site.slot(it.slot), it.site.name()));
        let shaped = text::list(shaped, 8);
        if !shaped.is_empty() {
            parts.push(format!("{shaped} by dtype and shape"));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

enum Choice {
    /// With its position among the given tensors.
    Tensor(usize, Matched),
    None(Unsupplied),
    /// The error's message, without the path of the inputs.
    Several(String),
}

/// The choices for one run.
pub(crate) struct Supply {
    given: InputTensors,
    flow: Arc<Flow>,
    ranks: u64,
    needs: Vec<Need>,
    /// For each need: its choice, and whether a task was given it.
    choices: Vec<(Choice, AtomicBool)>,
    need_of: HashMap<AccessIx, usize>,
    /// A tensor whose values are not those that the capture holds under its name.
    other_values: Option<usize>,
}

impl Supply {
    /// `earlier` are the runs before this one on its rank, and `ranks` is the number of ranks.
    pub fn new(given: &InputTensors, flow: Arc<Flow>, earlier: &[Arc<Flow>], ranks: u64) -> Result<Self> {
        let writes = Writes::of(&flow, earlier);
        let needs = needs::find(&flow, &writes)?;
        let reads =
            needs.iter().enumerate().flat_map(|(at, need)| need.missing.iter().map(move |&it| (it, at)));
        let need_of = reads.collect();
        let given = given.clone();
        let mut supply = Self { given, flow, ranks, needs, choices: Vec::new(), need_of, other_values: None };
        let owners = supply.owners()?;
        let mut choices = Vec::new();
        for at in 0..supply.needs.len() {
            choices.push(supply.choose(at, &owners, &writes)?);
        }
        supply.refuse_shared(&mut choices);
        supply.choices = choices.into_iter().map(|choice| (choice, AtomicBool::new(false))).collect();
        Ok(supply)
    }

    fn fit(&self, number: usize, need: &Need) -> Option<Fit<'_>> {
        Fit::new(number, &self.given.tensors[number], need, self.flow.run.rank(), self.ranks)
    }

    /// The tensors that fit and have one of the buffer's names, and the others that fit.
    fn fits(&self, need: &Need) -> (Vec<Fit<'_>>, Vec<Fit<'_>>) {
        let all = (0..self.given.tensors.len()).filter_map(|number| self.fit(number, need));
        all.partition(|fit| need.names.contains(&fit.tensor.name))
    }

    /// For each tensor that recorded bytes show to be some buffer, that buffer's need.
    fn owners(&mut self) -> Result<HashMap<usize, usize>> {
        let mut owners = HashMap::new();
        let mut other_values = None;
        for (at, need) in self.needs.iter().enumerate().filter(|(_, need)| need.recorded.is_some()) {
            let (named, others) = self.fits(need);
            let mut is_found = false;
            for fit in named.iter().chain(&others) {
                let agrees = fit.agrees_with(&self.flow.run, need)?;
                if agrees == Some(true) {
                    owners.entry(fit.number).or_insert(at);
                }
                if agrees != Some(false) {
                    is_found = true;
                    break;
                }
            }
            if !is_found {
                other_values = other_values.or(named.first().map(|fit| fit.number));
            }
        }
        self.other_values = other_values;
        Ok(owners)
    }

    fn choose(&self, at: usize, owners: &HashMap<usize, usize>, writes: &Writes) -> Result<Choice> {
        let need = &self.needs[at];
        if need.missing.is_empty() {
            return Ok(Choice::None(Unsupplied::NothingFits));
        }
        let (mut fits, mut others) = self.fits(need);
        let is_free = |fit: &Fit<'_>| owners.get(&fit.number).is_none_or(|&owner| owner == at);
        // Without addresses, one buffer may be several needs.
        fits.retain(|fit| is_free(fit) || need.buffer.is_none());
        let mut by = Matched::Name;
        if fits.is_empty() {
            others.retain(|fit| is_free(fit) && !self.is_named_elsewhere(fit));
            fits = by_shape(others, need);
            by = Matched::Shape;
            if !fits.is_empty() && writes.resemble(need) {
                return Ok(Choice::None(Unsupplied::MayBeWritten));
            }
        }
        let mut agreeing = Vec::new();
        for fit in &fits {
            if fit.agrees_with(&self.flow.run, need)? != Some(false) {
                agreeing.push(fit);
            }
        }
        Ok(match (&agreeing[..], fits.first()) {
            ([only], _) => Choice::Tensor(only.number, by),
            ([], Some(first)) => Choice::None(Unsupplied::OtherValues(first.tensor.name.clone())),
            ([], None) => Choice::None(Unsupplied::NothingFits),
            (several, _) => Choice::Several(format!(
                "{} fit {}: {}; {}",
                text::count(several.len() as u64, "tensor"),
                self.describe(need),
                text::list(several.iter().map(|fit| &fit.tensor.name), 8),
                advice(need)
            )),
        })
    }

    fn is_named_elsewhere(&self, fit: &Fit<'_>) -> bool {
        let is_its =
            |need: &Need| need.names.contains(&fit.tensor.name) && self.fit(fit.number, need).is_some();
        self.needs.iter().any(is_its)
    }

    /// One tensor is at most one of two buffers, and nothing says which.
    fn refuse_shared(&self, choices: &mut [Choice]) {
        let mut takers: HashMap<usize, Vec<usize>> = HashMap::new();
        for (at, choice) in choices.iter().enumerate() {
            if let Choice::Tensor(number, _) = choice {
                takers.entry(*number).or_default().push(at);
            }
        }
        for (number, needs) in takers {
            let [first, second, ..] = needs[..] else { continue };
            let message = format!(
                "{} fits both {} and {}; give a tensor for each, under its argument's name",
                self.given.tensors[number].name,
                self.describe(&self.needs[first]),
                self.describe(&self.needs[second])
            );
            for at in needs {
                choices[at] = Choice::Several(message.clone());
            }
        }
    }

    fn site(&self, need: &Need) -> (Site, Slot) {
        let read = need.missing.first().copied().unwrap_or(need.first);
        (Site::new(&self.flow.run, self.flow.task_of(read)), self.flow.access(read).slot)
    }

    fn describe(&self, need: &Need) -> String {
        let (site, slot) = self.site(need);
        format!("{} ({} {:?}) of {site}", site.slot(slot), need.dtype, need.views[0].shape())
    }

    /// Counts the tensor that is chosen for this slot as used, without reading it. False if there is none.
    pub fn reserve(&self, task: TaskId, slot: Slot) -> bool {
        let at = self.flow.find(task, slot).and_then(|read| self.need_of.get(&read));
        let Some((Choice::Tensor(..), is_used)) = at.map(|&at| &self.choices[at]) else { return false };
        is_used.store(true, Relaxed);
        true
    }

    /// The error for the first buffer that has no one tensor.
    pub fn ambiguity(&self) -> Option<String> {
        self.choices.iter().find_map(|(choice, _)| match choice {
            Choice::Several(why) => Some(format!("{}: {why}", self.given.path.display())),
            _ => None,
        })
    }

    /// Fills `payload` with the slot's bytes. Returns why a difference may then not be the kernel's, if there is a reason.
    pub fn fill(
        &self,
        task: TaskId,
        slot: Slot,
        payload: &mut [u8],
    ) -> Result<Result<Option<Ground>, Unsupplied>> {
        let Some(read) = self.flow.find(task, slot) else { return Ok(Err(Unsupplied::NothingFits)) };
        let Some(&at) = self.need_of.get(&read) else { return Ok(Err(Unsupplied::MayBeWritten)) };
        let need = &self.needs[at];
        let (choice, is_used) = &self.choices[at];
        let fit = match choice {
            Choice::Tensor(number, _) => self.fit(*number, need),
            Choice::None(why) => return Ok(Err(why.clone())),
            Choice::Several(why) => {
                return Err(Error::AmbiguousInput(format!("{}: {why}", self.given.path.display())));
            }
        };
        let Some(fit) = fit else { return Ok(Err(Unsupplied::NothingFits)) };
        fit.read(self.flow.view(read), payload)?;
        is_used.store(true, Relaxed);
        Ok(Ok(match self.other_values {
            Some(number) => Some(Ground::InputsOfAnotherRun(self.given.tensors[number].name.clone())),
            None => need.is_unsure.then(|| Ground::UnsureInput { slot, name: fit.tensor.name.clone() }),
        }))
    }

    /// The tensors that tasks were given.
    pub fn used(&self) -> impl Iterator<Item = Supplied> {
        self.needs.iter().zip(&self.choices).filter_map(|(need, (choice, is_used))| {
            let &Choice::Tensor(number, by) = choice else { return None };
            let tensor = &self.given.tensors[number];
            let (site, slot) = self.site(need);
            let file = tensor.file().unwrap_or(&self.given.path).display().to_string();
            is_used.load(Relaxed).then(|| Supplied { name: tensor.name.clone(), file, by, site, slot })
        })
    }
}

/// Those that have the shape of a view; else, where the buffer's size is known, those whose axes every view follows.
fn by_shape<'a>(mut fits: Vec<Fit<'a>>, need: &Need) -> Vec<Fit<'a>> {
    let is_whole = |fit: &Fit<'_>| need.views.iter().any(|view| fit.has_shape_of(view));
    if fits.iter().any(is_whole) {
        fits.retain(is_whole);
    } else {
        let has_size = need.buffer.is_some_and(|buffer| buffer.bytes.is_some());
        fits.retain(|fit| has_size && need.views.iter().all(|view| fit.has_axes_of(view)));
    }
    fits
}

fn advice(need: &Need) -> String {
    match need.names.first() {
        Some(name) => format!("give only the right one the name {name}"),
        None => "the argument has no name to go by, so give a kernel's source that names it, or give --inputs only the \
                 right one and pick its tasks with --func".into(),
    }
}
