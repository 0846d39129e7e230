//! What an operator's name tells of it.

use argtape_model::Task;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OperatorKind {
    /// It casts, copies or views its input. Each configuration has its own of these.
    Moves,
    /// It gives memory that holds anything.
    Allocates,
    /// It draws random numbers.
    Draws,
    /// It exchanges values with other ranks.
    Collective,
    Computes,
}

const MOVES: &str = "to to_copy type type_as float half bfloat16 double npu_dtype_cast npu_format_cast cpu cuda npu \
    clone contiguous copy detach alias lift_fresh view view_as unsafe_view reshape reshape_as reshape_alias flatten \
    unflatten squeeze unsqueeze expand expand_as t transpose permute slice select narrow as_strided split \
    split_with_sizes chunk unbind";
const DRAWS: &str = "rand randn randint randperm rand_like randn_like randint_like random bernoulli normal uniform \
    exponential multinomial dropout native_dropout";

/// The name without its family, overload or underscores, in lower case: `add` of `aten.add_.Tensor`.
pub(super) fn stem(task: &Task) -> String {
    let operator = task.operator().unwrap_or_default();
    operator.split('.').nth(1).unwrap_or(operator).trim_matches('_').to_lowercase()
}

impl OperatorKind {
    pub(super) fn of(task: &Task) -> Self {
        let family = task.operator().unwrap_or_default().split('.').next().unwrap_or_default();
        let stem = stem(task);
        let is_among = |names: &str| names.split(' ').any(|name| name == stem);
        if family == "Distributed" || family.contains("c10d") {
            Self::Collective
        } else if is_among(DRAWS) && !task.is_backward() {
            Self::Draws
        } else if task.is_module() {
            Self::Computes
        } else if stem.starts_with("empty") || stem.starts_with("new_empty") {
            Self::Allocates
        } else if is_among(MOVES) {
            Self::Moves
        } else {
            Self::Computes
        }
    }

    /// Whether a run that lacks such an operator computes something else for it.
    pub(super) fn matters(self) -> bool {
        !matches!(self, Self::Moves | Self::Allocates)
    }
}

/// Whether the call's outputs follow from its recorded arguments alone.
pub(super) fn is_closed(task: &Task) -> bool {
    !(task.is_module() || task.is_backward() || OperatorKind::of(task) == OperatorKind::Collective)
}

/// Whether it takes its two operands in either order.
pub(super) fn commutes(task: &Task) -> bool {
    !task.is_backward() && ["add", "iadd", "mul", "imul", "maximum", "minimum"].contains(&&*stem(task))
}

/// Whether autograd adds up gradients with it, in an order that a cast is enough to change. A tape labels such a call
/// with the node that it is `of`.
pub(super) fn sums_gradients(task: &Task) -> bool {
    stem(task) == "add" && task.label().is_some_and(|label| label.contains(" of "))
}

/// Whether it takes `exp` of its input, which then shows in its gradient if not in its output.
pub(super) fn takes_logits(task: &Task) -> bool {
    let stem = stem(task);
    !task.is_backward() && (stem.contains("cross_entropy") || ["log_softmax", "logsumexp"].contains(&&*stem))
}

/// Whether it is a dump's backward pass of a function that levels off. Its gradient is computed from a rounded result.
pub(super) fn is_saturating_gradient(task: &Task) -> bool {
    task.is_backward() && ["sigmoid", "tanh"].contains(&&*stem(task))
}

/// Whether it is the backward pass of a fused attention.
pub(super) fn is_attentions_gradient(task: &Task) -> bool {
    let stem = stem(task);
    stem.contains("attention")
        && !task.is_module()
        && (task.is_backward() || stem.ends_with("backward") || stem.ends_with("grad"))
}

/// Whether `inner`, which comes before the module's call, ran inside it.
pub(super) fn encloses(module: &Task, inner: &Task) -> bool {
    if !module.is_module() || module.is_backward() {
        return false;
    }
    let Some(outer) = module.module() else { return true };
    match inner.module().and_then(|path| path.strip_prefix(outer)) {
        Some("") => !inner.is_module(),
        Some(rest) => rest.starts_with('.'),
        None => false,
    }
}
