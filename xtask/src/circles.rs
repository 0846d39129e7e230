//! Finds files of one crate that import each other, directly or through others.
//! A file that only passes a name on does not count as using it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// Names from the crate's root down.
type ModulePath = Vec<String>;

/// What one file's code names, apart from its tests.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// For each name that a `use` brings in, its path as written.
    imports: BTreeMap<String, Vec<String>>,
    paths: BTreeSet<Vec<String>>,
    children: Vec<String>,
}

impl Module {
    fn import(&mut self, mut path: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.import(path, &step.tree);
            }
            syn::UseTree::Group(group) => group.items.iter().for_each(|item| self.import(path.clone(), item)),
            syn::UseTree::Name(name) => {
                if name.ident != "self" {
                    path.push(name.ident.to_string());
                }
                self.imports.insert(path.last().cloned().unwrap_or_default(), path);
            }
            syn::UseTree::Rename(renamed) => {
                path.push(renamed.ident.to_string());
                self.imports.insert(renamed.rename.to_string(), path);
            }
            syn::UseTree::Glob(_) => {}
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let mut brought = Self::default();
        brought.import(Vec::new(), &item.tree);
        // The compiler has checked that a private import is used.
        if matches!(item.vis, syn::Visibility::Inherited) {
            self.paths.extend(brought.imports.values().cloned());
        }
        self.imports.extend(brought.imports);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_none() && item.ident != "tests" {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name in lower case is a variable as often as an import, unless it is called.
        let is_lone_word =
            path.get_ident().is_some_and(|name| name.to_string().starts_with(char::is_lowercase));
        if !is_lone_word {
            self.paths.insert(names(path));
        }
        visit::visit_path(self, path);
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func {
            self.paths.insert(names(&function.path));
        }
        visit::visit_expr_call(self, call);
    }
}

fn names(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

#[derive(Default)]
struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    fn load(&mut self, at: ModulePath, file: &Path, folder: &Path) -> crate::Result {
        let mut module = Module { file: file.into(), ..Module::default() };
        module.visit_file(&syn::parse_file(&fs::read_to_string(file)?)?);
        for child in &module.children {
            let folder = folder.join(child);
            self.load(
                [&at[..], std::slice::from_ref(child)].concat(),
                &folder.with_extension("rs"),
                &folder,
            )?;
        }
        self.0.insert(at, module);
        Ok(())
    }

    /// The module that defines what `path` names in `from`, if it is in this crate.
    fn home(&self, from: &[String], path: &[String], depth: usize) -> Option<ModulePath> {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let module = self.0.get(&at)?;
            let is_last = index + 1 == path.len();
            let import = if depth < 8 { module.imports.get(name) } else { None };
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if module.children.contains(name) && !(is_last && import.is_some()) => {
                    at.push(name.clone())
                }
                _ => match import {
                    Some(import) => return self.home(&at, &[import, &path[index + 1..]].concat(), depth + 1),
                    None if index == 0 && depth > 0 => return None,
                    None => break,
                },
            }
        }
        Some(at)
    }

    fn uses(&self, from: &ModulePath) -> BTreeSet<ModulePath> {
        self.0[from].paths.iter().filter_map(|path| self.home(from, path, 0)).collect()
    }
}

/// A shortest way from `start` back to itself, through modules that sort after it. So each circle has one start.
fn circle_from<'a>(
    start: &'a ModulePath,
    uses: &'a BTreeMap<&ModulePath, BTreeSet<ModulePath>>,
) -> Option<Vec<&'a ModulePath>> {
    let mut seen = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        let used = &uses[way.last()?];
        if way.len() > 1 && used.contains(start) {
            return Some(way);
        }
        for next in used.iter().filter(|&next| next > start && seen.insert(next)) {
            ways.push_back([&way[..], &[next]].concat());
        }
    }
    None
}

/// The circles among the files under a library's `src` folder, each as a sentence.
pub fn find(src: &Path) -> crate::Result<Vec<String>> {
    let mut modules = Crate::default();
    modules.load(Vec::new(), &src.join("lib.rs"), src)?;
    let uses: BTreeMap<_, _> = modules.0.keys().map(|module| (module, modules.uses(module))).collect();
    let describe = |circle: Vec<&ModulePath>| {
        let files: Vec<_> = circle.iter().map(|&module| modules.0[module].file.to_string_lossy()).collect();
        format!("these files import each other in a circle: {}", files.join(", "))
    };
    Ok(uses.keys().filter_map(|start| circle_from(start, &uses)).map(describe).collect())
}

#[test]
fn a_circle_of_three_is_found_through_a_name_that_the_root_passes_on() {
    let folder = tempfile::tempdir().unwrap();
    for (file, code) in [
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use a::A; pub use d::D;"),
        ("a.rs", "use crate::b; pub struct A; fn f() { b::g(); }"),
        ("b.rs", "pub fn g() { crate::c::h(); }"),
        ("c.rs", "use crate::{A, D}; pub fn h() -> (A, D) { (A, D) }"),
        ("d.rs", "pub struct D; #[cfg(test)] mod tests { fn t() { crate::c::h(); } }"),
    ] {
        fs::write(folder.path().join(file), code).unwrap();
    }
    let files = ["a.rs", "b.rs", "c.rs"].map(|file| folder.path().join(file).display().to_string());
    assert_eq!(
        find(folder.path()).unwrap(),
        [format!("these files import each other in a circle: {}", files.join(", "))]
    );
}
