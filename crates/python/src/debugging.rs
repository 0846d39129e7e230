//! The keywords of `Capture.debug`, and the opening of what they name.

use std::path::PathBuf;

use argtape::analysis::{Against, Golden};
use argtape::debug::{Answer, Options, Steps, debug, debug_operators};
use argtape::replay::{OperatorJudge, Reference};
use argtape::{Capture, Progress};
use pyo3::prelude::*;

use crate::arrays::{self, Flat};
use crate::inputs::GivenInputs;
use crate::keywords::Keywords;
use crate::sources::{Building, KernelSources};

/// What knows each task's maths.
pub enum Maths<'a> {
    Nothing,
    References(&'a mut dyn Reference),
    Operators(&'a mut dyn OperatorJudge),
}

/// One call, with no file opened yet.
pub struct Request {
    options: Options,
    steps: Option<PathBuf>,
    inputs: Option<GivenInputs>,
    kernels: Option<KernelSources>,
    building: Building,
}

impl Request {
    pub fn read(keywords: &Keywords<'_>, kernels: Option<KernelSources>) -> PyResult<Self> {
        let mut options = Options::default();
        options.rules = keywords.rules()?;
        options.mappings = keywords.many("map")?;
        options.ignore_pointers = keywords.flag("ignore_pointers")?;
        options.output = keywords.get("output")?;
        options.force = keywords.flag("force")?;
        options.read_files.extend(keywords.get::<Vec<PathBuf>>("_read_files")?.unwrap_or_default());
        if let Some(results) = keywords.get::<Vec<(String, Flat)>>("_results")? {
            let golden = |(name, flat): (String, Flat)| Ok(Golden::new(&name, arrays::from_flat(flat)?));
            let goldens: Vec<Golden> = results.into_iter().map(golden).collect::<PyResult<_>>()?;
            options.against = Some(Against::goldens("the golden's results", goldens));
            options.goldens_come_with_steps = true;
        }
        Ok(Self {
            options,
            steps: keywords.get("steps")?,
            inputs: GivenInputs::read(keywords)?,
            kernels,
            building: Building::read(keywords)?,
        })
    }

    /// `against` comes with its warnings, and so does the answer.
    pub fn answer(
        self,
        against: Option<(Against, Vec<String>)>,
        capture: &Capture,
        maths: Maths<'_>,
        progress: &Progress,
    ) -> argtape::Result<(Answer, Vec<String>)> {
        let mut options = self.options;
        let (against, warnings) = against.unzip();
        let mut warnings = warnings.unwrap_or_default();
        options.against = against.or(options.against);
        options.inputs = self.inputs.map(GivenInputs::open).transpose()?;
        options.steps = self.steps.map(Steps::open).transpose()?;
        warnings.extend(options.steps.iter().flat_map(Steps::warnings).cloned());
        if let Some(sources) = &self.kernels {
            options.kernels = Some(sources.open(&self.building, capture, progress)?);
            sources.paths().for_each(|path| options.add_source(path));
        }
        let answer = match maths {
            Maths::Nothing => debug(capture, &options, None, progress)?,
            Maths::References(references) => debug(capture, &options, Some(references), progress)?,
            Maths::Operators(judge) => debug_operators(capture, &options, Some(judge), progress)?,
        };
        Ok((answer, warnings))
    }
}
