//! An argument that holds no tensor, as a scalar or in Python's spelling.

use argtape_abi::Scalar;
use argtape_model::{Literal, Value, text};

use super::node::Node;

pub(super) fn value(node: &Node) -> Value {
    match scalar(node) {
        Some(scalar) => scalar.into(),
        None => spell(node).map_or_else(Literal::unknown, |spelling| Literal::new(&spelling)).into(),
    }
}

/// Python's and numpy's numbers are told by their type, since `NaN` arrives as text.
fn scalar(node: &Node) -> Option<Scalar> {
    let kind = node.get("type")?.text()?;
    match node.get("value")? {
        value if kind.starts_with("float") => value.number().map(Scalar::from),
        _ if kind.starts_with("torch.") => None,
        Node::Bool(value) => Some(Scalar::from(*value)),
        Node::Float(value) => Some(Scalar::from(*value)),
        Node::Int(value) => {
            i64::try_from(*value).map(Scalar::from).or(u64::try_from(*value).map(Scalar::from)).ok()
        }
        _ => None,
    }
}

/// `None` if the dump does not describe it, or a part of it.
fn spell(node: &Node) -> Option<String> {
    match node {
        Node::Null => Some("None".into()),
        Node::Bool(value) => Some(if *value { "True" } else { "False" }.into()),
        Node::Int(value) => Some(value.to_string()),
        Node::Float(value) => Some(float(*value)),
        Node::Text(value) => Some(string(value)),
        Node::List(items) => Some(format!("[{}]", joined(items)?)),
        Node::Object(_) => described(node),
    }
}

fn joined(items: &[Node]) -> Option<String> {
    Some(items.iter().map(spell).collect::<Option<Vec<_>>>()?.join(", "))
}

fn described(node: &Node) -> Option<String> {
    let kind = node.get("type")?.text()?;
    if kind == "torch.memory_format" {
        return Some(format!("torch.{}", name(node.get("format")?.text()?)?));
    }
    let value = node.get("value")?;
    match (kind, value) {
        ("slice", _) => Some(format!("slice({})", joined(value.list()?)?)),
        ("ellipsis", _) => Some("Ellipsis".into()),
        // Whatever is passed as `dtype=` is printed with `str`, `None` too.
        ("torch.dtype", _) => name(value.text()?).map(str::to_owned),
        ("torch.device", Node::Text(device)) => Some(match device.split_once(':') {
            Some((kind, index)) if index.parse::<u32>().is_ok() => {
                format!("device(type={}, index={index})", string(kind))
            }
            Some((kind, _)) => format!("device(type={})", string(kind)),
            None => format!("device(type={})", string(device)),
        }),
        ("torch.distributed.ReduceOp", _) => name(value.text()?).map(str::to_owned),
        _ if kind.starts_with("float") => value.number().map(float),
        _ => spell(value),
    }
}

fn name(text: &str) -> Option<&str> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    (is_name && !text.is_empty()).then_some(text)
}

/// Rust changes to an exponent at the same sizes as Python, and writes it without a sign or a leading zero.
fn float(value: f64) -> String {
    let spelling = format!("{value:?}").to_lowercase();
    match spelling.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => spelling,
    }
}

fn string(value: &str) -> String {
    let quote = if value.contains('\'') && !value.contains('"') { '"' } else { '\'' };
    let mut spelling = String::from(quote);
    for character in value.chars() {
        let is_hidden = text::printable(character.encode_utf8(&mut [0; 4])).len() != character.len_utf8();
        match character {
            '\\' | '\n' | '\r' | '\t' => spelling.extend(character.escape_default()),
            _ if character == quote => spelling.extend(['\\', quote]),
            '\0'..='\u{ff}' if is_hidden => spelling += &format!("\\x{:02x}", u32::from(character)),
            _ if is_hidden => spelling += &format!("\\u{:04x}", u32::from(character)),
            _ => spelling.push(character),
        }
    }
    spelling.push(quote);
    spelling
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelt_as_python_prints_them() {
        for (json, spelling) in [
            ("null", "None"),
            ("{}", "?"),
            ("[{}, null]", "?"),
            (r#"[{"type": "int", "value": -1}, {"type": "bool", "value": true}]"#, "[-1, True]"),
            (
                r#"[{"type": "float", "value": 1e-5}, {"type": "float", "value": "-Infinity"}]"#,
                "[1e-05, -inf]",
            ),
            (r#"[{"type": "float", "value": 2.0}, {"type": "float", "value": 1e16}]"#, "[2.0, 1e+16]"),
            (r#"{"type": "str", "value": "NaN"}"#, "'NaN'"),
            (r#"{"type": "str", "value": "it's\n\u001b"}"#, r#""it's\n\x1b""#),
            (r#"{"type": "slice", "value": [0, 5, null]}"#, "slice(0, 5, None)"),
            (r#"{"type": "torch.Size", "value": [2, 16]}"#, "[2, 16]"),
            (r#"{"type": "torch.dtype", "value": "torch.float32"}"#, "torch.float32"),
            (r#"{"type": "torch.device", "value": "cpu:None"}"#, "device(type='cpu')"),
            (r#"{"type": "torch.device", "value": "npu:3"}"#, "device(type='npu', index=3)"),
            (r#"{"type": "torch.memory_format", "format": "channels_last"}"#, "torch.channels_last"),
        ] {
            assert_eq!(value(&serde_json::from_str(json).unwrap()), Literal::new(spelling).into());
        }
    }
}
