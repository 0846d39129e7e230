//! The command line, built in this package so that cargo gives the tests its path.

fn main() -> std::process::ExitCode {
    argtape::cli::main(std::env::args_os()).into()
}
