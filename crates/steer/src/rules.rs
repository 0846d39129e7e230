//! Steering by rules.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use argtape_spelling::Fault;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::rule::Rule;
use crate::{Error, Outcome, Request, Site, Steer};

/// The rules of a steering file. Applying them takes no lock and allocates nothing.
#[derive(Debug)]
pub struct Rules {
    path: PathBuf,
    rules: Vec<Rule>,
}

impl Rules {
    /// Reads the text of a steering file, TOML or JSON. Messages call it `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        match read_rules(text, &path) {
            Ok(rules) => Ok(Self { path, rules }),
            Err(fault) => Err(Error::Invalid { path, reason: fault.to_string() }),
        }
    }

    /// A sentence for each rule that has not fired so far.
    pub fn unfired(&self) -> Vec<String> {
        let unfired = self.rules.iter().zip(1..).filter(|(rule, _)| !rule.has_fired.load(Relaxed));
        unfired
            .map(|(rule, n)| format!("{}: rule {n} never fired ({})", self.path.display(), rule.text))
            .collect()
    }
}

fn read_rules(text: &str, path: &Path) -> Result<Vec<Rule>, Fault> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        rule: Vec<IgnoredAny>,
    }

    let file = argtape_spelling::parse(text, path)?;
    if file.read::<File>()?.rule.is_empty() {
        return Err(file.fault("it holds no [[rule]]"));
    }
    let read = |(number, node)| Rule::read(node).map_err(|fault| fault.within(format_args!("rule {number}")));
    (1..).zip(file.items_at("rule")).map(read).collect()
}

impl Steer for Rules {
    fn request(&self, site: &Site<'_>, request: &mut Request) {
        let asked = *request;
        for rule in &self.rules {
            rule.change(site, &asked, request);
        }
    }

    fn outcome(&self, site: &Site<'_>, request: &Request, outcome: &mut Outcome) {
        // Every rule is asked, since each counts the decisions that it matches.
        for rule in &self.rules {
            if rule.refuses(site, request) {
                *outcome = Outcome::Refused;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use argtape_abi::{Lanes, Slot, TaskId};

    use super::*;
    use crate::Point;

    fn site(point: Point, task: u64, slot: u64) -> Site<'static> {
        Site::argument(point, TaskId(task), Lanes::from_codes([3, 0xffff, 4]), Slot::new(slot).unwrap())
    }

    #[test]
    fn nth_counts_only_the_decisions_that_match() {
        let text = "[[rule]]\nat='arena'\nfunc=4\nslot=1\nmin_bytes='1KiB'\nnth=2\nfail=true\n\
                    [[rule]]\nat='arena'\ntask='0x63'\nfail=true";
        let rules = Rules::parse(text, "r.toml").unwrap();
        let refused = [(0, 1024), (1, 1023), (1, 1024), (1, 2048), (1, 1024)].map(|(slot, bytes)| {
            let mut outcome = Outcome::Granted { addr: 0, bytes };
            rules.outcome(&site(Point::Arena, 0, slot), &Request::new(bytes, 1), &mut outcome);
            outcome == Outcome::Refused
        });
        assert_eq!(refused, [false, false, false, true, false]);
        assert_eq!(rules.unfired().len(), 1);
        assert!(rules.unfired()[0].starts_with("r.toml: rule 2 never fired"));
    }

    #[test]
    fn other_spellings_of_a_rule_do_the_same() {
        for text in [
            "[[rule]]\nat = \"placement\"\nslot = 1\noffset = 4\nalias = 0",
            "\u{feff}[[Rule]]\r\nAt = 'PLACEMENT'\r\nslot = '1'\r\nOFFSET = '4 B'\r\nalias = 0x0\r\n",
            r#"{"rule": [{"at": "placement", "slot": 1, "offset": 4, "alias": 0}]}"#,
            r#"{"rule": [{"at": "placement", "task": null, "slot": 1.0, "offset": 4.0, "alias": 0.0}]}"#,
        ] {
            let mut request = Request::new(64, 64);
            Rules::parse(text, "r").unwrap().request(&site(Point::Placement, 0, 1), &mut request);
            assert_eq!((request.offset, request.alias), (4, Slot::new(0)), "{text}");
        }
    }

    #[test]
    fn a_wrong_rule_is_refused_with_its_place() {
        for (rule, complaint) in [
            ("at='placement'\nofset=4", "rule 1: unknown key \"ofset\"; did you mean \"offset\"?"),
            ("at='arena'\nremarks=1", "expected one of at, task"),
            ("at='arena'\nslot=1\nSlot=2\nfail=true", "given twice"),
            ("at='alloc'\nbuffer=['a', 'b']\nfail=true", "buffer: expected one value"),
            ("at='placement'\nalign=3", "power of two"),
            ("at='arena'\nalias=1", "alias applies only"),
            ("at='arena'\nnth=0\nfail=true", "nth: expected a number above 0"),
            ("at='arena'\ntask=7", "changes nothing"),
            ("fail=true", "needs at"),
            ("at=", "line 2"),
        ] {
            let message = Rules::parse(&format!("[[rule]]\n{rule}"), "r.toml").unwrap_err().to_string();
            assert!(message.starts_with("r.toml: ") && message.contains(complaint), "{message}");
        }
    }
}
