//! Every command of the docs runs as written, in a folder like a checkout after `argtape demo`.
//!
//! Each line of a `sh` block is a command. In a `console` block, `$ ` starts one, and the lines
//! below it are its output, wrapped at will and with `...` for whatever is left out.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use argtape_tests::{Printed, Sandbox, sandbox};

use super::pages::{Page, pages, root};

/// The commands that do not run here: a page, how the command starts, and what stands for it.
const ELSEWHERE: &[(&str, &str, &str)] = &[
    ("README.md", "cargo run --release -- demo", "the test below runs the demo, and holds it to the README"),
    ("README.md", "cargo xtask test", "it is what runs this test"),
    ("docs/reference/c-api.md", "cargo build ", "`cargo xtask capi` builds and links both halves"),
    ("docs/embedding.md", "argtape replay ", "`cargo xtask capi` replays the example's tapes"),
    ("docs/reference/export.md", "CANN_HOME=", "nothing: it needs the vendor's toolkit"),
    ("docs/python.md", "pip install ", "`cargo xtask python` builds and installs the wheel"),
    ("docs/python.md", "argtape replay outputs/run --reference", "`cargo xtask python`, in test_command.py"),
    ("docs/torch.md", "argtape debug run.tape", "`cargo xtask python`, in test_operators.py"),
    ("examples/cpp-runtime/README.md", "cmake ", "`cargo xtask capi` builds the example"),
    ("examples/cpp-runtime/README.md", "build/tiny-host ", "`cargo xtask capi` runs it in both modes"),
    ("examples/cpp-runtime/README.md", "argtape replay ", "`cargo xtask capi` replays its tapes"),
];

/// Stands in for Open MPI: each rank gets the variables that it would, one rank after another.
const MPIRUN: &str = r#"#!/bin/sh
export OMPI_COMM_WORLD_SIZE="$2" OMPI_COMM_WORLD_RANK=0
shift 2
while [ "$OMPI_COMM_WORLD_RANK" -lt "$OMPI_COMM_WORLD_SIZE" ]; do
    "$@" || exit 2
    OMPI_COMM_WORLD_RANK=$((OMPI_COMM_WORLD_RANK + 1))
done
"#;

/// Each command of a page, with the output that is shown for it.
fn commands(page: &Page) -> Vec<(String, String)> {
    let mut commands: Vec<(String, String)> = Vec::new();
    for block in page.blocks().filter(|block| ["sh", "console"].contains(&block.language)) {
        for line in block.text.replace("\\\n", "").lines().filter(|line| !line.is_empty()) {
            match line.strip_prefix("$ ").or((block.language == "sh").then_some(line)) {
                Some(command) => commands.push((command.into(), String::new())),
                None => commands.last_mut().expect(&page.name).1.extend([line, "\n"]),
            }
        }
    }
    commands
}

fn is_entry(&(name, start, _): &(&str, &str, &str), page: &Page, command: &str) -> bool {
    name == page.name && command.starts_with(start)
}

fn is_excerpt(shown: &str, printed: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let printed = words(printed);
    let parts = Vec::from_iter(shown.split("...").map(words));
    let [first, middle @ .., last] = &parts[..] else { return parts == [printed] };
    let rest = printed.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// Runs a page's commands in order, in a folder of its own that has every file that the docs show.
fn follow(sandbox: &Sandbox, page: &Page, all: &[Page]) {
    let folder = sandbox.path(page.name.replace('/', "-"));
    fs::create_dir(&folder).unwrap();
    for shared in [sandbox.path("argtape-demo"), root().join("docs"), root().join("examples")] {
        symlink(&shared, folder.join(shared.file_name().unwrap())).unwrap();
    }
    for block in all.iter().flat_map(Page::blocks) {
        if let Some(file) = block.file().map(|name| folder.join(name)) {
            fs::write(&file, fs::read_to_string(&file).unwrap_or_default() + block.text).unwrap();
        }
    }
    let argtape = sandbox.command("");
    let path = format!("{}:{}", sandbox.path("bin").display(), env::var("PATH").unwrap());
    for (command, shown) in commands(page) {
        if ELSEWHERE.iter().any(|entry| is_entry(entry, page, &command)) {
            continue;
        }
        let place = format!("{}: {command}", page.name);
        let program = command.split(' ').next().unwrap();
        assert!(["argtape", "mpirun", "cp", "sed"].contains(&program), "{place}\nList it in ELSEWHERE.");

        let mut shell = Command::new("sh");
        shell.args(["-c", &command]).current_dir(&folder).stdin(Stdio::null()).env("PATH", &path);
        shell.envs(argtape.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // The tests of replay run the real debugger, where there is one.
        let output = shell.env("ARGTAPE_GDB", "true").output().unwrap();
        let Printed { stdout, stderr } = Printed::from(&output);
        let found_something = program == "argtape" && output.status.code() == Some(1);
        assert!(
            (output.status.success() || found_something) && !stderr.contains("error:"),
            "{place}\n{stderr}"
        );
        assert!(
            shown.is_empty() || is_excerpt(&shown, &stdout),
            "{place}\nshows:\n{shown}\nprints:\n{stdout}"
        );
    }
}

#[test]
fn every_command_runs_and_prints_what_is_shown() {
    let sandbox = sandbox!();
    let pages = pages();
    fs::set_permissions(sandbox.write("bin/mpirun", MPIRUN), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(sandbox.command("").get_program(), sandbox.path("bin/argtape")).unwrap();

    let demo = sandbox.run("demo", 0).stdout;
    let readme = pages.iter().find(|page| page.name == "README.md").unwrap();
    let shown = readme.blocks().find(|block| block.language == "text").unwrap().text;
    assert!(is_excerpt(&format!("{shown}..."), &demo), "{demo}");

    thread::scope(|scope| {
        for share in pages.chunks(pages.len().div_ceil(3)) {
            scope.spawn(|| share.iter().for_each(|page| follow(&sandbox, page, &pages)));
        }
    });
}

#[test]
fn each_command_that_runs_elsewhere_is_still_in_the_docs() {
    let pages = pages();
    for entry in ELSEWHERE {
        let has_it = |page| commands(page).iter().any(|(command, _)| is_entry(entry, page, command));
        assert!(pages.iter().any(has_it), "{entry:?}");
    }
}

#[test]
fn each_block_is_of_a_kind_that_is_tested() {
    let pages = pages();
    let lines = pages.iter().flat_map(commands).map(|(command, _)| command);
    let scenes = pages.iter().flat_map(Page::blocks).filter(|block| block.language == "toml");
    let uses: String =
        lines.chain(scenes.flat_map(|block| block.text.lines().skip(1)).map(Into::into)).collect();
    for (page, block) in pages.iter().flat_map(|page| page.blocks().map(move |block| (page, block))) {
        let tested = match (page.name.as_str(), block.language) {
            (_, "sh" | "console" | "rust" | "text") => true,
            // `cargo xtask capi`, `python` and `package` run whole programs that make the same calls.
            ("docs/embedding.md", "c" | "cmake")
            | ("docs/python.md" | "docs/torch.md" | "docs/reference/torch.md", "python")
            | ("docs/library.md", "toml") => true,
            _ => block.file().is_some_and(|name| uses.contains(name)),
        };
        assert!(
            tested,
            "{}: name this file on its first line, and use it in a command:\n{}",
            page.name, block.text
        );
    }
}

#[test]
fn an_excerpt_may_wrap_and_leave_out_but_not_differ() {
    for shown in ["a b\nc d", "a...", "...\nb c\n...", "a ... c ... d"] {
        assert!(is_excerpt(shown, "a b c\nd\n"), "{shown}");
    }
    for shown in ["a b c", "b...", "a c ...", "... c ... b ...", "a b c ... c d"] {
        assert!(!is_excerpt(shown, "a b c\nd\n"), "{shown}");
    }
}
