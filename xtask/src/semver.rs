//! `cargo xtask semver [REVISION]`: the working tree's public API against a revision's, `HEAD` by default.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Result;
use crate::shell::{self, cargo, command};

/// Their API is C's and Python's.
const NOT_FOR_RUST: [&str; 3] = ["argtape-capi-device", "argtape-capi-host", "argtape-python"];
const HEADERS: [&str; 3] = [
    "crates/capi-device/include/argtape_device.h",
    "crates/capi-host/include/argtape_host.h",
    "crates/kernel/include/argtape.h",
];

pub fn run(args: &[String]) -> Result {
    shell::require_cargo_plugin("semver-checks")?;
    let (revision, work) = (args.first().map_or("HEAD", String::as_str), shell::target()?.join("semver"));
    let tree = check_out(revision, &work)?;
    let (before, now) =
        (describe(&tree, &work.join("before"))?, describe(&shell::root(), &work.join("now"))?);

    let mut broken = Vec::new();
    for name in libraries(&tree)? {
        let [before, now] = [&before, &now].map(|docs| docs.join(name.replace('-', "_") + ".json"));
        if !now.exists() {
            broken.push(format!("{name} is gone"));
            continue;
        }
        // No release may break a program, whatever the version numbers would allow.
        let mut check = cargo("semver-checks --release-type minor --baseline-rustdoc");
        if shell::run(check.arg(&before).arg("--current-rustdoc").arg(&now)).is_err() {
            broken.push(format!("{name} fails the checks above"));
        }
        let exports =
            |path| Ok::<_, Box<dyn std::error::Error>>(exports(&serde_json::from_slice(&fs::read(path)?)?));
        broken.extend(exports(before)?.difference(&exports(now)?).map(|path| format!("{path} is gone")));
    }
    for header in HEADERS {
        let [before, now] =
            [&tree, &shell::root()].map(|top| fs::read_to_string(top.join(header)).unwrap_or_default());
        let (before, now) = (declarations(&before), declarations(&now));
        broken.extend(before.difference(&now).map(|line| format!("{header} lacks `{line}`")));
    }
    if broken.is_empty() {
        Ok(())
    } else {
        Err(format!("against {revision}:\n  {}", broken.join("\n  ")).into())
    }
}

fn check_out(revision: &str, work: &Path) -> Result<PathBuf> {
    let (tree, archive) = (work.join("tree"), work.join("tree.tar"));
    let _ = fs::remove_dir_all(&tree);
    fs::create_dir_all(&tree)?;
    shell::run(command("git", "archive -o").arg(&archive).args(["--end-of-options", revision]))?;
    // With the commit's times, cargo would take another revision's build for this one's.
    shell::run(command("tar", "--touch -xf").arg(&archive).current_dir(&tree))?;
    Ok(tree)
}

/// The published Rust libraries of the workspace at `top`.
fn libraries(top: &Path) -> Result<Vec<String>> {
    let metadata = shell::output(cargo("metadata --no-deps --format-version 1").current_dir(top))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let published =
        metadata["packages"].as_array().into_iter().flatten().filter(|it| it["publish"].is_null());
    let names = published.filter_map(|package| package["name"].as_str());
    Ok(names.filter(|name| !NOT_FOR_RUST.contains(name)).map(str::to_owned).collect())
}

/// Has rustdoc describe the libraries at `top`, and returns the folder of its files. Left to itself,
/// cargo-semver-checks builds the dependencies anew for each crate, and not at their locked versions.
fn describe(top: &Path, target: &Path) -> Result<PathBuf> {
    let _ = fs::remove_dir_all(target.join("doc"));
    let flags = "-Z unstable-options --output-format=json --document-private-items --document-hidden-items \
                 --cap-lints=allow";
    let mut doc = cargo("doc --locked --quiet --no-deps --lib --target-dir");
    doc.arg(target).args(libraries(top)?.iter().map(|name| format!("--package={name}")));
    shell::run(doc.current_dir(top).env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", flags))?;
    Ok(target.join("doc"))
}

/// Every path that a crate's modules export. cargo-semver-checks does not see those of another crate's
/// items, which are most of the facade.
fn exports(rustdoc: &Value) -> BTreeSet<String> {
    let item = |id: &Value| &rustdoc["index"][id.to_string()];
    let root = item(&rustdoc["root"]);
    let (mut paths, mut modules) =
        (BTreeSet::new(), vec![(root["name"].as_str().unwrap_or("").to_owned(), root)]);
    while let Some((above, module)) = modules.pop() {
        let items = module["inner"]["module"]["items"].as_array().into_iter().flatten().map(item);
        for item in items
            .filter(|it| it["visibility"] == "public" && !it["attrs"].to_string().contains("doc(hidden)"))
        {
            let name = item["name"].as_str().or(item["inner"]["use"]["name"].as_str());
            let path = format!("{above}::{}", name.unwrap_or(""));
            modules.push((path.clone(), item));
            paths.insert(path);
        }
    }
    paths
}

/// A header's macros, prototypes, fields and enumerators, each with the type that it is in. The bodies
/// of its functions may change, and its version may rise.
fn declarations(header: &str) -> BTreeSet<String> {
    let mut parts = header.split("/*");
    let first = parts.next().unwrap_or("").to_owned();
    let code = parts.fold(first, |code, part| code + part.split_once("*/").map_or("", |(_, after)| after));
    let (mut found, mut open, mut scopes) = (BTreeSet::new(), String::new(), Vec::<(String, u32)>::new());
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in code.replace("\\\n", "").lines().map(|line| line.split("//").next().unwrap_or("").trim()) {
        if line.starts_with('#') || line.contains("extern \"C\"") {
            found.extend((line.starts_with("#define") && !line.contains("_VERSION")).then(|| words(line)));
            continue;
        }
        for letter in line.chars().chain([' ']) {
            let in_enum = scopes.last().is_some_and(|(scope, _)| scope.contains("enum"));
            if !(matches!(letter, ';' | '{' | '}') || (letter == ',' && in_enum)) {
                open.push(letter);
                continue;
            }
            let text = words(&std::mem::take(&mut open));
            match scopes.last_mut() {
                _ if text.is_empty() => {}
                None => _ = found.insert(text.clone()),
                Some((scope, _)) if in_enum => _ = found.insert(format!("{scope}: {text}")),
                Some((scope, fields)) if scope.contains("struct") && !scope.contains('(') => {
                    *fields += 1;
                    found.insert(format!("{scope}, field {fields}: {text}"));
                }
                Some(_) => {}
            }
            match letter {
                '{' => scopes.push((text, 0)),
                '}' => _ = scopes.pop(),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn a_header_may_grow_but_a_moved_field_or_a_changed_prototype_is_missed() {
    let before = "#define N 3 /* n */\nenum e { A = 0, B = 1 };\nstruct s { int a;\n int b; };\nint f(int x,\n int y);\n\
                  static int g(void) { return 1; }";
    let lacks = |from: &str, to: &str| {
        Vec::from_iter(declarations(before).difference(&declarations(&before.replace(from, to))).cloned())
    };
    for (from, to) in
        [("int b;", "int b; int c;"), ("B = 1", "B = 1, C = 2"), ("return 1", "return 2"), ("/* n */", "")]
    {
        assert_eq!(lacks(from, to), [""; 0]);
    }
    assert_eq!(lacks("int b;", "int c; int b;"), ["struct s, field 2: int b"]);
    assert_eq!(lacks("int y", "long y"), ["int f(int x, int y)"]);
    assert_eq!(lacks("B = 1", "B = 2"), ["enum e: B = 1"]);
    assert_eq!(lacks("N 3", "N 4"), ["#define N 3"]);
}
