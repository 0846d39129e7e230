//! The values that a Python file assigns, as far as they are literals, paths and names of such.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::tokens::{Line, Token};

/// Deeper than this, a value is unknown.
const MAX_DEPTH: usize = 32;
/// Bounds the memory of names that are built from each other.
const MAX_COPIED: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(super) enum Value {
    /// Only running the file would tell.
    #[default]
    Unknown,
    Number(u64),
    /// A string or a path.
    Text(String),
    List(Vec<Self>),
    Dict(Vec<(String, Self)>),
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Of two entries with one key the later counts, as in Python.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Dict(entries) = self else { return None };
        entries.iter().rfind(|(found, _)| found == key).map(|(_, value)| value)
    }

    fn of_path(path: &Path) -> Self {
        Self::Text(path.to_string_lossy().into_owned())
    }

    /// Its size and its depth.
    fn measure(&self) -> (usize, usize) {
        let add = |(size, depth): (usize, usize), (key, item): (&str, &Self)| {
            let (more, below) = item.measure();
            (size + key.len() + more, depth.max(below + 1))
        };
        match self {
            Self::Unknown | Self::Number(_) => (1, 0),
            Self::Text(text) => (1 + text.len(), 0),
            Self::List(items) => items.iter().map(|item| ("", item)).fold((1, 0), add),
            Self::Dict(entries) => entries.iter().map(|(key, item)| (&**key, item)).fold((1, 0), add),
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Text(start), Self::Text(end)) => Some(Self::Text(start + &end)),
            (Self::Number(a), Self::Number(b)) => a.checked_add(b).map(Self::Number),
            (Self::List(mut items), Self::List(more)) => {
                items.extend(more);
                Some(Self::List(items))
            }
            _ => None,
        }
    }
}

/// A file's top-level names.
pub(super) struct Scope {
    names: HashMap<String, Value>,
    copied: usize,
}

/// The parts of `tokens` between the `separator`s that no bracket encloses.
fn split(tokens: &[Token], separator: char) -> Vec<&[Token]> {
    let mut depth = 0usize;
    let is_separator = |token: &Token| {
        match token {
            Token::Mark('(' | '[' | '{') => depth += 1,
            Token::Mark(')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && *token == Token::Mark(separator)
    };
    tokens.split(is_separator).collect()
}

fn items(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    split(tokens, ',').into_iter().filter(|item| !item.is_empty())
}

/// What comes before the bracket that the last token closes, and what it encloses.
fn last_bracket(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    let mut depth = 0usize;
    let open = tokens.iter().rposition(|token| {
        match token {
            Token::Mark(')' | ']' | '}') => depth += 1,
            Token::Mark('(' | '[' | '{') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })?;
    Some((&tokens[..open], tokens.get(open + 1..tokens.len() - 1)?))
}

impl Scope {
    /// The names after `lines`, which are those of the file at `path`.
    pub fn of(lines: &[Line], path: &Path) -> Self {
        let mut scope = Self { names: HashMap::from([("__file__".into(), Value::of_path(path))]), copied: 0 };
        for line in lines {
            let [Token::Word(name), rest @ ..] = &line.tokens[..] else { continue };
            let Some(value) = scope.assigned(name, rest) else { continue };
            // Whether a block runs, and how often, cannot be told.
            scope.names.insert(name.clone(), if line.is_indented { Value::Unknown } else { value });
        }
        scope
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.names.get(name)
    }

    /// What `name` holds after a statement that starts with it. `None` if that leaves it alone.
    fn assigned(&mut self, name: &str, rest: &[Token]) -> Option<Value> {
        let more = match rest {
            [Token::Mark('+'), Token::Mark('='), more @ ..] => self.value(more, 0),
            [Token::Mark('.'), Token::Word(method), Token::Mark('('), more @ .., Token::Mark(')')] => {
                match method.as_str() {
                    "append" => Value::List(vec![self.value(more, 0)]),
                    "extend" => self.value(more, 0),
                    "insert" | "pop" | "remove" | "clear" | "update" => Value::Unknown,
                    _ => return None,
                }
            }
            [Token::Mark('=' | ':'), ..] => {
                let [_, value] = split(rest, '=')[..] else { return None };
                return Some(self.value(value, 0));
            }
            [Token::Mark('['), ..] => Value::Unknown,
            _ => return None,
        };
        Some(self.names.remove(name)?.plus(more).unwrap_or_default())
    }

    fn value(&mut self, tokens: &[Token], depth: usize) -> Value {
        self.sum(tokens, depth + 1).unwrap_or_default()
    }

    fn sum(&mut self, tokens: &[Token], depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        let mut terms = split(tokens, '+').into_iter();
        let first = self.path(terms.next()?, depth)?;
        terms.try_fold(first, |sum, term| sum.plus(self.path(term, depth)?))
    }

    /// Operands that `/` joins.
    fn path(&mut self, tokens: &[Token], depth: usize) -> Option<Value> {
        let parts = split(tokens, '/');
        if let [only] = parts[..] {
            return self.operand(only, depth);
        }
        let parts: Option<Vec<Value>> = parts.into_iter().map(|part| self.operand(part, depth)).collect();
        joined(&parts?)
    }

    fn operand(&mut self, tokens: &[Token], depth: usize) -> Option<Value> {
        match tokens {
            [Token::Word(word)] => word.parse().ok().map(Value::Number).or_else(|| self.copy_of(word)),
            [Token::Text(_) | Token::Template(_), ..] => self.strings(tokens),
            [path @ .., Token::Mark('.'), Token::Word(word)] if word == "parent" => {
                above(&self.value(path, depth), 1)
            }
            [.., Token::Mark(close @ (')' | ']' | '}'))] => {
                let (before, inside) = last_bracket(tokens)?;
                self.bracket(before, *close, inside, depth)
            }
            _ => None,
        }
    }

    fn bracket(&mut self, before: &[Token], close: char, inside: &[Token], depth: usize) -> Option<Value> {
        match (before, close) {
            ([], ')') if split(inside, ',').len() == 1 && !inside.is_empty() => {
                Some(self.value(inside, depth))
            }
            ([], '}') => self.dict(inside, ':', depth),
            ([], _) => Some(Value::List(items(inside).map(|item| self.value(item, depth)).collect())),
            ([Token::Word(function)], ')') if function == "dict" => self.dict(inside, '=', depth),
            ([path @ .., Token::Mark('.'), Token::Word(word)], ']') if word == "parents" => {
                let Value::Number(levels) = self.value(inside, depth) else { return None };
                above(&self.value(path, depth), usize::try_from(levels).ok()?.checked_add(1)?)
            }
            ([owner @ .., Token::Word(function)], ')') => self.call(owner, function, inside, depth),
            _ => None,
        }
    }

    /// The functions of `os.path` and `pathlib` that spell a path.
    fn call(&mut self, owner: &[Token], function: &str, inside: &[Token], depth: usize) -> Option<Value> {
        let mut arguments: Vec<Value> = items(inside).map(|item| self.value(item, depth)).collect();
        match (function, owner) {
            ("resolve" | "absolute" | "as_posix" | "joinpath", [path @ .., Token::Mark('.')]) => {
                arguments.insert(0, self.value(path, depth));
                joined(&arguments)
            }
            ("str" | "Path" | "fspath" | "abspath" | "realpath" | "normpath" | "join", _) => {
                joined(&arguments)
            }
            ("dirname", _) => above(arguments.first()?, 1),
            _ => None,
        }
    }

    fn dict(&mut self, tokens: &[Token], separator: char, depth: usize) -> Option<Value> {
        let entry = |item| {
            let parts = split(item, separator);
            let key = match parts[0] {
                [Token::Word(keyword)] if separator == '=' => keyword.clone(),
                key => self.value(key, depth).text()?.to_owned(),
            };
            Some((key, self.value(item.get(parts[0].len() + 1..)?, depth)))
        };
        items(tokens).map(entry).collect::<Option<_>>().map(Value::Dict)
    }

    /// Strings that stand side by side.
    fn strings(&mut self, tokens: &[Token]) -> Option<Value> {
        let mut all = String::new();
        for token in tokens {
            match token {
                Token::Text(text) => all += text,
                Token::Template(template) => {
                    let mut parts = template.split('{');
                    all += parts.next()?;
                    for part in parts {
                        let (name, text) = part.split_once('}')?;
                        all += self.copy_of(name)?.text()?;
                        all += text;
                    }
                }
                _ => return None,
            }
        }
        Some(Value::Text(all))
    }

    fn copy_of(&mut self, name: &str) -> Option<Value> {
        if self.copied > MAX_COPIED {
            return None;
        }
        let value = self.names.get(name)?;
        let (size, depth) = value.measure();
        self.copied += size;
        (depth <= MAX_DEPTH && self.copied <= MAX_COPIED).then(|| value.clone())
    }
}

fn joined(parts: &[Value]) -> Option<Value> {
    let path: Option<PathBuf> = parts.iter().map(Value::text).collect();
    Some(Value::of_path(&path?))
}

fn above(path: &Value, levels: usize) -> Option<Value> {
    Path::new(path.text()?).ancestors().nth(levels).map(Value::of_path)
}
