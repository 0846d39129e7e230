//! The docs: their commands run and print what is shown, their code builds, and their links hold.

mod commands;
mod pages;
mod prose;
mod snippets;

use argtape_tests::sandbox;

#[test]
fn completions_know_the_commands_and_their_flags() {
    let sandbox = sandbox!();
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.run(&format!("completions {shell}"), 0).stdout;
        assert!(script.contains("replay") && script.contains("dump-args-payload-slot"));
    }
}
