//! Lays an entry's arguments and results out as slots, in the order of the call.

use std::sync::Arc;

use argtape_abi::Role;
use argtape_model::{Parameter, Position, text};

use super::node::Node;
use super::tensor::is_tensor;

/// What goes in one slot.
pub(super) struct Argument<'a> {
    pub(super) position: Position,
    pub(super) name: Option<Arc<str>>,
    pub(super) role: Role,
    pub(super) node: &'a Node,
}

/// Inputs, keywords, weights, then results. `is_gradients` is for an entry that maps weights to their gradients.
pub(super) fn of(entry: &Node, is_gradients: bool) -> Vec<Argument<'_>> {
    let mut slots = Vec::new();
    let mut add = |parameter: Parameter, role, node| {
        let name = match &parameter {
            Parameter::Keyword(name) | Parameter::Weight(name) => Some(name.clone()),
            Parameter::Positional(_) | Parameter::Result(_) => None,
        };
        spread(Argument { position: Position::new(parameter, []), name, role, node }, &mut slots);
    };
    if is_gradients {
        for (weight, gradients) in entry.members() {
            let node = if let Some([only]) = gradients.list() { only } else { gradients };
            add(Parameter::Weight(text::name(weight).into()), Role::Output, node);
        }
        return slots;
    }
    let items =
        |key| entry.get(key).map_or(&[][..], |node| node.list().unwrap_or(std::slice::from_ref(node)));
    let members = |key| entry.get(key).map_or(&[][..], Node::members);
    for (index, node) in (0..).zip(items("input_args").iter().chain(items("input"))) {
        add(Parameter::Positional(index), Role::Input, node);
    }
    for (name, node) in members("input_kwargs") {
        add(Parameter::Keyword(text::name(name).into()), Role::Input, node);
    }
    for (name, node) in members("parameters") {
        add(Parameter::Weight(text::name(name).into()), Role::Input, node);
    }
    for (index, node) in (0..).zip(items("output")) {
        add(Parameter::Result(index), Role::Output, node);
    }
    slots
}

fn holds_a_tensor(node: &Node) -> bool {
    let inner = node.list().unwrap_or_default().iter().chain(node.members().iter().map(|(_, value)| value));
    is_tensor(node) || inner.into_iter().any(holds_a_tensor)
}

/// A list or a dict that holds a tensor has a slot for each item. The JSON parser limits the depth.
fn spread<'a>(argument: Argument<'a>, slots: &mut Vec<Argument<'a>>) {
    if is_tensor(argument.node) || !holds_a_tensor(argument.node) {
        slots.push(argument);
        return;
    }
    let Argument { position, name, role, node } = argument;
    let listed = node.list().unwrap_or_default().iter().map(|item| (None, item));
    let keyed = node.members().iter().map(|(key, item)| (Some(key), item));
    for (index, (key, node)) in (0..).zip(listed.chain(keyed)) {
        let name = match (&name, key) {
            (Some(outer), Some(key)) => Some(format!("{outer}.{key}")),
            (Some(outer), None) => Some(format!("{outer}[{index}]")),
            (None, key) => key.cloned(),
        };
        let position = Position::new(position.parameter.clone(), [&position.items[..], &[index]].concat());
        spread(Argument { position, name: name.map(|name| text::name(&name).into()), role, node }, slots);
    }
}
