//! The `wcflow` command. It does not link libtorch; graphs that need it go to `wcflow-torch`.

fn main() -> std::process::ExitCode {
    wcflow::cli::main(wcflow::registry())
}
