//! Wire-Cell's flags, the search path, the log and the report.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::sandbox::{Sandbox, array, floats};

/// Scales `in0` by `factor`, or by what the given expression comes to.
fn scaler(sandbox: &Sandbox, name: &str, head: &str, factor: &str) {
    sandbox.save("in.npz", &[("in0", array(&[1], &[1f32]))]);
    let node = format!(
        "{{type: 'SPNGTransform', name: 'a.b', data: {{operations: [{{operation: 'scale', scalar: {factor}}}]}}}}"
    );
    sandbox.write(name, format!("{head} (import 'one-node.jsonnet')('in.npz', 'out.npz', {node})"));
}

fn factor(sandbox: &Sandbox, words: &[&str]) -> f32 {
    sandbox.run(words);
    floats(&sandbox.load("out.npz")["out0"])[0]
}

#[test]
fn arguments_follow_wire_cells_rules() {
    let sandbox = Sandbox::new();
    scaler(&sandbox, "g.jsonnet", "function(k)", "if std.isString(k) then std.length(k) else k");
    assert_eq!(factor(&sandbox, &["-c", "g.jsonnet", "-A", "k=a", "-A", "k=a=b"]), 3.0);
    assert_eq!(
        factor(
            &sandbox,
            &["--tla-code", "k=2*4", "--tla-str", "k=a", "g.jsonnet", "-p", "WireCellX"]
        ),
        8.0
    );
    sandbox.refuses(&["g.jsonnet", "-A", "k"], &["KEY=VALUE"]);
    sandbox.refuses(&["g.jsonnet"], &["needs the argument \"k\""]);
    sandbox.refuses(&["adc-to-spng", "-A", "inptu=x"], &["\"inptu\" (did you mean \"input\"?)"]);

    scaler(&sandbox, "v.jsonnet", "", "std.length(std.extVar('text')) * std.extVar('code')");
    assert_eq!(factor(&sandbox, &["v.jsonnet", "-V", "text=1+1", "-C", "code=1+1"]), 6.0);
}

#[test]
fn files_are_found_beside_the_importer_then_here_then_on_the_path() {
    let sandbox = Sandbox::new();
    scaler(&sandbox, "graphs/g.jsonnet", "", "import 'factor.libsonnet'");
    for (value, folder) in [(1.0, "env"), (2.0, "flag"), (3.0, "."), (4.0, "graphs")] {
        sandbox.write(&format!("{folder}/factor.libsonnet"), format!("\u{feff}{value}\r\n"));
        let mut command = sandbox.command(&["g.jsonnet", "-P", "flag"]);
        assert!(
            command.env("WIRECELL_PATH", "missing::env:graphs").output().unwrap().status.success()
        );
        assert_eq!(floats(&sandbox.load("out.npz")["out0"]), [value]);
    }
}

#[test]
fn jsonnet_faults_give_their_place() {
    let sandbox = Sandbox::new();
    for (text, want) in [
        ("[\n  1 +,\n]", "g.jsonnet:2:6: unexpected comma"),
        ("local a = {};\n[a.b]", "g.jsonnet:2:2: unknown object field \"b\""),
        ("import 'gone.libsonnet'", "cannot find \"gone.libsonnet\""),
        ("local f(n) = 1 + f(n + 1); f(0)", "stack overflow"),
        ("{}", "expected an array"),
        ("[]", "nothing to run"),
    ] {
        sandbox.write("g.jsonnet", text);
        sandbox.refuses(&["g.jsonnet"], &[want]);
    }
    sandbox.refuses(&["adc-to-sprg.jsonnet"], &["did you mean \"adc-to-spng.jsonnet\""]);
}

#[test]
fn set_changes_keys_under_any_name_of_a_type() {
    let sandbox = Sandbox::new();
    scaler(&sandbox, "g.jsonnet", "", "2");
    for target in ["Transform", "SPNGTransform:a.b", "Transform:a.b"] {
        let setting = format!(r#"{target}.operations=[{{"operation": "offset", "scalar": 4}}]"#);
        assert_eq!(factor(&sandbox, &["g.jsonnet", "--set", &setting]), 5.0);
    }
    sandbox.refuses(&["g.jsonnet", "--set", "Transfrom.tag=x"], &["did you mean \"Transform\""]);
    sandbox.refuses(
        &["g.jsonnet", "--set", "Transform.tag=5"],
        &["SPNGTransform:a.b: key \"tag\" is 5; expected a string"],
    );
    let typo = ["g.jsonnet", "--set", "Transform.tagg=x"];
    assert!(
        sandbox.run(&typo).stderr.starts_with("warning: SPNGTransform:a.b: unknown key \"tagg\"")
    );
    sandbox.refuses(&[&typo[..], &["--strict"]].concat(), &["did you mean \"tag\""]);
}

#[test]
fn the_log_has_wire_cells_timer_lines() {
    let sandbox = Sandbox::new();
    scaler(&sandbox, "g.jsonnet", "", "2");
    assert!(!sandbox.run(&["g.jsonnet"]).stdout.contains("Timer:"));
    assert_eq!(sandbox.run(&["g.jsonnet", "-q", "-l", "stdout", "-L", "timer:warn"]).stdout, "");
    sandbox.run(&["g.jsonnet", "-l", "run.log:info", "-L", "debug"]);
    let log = String::from_utf8(sandbox.read("run.log"))
        .unwrap()
        .replace(|c: char| c.is_ascii_digit(), "0");
    let prefix = "[00:00:00.000] I [ timer  ] Timer: ";
    assert!(
        log.contains(&format!(
            "{prefix}0.000 wall-sec, 0.000 core-sec:  (WireCell::SPNG::Transform) \"a.b\"\n"
        )),
        "{log}"
    );
    assert!(
        log.ends_with(&format!("{prefix}Total 0.000 wall-sec, 0.000 core-sec\n"))
            && log.lines().count() == 4
    );
}

#[test]
fn the_report_has_its_fixed_names() {
    let sandbox = Sandbox::new();
    scaler(&sandbox, "g.jsonnet", "", "2");
    let table = sandbox
        .run(&["g.jsonnet", "--report", "new/report.json", "-t", "3", "--device", "auto"])
        .stdout;
    assert!(
        ["Transform:a.b", "start-up", "peak memory"].iter().all(|part| table.contains(part)),
        "{table}"
    );
    let report = sandbox.json("new/report.json");
    assert!(
        ["wall_s", "core_s", "peak_rss_bytes"]
            .iter()
            .all(|key| report[key].as_f64().unwrap() > 0.0)
    );
    assert_eq!((&report["version"], &report["threads"]), (&1.into(), &3.into()));
    assert!(report["transfers"].is_array());
    let node = &report["nodes"][1];
    assert_eq!([&node["type"], &node["name"]], ["Transform", "a.b"]);
    assert_eq!([&node["calls"], &node["host_reads"]], [1, 0]);
    assert!(node["wall_s"].is_f64() && node["core_s"].is_f64() && node["device"].is_string());
}

#[test]
fn without_its_twin_the_program_says_how_to_get_libtorch() {
    let sandbox = Sandbox::new();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let alone = folder.path().join("wcflow");
    std::fs::hard_link(env!("CARGO_BIN_EXE_wcflow"), &alone).unwrap();
    for (flag, reason) in [("--device=gpu", "asks for cuda:0"), ("-Amodel=roi.ts", "runs a model")]
    {
        let output = Command::new(&alone)
            .args(["run", "adc-to-spng.jsonnet", flag])
            .current_dir(sandbox.path(""))
            .output();
        let stderr = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(stderr.contains(reason) && stderr.contains("scripts/setup"), "{stderr}");
    }
}

#[test]
fn an_interrupt_leaves_no_file() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&[
        "adc-to-spng.jsonnet",
        "-A",
        "events=60000",
        "-A",
        "nticks=100",
        "-l",
        "stderr",
        "-L",
        "debug",
    ]);
    let mut child = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("FrameSink")));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(lines.last().unwrap(), "error: interrupted");
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert!(sandbox.files().is_empty());
}
