//! The `volley` binary, with no functions but the built-in ones.

fn main() -> std::process::ExitCode {
    volley::Volley::new().main()
}
