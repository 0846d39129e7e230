//! A few of the cases of `cargo xtask trials`.

use argtape_tests::trials::{Command, Grade, Table};

#[test]
fn verdicts_on_random_graphs_are_mostly_right_and_hardly_ever_wrong() {
    let table = Table::of_cases(0, 30);
    let advice = "`cargo xtask trials --case N --keep DIR` shows a case";
    assert!(table.share(Command::Diff, Grade::Right) >= 0.95, "{table}\n{advice}");
    for command in Command::ALL {
        assert!(table.share(command, Grade::Wrong) < 0.01, "{table}\n{advice}");
    }
}
