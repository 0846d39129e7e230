//! Prints a tensor as numpy does with `floatmode="unique"`: as many digits as tell each value apart.

use argtape_abi::DType;
use argtape_model::Error;
use argtape_numeric::Number;

use super::values::{Cursor, Values};

/// A tensor with more values than this is printed with its middle left out.
pub(super) const THRESHOLD: u64 = 1000;
const EDGE_ITEMS: u64 = 3;
const LINE_WIDTH: usize = 75;

/// The positions printed along a dimension; `None` stands for those left out.
fn positions(len: u64, abridged: bool) -> impl Iterator<Item = Option<u64>> {
    let (head, tail) =
        if abridged && len > 2 * EDGE_ITEMS { (EDGE_ITEMS, len - EDGE_ITEMS) } else { (len, len) };
    let gap = if tail > head { Some(None) } else { None };
    (0..head).map(Some).chain(gap).chain((tail..len).map(Some))
}

/// What the printed values need, so that they line up.
#[derive(Default)]
struct Style {
    /// The least and the greatest magnitude, leaving out zero.
    magnitudes: Option<(f64, f64)>,
    /// The magnitude from which the dtype is printed with an exponent.
    cutoff: f64,
    /// Digits before and after the point, in positional notation.
    positional: (usize, usize),
    /// Digits before and after the point, and in the exponent.
    scientific: (usize, usize, usize),
    /// The widest value that is not a finite float.
    word: usize,
}

/// The text of anything but a finite float.
fn word(value: Option<Number>) -> Option<String> {
    let Some(value) = value else { return Some("?".into()) };
    match value.dtype() {
        DType::Bool => Some(if value.bits() == 0 { "False" } else { " True" }.into()),
        dtype if dtype.is_float() && value.to_f64().is_finite() => None,
        _ => Some(value.to_string().to_lowercase()),
    }
}

fn split(text: &str, at: char) -> (&str, &str) {
    text.split_once(at).unwrap_or((text, ""))
}

impl Style {
    fn note(&mut self, value: Option<Number>) {
        if let Some(word) = word(value) {
            self.word = self.word.max(word.len());
            return;
        }
        let value = value.map_or(0.0, Number::to_shortest_f64);
        if value != 0.0 {
            let (least, greatest) = self.magnitudes.unwrap_or((f64::MAX, 0.0));
            self.magnitudes = Some((least.min(value.abs()), greatest.max(value.abs())));
        }
        let positional = value.to_string();
        let scientific = format!("{value:e}");
        let (whole, fraction) = split(&positional, '.');
        self.positional = (self.positional.0.max(whole.len()), self.positional.1.max(fraction.len()));
        let (mantissa, exponent) = split(&scientific, 'e');
        let (whole, fraction) = split(mantissa, '.');
        let (before, after, digits) = self.scientific;
        let digits = digits.max(exponent.trim_start_matches('-').len()).max(2);
        self.scientific = (before.max(whole.len()), after.max(fraction.len()), digits);
    }

    fn format(&self, value: Option<Number>) -> String {
        let scientific = self
            .magnitudes
            .is_some_and(|(least, most)| most >= self.cutoff || least < 1e-4 || most / least > 1e3);
        let (before, after, digits) = self.scientific;
        let width = match self.positional {
            _ if scientific => before + 1 + after + 2 + digits,
            (0, _) => 0,
            (before, after) => before + 1 + after,
        };
        let text = match (word(value), value) {
            (None, Some(value)) if scientific => {
                // A value with fewer digits than the others is continued with its true ones.
                let short = format!("{:e}", value.to_shortest_f64());
                let long_enough = split(split(&short, 'e').0, '.').1.len() == after;
                let text = if long_enough { short } else { format!("{:.after$e}", value.to_f64()) };
                let (mantissa, exponent) = split(&text, 'e');
                let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |rest| ('-', rest));
                format!("{mantissa}{}e{sign}{exponent:0>digits$}", if after == 0 { "." } else { "" })
            }
            (None, Some(value)) => {
                let text = value.to_shortest_f64().to_string();
                let (whole, fraction) = split(&text, '.');
                format!("{whole}.{fraction:<0$}", self.positional.1)
            }
            (word, _) => word.unwrap_or_default(),
        };
        format!("{text:>0$}", width.max(self.word))
    }
}

struct Printer<'a, F> {
    cursor: Cursor<'a>,
    abridged: bool,
    dims: usize,
    style: Style,
    line: String,
    emit: F,
}

/// Calls `emit` with each line. A value that is missing prints as `?`.
pub(super) fn print<E: From<Error>>(
    values: &Values,
    all: bool,
    mut emit: impl FnMut(&str) -> Result<(), E>,
) -> Result<(), E> {
    let first = values.selection.first;
    let axes = &values.selection.axes;
    let count = values.selection.count();
    let mut cursor = values.cursor();
    if count == 0 {
        return emit("[]");
    }
    if axes.is_empty() {
        let value = cursor.get(first)?;
        return emit(word(value).or(value.map(|value| value.to_string())).unwrap_or_default().trim());
    }
    let cutoff = match values.dtype {
        DType::Float16 => 1e3,
        DType::Float64 => 1e8,
        _ => 1e6,
    };
    let style = Style { cutoff, ..Style::default() };
    let abridged = !all && count > THRESHOLD;
    let mut printer = Printer { cursor, abridged, dims: axes.len(), style, line: String::new(), emit };
    printer.measure(first, axes)?;
    printer.block(first, axes)?;
    printer.end_line(0)
}

impl<E: From<Error>, F: FnMut(&str) -> Result<(), E>> Printer<'_, F> {
    fn measure(&mut self, first: u64, axes: &[(u64, i64)]) -> Result<(), Error> {
        let [(len, step), inner @ ..] = axes else {
            return self.cursor.get(first).map(|value| self.style.note(value));
        };
        let mut printed = positions(*len, self.abridged).flatten();
        printed.try_for_each(|at| self.measure(first.wrapping_add_signed(at as i64 * step), inner))
    }

    fn end_line(&mut self, indent: usize) -> Result<(), E> {
        (self.emit)(std::mem::replace(&mut self.line, " ".repeat(indent)).trim_end())
    }

    fn block(&mut self, first: u64, axes: &[(u64, i64)]) -> Result<(), E> {
        let [(len, step), inner @ ..] = axes else { return Ok(()) };
        let indent = self.dims - inner.len();
        self.line.push('[');
        for (nth, at) in positions(*len, self.abridged).enumerate() {
            let first = at.map(|at| first.wrapping_add_signed(at as i64 * step));
            if nth > 0 {
                for _ in 0..inner.len() {
                    self.end_line(indent)?;
                }
            }
            match first {
                _ if inner.is_empty() => self.value(first, nth > 0)?,
                Some(first) => self.block(first, inner)?,
                None => self.line.push_str("..."),
            }
        }
        self.line.push(']');
        Ok(())
    }

    fn value(&mut self, index: Option<u64>, after_another: bool) -> Result<(), E> {
        let text = match index {
            Some(index) => self.style.format(self.cursor.get(index)?),
            None => "...".into(),
        };
        if after_another {
            self.line.push(' ');
            if self.line.len() + text.len() > LINE_WIDTH - self.dims {
                self.end_line(self.dims)?;
            }
        }
        self.line.push_str(&text);
        Ok(())
    }
}
