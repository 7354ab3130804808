//! Runs the example as its user would.

use std::process::Command;

use wcflow::prelude::*;
use wcflow_io::npy;

#[test]
fn the_new_node_runs_in_a_built_in_graph() {
    let folder = tempfile::tempdir().unwrap();
    let file = |values: [f32; 3]| {
        [npy::header(DType::F32, &[3]), values.map(f32::to_ne_bytes).concat()].concat()
    };
    std::fs::write(folder.path().join("in.npy"), file([-1.0, 2.0, 9.0])).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_own-node"));
    command.args(["run", "one-node.jsonnet", "-q", "-A", "input=in.npy", "-A", "output=out.npy"]);
    command.args(["--tla-code", "node={type: 'Clamp', data: {high: 5}}"]);
    assert!(command.current_dir(folder.path()).status().unwrap().success());
    assert_eq!(std::fs::read(folder.path().join("out.npy")).unwrap(), file([0.0, 2.0, 5.0]));
}
