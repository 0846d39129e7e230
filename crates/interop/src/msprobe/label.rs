//! What an entry's name says.

/// `Functional.softmax.1.forward`, or `Module.layers.1.attn.Attention.forward.0`, taken apart.
pub(super) struct Label<'a> {
    /// Without the call count, a module's path, or `forward`: `Functional.softmax.backward`, `Module.Attention`.
    pub(super) operator: String,
    /// A module's own path.
    pub(super) module: Option<&'a str>,
    /// For a backward call or a weight's gradient, the name of the forward call.
    pub(super) forward: Option<String>,
    /// Its entry has a gradient for each weight, and nothing else.
    pub(super) is_gradients: bool,
}

const GRADIENTS: &str = "parameters_grad";

impl<'a> Label<'a> {
    pub(super) fn of(name: &'a str) -> Self {
        let mut stem = name;
        let mut count = None;
        let mut direction = None;
        while let Some((rest, last)) = stem.rsplit_once('.') {
            if count.is_none() && last.parse::<u64>().is_ok() {
                count = Some(last);
            } else if direction.is_none() && ["forward", "backward", GRADIENTS].contains(&last) {
                direction = Some(last);
            } else {
                break;
            }
            stem = rest;
        }
        let count = count.unwrap_or("0");
        let direction = direction.filter(|&direction| direction != "forward");
        let suffix = direction.map(|direction| format!(".{direction}")).unwrap_or_default();
        let is_gradients = direction == Some(GRADIENTS);
        let Some(module) = stem.strip_prefix("Module.").or(stem.strip_prefix("Cell.")) else {
            let forward = direction.map(|_| format!("{stem}.{count}.forward"));
            return Self { operator: format!("{stem}{suffix}"), module: None, forward, is_gradients };
        };
        let (path, class) = module.rsplit_once('.').unwrap_or(("", module));
        Self {
            operator: format!("Module.{class}{suffix}"),
            module: (!path.is_empty()).then_some(path),
            forward: direction.map(|_| format!("{stem}.forward.{count}")),
            is_gradients,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_operator_and_the_module() {
        for (name, operator, module) in [
            ("Functional.softmax.1.forward", "Functional.softmax", None),
            ("Tensor.__iadd__.0.backward", "Tensor.__iadd__.backward", None),
            ("Module.layers.1.attn.Attention.forward.0", "Module.Attention", Some("layers.1.attn")),
            ("Module.0.Linear.parameters_grad.0", "Module.Linear.parameters_grad", Some("0")),
            ("Module.0.Linear.parameters_grad", "Module.Linear.parameters_grad", Some("0")),
            ("odd", "odd", None),
        ] {
            let label = Label::of(name);
            assert_eq!((label.operator.as_str(), label.module), (operator, module));
        }
    }
}
