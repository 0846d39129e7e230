//! `cargo xtask browser`.

pub fn run(_args: &[String]) -> crate::Result {
    Err("not built yet".into())
}
