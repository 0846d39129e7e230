//! `cargo xtask fuzz`.

pub fn run(_args: &[String]) -> crate::Result {
    Err("not built yet".into())
}
