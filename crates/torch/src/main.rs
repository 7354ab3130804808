//! `wcflow` with libtorch. `wcflow` replaces itself with this when a graph needs a model or a device.

#[global_allocator]
static ALLOCATOR: wcflow::cli::Allocator = wcflow::cli::Allocator;

fn main() -> std::process::ExitCode {
    let mut registry = wcflow::registry();
    wcflow_torch::register(&mut registry);
    wcflow::cli::main(registry)
}
