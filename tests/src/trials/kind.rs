//! The kinds of case.

/// What sets a run apart from the good run of its graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Healthy,
    Reordered,
    OtherRounding,
    WrongKernel,
    SkippedTail,
    TinyValues,
    AmplifiedError,
    Nan,
    Overrun,
    WrongScalar,
    WrongInputView,
    WrongOutputView,
    ExtraTask,
    MissingTask,
    MissingDependency,
}

impl Kind {
    pub const ALL: [Self; 15] = [
        Self::Healthy,
        Self::Reordered,
        Self::OtherRounding,
        Self::WrongKernel,
        Self::SkippedTail,
        Self::TinyValues,
        Self::AmplifiedError,
        Self::Nan,
        Self::Overrun,
        Self::WrongScalar,
        Self::WrongInputView,
        Self::WrongOutputView,
        Self::ExtraTask,
        Self::MissingTask,
        Self::MissingDependency,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Reordered => "reordered",
            Self::OtherRounding => "other rounding",
            Self::WrongKernel => "wrong kernel",
            Self::SkippedTail => "skipped tail",
            Self::TinyValues => "tiny values",
            Self::AmplifiedError => "amplified error",
            Self::Nan => "NaN",
            Self::Overrun => "overrun",
            Self::WrongScalar => "wrong scalar",
            Self::WrongInputView => "wrong input view",
            Self::WrongOutputView => "wrong output view",
            Self::ExtraTask => "extra task",
            Self::MissingTask => "missing task",
            Self::MissingDependency => "missing dependency",
        }
    }

    pub fn is_healthy(self) -> bool {
        matches!(self, Self::Healthy | Self::Reordered | Self::OtherRounding)
    }

    pub fn is_in_a_kernel(self) -> bool {
        use Kind::*;
        matches!(self, WrongKernel | SkippedTail | TinyValues | AmplifiedError | Nan | Overrun)
    }
}
