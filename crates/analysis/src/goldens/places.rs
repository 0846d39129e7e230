//! Which output of a run each golden stands for.

use argtape_flow::{AccessIx, Flow};
use std::collections::{HashMap, HashSet};

use argtape_abi::{Slot, Stage, TaskId, View};
use argtape_format::text;

use crate::{Error, Golden, Mapping, Result};
use argtape_flow::Set;

/// The records that together hold what one golden describes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GoldenMatch {
    /// The stage of those records.
    pub stage: Stage,
    /// The slots, earliest first. Where two overlap, the later one counts.
    pub parts: Vec<GoldenPart>,
}

/// One slot's share of a golden.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GoldenPart {
    /// The task.
    pub task: TaskId,
    /// Its slot.
    pub slot: Slot,
    /// Where the slot's elements lie in the golden, taken as a buffer of the slot's dtype.
    pub view: View,
}

impl GoldenMatch {
    /// For each golden, its place in the run: by `mappings`, else by a buffer of its name, else by
    /// shape and dtype. `None` where nothing fits; an error where two places do.
    pub fn find(run: &Flow, goldens: &[Golden], mappings: &[Mapping]) -> Result<Vec<Option<Self>>> {
        if let Some(stray) = mappings.iter().find(|map| !goldens.iter().any(|golden| map.names(golden))) {
            let names = text::list(goldens.iter().map(|golden| &golden.name), 12);
            return Err(Error::Goldens(format!("--map names {:?}, but the goldens are {names}", stray.name)));
        }
        let places = Places::of(run);
        let mut matches = Vec::new();
        for golden in goldens {
            matches.push(match mappings.iter().rev().find(|map| map.names(golden)) {
                Some(map) => Some(places.mapped(golden, map)?),
                None => places.named(golden)?,
            });
        }
        let given = matches.clone();
        for (at, golden) in goldens.iter().enumerate().filter(|&(at, _)| given[at].is_none()) {
            let mut fits = places.fitting(golden);
            fits.retain(|fit| !given.iter().flatten().any(|taken| taken.end() == fit.end()));
            let rival = matches.iter().position(|other| other.is_some() && other.as_ref() == fits.first());
            match (fits.len(), rival) {
                (0, _) => {}
                (1, None) => matches[at] = fits.pop(),
                // Inputs are a courtesy: only results are worth stopping for.
                (1, Some(rival)) if golden.stage == Stage::Before => matches[rival] = None,
                _ if golden.stage == Stage::Before => {}
                (1, Some(rival)) => return Err(ambiguous(golden, &fits, Some(&goldens[rival]))),
                _ => return Err(ambiguous(golden, &fits, None)),
            }
        }
        Ok(matches)
    }

    fn end(&self) -> Option<(TaskId, Slot, Stage)> {
        self.parts.last().map(|part| (part.task, part.slot, self.stage))
    }
}

fn ambiguous(golden: &Golden, fits: &[GoldenMatch], rival: Option<&Golden>) -> Error {
    let flag = |(task, slot, _): (TaskId, Slot, Stage)| {
        format!("--map {}", text::shell_word(format_args!("{}={:#x}:{slot}", golden.name, task.0)))
    };
    let flags = text::list(fits.iter().filter_map(GoldenMatch::end).map(flag), 6);
    Error::Goldens(match rival {
        Some(rival) => format!(
            "the goldens {rival:?} and {golden:?} fit the same output; say which it is, as in {flags}"
        ),
        None => format!("the golden {golden:?} fits {} outputs; choose one of {flags}", fits.len()),
    })
}

/// What a golden could stand for.
struct Places<'a> {
    run: &'a Flow,
    finals: HashSet<AccessIx>,
    /// For each buffer, the writes that last to the end, in order.
    lasting: HashMap<u32, Vec<AccessIx>>,
}

impl<'a> Places<'a> {
    fn of(run: &'a Flow) -> Self {
        let mut lasting = HashMap::<_, Vec<_>>::new();
        for write in run.in_order().filter(|&write| run.lasts(write)) {
            run.access(write)
                .buffer
                .into_iter()
                .for_each(|buffer| lasting.entry(buffer).or_default().push(write));
        }
        let finals = run.results().into_iter().collect();
        Self { run, finals, lasting }
    }

    fn part(&self, access: AccessIx, view: View) -> GoldenPart {
        GoldenPart { task: self.run.task_of(access).id, slot: self.run.access(access).slot, view }
    }

    fn slot(&self, access: AccessIx, stage: Stage) -> GoldenMatch {
        let own = self.run.view(access);
        let view = View::contiguous(own.dtype(), own.shape()).unwrap_or(*own);
        GoldenMatch { stage, parts: vec![self.part(access, view)] }
    }

    fn whole(&self, accesses: &[AccessIx], stage: Stage) -> GoldenMatch {
        GoldenMatch {
            stage,
            parts: accesses.iter().map(|&access| self.part(access, *self.run.view(access))).collect(),
        }
    }

    /// Whether these writes to one buffer are of one type, and end where the golden does.
    fn spans(&self, writes: &[AccessIx], golden: &Golden) -> bool {
        let views = || writes.iter().map(|&write| self.run.view(write));
        let end = views().map(|view| view.start_offset() + view.extent()).max();
        let size = writes.first().and_then(|&write| self.run.buffer_of(write)?.bytes);
        let dtype = views().next().map_or(golden.dtype, View::dtype);
        let elements = size.map(|bytes| bytes / dtype.size() as u64);
        views().all(|view| view.dtype() == dtype)
            && (end == Some(golden.elements()) || (elements == Some(golden.elements()) && end <= elements))
    }

    fn mapped(&self, golden: &Golden, map: &Mapping) -> Result<GoldenMatch> {
        let Mapping { name, task, slot } = map;
        let wrong = |why: String| Error::Goldens(format!("--map {name}={:#x}:{slot}: {why}", task.0));
        let path = self.run.run.path().display();
        self.run.order.position(*task).ok_or_else(|| wrong(format!("{path} has no such task")))?;
        let access =
            self.run.find(*task, *slot).ok_or_else(|| wrong("no tensor is recorded in that slot".into()))?;
        let (role, view) = (self.run.access(access).role, self.run.view(access));
        let stage = if role.writes() && !(role.reads() && golden.stage == Stage::Before) {
            Stage::After
        } else {
            Stage::Before
        };
        let buffer = self.run.access(access).buffer.and_then(|buffer| self.lasting.get(&buffer));
        match buffer.filter(|writes| stage == Stage::After && self.spans(writes, golden)) {
            _ if view.numel() == golden.elements() => Ok(self.slot(access, stage)),
            Some(writes) => Ok(self.whole(writes, stage)),
            None => Err(wrong(format!(
                "the slot has shape {:?}, and the golden {:?}",
                view.shape(),
                golden.shape
            ))),
        }
    }

    fn named(&self, golden: &Golden) -> Result<Option<GoldenMatch>> {
        let run = self.run;
        let Some(named) = run.run.meta().buffers.iter().find(|buffer| buffer.name == golden.name) else {
            return Ok(None);
        };
        if named.view.numel() != golden.elements() {
            let shape = named.view.shape();
            return Err(Error::Goldens(format!(
                "the golden {golden:?} does not fit the buffer of that name, whose shape is {shape:?}"
            )));
        }
        let inside = |&access: &AccessIx| {
            run.buffer_of(access).is_some_and(|buffer| buffer.identity() == named.buffer.identity())
                && run.view(access).dtype() == named.view.dtype()
                && run.view(access).span().end <= named.view.bytes()
        };
        let mut accesses: Vec<AccessIx> = run.in_order().filter(inside).collect();
        let lasting = accesses.first().and_then(|&access| self.lasting.get(&run.access(access).buffer?));
        Ok(Some(match lasting.filter(|_| golden.stage == Stage::After) {
            Some(writes) => {
                self.whole(&writes.iter().copied().filter(inside).collect::<Vec<_>>(), Stage::After)
            }
            None => {
                let mut seen = HashSet::new();
                accesses.retain(|&read| self.is_run_input(read) && seen.insert(run.view(read)));
                self.whole(&accesses, Stage::Before)
            }
        }))
    }

    fn is_run_input(&self, access: AccessIx) -> bool {
        self.run.access(access).role.reads() && self.run.access(access).past == Set::UNWRITTEN
    }

    /// The places of the best kind that has any: results before other outputs, and the same shape
    /// before the same number of elements, since dumps often hold a matrix flat.
    fn fitting(&self, golden: &Golden) -> Vec<GoldenMatch> {
        let run = self.run;
        let sized = |&access: &AccessIx| {
            run.view(access).dtype() == golden.dtype && run.view(access).numel() == golden.elements()
        };
        let shaped = |&access: &AccessIx| {
            let own = run.view(access).shape().iter().map(|&len| u64::from(len));
            own.filter(|&len| len != 1).eq(golden.shape.iter().copied().filter(|&len| len != 1))
        };
        let best = |mut accesses: Vec<AccessIx>| {
            if accesses.iter().any(shaped) {
                accesses.retain(shaped);
            }
            accesses.retain(|access| {
                shaped(access) || run.view(*access).shape().len() == 1 || golden.shape.len() == 1
            });
            accesses.into_iter().map(|access| self.slot(access, golden.stage)).collect::<Vec<_>>()
        };
        if golden.stage == Stage::Before {
            let mut seen = HashSet::new();
            let new = |&read: &AccessIx| {
                run.access(read).buffer.is_none_or(|buffer| seen.insert((buffer, run.view(read))))
            };
            return best(
                run.in_order().filter(sized).filter(|&read| self.is_run_input(read)).filter(new).collect(),
            );
        }
        let outputs = || run.in_order().filter(sized).filter(|&write| run.access(write).role.writes());
        let mut fits = best(outputs().filter(|write| self.finals.contains(write)).collect());
        let mut tiled: Vec<&Vec<AccessIx>> =
            self.lasting.values().filter(|writes| self.spans(writes, golden)).collect();
        tiled.retain(|writes| {
            run.view(writes[0]).dtype() == golden.dtype
                && writes.iter().any(|write| self.finals.contains(write))
        });
        tiled.retain(|writes| !writes.iter().any(|write| sized(write) && self.finals.contains(write)));
        // A runtime pads its buffers, so the size alone says little: the writes must fill it.
        tiled.retain(|writes| {
            let written = writes.iter().map(|&write| run.view(write).numel());
            written.fold(0, u64::saturating_add) >= golden.elements()
        });
        tiled.sort();
        fits.extend(tiled.into_iter().map(|writes| self.whole(writes, Stage::After)));
        if fits.is_empty() { best(outputs().collect()) } else { fits }
    }
}
