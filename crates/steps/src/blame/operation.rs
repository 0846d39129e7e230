//! The arithmetic that a kernel can be seen to do on its own arguments.

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Add, Self::Subtract, Self::Multiply, Self::Divide];

    /// That of a torch operator such as `aten.add_.Tensor`.
    pub fn of_operator(name: &str) -> Option<Self> {
        match name.strip_prefix("aten.")?.strip_suffix(".Tensor")?.trim_end_matches('_') {
            "add" => Some(Self::Add),
            "sub" => Some(Self::Subtract),
            "mul" => Some(Self::Multiply),
            "div" => Some(Self::Divide),
            _ => None,
        }
    }

    /// Whether `result` is what it makes of the two, within a relative `precision`.
    pub fn gives(self, left: f32, right: f32, result: f32, precision: f32) -> bool {
        let ours = self.apply(left, right);
        let size = match self {
            Self::Add | Self::Subtract => left.abs().max(right.abs()),
            Self::Multiply | Self::Divide => ours.abs(),
        };
        (ours - result).abs() <= precision * size
    }

    fn apply(self, value: f32, scalar: f32) -> f32 {
        match self {
            Self::Add => value + scalar,
            Self::Subtract => value - scalar,
            Self::Multiply => value * scalar,
            Self::Divide => value / scalar,
        }
    }

    /// The scalar that turns `value` into `result`.
    pub fn solve(self, value: f32, result: f32) -> f32 {
        match self {
            Self::Add => result - value,
            Self::Subtract => value - result,
            Self::Multiply => result / value,
            Self::Divide => value / result,
        }
    }

    /// The scalar that has the opposite effect.
    pub fn inverse(self, scalar: f32) -> f32 {
        match self {
            Self::Add | Self::Subtract => -scalar,
            Self::Multiply | Self::Divide => 1.0 / scalar,
        }
    }
}
