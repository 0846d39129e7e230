//! The docs' commands run, their links lead somewhere, and their examples are the tested ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use argtape_tests::{Printed, Sandbox, sandbox};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .chain([root().join("README.md")])
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The contents of each fenced block of this language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// `line` in a shell, in `folder`, with `argtape` on the path.
fn shell(sandbox: &Sandbox, folder: &Path, line: &str) -> (Option<i32>, Printed) {
    let argtape = sandbox.command("");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("argtape() {{ \"$0\" \"$@\"; }}; {line}")])
        .arg(argtape.get_program())
        .current_dir(folder);
    let output =
        shell.envs(argtape.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap();
    (output.status.code(), Printed::from(&output))
}

/// A `console` block runs as written, in a folder that has the demo's files and the examples.
#[test]
fn every_console_command_runs() {
    let sandbox = sandbox!();
    let demo = sandbox.run("demo", 0).stdout;
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    // The line with the error's size depends on the C library's `expf`.
    let mut shown = blocks(&readme, "text").next().unwrap().lines().filter(|line| !line.starts_with("2."));
    assert_eq!(shown.find(|line| !demo.contains(line)), None, "{demo}");

    let mut commands = 0;
    for (path, page) in pages() {
        let folder = sandbox.path(path.file_name().unwrap());
        fs::create_dir(&folder).unwrap();
        std::os::unix::fs::symlink(sandbox.path("argtape-demo"), folder.join("argtape-demo")).unwrap();
        std::os::unix::fs::symlink(root().join("examples"), folder.join("examples")).unwrap();
        for line in blocks(&page, "console").flat_map(str::lines).filter_map(|line| line.strip_prefix("$ ")) {
            let (code, printed) = shell(&sandbox, &folder, line);
            assert!(matches!(code, Some(0 | 1)), "{}: {line}\n{}", path.display(), printed.stderr);
            commands += 1;
        }
    }
    assert!(commands > 30);
}

/// A `sh` block needs the reader's own files, so only its flags can be checked.
#[test]
fn every_other_command_has_flags_that_exist() {
    let sandbox = sandbox!();
    for (path, page) in pages() {
        for line in blocks(&page, "sh").flat_map(str::lines).filter(|line| line.starts_with("argtape ")) {
            let command = line.split(['#', '>', '\\']).next().unwrap();
            let (code, printed) = shell(&sandbox, &sandbox.path(""), &format!("{command} --help"));
            assert_eq!(code, Some(0), "{}: {line}\n{}", path.display(), printed.stderr);
        }
    }
}

#[test]
fn every_link_leads_to_a_file() {
    for (path, page) in pages() {
        let prose = page.split('`').step_by(2).collect::<String>();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.starts_with("http")) {
            assert!(path.parent().unwrap().join(target).exists(), "{}: {target}", path.display());
        }
    }
}

#[test]
fn the_library_page_shows_the_example_that_is_run_from_outside() {
    let example = fs::read_to_string(root().join("crates/argtape/examples/record_and_replay.rs")).unwrap();
    let page = fs::read_to_string(root().join("docs/library.md")).unwrap();
    assert!(example.lines().count() < 30 && example.ends_with(blocks(&page, "rust").next().unwrap()));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let sandbox = sandbox!();
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.run(&format!("completions {shell}"), 0).stdout;
        assert!(script.contains("replay") && script.contains("dump-args-payload-slot"));
    }
}
