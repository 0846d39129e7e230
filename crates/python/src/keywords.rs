//! Keyword arguments, read by the parsers that read the command line's flags.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use argtape::Filter;
use argtape::numeric::{Rule, Rules, load_rules};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::errors::raise;

/// The keywords of one call that nothing has taken yet. `None` is the same as leaving one out.
pub struct Keywords<'py>(Bound<'py, PyDict>);

/// Reads a string, or anything that can be an index.
pub fn parse<T: FromStr<Err: Display>>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    let text = value.extract().or_else(|_| value.extract::<i128>().map(|number| number.to_string()));
    let text: String =
        text.map_err(|_| PyTypeError::new_err(format!("{name}: expected an int or a str, not {value:?}")))?;
    text.parse().map_err(|why| PyValueError::new_err(format!("{name}: {value:?}: {why}")))
}

impl<'py> Keywords<'py> {
    /// Calls `read`, and refuses any keyword that it leaves.
    pub fn read<T>(given: &Bound<'py, PyDict>, read: impl FnOnce(&Self) -> PyResult<T>) -> PyResult<T> {
        let keywords = Self(given.copy()?);
        let value = read(&keywords)?;
        match keywords.0.iter().next() {
            Some((name, _)) => Err(PyTypeError::new_err(format!("unexpected keyword argument {name:?}"))),
            None => Ok(value),
        }
    }

    pub fn take(&self, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let value = self.0.call_method1("pop", (name, self.0.py().None()))?;
        Ok((!value.is_none()).then_some(value))
    }

    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        let extract = |value: Bound<'py, PyAny>| {
            value.extract::<T>().map_err(|error| {
                let (error, py): (PyErr, _) = (error.into(), value.py());
                PyTypeError::new_err(format!("{name}: {}", error.value(py)))
            })
        };
        self.take(name)?.map(extract).transpose()
    }

    pub fn flag(&self, name: &str) -> PyResult<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    pub fn one<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Option<T>> {
        self.take(name)?.map(|value| parse(name, &value)).transpose()
    }

    /// One value, or any number in an iterable.
    pub fn many<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Vec<T>> {
        let Some(value) = self.take(name)? else { return Ok(Vec::new()) };
        match value.try_iter() {
            Ok(items) if !value.is_instance_of::<PyString>() => {
                items.map(|item| parse(name, &item?)).collect()
            }
            _ => Ok(vec![parse(name, &value)?]),
        }
    }

    /// An empty list would mean everything to a [`Filter`], which is not what its writer meant.
    fn choice<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Vec<T>> {
        let given = self.0.get_item(name)?.is_some_and(|value| !value.is_none());
        match self.many(name)? {
            none if given && none.is_empty() => {
                Err(PyValueError::new_err(format!("{name} is empty, so nothing would pass the filter")))
            }
            some => Ok(some),
        }
    }

    pub fn filter(&self) -> PyResult<Filter> {
        let mut filter = Filter::default();
        filter.tasks = self.choice("task")?;
        filter.funcs = self.choice("func")?;
        filter.add_slots(self.choice("slot")?);
        filter.stages = self.choice("stage")?;
        filter.roles = self.choice("role")?;
        filter.ranks = self.choice("rank")?;
        filter.dispatches = self.choice("dispatch")?;
        Ok(filter)
    }

    pub fn rules(&self) -> PyResult<Rules> {
        let file = self.get::<PathBuf>("rules")?;
        let mut rules = file.map(load_rules).transpose().map_err(raise)?.unwrap_or_default();
        let rtol = self.get("rtol")?;
        let atol = self.get("atol")?;
        rules.set_tolerance(rtol, atol).map_err(raise)?;
        if self.flag("exact")? {
            if rtol.or(atol).is_some() {
                return Err(PyValueError::new_err("exact cannot be used with rtol or atol"));
            }
            rules.insert("*", Rule::exact()).map_err(raise)?;
        }
        self.many::<String>("compare")?.iter().try_for_each(|rule| rules.add(rule)).map_err(raise)?;
        self.many::<String>("ignore")?.iter().try_for_each(|target| rules.ignore(target)).map_err(raise)?;
        Ok(rules)
    }
}
