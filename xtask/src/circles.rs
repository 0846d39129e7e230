//! Finds files of one crate that import each other. A file that only passes a name on does not count as using it.

use std::collections::{BTreeMap, BTreeSet};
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
            let import = module.imports.get(name).filter(|_| depth < 8);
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

/// Each pair of files under the library's `src` folder that import each other.
pub fn find(src: &Path) -> crate::Result<Vec<String>> {
    let mut modules = Crate::default();
    modules.load(Vec::new(), &src.join("lib.rs"), src)?;
    let uses: BTreeMap<_, _> = modules.0.keys().map(|module| (module, modules.uses(module))).collect();
    let mut found = Vec::new();
    for (&one, used) in &uses {
        for other in used.iter().filter(|&other| one < other && uses[other].contains(one)) {
            let [one, other] = [one, other].map(|module| modules.0[module].file.display());
            found.push(format!("{one} and {other} import each other"));
        }
    }
    Ok(found)
}

#[test]
fn a_circle_is_found_through_a_name_that_the_root_passes_on() {
    let folder = tempfile::tempdir().unwrap();
    for (file, code) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A; pub use c::C;"),
        ("a.rs", "use crate::b; pub struct A; fn f() { b::g(); }"),
        ("b.rs", "use crate::{A, C}; pub fn g() -> (A, C) { (A, C) }"),
        ("c.rs", "pub struct C; #[cfg(test)] mod tests { fn t() { crate::b::g(); } }"),
    ] {
        fs::write(folder.path().join(file), code).unwrap();
    }
    let [a, b] = ["a.rs", "b.rs"].map(|file| folder.path().join(file));
    assert_eq!(
        find(folder.path()).unwrap(),
        [format!("{} and {} import each other", a.display(), b.display())]
    );
}
