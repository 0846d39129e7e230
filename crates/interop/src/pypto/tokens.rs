//! Python source as logical lines of tokens.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Token {
    /// A name, a keyword or a number.
    Word(String),
    Text(String),
    /// An f-string, with its braces still in it.
    Template(String),
    Mark(char),
}

/// One statement, however many lines its brackets span.
#[derive(Debug, Default)]
pub(super) struct Line {
    pub number: usize,
    pub is_indented: bool,
    pub tokens: Vec<Token>,
}

struct Scanner<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

/// Line ends in `text` are `\n`.
pub(super) fn lines(text: &str) -> Result<Vec<Line>, String> {
    let mut scanner = Scanner { chars: text.chars().peekable(), line: 1 };
    let mut lines = Vec::new();
    let mut line = Line::default();
    let mut depth = 0usize;
    while let Some(next) = scanner.next() {
        if line.tokens.is_empty() {
            line.number = scanner.line;
        }
        match next {
            '#' => while scanner.chars.next_if(|&c| c != '\n').is_some() {},
            '\n' | ';' if depth == 0 => {
                let is_indented = next == ';' && line.is_indented;
                let done = std::mem::replace(&mut line, Line { is_indented, ..Line::default() });
                if !done.tokens.is_empty() {
                    lines.push(done);
                }
                while next == ';' && scanner.chars.next_if_eq(&' ').is_some() {}
            }
            '\\' => drop(scanner.next()),
            '"' | '\'' => line.tokens.push(Token::Text(scanner.string(next, false)?)),
            _ if next.is_whitespace() => line.is_indented |= line.tokens.is_empty(),
            _ if is_in_word(next) => line.tokens.push(scanner.word(next)?),
            _ => {
                if "([{".contains(next) {
                    depth += 1;
                } else if ")]}".contains(next) {
                    depth = depth
                        .checked_sub(1)
                        .ok_or_else(|| format!("line {}: a stray {next}", scanner.line))?;
                }
                line.tokens.push(Token::Mark(next));
            }
        }
    }
    if depth > 0 {
        return Err(format!("line {}: a bracket is never closed", line.number));
    }
    lines.push(line);
    Ok(lines)
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

impl Scanner<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.chars.next();
        self.line += usize::from(next == Some('\n'));
        next
    }

    /// A word, or the string that it is the prefix of.
    fn word(&mut self, first: char) -> Result<Token, String> {
        let mut word = String::from(first);
        word.extend(std::iter::from_fn(|| self.chars.next_if(|&c| is_in_word(c))));
        let prefix = word.to_ascii_lowercase();
        let is_prefix = prefix.len() <= 2 && prefix.chars().all(|letter| "rbuf".contains(letter));
        let Some(quote) = self.chars.next_if(|&c| is_prefix && (c == '"' || c == '\'')) else {
            return Ok(Token::Word(word));
        };
        let text = self.string(quote, prefix.contains('r'))?;
        Ok(if prefix.contains('f') { Token::Template(text) } else { Token::Text(text) })
    }

    fn take_two(&mut self, quote: char) -> bool {
        let found = self.chars.clone().take(2).eq([quote, quote]);
        if found {
            self.chars.nth(1);
        }
        found
    }

    /// The rest of a string whose first quote has been read.
    fn string(&mut self, quote: char, is_raw: bool) -> Result<String, String> {
        let start = self.line;
        let is_long = self.take_two(quote);
        let mut text = String::new();
        while let Some(next) = self.next() {
            match next {
                '\n' if !is_long => break,
                '\\' => match self.next() {
                    Some('\n') if !is_raw => {}
                    Some(escaped @ ('\\' | '\'' | '"')) if !is_raw => text.push(escaped),
                    Some('n') if !is_raw => text.push('\n'),
                    Some('t') if !is_raw => text.push('\t'),
                    other => text.extend(['\\'].into_iter().chain(other)),
                },
                _ if next == quote && (!is_long || self.take_two(quote)) => return Ok(text),
                _ => text.push(next),
            }
        }
        Err(format!("line {start}: a string is never closed"))
    }
}
