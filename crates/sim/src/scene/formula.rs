//! `{rank}` and `{ranks}` in a scene's values, with whole-number arithmetic: `"{(rank + 1) % ranks}"`.

use std::iter::Peekable;
use std::str::Chars;

use argtape_spelling::{Fault, Node};

const MAX_DEPTH: u32 = 32;

/// A rank, and the number of ranks.
pub(super) type Place = (u32, u32);

/// Works out the formulas in all of `node`, and returns whether there were any.
pub(super) fn fill_all(node: &mut Node, place: Place) -> Result<bool, Fault> {
    let mut has_formulas = false;
    node.edit_texts(&mut |text| {
        if text.contains('{') {
            let filled = fill(text, place)?;
            has_formulas |= filled != *text;
            *text = filled;
        }
        Ok(())
    })?;
    Ok(has_formulas)
}

/// `text` with the value of each formula in its place. Braces that do not hold the word `rank` stay.
fn fill(text: &str, place: Place) -> Result<String, String> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('{')
        && let Some((formula, after)) = after.split_once('}')
    {
        filled += before;
        let lower = formula.to_ascii_lowercase();
        if lower.contains("rank") {
            let mut reader = Reader { chars: lower.chars().peekable(), place };
            let value = reader.formula().ok_or_else(|| {
                format!(
                    "{{{}}} has no value on rank {} of {}; a formula has rank, ranks, whole numbers, + - * / % and brackets",
                    argtape_model::text::name(formula),
                    place.0,
                    place.1
                )
            })?;
            filled += &value.to_string();
        } else {
            filled.extend(["{", formula, "}"]);
        }
        rest = after;
    }
    Ok(filled + rest)
}

struct Reader<'a> {
    chars: Peekable<Chars<'a>>,
    place: Place,
}

impl Reader<'_> {
    fn peek(&mut self) -> Option<char> {
        while self.chars.next_if(|c| c.is_whitespace()).is_some() {}
        self.chars.peek().copied()
    }

    fn take(&mut self, among: &str) -> Option<char> {
        self.peek()?;
        self.chars.next_if(|&c| among.contains(c))
    }

    /// A sum with nothing after it.
    fn formula(&mut self) -> Option<i64> {
        let sum = self.sum(0)?;
        self.peek().is_none().then_some(sum)
    }

    fn sum(&mut self, depth: u32) -> Option<i64> {
        let mut sum = self.product(depth)?;
        while let Some(sign) = self.take("+-") {
            let term = self.product(depth)?;
            sum = if sign == '+' { sum.checked_add(term) } else { sum.checked_sub(term) }?;
        }
        Some(sum)
    }

    /// A remainder is never negative, so `(rank - 1) % ranks` is the rank before.
    fn product(&mut self, depth: u32) -> Option<i64> {
        let mut product = self.factor(depth)?;
        while let Some(operator) = self.take("*/%") {
            let factor = self.factor(depth)?;
            product = match operator {
                '*' => product.checked_mul(factor),
                '/' => product.checked_div_euclid(factor),
                _ => product.checked_rem_euclid(factor),
            }?;
        }
        Some(product)
    }

    fn factor(&mut self, depth: u32) -> Option<i64> {
        match self.take("(-") {
            Some(_) if depth == MAX_DEPTH => None,
            Some('(') => {
                let sum = self.sum(depth + 1)?;
                self.take(")")?;
                Some(sum)
            }
            Some(_) => self.factor(depth + 1)?.checked_neg(),
            None => {
                let word: String =
                    std::iter::from_fn(|| self.chars.next_if(char::is_ascii_alphanumeric)).collect();
                match word.as_str() {
                    "rank" => Some(self.place.0.into()),
                    "ranks" => Some(self.place.1.into()),
                    number => number.parse().ok(),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_worked_out_and_other_braces_stay() {
        let on_rank_0_of_4 = |text| fill(text, (0, 4));
        assert_eq!(on_rank_0_of_4("x{rank}-{ RANKS }{a}.npy{").unwrap(), "x0-4{a}.npy{");
        assert_eq!(on_rank_0_of_4("{(rank - 1) % ranks}").unwrap(), "3");
        assert_eq!(on_rank_0_of_4("{1 + ranks * 16 - -2}").unwrap(), "67");
        let deep = format!("{{{}rank}}", "(".repeat(100_000));
        for bad in ["{1 / rank}", "{rank +}", "{rank 1}", "{(rank}", "{rankk}", &deep] {
            assert!(on_rank_0_of_4(bad).is_err(), "{bad}");
        }
    }
}
