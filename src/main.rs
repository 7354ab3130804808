//! The `wcflow` command.

#[global_allocator]
static ALLOCATOR: wcflow::cli::Allocator = wcflow::cli::Allocator;

fn main() -> std::process::ExitCode {
    wcflow::cli::main(wcflow::registry())
}
