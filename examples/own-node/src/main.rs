//! The `wcflow` command with one more node.

fn main() -> std::process::ExitCode {
    let mut registry = wcflow::registry();
    registry.map::<own_node::Clamp>("Clamp");
    wcflow::cli::main(registry)
}
