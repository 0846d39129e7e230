//! The comparison flags that commands share.

use std::path::PathBuf;

use argtape_spelling::parse_fraction;

use crate::numeric::{Rule, Rules, load_rules};

// Not a doc comment: clap would take it as the summary of each command that flattens this.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Comparison")]
pub(super) struct ComparisonFlags {
    /// Relative tolerance: a float passes when |a - e| <= atol + rtol * |e| [default: the rule auto,
    /// which needs no tolerance; 1e-5 with --atol or a rule that takes one]
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = parse_fraction)]
    rtol: Option<f64>,
    /// Absolute tolerance; integers compare exactly [default: the rule auto; 1e-5 with --rtol or a
    /// rule that takes one]
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = parse_fraction)]
    atol: Option<f64>,
    /// Every bit must be equal
    #[arg(long, conflicts_with_all = ["rtol", "atol"])]
    exact: bool,
    /// Judge by this rule: everything, or with FUNC:SLOT= before it one slot; repeatable
    ///
    /// Such as 'ratio_allclose(atol=1e-4, rtol=1/128)' or 'softmax:2=exact'. The rules:
    ///   auto, the default: tells rounding from a fault, with no tolerance
    ///   allclose(rtol, atol, nan=same_bits|equal|fail|ignore_expected, integers=false)
    ///   ratio_allclose(rtol, atol, max_error_ratio=0.005)
    ///   ratio_reldiff(diff_thd=0.01, pct_thd=0.05, max_diff_hd=inf)
    ///   topk_pair_compare(scores=SLOT, dim=-1, descending=true)
    ///   mapped_pool_ratio_allclose(mapping=SLOT, leading_rank_axis=false, rtol, atol, ...)
    ///   cosine(min_cosine=0.99, max_rel_l2=0.1, rows=[...]), rel_l2(max_rel_l2=0.1)
    ///   error_distribution(always_pass=true), exact, ignore
    /// Most also take valid_rows, valid_axis=0, zero_tail=false and max_show=10.
    #[arg(long, value_name = "RULE", verbatim_doc_comment)]
    compare: Vec<String>,
    /// Do not compare this slot of this kernel (each a number, a name or *); repeatable
    #[arg(long, value_name = "FUNC:SLOT", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Read comparison rules from a TOML file; flags come after it
    #[arg(long, visible_alias = "compare-file", value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl ComparisonFlags {
    pub(super) fn file(&self) -> Option<&PathBuf> {
        self.rules.as_ref()
    }

    pub(super) fn rules(&self) -> crate::Result<Rules> {
        let mut rules = self.rules.as_ref().map(load_rules).transpose()?.unwrap_or_default();
        rules.set_tolerance(self.rtol, self.atol)?;
        if self.exact {
            rules.insert("*", Rule::exact())?;
        }
        let naming = |flag: &'static str| move |error| crate::Error::Usage(format!("{flag}: {error}"));
        self.compare.iter().try_for_each(|rule| rules.add(rule)).map_err(naming("--compare"))?;
        self.ignore.iter().try_for_each(|target| rules.ignore(target)).map_err(naming("--ignore"))?;
        Ok(rules)
    }
}
